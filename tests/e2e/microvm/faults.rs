//! Guests, kernels, VMMs and disks that fail.

use std::fs;
use std::process::Command;

use hearth_testbed::{HostState, isolated, output, run, scratch};
use serde_json::json;

use super::{emulating, in_microvms, message, small};
use crate::harness::{Cluster, Registry, Store, binary, guest_kernel, until};

#[track_caller]
fn assert_failed(cluster: &Cluster, name: &str, words: &[&str]) {
    let status = cluster.wait_for(name, "GuestFailed");
    assert!(
        status["phase"] == "Failed" && words.iter().all(|word| message(&status).contains(word)),
        "{status:#}"
    );
    until("its capacity is free", || cluster.claim(name), |claim| claim.starts_with("0,0,"));
    until("its VMM is gone", || cluster.vmms(), Vec::is_empty);
}

#[test]
fn a_guest_that_panics_or_falls_silent_fails_and_shows_its_console() {
    in_microvms(|| {
        let mut cluster = emulating("");
        let mut spec = small();
        spec["command"] = json!([
            "sh",
            "-c",
            "echo last words; until test -e /go; do sleep 0.1; done; echo c > /proc/sysrq-trigger"
        ]);
        cluster.create_machine("panic", spec);
        cluster.wait_for("panic", "Running");
        let copied =
            || output(Command::new("grep").args(["-r", "last words"]).arg(cluster.disks()[0].join("state")));
        hearth_testbed::eventually("its host has its log", copied);
        // The guest may be gone before its answer is out.
        let _ = cluster.try_hearth("exec panic -d -- touch /go");
        assert_failed(
            &cluster,
            "panic",
            &["Kernel panic - not syncing: sysrq triggered crash", "its console ends with"],
        );
        assert_eq!(cluster.hearth("logs panic"), "last words\n");

        cluster.create_sandbox("silent", small());
        cluster.exec("silent", "echo about to hang > /dev/console; stty -F /dev/console -echo");
        run(&["kill", "-STOP", &cluster.vmms()[0]]);
        cluster.kill();
        cluster.arguments.push("--guest-deadline=1s".into());
        cluster.start();
        assert_failed(&cluster, "silent", &["gave no answer within 1s", "about to hang"]);

        // No emulated kernel boots this quickly.
        cluster.create_machine(
            "slow",
            json!({"sandbox": true, "resources": {"cpuLimit": "2", "memory": "2Gi"}}),
        );
        assert_failed(&cluster, "slow", &["gave no answer within 1s"]);
    });
}

#[test]
fn a_vmm_that_hangs_does_not_stop_a_deletion() {
    in_microvms(|| {
        let cluster = emulating("");
        let empty = HostState::read();
        cluster.create_sandbox("box", small());
        run(&["kill", "-STOP", &cluster.vmms()[0]]);
        cluster.patch_machine("box", json!({"state": "Suspended"}));
        cluster.kubectl("delete machine box --timeout=50s");
        empty.assert_restored();
    });
}

#[test]
fn a_full_disk_during_suspend_is_named_and_leaves_the_guest_running() {
    in_microvms(|| {
        let mut cluster = emulating("");
        let disk = cluster.limit_disk("600M");
        cluster.create_counter("box");
        let number = cluster.counts_past("box", 0);
        let vmms = cluster.vmms();
        let ballast = disk.0.join("ballast");
        let script = "fallocate -l $(($(df -m --output=avail \"$0\" | tail -n 1) - 20))M \"$0/ballast\"";
        output(Command::new("sh").args(["-ec", script]).arg(&disk.0)).unwrap();

        for asked in ["snapshot box", "suspend box"] {
            let said = cluster.try_hearth(asked).unwrap_err();
            assert!(said.contains("disk is too full to save it, which needs"), "{said}");
        }
        assert_eq!(
            (&cluster.wait_for("box", "DiskFull")["phase"], cluster.vmms()),
            (&json!("Running"), vmms)
        );
        let number = cluster.counts_past("box", number);

        fs::remove_file(ballast).unwrap();
        cluster.wait_for("box", "Suspended");
        cluster.hearth("resume box");
        cluster.counts_past("box", number);
        cluster.down();
    });
}

