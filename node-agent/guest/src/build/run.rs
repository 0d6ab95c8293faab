//! `RUN`: a command, as the Dockerfile's user and with its mounts.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitCode};

use hearth_sandbox::build_job::Run;
use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_gid, set_thread_groups, set_thread_uid};

use super::archives::Archives;
use super::mounts::Mounted;
use super::unpack::make_folder;
use crate::daemon::user::User;
use crate::failure::doing;

pub fn run(run: &Run, staged: &Path, picked: &Archives) -> io::Result<ExitCode> {
    let user = User::find(&run.user).map_err(|unknown| io::Error::other(unknown.to_string()))?;
    make_folder(Path::new(&run.working_dir), None)?;
    // One may lie inside another.
    let mut wanted = Vec::from_iter(&run.mounts);
    wanted.sort_by_key(|mount| &mount.target);
    let mut mounts = Vec::new();
    for (index, mount) in wanted.into_iter().enumerate() {
        mounts
            .push(doing(format_args!("mount {}", mount.target), Mounted::new(mount, index, staged, picked))?);
    }
    let script = picked.path.join("script");
    let mut words = run.command.clone();
    if let Some(text) = &run.script {
        fs::write(&script, text)?;
        fs::set_permissions(&script, Permissions::from_mode(0o755))?;
        words = vec![script.display().to_string()];
    }
    let program = words.first().cloned().unwrap_or_default();
    let status = doing(
        format_args!("run {program}"),
        command(run, &program, &user).args(words.iter().skip(1)).status(),
    )?;
    if !status.success() {
        let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0));
        return Ok(ExitCode::from(code as u8));
    }
    let _ = fs::remove_file(script);
    for mount in mounts.into_iter().rev() {
        doing("take a mount away", mount.undo(picked))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn command(run: &Run, program: &str, user: &User) -> Command {
    let mut command = Command::new(program);
    command.current_dir(&run.working_dir);
    if run.sets_home {
        command.env("HOME", &user.home);
    }
    let uid = Uid::from_raw(user.uid);
    let gid = Gid::from_raw(user.gid);
    let groups = Vec::from_iter(user.groups.iter().copied().map(Gid::from_raw));
    let become_user = move || {
        set_thread_groups(&groups)?;
        set_thread_gid(gid)?;
        Ok(set_thread_uid(uid)?)
    };
    // SAFETY: this process has one thread, so no lock is held at the fork.
    unsafe { command.pre_exec(become_user) };
    command
}
