//! Checks a request to start a command, and starts it on pipes or on a terminal.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hearth_sandbox::exec::{MAIN_EXEC, Shell, Start, Stream, Summary, TerminalSize};
use hearth_sandbox::limits::{MAX_REPLAY_BYTES, NOTE_BYTES, REPLAY_BYTES};
use http::StatusCode;
use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, unlockpt};

use super::Exec;
use super::input::{Input, resize};
use super::replay::Replay;
use super::run::Watcher;
use crate::daemon::descriptor::Descriptor;
use crate::daemon::launch::Context;
use crate::daemon::refusal::{Answer, Refused};
use crate::daemon::{Daemon, usage};
use crate::protocol::{InPod, SPOOL_PATH};

const MAIN_REPLAY_BYTES: u64 = 1 << 20;
const MAX_ID_BYTES: usize = 128;
/// How much of a command is remembered for listings.
const SHOWN_WORDS: usize = 16;
const SHOWN_CHARS: usize = 120;

pub fn spawn(daemon: &Daemon, request: &Start) -> Answer<(Arc<Exec>, Watcher)> {
    let (timeout, capacity) = validate(request)?;
    let context = context(daemon, request)?;
    let words = match &request.shell {
        Shell::Flag(false) => request.command.clone(),
        Shell::Flag(true) => vec!["/bin/sh".into(), "-c".into(), request.command.join(" ")],
        Shell::Named(shell) => vec![shell.clone(), "-c".into(), request.command.join(" ")],
    };
    let failed = |error: io::Error| {
        let exit = context.failure(&words[0], &error);
        let is_callers = matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied)
            || error.raw_os_error() == Some(libc::ENOEXEC);
        let status = if is_callers { StatusCode::BAD_REQUEST } else { StatusCode::INTERNAL_SERVER_ERROR };
        let mut refused = Refused::new(status, "spawn_failed", exit.cause.detail());
        refused.1.exit_code = Some(exit.code);
        refused
    };
    let mut command = context.command(&words);
    let ends = match request.tty {
        Some(size) => on_terminal(&mut command, &context, size),
        None => on_pipes(&mut command, &context, request.stdin),
    };
    let (input, outputs) = ends.map_err(failed)?;
    let facts = Summary {
        exec_id: request.exec_id.clone(),
        command: request
            .command
            .iter()
            .take(SHOWN_WORDS)
            .map(|word| word.chars().take(SHOWN_CHARS).collect())
            .collect(),
        started_at: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
        background: request.background,
        tty: request.tty.is_some(),
        note: request.note.clone(),
        ..Default::default()
    };
    let bootstrap = daemon.bootstrap()?;
    if bootstrap.main.is_sandbox {
        crate::devices::restore_links();
        usage::refresh_own_view();
    }
    let kills_before = usage::out_of_memory_kills(&bootstrap);
    let child = daemon.children.spawn(command).map_err(failed)?;
    let exec = Exec::new(facts, child, input, Replay::new(capacity, on_disk));
    Ok((Arc::new(exec), Watcher { outputs, timeout, reaps_group: request.reap_group_on_exit, kills_before }))
}

pub fn spawn_main(
    daemon: &Daemon,
    context: &Context,
    words: &[String],
    pod: &InPod,
) -> io::Result<(Arc<Exec>, Watcher)> {
    let mut command = context.command(words);
    let (input, outputs) = if pod.has_terminal {
        on_terminal(&mut command, context, TerminalSize { rows: 24, cols: 80 })?
    } else {
        let input = pod.has_stdin.then(|| input_pipe(&mut command, context)).transpose()?;
        (input, vec![(Stream::Stdout, context.join_outputs(&mut command)?)])
    };
    let facts =
        Summary { exec_id: MAIN_EXEC.into(), background: true, tty: pod.has_terminal, ..Default::default() };
    let child = daemon.children.spawn(command)?;
    let exec =
        Exec { is_main: true, ..Exec::new(facts, child, input, Replay::new(MAIN_REPLAY_BYTES, on_disk)) };
    Ok((Arc::new(exec), Watcher { outputs, timeout: None, reaps_group: false, kills_before: u64::MAX }))
}

