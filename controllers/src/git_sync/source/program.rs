//! Runs git, helm or kustomize within limits. All that one has started ends with it.

use std::env;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, anyhow, ensure};
use hearth_types::{Quantity, limits};
use rustix::process::{self, Pid, Resource, Rlimit, Signal};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

/// Of what a program says when it fails.
const COMPLAINT_BYTES: u64 = 16 << 10;
/// A small input can ask for any amount, through compression or YAML's aliases.
const MEMORY_BYTES: u64 = 2 << 30;

struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = process::kill_process_group(leader, Signal::KILL);
        }
    }
}

pub fn find(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(name))
        .find(|path| path.is_absolute() && path.is_file())
}

/// A command that has no variables, and can find no other program and open no socket.
pub fn without_network(program: &Path) -> Result<Command> {
    let refusal = SeccompAction::Errno(libc::EPERM as u32);
    let sockets = [(libc::SYS_socket, Vec::new())];
    let filter: BpfProgram =
        SeccompFilter::new(sockets.into(), SeccompAction::Allow, refusal, env::consts::ARCH.try_into()?)?
            .try_into()?;
    let mut command = Command::new(program);
    command.env_clear().env("PATH", "/dev/null");
    // SAFETY: this makes two system calls, and allocates nothing.
    unsafe {
        command.pre_exec(move || seccompiler::apply_filter(&filter).map_err(|_| io::Error::last_os_error()))
    };
    Ok(command)
}

/// What it prints, which may be as much as one manifest. The error is what it said on failing.
pub async fn run(command: &mut Command, input: &[u8]) -> Result<Vec<u8>> {
    let name = command.as_std().get_program().display().to_string();
    let confine = || {
        // With no terminal, nothing can ask for a password.
        process::setsid()?;
        for (resource, most) in
            [(Resource::Fsize, limits::REPOSITORY_BYTES), (Resource::Data, MEMORY_BYTES), (Resource::Core, 0)]
        {
            // It fails if the limit is lower already.
            let _ = process::setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) });
        }
        Ok(())
    };
    // SAFETY: `confine` makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(confine) };
    let mut child = match command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
    {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Err(anyhow!("the server has no `{name}`; install it there"));
        }
        child => child.with_context(|| format!("cannot run {name}"))?,
    };
    let mut group = Group(child.id().and_then(|id| Pid::from_raw(id as i32)));
    let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
    let ((mut stdin, stdout), mut stderr) = pipes.context("it has no pipes")?;
    let mut printed = Vec::new();
    let mut said = Vec::new();
    tokio::try_join!(
        async move { stdin.write_all(input).await.or(Ok(())) },
        async {
            stdout.take(limits::MANIFEST_BYTES as u64 + 1).read_to_end(&mut printed).await?;
            let most = Quantity::from_bytes(limits::MANIFEST_BYTES as u64);
            ensure!(
                printed.len() <= limits::MANIFEST_BYTES,
                "there is more to read than the limit of {most}"
            );
            Ok(())
        },
        async {
            (&mut stderr).take(COMPLAINT_BYTES).read_to_end(&mut said).await?;
            Ok(tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await?)
        },
    )?;
    let status = child.wait().await?;
    // Its ID may be another's from now on.
    group.0 = None;
    let said = String::from_utf8_lossy(&said);
    let lines = said.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with(['#', '@']));
    let complaint =
        Vec::from_iter(lines.map(|line| line.trim_start_matches("fatal: ").trim_start_matches("error: ")));
    ensure!(
        status.success(),
        if complaint.is_empty() { format!("{name} ended with {status}") } else { complaint.join(" ") }
    );
    Ok(printed)
}