#[test]
fn an_image_for_another_processor_and_a_size_that_cannot_boot_are_named() {
    in_microvms(|| {
        let cluster = emulating("");
        let registry = Registry::start(None);
        registry.push_layers("arm", "1", "arm64", &[(&[0; 1024], "gzip")]);
        cluster
            .create_machine("arm", json!({"image": format!("{}/arm:1", registry.address), "sandbox": true}));
        assert!(message(&cluster.wait_for("arm", "ImageInvalid")).contains("linux/arm64"));

        let spec = cluster.filled(json!({"resources": {"memory": "64Mi", "disk": "1Mi", "cpu": 33}}));
        let said = cluster.try_apply(json!({"apiVersion": "hearth.dev/v1", "kind": "Machine", "metadata": {"name": "tiny"}, "spec": spec})).unwrap_err();
        assert!(
            ["at least 128Mi", "at least 16Mi", "at most 32"].iter().all(|words| said.contains(words)),
            "{said}"
        );
    });
}

#[test]
fn a_kernel_that_cannot_serve_is_named() {
    in_microvms(|| {
        let folder = scratch("kernel");
        let kernel = guest_kernel();
        let script = "cd $1; mkdir boot; cp $0 boot/vmlinuz; cp -rs $(realpath $(dirname $0)/../lib) lib; find lib -name 'virtio_blk.ko*' -delete; \
                      echo text > notes";
        run(&["sh", "-ec", script, &kernel, folder.to_str().unwrap()]);
        for (file, words) in [
            ("boot/vmlinuz", "it lacks virtio_blk"),
            ("notes", "not a Linux kernel"),
            ("absent", "No such file"),
            ("lib", "not a file"),
        ] {
            let mut up = binary();
            up.args(["up", "--vmm", "emulated", "--data-dir", "data", "--guest-kernel", file])
                .current_dir(&folder);
            let said = output(&mut up).unwrap_err();
            assert!(said.contains(words) && said.contains("--guest-kernel"), "{said}");
        }

        // With no modules beside it, only a boot can tell. As ELF, it is Firecracker's form of the same kernel.
        let bare = scratch("bare").join("a/b");
        let script = "mkdir -p $1; at=$(LC_ALL=C grep -obUaP '\\x02\\x21\\x4c\\x18' $0 | head -n 1 | cut -d: -f1); \
                      tail -c +$((at + 1)) $0 | lz4 -d > $1/vmlinux || true";
        run(&["sh", "-ec", script, &kernel, bare.to_str().unwrap()]);
        let mut cluster = Cluster::up_on(
            "busybox",
            Store::Embedded,
            &format!("--vmm emulated --guest-kernel {}/vmlinux", bare.display()),
        );
        cluster.create_machine("bare", json!({"sandbox": true}));
        assert_failed(&cluster, "bare", &["the guest kernel lacks virtio_blk, virtio_net"]);

        cluster.kill();
        std::os::unix::fs::symlink(std::path::Path::new(&kernel).with_file_name("../lib"), bare.join("lib"))
            .unwrap();
        cluster.start();
        cluster.create_sandbox("elf", json!({}));
    });
}

#[test]
fn a_host_with_no_vmm_says_why_and_runs_no_microvm_as_a_container() {
    isolated(|| {
        // Whatever this computer has, the test's own mount namespace has no KVM.
        let has_kvm = output(Command::new("mount").args(["--bind", "/dev/null", "/dev/kvm"])).is_ok();
        let cluster =
            Cluster::up_on("busybox", Store::Embedded, &format!("--guest-kernel {}", guest_kernel()));
        cluster.create_machine("box", json!({"sandbox": true, "isolation": "MicroVM"}));
        let vmm = || cluster.api().get("/apis/hearth.dev/v1/hosts/host-1")["status"]["vmm"].take();
        let vmm = until("it has found out", vmm, |vmm| vmm["name"] == "None");
        assert!(vmm["message"].as_str().unwrap().to_lowercase().contains("kvm"), "{vmm}");
        cluster.kubectl("wait --for=condition=Stalled machine/box");
        assert!(message(&cluster.wait_for("box", "Unplaceable")).contains("hearth doctor"));
        let said = cluster.hearth("doctor");
        assert!(said.contains("there are none") && said.contains("--vmm emulated"), "{said}");
        assert!(cluster.hearth("doctor --vmm emulated").contains("no security boundary"));
        if has_kvm {
            run(&["umount", "/dev/kvm"]);
        }
    });
}

