//! A log is followed from before its start to its end, and whatever it lacks is marked.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use hearth_testbed::{eventually, isolated, output, scratch};
use serde_json::json;

use crate::deploy::assert_says;
use crate::harness::{Cluster, Mounted, Store, until};

const MARKER: &str = "[hearth: output ";

crate::in_both_isolations!(core: [], slow: [a_log_is_followed_from_before_the_start_to_the_end]);

/// A command in the background, whose two streams are kept apart.
pub struct Background {
    child: Child,
    folder: PathBuf,
}

impl Background {
    pub fn start(mut command: Command) -> Self {
        let folder = scratch("background");
        let file = |name| File::create(folder.join(name)).unwrap();
        let child = command.stdin(Stdio::null()).stdout(file("out")).stderr(file("err")).spawn().unwrap();
        Self { child, folder }
    }

    pub fn stdout(&self) -> String {
        fs::read_to_string(self.folder.join("out")).unwrap()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(self.folder.join("err")).unwrap()
    }

    #[track_caller]
    pub fn prints(&self, text: &str) {
        until("it has printed that", || (self.stdout(), self.stderr()), |(printed, _)| printed == text);
    }

    #[track_caller]
    pub fn says(&mut self, words: &str) {
        eventually(&format!("it says {words:?}"), || {
            let has_ended = self.child.try_wait().unwrap().is_some();
            let said = self.stderr();
            assert!(said.contains(words) || !has_ended, "it ended with {said:?}, and not {words:?}");
            if said.contains(words) { Ok(()) } else { Err(said) }
        });
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> Option<i32> {
        eventually("it ends", || self.child.try_wait().unwrap().ok_or_else(|| self.stderr())).code()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn a_log_is_followed_from_before_the_start_to_the_end() {
    let mut cluster = Cluster::up(Store::Embedded);
    let script = "step() { until rm /$1 2>/dev/null; do sleep 0.05; done; }
        if test -e /again; then echo second run; step c; echo end; exit; fi
        echo first; echo run; step a; echo resumed; printf 'half '; step b; printf 'a line'; touch /again; exit 1";
    let spec = json!({"command": ["sh", "-c", script], "restart": "OnFailure", "envFrom": [{"secretRef": {"name": "late"}}]});
    cluster.create_machine("job", spec);
    let mut follower = Background::start(cluster.hearth_command("logs -f job"));
    let mut kubectl = Background::start(cluster.kubectl_command("logs -f job"));
    follower.says("job is not running: the Secret late");
    cluster.kubectl("create secret generic late");
    follower.prints("first\nrun\n");
    kubectl.prints("first\nrun\n");

    cluster.hearth("suspend job");
    let mut late = Background::start(cluster.kubectl_command("logs -f job --tail 1"));
    late.prints("run\n");
    cluster.hearth("resume job");
    cluster.exec("job", "touch /a");
    follower.prints("first\nrun\nresumed\nhalf ");
    // kubectl prints only whole lines.
    kubectl.prints("first\nrun\nresumed\n");
    late.prints("run\nresumed\n");

    // kubectl does not connect again, and must not take this for the end.
    cluster.kill();
    assert_eq!([kubectl.exit_code(), late.exit_code()], [Some(1); 2]);
    cluster.start();
    let mut kubectl = Background::start(cluster.kubectl_command("logs -f job"));
    // A reader that came after the restart would get only the second run.
    kubectl.prints("first\nrun\nresumed\n");
    // The end of the command may take the exec with it.
    let _ = cluster.try_exec("job", "touch /b");
    follower.prints("first\nrun\nresumed\nhalf a line\nsecond run\n");
    let _ = cluster.try_exec("job", "touch /c");
    for reader in [&mut follower, &mut kubectl] {
        assert_eq!(reader.exit_code(), Some(0));
        assert_eq!(reader.stdout(), "first\nrun\nresumed\nhalf a line\nsecond run\nend\n");
    }
    assert!(!follower.stderr().contains(MARKER), "{}", follower.stderr());
}

#[test]
fn a_reader_that_falls_behind_is_told_and_gets_only_whole_lines() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        // More than a log and all the buffers on the way hold. One line has characters that records cut.
        let script = "echo ready; until test -e /go; do sleep 0.05; done; seq -f %0999.0f 40000
            python3 -c 'print(\"€\" * 50000)'";
        cluster.create_machine("flood", json!({"command": ["sh", "-c", script]}));
        cluster.wait_for("flood", "Running");
        let stalled = [cluster.hearth_command("logs -f flood"), cluster.kubectl_command("logs -f flood")];
        let stalled = stalled.map(|mut command| {
            let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
            let mut stdout = BufReader::new(child.stdout.take().unwrap());
            stdout.read_line(&mut String::new()).unwrap();
            (child, stdout)
        });
        let _ = cluster.try_exec("flood", "touch /go");
        cluster.wait_for("flood", "Succeeded");
        for (child, mut stdout) in stalled {
            let mut text = String::new();
            stdout.read_to_string(&mut text).unwrap();
            let ended = child.wait_with_output().unwrap();
            assert!(ended.status.success() && text.ends_with("€\n"));
            text += &String::from_utf8(ended.stderr).unwrap();
            let numbers = Vec::from_iter(text.lines().filter(|line| line.starts_with('0')));
            assert!(numbers.iter().all(|line| line.len() == 999), "a line is torn");
            let numbers = Vec::from_iter(numbers.iter().map(|line| line.parse::<u32>().unwrap()));
            let jumps = numbers.windows(2).filter(|pair| pair[0] + 1 != pair[1]).count();
            let gaps = jumps + usize::from(numbers[0] != 1);
            assert!(gaps > 0 && numbers.is_sorted() && numbers.last() == Some(&40000));
            assert_eq!(text.matches(MARKER).count(), gaps);
        }

        let (events, _) = cluster.json_lines("logs flood");
        assert_eq!(events[0]["event"], "gap");
        assert!(events.iter().all(|event| event["base64"].is_null()));
    });
}

