//! Copies in and out.

use std::fs;

use hearth_testbed::{isolated, output, run, scratch};
use serde_json::json;

use super::{guest, with_box};
use crate::harness::{Cluster, Registry, Store, in_microvm};

crate::in_both_isolations!(
    core: [
        a_folder_goes_in_and_comes_out_the_same_with_no_tar_in_the_image,
    ],
    slow: [
        a_full_disk_is_named_keeps_the_old_file_and_still_lets_commands_run,
        an_escaping_archive_is_refused,
        a_large_file_is_copied_with_flat_memory,
    ],
);

fn a_folder_goes_in_and_comes_out_the_same_with_no_tar_in_the_image() {
    let registry = Registry::start(None);
    let cluster = Cluster::up(Store::Embedded);
    let here = scratch("files");
    cluster.create_sandbox(
        "box",
        json!({"image": registry.push_built("static"), "user": 1000, "workingDir": "/work"}),
    );
    let script = "cd $0; mkdir -p 'my app/venv/bin' 'my app/empty' out; cd 'my app'; echo 1 > 'a&b=é #.txt'; printf '1\\n2\\n3' > run; chmod 755 run; ln -s /usr/bin/python3 venv/bin/python";
    run(&["sh", "-ec", script, here.to_str().unwrap()]);
    let cp = |from: &str, to: &str| output(cluster.hearth_command("cp").args([from, to]).current_dir(&here));
    cp("my app", "box:").unwrap();
    cp("box:my app", "out").unwrap();
    run(&[
        "sh",
        "-ec",
        "cd $0; diff -r --no-dereference 'my app' 'out/my app'; test -x 'out/my app/run'",
        here.to_str().unwrap(),
    ]);

    cp("my app/a&b=é #.txt", "box:/new/folder/").unwrap();
    let api = cluster.api();
    let listed = api.get(&guest("fs/list?path=/new/folder"))["entries"][0].take();
    assert_eq!(json!([listed["name"], listed["uid"], listed["size"]]), json!(["a&b=é #.txt", 1000, 2]));
    assert_eq!(api.get(&guest("fs/file?path=my+app/run&start_line=2&end_line=9")), "2\n3");
    api.write("DELETE", &guest("fs/file?path=/new&recursive=true"), "");
    assert!(cp("box:/new", "out").unwrap_err().contains("/new: No such file"));
    assert!(cp("absent", "box:/").unwrap_err().contains("cannot read absent"));
}

fn an_escaping_archive_is_refused() {
    let cluster = with_box(json!({}));
    let here = scratch("archive");
    run(&[
        "sh",
        "-ec",
        "cd $0; ln -s /etc door; echo x > file; tar cf link.tar door; tar cPf up.tar --transform 's,^,../,' file",
        here.to_str().unwrap(),
    ]);
    for (name, words) in [("link.tar", "may be outside the folder"), ("up.tar", "leads outside the folder")] {
        let said = output(
            cluster
                .api()
                .curl("PUT", &guest("fs/tar?path=/in/here"))
                .arg("--upload-file")
                .arg(here.join(name)),
        )
        .unwrap();
        assert!(said.contains("bad_archive") && said.contains(words), "{said}");
    }
    assert_eq!(cluster.exec("box", "find /in"), "/in\n/in/here\n");
}

/// The most memory that a process has had, in MiB, from its `status` file.
fn peak_memory(status: &str) -> u64 {
    status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .unwrap()
        .trim()
        .trim_end_matches(" kB")
        .parse::<u64>()
        .unwrap()
        >> 10
}

fn copy_with_flat_memory(mebibytes: u32) {
    let cluster = with_box(
        json!({"resources": {"memory": if in_microvm() { "128Mi" } else { "64Mi" }, "disk": "5Gi"}}),
    );
    let here = scratch("large");
    let original = here.join("original").display().to_string();
    let copy = here.join("copy").display().to_string();
    run(&["sh", "-c", &format!("head -c {mebibytes}M /dev/urandom > {original}")]);
    let hearth =
        || fs::read_to_string(format!("/proc/{}/status", cluster.process.as_ref().unwrap().pid())).unwrap();
    let before = peak_memory(&hearth());
    for (from, to) in [(&*original, "box:/large"), ("box:/large", &copy)] {
        // The CLI gets less room for its data than the file takes.
        let cp = cluster.hearth_command(&format!("cp {from} {to}"));
        output(
            std::process::Command::new("prlimit")
                .arg("--data=134217728")
                .arg(cp.get_program())
                .args(cp.get_args())
                .env("HEARTH_DATA_DIR", &cluster.data),
        )
        .unwrap();
    }
    run(&["cmp", &original, &copy]);
    assert!(
        peak_memory(&hearth()) < before + 64 && peak_memory(&cluster.exec("box", "cat /proc/1/status")) < 32
    );
}

fn a_large_file_is_copied_with_flat_memory() {
    copy_with_flat_memory(300);
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn a_file_of_several_gibibytes_is_copied_with_flat_memory() {
    isolated(|| copy_with_flat_memory(4200));
}

fn a_full_disk_is_named_keeps_the_old_file_and_still_lets_commands_run() {
    let cluster = Cluster::up(Store::Embedded);
    cluster.create_sandbox("box", json!({"resources": {"disk": "96Mi"}}));
    cluster.exec("box", "echo old > /file");
    let said =
        output(cluster.hearth_command("--json cp").arg(cluster.file(vec![1; 100 << 20])).arg("box:/file"))
            .unwrap_err();
    assert!(said.contains(r#""code":"disk_full""#) && said.contains("bytes are free"), "{said}");

    assert!(cluster.try_exec("box", "cat /dev/zero > /ballast").unwrap_err().contains("No space left"));
    cluster.hearth("suspend box");
    cluster.hearth("resume box");
    assert_eq!(cluster.api().get(&guest("health"))["disk"]["under_pressure"], true);
    assert_eq!(
        cluster.exec("box", "cat /file; seq 100000 | tail -n 1; rm /ballast; ls -A / | grep hearth || true"),
        "old\n100000\n"
    );
}