#[test]
fn a_damaged_record_or_manifest_costs_a_microvm_none_of_its_files() {
    in_microvms(|| {
        let mut cluster = emulating("");
        let mut spec = small();
        spec["restart"] = json!("Always");
        cluster.create_sandbox("box", spec);
        cluster.exec("box", "echo a week of work > /work");
        cluster.hearth("suspend box");
        let folder = cluster.disk_of("box");
        cluster.down();
        let record = fs::read(folder.join("record.json")).unwrap();
        fs::write(folder.join("record.json"), "").unwrap();
        cluster.start();
        cluster.kubectl(r#"patch machine box --type=merge -p {"spec":{"state":"Running"}}"#);
        cluster.wait_until("machines", "box", "RecordUnreadable");

        cluster.down();
        fs::write(folder.join("record.json"), record).unwrap();
        fs::write(folder.join("disk/saved/manifest.json"), "").unwrap();
        cluster.start();
        assert!(message(&cluster.wait_for("box", "MemoryNotRestorable")).contains("manifest.json"));
        cluster.kubectl(r#"patch machine box --type=merge -p {"spec":{"bootFromDisk":true}}"#);
        cluster.wait_for("box", "Running");
        assert_eq!(cluster.exec("box", "cat /work"), "a week of work\n");
    });
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn a_guest_keeps_the_right_time_and_a_result_that_no_agent_heard() {
    in_microvms(|| {
        let mut cluster = emulating("");
        let mut spec = small();
        spec["command"] = json!(["sh", "-c", "nc -l -p 80; nc -l -p 81 & wait"]);
        cluster.create_machine("job", spec);
        let address = cluster.wait_for("job", "Running")["address"].as_str().unwrap().to_owned();
        cluster.kill();
        cluster.arguments.push("--guest-deadline=10s".into());
        cluster.start();
        cluster.exec("job", "date -s 2001-01-01");
        until("its clock is set again", || cluster.exec("job", "date +%Y"), |year| year != "2001\n");

        cluster.kill();
        for port in [80, 81] {
            let call = || output(Command::new("busybox").args(["nc", &address, &port.to_string()]));
            hearth_testbed::eventually("it takes the call", call);
        }
        cluster.down();
        cluster.start();
        cluster.wait_for("job", "Succeeded");
    });
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn a_request_that_comes_as_a_microvm_falls_asleep_is_not_cut() {
    in_microvms(|| {
        let cluster = emulating("");
        let mut spec = small();
        spec["lifetime"] = json!({"suspendAfterIdle": "1s"});
        spec["expose"] = json!({"ports": [80], "auth": "None"});
        let script = "mkdir /cgi-bin; printf '#!/bin/sh\\nsleep $QUERY_STRING; echo; echo done' > /cgi-bin/wait; chmod +x /cgi-bin/wait; exec httpd -f";
        spec["command"] = json!(["sh", "-c", script]);
        // It may fall asleep before it is seen to run.
        spec["sandbox"] = json!(true);
        cluster.create_machine("box", spec);
        let ask = |seconds: u8| {
            crate::harness::http_get(&format!("http://80--box.default.localhost:7080/cgi-bin/wait?{seconds}"))
        };
        hearth_testbed::eventually("it serves", || ask(0));
        // Around the moment at which it is found idle.
        for millis in (975..1015).step_by(2) {
            ask(0).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(millis));
            assert_eq!(ask(1).unwrap(), "done\n");
        }
    });
}