/// Its timeout, and how much of its output to keep.
fn validate(request: &Start) -> Answer<(Option<Duration>, u64)> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte);
    let id = &request.exec_id;
    // `start` is a route, and dots alone would be read as steps of a path.
    if id.len() > MAX_ID_BYTES
        || !id.bytes().all(is_plain)
        || id.bytes().all(|byte| byte == b'.')
        || id == "start"
    {
        return Err(Refused::malformed(
            "exec_id must be 1 to 128 letters, digits, '-', '_', '.' and ':', and not `start`",
        ));
    }
    if request.command.first().is_none_or(String::is_empty) {
        return Err(Refused::malformed("command must name a program"));
    }
    if request.command.iter().chain(request.env.values()).any(|text| text.contains('\0')) {
        return Err(Refused::malformed("command and env must not hold a NUL byte"));
    }
    if let Some(name) = request.env.keys().find(|name| name.is_empty() || name.contains(['=', '\0'])) {
        return Err(Refused::malformed(format_args!("{name:?} cannot be the name of a variable")));
    }
    if request.note.as_ref().is_some_and(|note| note.len() > NOTE_BYTES) {
        return Err(Refused::malformed("note must be at most 256 KiB"));
    }
    let timeout = request
        .timeout_sec
        .map(|seconds| Duration::try_from_secs_f64(seconds).ok().filter(|timeout| !timeout.is_zero()));
    let timeout = timeout
        .map(|timeout| timeout.ok_or_else(|| Refused::malformed("timeout_sec must be more than 0")))
        .transpose()?;
    match request.replay_bytes.unwrap_or(REPLAY_BYTES) {
        capacity @ 1..=MAX_REPLAY_BYTES => Ok((timeout, capacity)),
        _ => Err(Refused::malformed("replay_bytes must be from 1 to 4 GiB")),
    }
}

fn context(daemon: &Daemon, request: &Start) -> Answer<Context> {
    let mut context = daemon.context(request.user.as_ref(), request.group.as_ref())?;
    if request.tty.is_some() {
        context.env.entry("TERM".into()).or_insert_with(|| "xterm".into());
    }
    if request.login
        && let Some(name) = &context.user.name
    {
        context.env.extend(["USER", "LOGNAME"].map(|variable| (variable.into(), name.clone())));
    }
    context.env.extend(request.env.clone());
    context.cwd = match request.cwd.as_deref() {
        Some(cwd) if request.login => context.user.path_from_home(cwd),
        Some(cwd) => context.cwd.join(cwd),
        None => {
            let is_at_home = request.login && context.cwd == Path::new("/");
            let usual = if is_at_home { context.user.path_from_home("") } else { context.cwd.clone() };
            // The workload may have removed it.
            if usual.is_dir() { usual } else { "/".into() }
        }
    };
    if !context.cwd.is_dir() {
        return Err(Refused::malformed(format_args!(
            "the machine has no folder {} to run in",
            context.cwd.display()
        )));
    }
    Ok(context)
}

/// With no name, the workload cannot tamper with it, and nothing is left to clear up.
fn on_disk() -> io::Result<File> {
    Ok(rustix::fs::open(Path::new(SPOOL_PATH), OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, Mode::RUSR)?
        .into())
}

type Ends = (Option<Input>, Vec<(Stream, Descriptor)>);

fn on_pipes(command: &mut Command, context: &Context, has_input: bool) -> io::Result<Ends> {
    let (stdout, theirs) = context.pipe()?;
    let (stderr, their_errors) = context.pipe()?;
    command.stdout(theirs).stderr(their_errors);
    let input = has_input.then(|| input_pipe(command, context)).transpose()?;
    Ok((input, vec![(Stream::Stdout, Descriptor::new(stdout)?), (Stream::Stderr, Descriptor::new(stderr)?)]))
}

fn input_pipe(command: &mut Command, context: &Context) -> io::Result<Input> {
    let (theirs, ours) = context.pipe()?;
    command.stdin(theirs);
    Ok(Input::new(Descriptor::new(ours)?, false))
}

fn on_terminal(command: &mut Command, context: &Context, size: TerminalSize) -> io::Result<Ends> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    // Unlike `/dev/ptmx`, this cannot be removed.
    let ours: OwnedFd = rustix::fs::open("/dev/pts/ptmx", flags.into(), Mode::empty())?;
    unlockpt(&ours)?;
    resize(&ours, size)?;
    let theirs = ioctl_tiocgptpeer(&ours, flags)?;
    std::os::unix::fs::fchown(&theirs, Some(context.user.uid), None)?;
    command.stdin(theirs.try_clone()?).stdout(theirs.try_clone()?).stderr(theirs);
    // SAFETY: between fork and exec this makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)) };
    Ok((
        Some(Input::new(Descriptor::new(ours.try_clone()?)?, true)),
        vec![(Stream::Stdout, Descriptor::new(ours)?)],
    ))
}
