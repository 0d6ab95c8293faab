//! Hearth for a user who is not root. That user exists only in this test's mount namespace.

use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;

use hearth_testbed::{eventually, isolated, output, run, scratch};

use crate::apps::{HELLO_PAGE, HELLO_URL, servers};
use crate::harness::{Registry, binary, guest_kernel, http_get};
use crate::names::{LOOK_UP, resolve_through_a_stub, upstream};
use crate::network::{CALLER, OUR_SIDE, OUTSIDE, outside_host};

const OVERLAID: [&str; 3] = ["/etc/passwd", "/etc/subuid", "/etc/subgid"];

struct Ada {
    home: PathBuf,
}

impl Ada {
    fn new() -> Self {
        let home = scratch("ada");
        let setup = scratch("setup");
        // The build folder may be in a home that only root can enter.
        fs::copy(binary().get_program(), home.join("hearth")).unwrap();
        let script = r#"chmod 755 "$0/.."; cp manifests/hello.yaml manifests/volume.yaml "$0"; chown -R 4242:4242 "$0"; cd "$1"
            { cat /etc/passwd; echo "ada:x:4242:4242::$0:/bin/sh"; } > passwd; touch subuid subgid; chmod 644 passwd subuid subgid
            mknod -m 666 tun c 10 200; mount --bind tun /dev/net/tun
            for file in passwd subuid subgid; do mount --bind $file /etc/$file; done"#;
        run(&["sh", "-ec", script, home.to_str().unwrap(), setup.to_str().unwrap()]);
        Self { home }
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new("setpriv");
        command
            .args(["--reuid=4242", "--regid=4242", "--clear-groups", "--reset-env", "./hearth"])
            .args(arguments.split(' '))
            .current_dir(&self.home);
        command
    }

    #[track_caller]
    fn hearth(&self, arguments: &str) -> String {
        output(&mut self.command(arguments)).unwrap()
    }
}

#[test]
fn an_ordinary_user_runs_apps_and_sandboxes() {
    isolated(|| {
        let _etc = resolve_through_a_stub();
        let _stub = upstream(std::process::id(), "127.0.0.53", "192.0.2.1");
        let ada = Ada::new();
        let registry = Registry::start(None);
        let _outside = outside_host();
        let said = output(&mut ada.command("up")).unwrap_err();
        assert!(
            said.contains("sudo usermod --add-subuids 100000-165535 --add-subgids 100000-165535 ada"),
            "{said}"
        );
        for file in OVERLAID[1..].iter() {
            fs::write(file, "ada:100000:65536\n").unwrap();
        }
        assert!(ada.hearth("doctor").contains("limits are not enforced"));

        ada.hearth("up --detach");
        ada.hearth("apply -f hello.yaml");
        assert_eq!(
            eventually("it serves", || http_get(HELLO_URL).map_err(|_| ada.hearth("get machines -o wide"))),
            HELLO_PAGE
        );
        assert!(ada.hearth("get machines -o yaml").contains("- memory"));
        let image = registry.push_built("debian");
        assert_eq!(ada.hearth(&format!("run --image {image} -- id -un")), "www-data\n");
        assert_eq!(
            ada.hearth(&format!("run --image {image} -u root -- runuser -u nobody -- id -u")),
            "65534\n"
        );

        let found = output(ada.command("run -- sh -c").arg(format!("{LOOK_UP} wiki hello"))).unwrap();
        assert!(found.starts_with("192.0.2.1\n10.213."), "{found}");
        assert_eq!(ada.hearth("run -- curl -s hello:3000"), HELLO_PAGE);
        ada.hearth("apply -f volume.yaml");
        ada.hearth("rollout status diary");
        ada.hearth("rollout restart diary");
        assert_eq!(
            eventually("it serves", || http_get(&HELLO_URL.replace("hello", "diary"))).lines().count(),
            2
        );
        ada.hearth("delete -f volume.yaml");

        let _service_of_the_host = TcpListener::bind("0.0.0.0:8000").unwrap();
        let calls = output(ada.command("run -- python3 -c").args([CALLER, OUTSIDE, OUR_SIDE])).unwrap();
        assert_eq!(calls, format!("{OUR_SIDE}\nEHOSTUNREACH\n"));

        ada.hearth("run --keep --name box -- touch /made");
        ada.hearth("suspend box");
        assert!(run(&["ps", "-eo", "state,args"]).contains("T hearth-guest"));
        let processes = servers();
        run(&["kill", "-KILL", run(&["pgrep", "-f", "hearth up --detach"]).trim()]);
        eventually("it starts again", || output(&mut ada.command("up --detach")));
        assert_eq!((http_get(HELLO_URL).unwrap(), servers()), (HELLO_PAGE.into(), processes));
        ada.hearth("resume box");
        ada.hearth(&format!("exec {} -- test -e /made", ada.hearth("fork box").trim()));

        assert!(ada.hearth("down").contains("4 machines stopped"));
        run(&[&["umount", "--lazy", "/dev/net/tun"], &OVERLAID[..]].concat());
    });
}

#[test]
fn an_ordinary_user_suspends_and_forks_a_microvm() {
    isolated(|| {
        let ada = Ada::new();
        let registry = Registry::start(None);
        for file in OVERLAID[1..].iter() {
            fs::write(file, "ada:100000:65536\n").unwrap();
        }
        let script = "cp -r $(realpath $(dirname $0)/../lib) $1/lib; cp $0 $1/vmlinuz; chmod -R a+rX $1/lib $1/vmlinuz";
        run(&["sh", "-ec", script, &guest_kernel(), ada.home.to_str().unwrap()]);
        ada.hearth("up --detach --vmm emulated --guest-kernel vmlinuz");
        ada.hearth(&format!(
            "run --keep --name box --image {} -- touch /dev/shm/mark",
            registry.push_built("busybox")
        ));
        ada.hearth("suspend box");
        ada.hearth("resume box");
        assert_eq!(ada.hearth(&format!("exec {} -- ls /dev/shm", ada.hearth("fork box").trim())), "mark\n");
        ada.hearth("down");
        run(&[&["umount", "--lazy", "/dev/net/tun"], &OVERLAID[..]].concat());
    });
}