#[test]
fn a_full_disk_and_a_power_cut_leave_marked_logs_and_whole_files() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Embedded);
        let machines = cluster.data.join("node/machines");
        let images = scratch("disk");
        let shell = |script: &str| {
            output(Command::new("sh").args(["-ec", script]).arg(&machines).current_dir(&images)).unwrap()
        };
        shell("truncate -s 200M disk; mkfs.ext4 -q -m 0 disk; mount -o loop disk \"$0\"");
        let _mounted = Mounted(machines.clone());
        let script = "mkfifo /dev/shm/say; echo start; while :; do cat /dev/shm/say; done";
        cluster.create_machine(
            "talker",
            json!({"command": ["sh", "-c", script], "restart": "Always", "gracePeriod": "1s"}),
        );
        let follower = Background::start(cluster.kubectl_command("logs -f talker"));
        follower.prints("start\n");

        shell("cat /dev/zero >\"$0/filler\" || true");
        cluster.exec("talker", "seq -f %099.0f 2000 >/dev/shm/say");
        until("the loss is marked", || follower.stdout(), |log| log.contains(MARKER));
        shell("rm \"$0/filler\"");
        let log = until(
            "it goes on",
            || cluster.exec("talker", "echo after >/dev/shm/say") + &follower.stdout(),
            |log| log.ends_with("\nafter\n"),
        );
        let is_whole =
            |line: &str| line.len() == 99 || line.starts_with(MARKER) || ["start", "after"].contains(&line);
        assert!(log.lines().all(is_whole), "{log}");

        // A copy of the loop file is what a power cut would leave. The sync of an empty file commits a journal.
        let folder = scratch("folder");
        for number in 0..40 {
            fs::write(folder.join(number.to_string()), "whole\n").unwrap();
        }
        // Its host gives the room back a little at a time, and a copy needs more of it than a log does.
        eventually("it has room again", || {
            // A copy goes into a folder that is there, as one may be after a try that has failed.
            cluster.try_hearth("exec talker -- rm -rf /many")?;
            cluster.try_hearth(&format!("cp {} talker:/many", folder.display()))
        });
        cluster.hearth(&format!("cp {}/0 talker:/one", folder.display()));
        output(cluster.hearth_command("cp talker:/one").arg(machines.join("fetched"))).unwrap();
        cluster.exec("talker", "touch /commit; sync /commit; printf 'never on dis' >/dev/shm/say");
        shell("touch \"$0/commit\"; sync \"$0/commit\"; cp --sparse=always disk cut");
        cluster.down();
        shell("umount \"$0\"; mount -o loop cut \"$0\"");
        cluster.start();
        let log = until(
            "it has started again",
            || cluster.try_kubectl("logs talker").unwrap_or_default(),
            |log| log.ends_with("]\nstart\n"),
        );
        assert!(log.lines().all(is_whole), "{log}");
        assert_eq!(cluster.exec("talker", "cat /one /many/*"), "whole\n".repeat(41));
        assert_eq!(fs::read_to_string(machines.join("fetched")).unwrap(), "whole\n");

        // With its host away, the shipped copy is all that there is.
        let blobs = cluster.data.join("blobs");
        eventually("it is shipped", || {
            output(Command::new("find").arg(&blobs).args(["-name", "1-0"]))
                .ok()
                .filter(|found| !found.is_empty())
                .ok_or(())
        });
        cluster.kill();
        let arguments = std::mem::replace(&mut cluster.arguments, vec!["server".into()]);
        cluster.start();
        assert_says(cluster.kubectl("logs talker").lines().last().unwrap(), &[MARKER, "shipped copy"]);
        cluster.kill();
        cluster.arguments = arguments;
        cluster.start();
        cluster.hearth("delete machine talker");
    });
}
