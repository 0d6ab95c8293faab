//! QEMU's `microvm` machine, with KVM or emulated.
//!
//! Its memory is always a private mapping of a file. QEMU has no command that saves such a guest as a file that
//! can be mapped again, so it saves only the devices, and we read the pages that changed out of its process.

mod monitor;
mod pages;

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use self::monitor::Monitor;
use super::jail::{API_SOCKET, INITRAMFS, Jail, KERNEL};
use super::shim::{LINE_DESCRIPTOR, TAP_DESCRIPTOR};
use super::toolkit::Toolkit;
use super::vmm::{
    API_DEADLINE, Channel, GUEST_MAC, Invocation, KERNEL_ARGUMENTS, Shape, Start, Vmm, volume_names,
};
use crate::disk::generation::{DISK, Generation, IMAGE, MEMORY, STATE};
use crate::{files, threads};

const NEXT_STATE: &str = "next-state";
const INCOMING: &str = "unix:incoming.sock";
/// Saved guests have exactly these devices.
const MACHINE: &str = "-machine microvm,acpi=on,pit=on,pic=on,rtc=on,pcie=off,auto-kernel-cmdline=off,suppress-vmdesc=on,memory-backend=ram \
    -nodefaults -no-user-config -display none -no-reboot -serial stdio \
    -sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny \
    -global virtio-mmio.force-legacy=false -global migration.send-configuration=off \
    -device virtio-blk-device,drive=image -device virtio-blk-device,drive=disk -device virtio-rng-device \
    -device virtio-serial-device,max_ports=2 -device virtserialport,chardev=line";
/// Five-level paging and string instructions are slow when emulated.
const EMULATED: &str = "-accel tcg,tb-size=64 -cpu max,la57=off,erms=off,fsrm=off";

pub struct Qemu {
    pub has_kvm: bool,
}

#[async_trait::async_trait]
impl Vmm for Qemu {
    fn prepare(&self, toolkit: &Toolkit, jail: &Jail, shape: Shape, start: &Start) -> Result<Invocation> {
        files::private_folder(&jail.path())?;
        chown(jail.path(), Some(jail.user), Some(jail.user))?;
        let Shape { vcpus, memory_mib, .. } = shape;
        let processor = if self.has_kvm { "-accel kvm -cpu host" } else { EMULATED };
        let access = if toolkit.opens_memory_to_write() { "" } else { ",readonly=on,rom=off" };
        let volume = |name| {
            format!(
                "-drive id={name},file={name},format=raw,if=none,werror=report -device virtio-blk-device,drive={name} "
            )
        };
        let volumes: String = volume_names().take(shape.volumes).map(volume).collect();
        let words = format!(
            "{MACHINE} {processor} -smp {vcpus} -m {memory_mib}M -qmp unix:{API_SOCKET},server=on,wait=off \
             -object memory-backend-file,id=ram,size={memory_mib}M,mem-path={MEMORY},share=off{access} \
             -drive id=image,file={IMAGE},format=raw,if=none,readonly=on,file.locking=off \
             -drive id=disk,file={DISK},format=raw,if=none,werror=report \
             -netdev tap,id=link,fd={TAP_DESCRIPTOR} -device virtio-net-device,netdev=link,mac={GUEST_MAC} \
             -chardev socket,id=line,fd={LINE_DESCRIPTOR} {volumes}"
        );
        let kernel_arguments;
        let rest = match start {
            Start::Restore { .. } => vec!["-S", "-incoming", INCOMING],
            Start::Boot => {
                // An emulated guest that measures its own clock gets it wrong on a busy host, or hangs.
                let clock = (!self.has_kvm)
                    .then(|| format!("tsc=reliable tsc_early_khz={} no_timer_check", counter_khz()));
                kernel_arguments = format!("{KERNEL_ARGUMENTS} reboot=t {}", clock.unwrap_or_default());
                vec!["-kernel", KERNEL, "-initrd", INITRAMFS, "-append", &kernel_arguments]
            }
        };
        Ok(Invocation {
            program: toolkit.program.path.clone(),
            arguments: words.split_whitespace().chain(rest).map(Into::into).collect(),
            channel: Channel::Serial,
        })
    }

    async fn start(&self, jail: &Jail, _: Shape, start: &Start) -> Result<()> {
        if let Start::Restore { .. } = start {
            // The state is a migration without the memory. QEMU hangs up when it has loaded that.
            let send = async {
                let mut stream = jail.connect(INCOMING.trim_start_matches("unix:")).await?;
                stream.write_all(&tokio::fs::read(jail.run.join(STATE)).await?).await?;
                stream.shutdown().await?;
                stream.read(&mut [0]).await
            };
            timeout(API_DEADLINE, send)
                .await
                .context("QEMU does not load its state")?
                .context("QEMU refuses its state")?;
        }
        Monitor::open(jail).await.map(drop)
    }

    async fn pause(&self, jail: &Jail) -> Result<()> {
        Monitor::open(jail).await?.run("stop", json!({})).await
    }

    async fn run(&self, jail: &Jail) -> Result<()> {
        Monitor::open(jail).await?.run("cont", json!({})).await
    }

    async fn recover(&self, jail: &Jail) -> Result<()> {
        self.run(jail).await
    }

    async fn save(&self, jail: &Jail, baseline: &Path, next: &Generation) -> Result<()> {
        let mut monitor = Monitor::open(jail).await?;
        jail.lend(NEXT_STATE, &next.file(STATE))?;
        // Despite its name, this command has nothing of Xen about it.
        let saved =
            monitor.run("xen-save-devices-state", json!({"filename": NEXT_STATE, "live": false})).await;
        jail.hide(NEXT_STATE)?;
        saved?;
        let mapped = fs::metadata(baseline)?;
        let memory = File::options().write(true).open(next.file(MEMORY))?;
        let process = monitor.process;
        threads::blocking(move || pages::copy_changed(process, &mapped, &memory)).await
    }
}

/// For a QEMU that [`Toolkit::opens_memory_to_write`]. Only a jail that has a link can reach the file.
pub fn allow_writing(memory: &Path) -> std::io::Result<()> {
    fs::set_permissions(memory, PermissionsExt::from_mode(0o666))
}

/// The rate of the host's time-stamp counter, which an emulated guest sees as its own.
#[cfg(target_arch = "x86_64")]
fn counter_khz() -> u128 {
    use std::time::{Duration, Instant};

    // SAFETY: every x86-64 processor has this instruction.
    let read = || unsafe { std::arch::x86_64::_rdtsc() };
    let sample = || (read(), Instant::now(), read());
    // The narrowest of a few is one that was not interrupted.
    let best = || {
        std::iter::repeat_with(sample)
            .take(8)
            .min_by_key(|(before, _, after)| after.wrapping_sub(*before))
            .unwrap_or_else(sample)
    };
    let (first, start, _) = best();
    std::thread::sleep(Duration::from_millis(20));
    let (last, end, _) = best();
    u128::from(last.wrapping_sub(first)) * 1_000_000 / (end - start).as_nanos()
}

#[cfg(not(target_arch = "x86_64"))]
fn counter_khz() -> u128 {
    0
}
