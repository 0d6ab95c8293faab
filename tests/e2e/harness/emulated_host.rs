//! A whole host under QEMU's emulation. It has working KVM and cgroup v2, whether or not this computer does.
//!
//! Its root filesystem is made of this computer's own programs. Hearth's ports are passed through to loopback.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use hearth_testbed::{Daemon, free_port, output, scratch};

use super::{binary, guest_kernel};

/// This computer's loopback, as the emulated host sees it.
pub const OUR_LOOPBACK: &str = "10.0.2.2";
pub const KERNEL: &str = "/boot/vmlinuz";
pub const DATA: &str = "/var/lib/hearth";

/// Takes the guest kernel, Hearth, and the other programs to install. Writes `initramfs` and `disk`.
const BUILD: &str = r#"
kernel=$1 hearth=$2; shift 2
base=$(dirname "$kernel")/.. release=${kernel##*vmlinuz-}
mkdir -p root/{bin,boot,dev,etc,proc,sys,tmp,lib/modules,usr/local/bin} early/{dev,root}
cp /bin/busybox root/bin; chroot root /bin/busybox --install -s /bin
for program in "$hearth" $(command -v bash cp e2fsck mke2fs resize2fs nft pgrep "$@"); do
    cp "$program" root/usr/local/bin
    { ldd "$program" 2>/dev/null || true; } | { grep -o '/[^ ]*' || true; } | xargs -r cp --parents -t root
done
cp --parents /etc/mke2fs.conf /etc/ssl/certs/ca-certificates.crt root; cp "$kernel" root/boot/vmlinuz; cp -r "$base/lib/modules/$release" root/lib/modules
cat > root/init <<'END'
#!/bin/sh
export PATH=/usr/local/bin:/bin
mount -t devtmpfs dev /dev; mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t cgroup2 cgroup /sys/fs/cgroup
echo /bin/modprobe > /proc/sys/kernel/modprobe
modprobe -a virtio_net virtio_rng kvm-amd loop tun veth overlay fuse
ip link set lo up; ip link set eth0 up; ip address add 10.0.2.15/24 dev eth0
test ! -e /lib/systemd/systemd || exec /lib/systemd/systemd --unit=multi-user.target
nc -ll -p 2222 -e bash &
while :; do wait; done
END
if test -e root/usr/local/bin/systemctl; then
    cp --parents /lib/systemd/systemd{,-shutdown} /lib/systemd/system/{*.target,systemd-reboot.service} root
    ldd /lib/systemd/systemd | grep -o '/[^ ]*' | xargs cp --parents -t root
    mkdir -p root/run root/etc/systemd/system/multi-user.target.wants; touch root/etc/{os-release,machine-id}
    cp "$UNITS/hearth-up.service" root/etc/systemd/system
    printf '[Service]\nExecStart=/bin/nc -ll -p 2222 -e bash\n' > root/etc/systemd/system/shell.service
    ln -s ../shell.service root/etc/systemd/system/multi-user.target.wants
fi
chmod +x root/init; mke2fs -q -t ext4 -d root disk 16G >/dev/null

cp /bin/busybox early
{
    echo '#!/busybox sh'
    modprobe -d "$base" -S "$release" --show-depends -a virtio_pci virtio_blk | awk '$1 == "insmod" && !seen[$2]++ {print $2}' |
        while read -r module; do cp "$module" early; echo "/busybox insmod /${module##*/}"; done
    echo '/busybox mount -t devtmpfs dev /dev; /busybox mount -t ext4 /dev/vda /root; exec /busybox switch_root /root /init'
} > early/init
chmod +x early/init; (cd early; find . | busybox cpio -o -H newc 2>/dev/null) > initramfs
"#;

pub struct EmulatedHost {
    shell_port: u16,
    folder: PathBuf,
    qemu: Daemon,
}

impl EmulatedHost {
    /// With Hearth and `programs` on its PATH. If `systemctl` is among them, systemd is its init, and runs Hearth.
    pub fn boot(programs: &[&str]) -> Self {
        let folder = scratch("host");
        let kernel = guest_kernel();
        let mut build = Command::new("bash");
        build
            .args(["-euo", "pipefail", "-c", BUILD, "build", &kernel])
            .arg(binary().get_program())
            .args(programs)
            .env("UNITS", Path::new("packaging/systemd").canonicalize().expect("the units"));
        output(build.current_dir(&folder)).expect("the host's disk");
        Self::power_on(folder)
    }

    /// Asks systemd for a reboot, and waits until it is back.
    pub fn reboot(&mut self) {
        let _ = self.shell("systemctl reboot");
        self.qemu.wait();
        *self = Self::power_on(self.folder.clone());
    }

    fn power_on(folder: PathBuf) -> Self {
        let kernel = guest_kernel();
        let shell_port = free_port();
        let forwards = [(shell_port, 2222), (7443, 7443), (7080, 7080)]
            .map(|(ours, its)| format!("hostfwd=tcp:127.0.0.1:{ours}-:{its}"));
        let machine = format!(
            "-M q35 -accel tcg -cpu EPYC,+svm,+npt -smp 1 -m 4G -nodefaults -display none -serial stdio -no-reboot \
             -initrd initramfs -drive file=disk,format=raw,if=virtio,cache=unsafe -device virtio-rng-pci \
             -nic user,model=virtio-net-pci,ipv6=off,{}",
            forwards.join(",")
        );
        let mut qemu = Command::new("qemu-system-x86_64");
        qemu.args(machine.split_whitespace()).args([
            "-kernel",
            &kernel,
            "-append",
            "console=ttyS0 quiet panic=-1 no_timer_check mitigations=off",
        ]);
        let mut qemu = Daemon::spawn(qemu.current_dir(&folder));
        qemu.wait_until("the emulated host answers", |_| shell(shell_port, "true"));
        Self { shell_port, folder, qemu }
    }

    /// Runs a shell script there. Either way it gives all that was printed.
    pub fn shell(&self, script: &str) -> Result<String, String> {
        shell(self.shell_port, script)
    }

    /// Starts Hearth there, and copies what its clients need to `data`.
    pub fn start(&self, arguments: &str, data: &Path) {
        let listen = "--listen 0.0.0.0:7443 --gateway 0.0.0.0:7080";
        let script = format!(
            "test -d /run/systemd/system || exec hearth {arguments} {listen} --detach
             cd /etc/systemd/system; mkdir -p hearth-up.service.d
             printf '[Service]\\nExecStart=\\nExecStart=hearth {arguments} {listen}\\nStandardOutput=append:/tmp/up.log\\n' > hearth-up.service.d/flags.conf
             : > /tmp/up.log; systemctl daemon-reload; systemctl start hearth-up
             for _ in $(seq 300); do grep -q 'Hearth is up' /tmp/up.log && exit; sleep 0.5; done; cat /tmp/up.log; exit 1"
        );
        self.shell(&script).expect("Hearth starts");
        fs::create_dir_all(data.join("pki")).expect("the data folder");
        for file in ["kubeconfig", "admin.token", "pki/ca.crt"] {
            fs::write(data.join(file), self.shell(&format!("cat {DATA}/{file}")).expect("Hearth's file"))
                .expect("a copy");
        }
    }
}

fn shell(port: u16, script: &str) -> Result<String, String> {
    let exchange = || {
        let mut stream = TcpStream::connect(("127.0.0.1", port))?;
        let mut printed = String::new();
        write!(
            stream,
            "({script}\n) </dev/null >/tmp/$$ 2>&1; code=$?; cat /tmp/$$; echo \"exit $code\"; exit\n"
        )?;
        stream.set_read_timeout(Some(std::time::Duration::from_secs(600)))?;
        stream.read_to_string(&mut printed).map(|_| printed)
    };
    let printed = exchange().map_err(|error| error.to_string())?;
    printed.strip_suffix("exit 0\n").map(String::from).ok_or(printed)
}
