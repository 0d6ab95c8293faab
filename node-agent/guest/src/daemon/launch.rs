//! Builds the command for a process of the workload.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Gid, Uid, setsid};
use rustix::thread::{
    CapabilitySet, remove_capability_from_bounding_set, set_no_new_privs, set_thread_gid, set_thread_groups,
    set_thread_uid,
};

use super::descriptor::Descriptor;
use super::user::User;
use crate::container::init;
use crate::protocol::{Bootstrap, Cause, Exit};

/// Who a process runs as, where, and with which variables.
pub struct Context {
    pub user: User,
    pub env: BTreeMap<String, String>,
    pub cwd: PathBuf,
    dropped_capabilities: CapabilitySet,
    may_gain_privileges: bool,
}

impl Context {
    pub fn new(bootstrap: &Bootstrap, mut user: User) -> Self {
        let pod = bootstrap.main.pod.as_ref();
        user.groups.extend(pod.iter().flat_map(|pod| &pod.groups));
        let dropped = pod.iter().flat_map(|pod| &pod.dropped_capabilities);
        let mut env = bootstrap.env.clone();
        if bootstrap.authority.is_some() {
            super::authority::add_variables(&mut env);
        }
        Self {
            user,
            dropped_capabilities: dropped.filter_map(|name| CapabilitySet::from_name(name)).collect(),
            may_gain_privileges: pod.is_none_or(|pod| pod.may_gain_privileges),
            env,
            cwd: bootstrap.main.cwd.clone().into(),
        }
    }

    /// It is open to all, so that `/dev/stdout` and its like can be opened, also by a program that has changed its user. No
    /// path leads to it but through a process that has it.
    pub fn pipe(&self) -> io::Result<(io::PipeReader, io::PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        rustix::fs::fchmod(&writer, Mode::from_raw_mode(0o666))?;
        Ok((reader, writer))
    }

    /// Gives both of a command's streams one pipe, which keeps their order.
    pub fn join_outputs(&self, command: &mut Command) -> io::Result<Descriptor> {
        let (reader, writer) = self.pipe()?;
        command.stdout(writer.try_clone()?).stderr(writer);
        Descriptor::new(reader)
    }

    /// A command in a session of its own, with no input and its output discarded.
    pub fn command(&self, words: &[String]) -> Command {
        self.command_after(words, || ())
    }

    /// The same, for a process that first calls `as_root`.
    pub fn command_after(&self, words: &[String], as_root: fn()) -> Command {
        let mut command = Command::new(words.first().map_or("", String::as_str));
        command.args(words.iter().skip(1)).current_dir(&self.cwd);
        command.env_clear().env("HOME", &self.user.home).envs(&self.env);
        command.stdin(nothing()).stdout(nothing()).stderr(nothing());

        let uid = Uid::from_raw(self.user.uid);
        let gid = Gid::from_raw(self.user.gid);
        let groups: Vec<Gid> = self.user.groups.iter().copied().map(Gid::from_raw).collect();
        let dropped_capabilities = self.dropped_capabilities;
        let may_gain_privileges = self.may_gain_privileges;
        let enter = move || {
            init::settle_in()?;
            as_root();
            setsid()?;
            crate::signal::reset_all();
            // When memory runs out, the kernel must pick the workload and not this daemon.
            let score = rustix::fs::open(
                c"/proc/self/oom_score_adj",
                OFlags::WRONLY | OFlags::CLOEXEC,
                Mode::empty(),
            )?;
            rustix::io::write(score, b"1000")?;
            // What the bounding set lacks, not even root has after the exec.
            for capability in dropped_capabilities {
                remove_capability_from_bounding_set(capability)?;
            }
            if !may_gain_privileges {
                set_no_new_privs(true)?;
            }
            set_thread_groups(&groups)?;
            set_thread_gid(gid)?;
            Ok(set_thread_uid(uid)?)
        };
        // SAFETY: between fork and exec, `enter` takes no lock but the allocator's, which the C library's fork leaves usable.
        unsafe { command.pre_exec(enter) };
        command
    }

    /// Words the failure to start `program`, with the exit code that a shell would give.
    pub fn failure(&self, program: &str, error: &io::Error) -> Exit {
        let path = self.env.get("PATH").map_or("", String::as_str);
        let folders: Vec<&str> = if program.contains('/') { vec![""] } else { path.split(':').collect() };
        let exists = folders.iter().any(|folder| self.cwd.join(folder).join(program).is_file());
        let detail = match error.kind() {
            ErrorKind::NotFound if exists => format!(
                "{program:?} exists, but the interpreter or loader that it needs does not; \
                 check a script's first line and its line endings"
            ),
            ErrorKind::NotFound if program.contains(' ') => {
                format!(
                    "the image has no command {program:?}; write each argument as its own item of the list"
                )
            }
            ErrorKind::NotFound if program.contains('/') => format!("the image has no file {program:?}"),
            ErrorKind::NotFound => format!("the image has no command {program:?} in {path}"),
            _ => return cannot_start(format!("cannot run {program:?}: {error}")),
        };
        Exit { code: 127, signal: None, cause: Cause::CommandNotFound { detail } }
    }
}

/// The daemon's own input is `/dev/null`, and stays so if the workload removes that.
fn nothing() -> Stdio {
    rustix::stdio::stdin().try_clone_to_owned().map_or_else(|_| Stdio::null(), Stdio::from)
}

pub fn cannot_start(detail: String) -> Exit {
    Exit { code: 126, signal: None, cause: Cause::CannotStart { detail } }
}
