//! What a container can run as `/dev/.hearth/guest tool NAME`, whichever programs its image has. They run as any
//! command of the container does, with no more rights. Stored Pods name them, so they must keep their arguments.

mod follow;

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::daemon::traffic::listening_ports;
use crate::failure::doing;

pub const WORD: &str = "tool";
/// In a volume, while it is being filled.
const UNFINISHED: &str = ".hearth-filling";
const PORT_CHECK: Duration = Duration::from_millis(50);
/// Servers such as gunicorn listen first, and only then load what may fail.
const SETTLING: Duration = Duration::from_secs(1);

pub fn run(arguments: &[OsString]) -> ExitCode {
    let result = match arguments {
        [name, pairs @ ..] if name == "fill" => {
            pairs.as_chunks().0.iter().try_for_each(|[from, volume]| fill(from.as_ref(), volume.as_ref()))
        }
        [name, binds @ ..] if name == "follow" => binds.as_chunks().0.iter().try_for_each(follow_one),
        [name, seconds, ports @ ..] if name == "await-port" => await_port(seconds, ports),
        [name, ..] if name == "hold" => hold(),
        [name] if name == "resume" => return resume(),
        _ => Err(io::Error::other("there is no such tool")),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => complain(error, 1),
    }
}

fn complain(message: impl std::fmt::Display, code: u8) -> ExitCode {
    let _ = writeln!(io::stderr(), "{message}");
    code.into()
}

/// The last argument says what to do about a file that has changed on both sides: `keep` or `replace`.
fn follow_one([name, archive, volume, on_conflict]: &[OsString; 4]) -> io::Result<()> {
    let name = name.to_string_lossy();
    let followed = follow::follow(&name, archive.as_ref(), volume.as_ref(), on_conflict == "replace");
    doing(format_args!("copy {name}"), followed)?.iter().try_for_each(|note| writeln!(io::stdout(), "{note}"))
}

/// Gives an empty volume what the image has in a folder, with its owners and modes, as Docker does.
fn fill(from: &Path, volume: &Path) -> io::Result<()> {
    let turn = File::open(volume)?;
    turn.lock()?;
    let mark = volume.join(UNFINISHED);
    let is_due = mark.exists() || fs::read_dir(volume)?.next().is_none();
    if !is_due || !from.is_dir() {
        return Ok(());
    }
    File::create(&mark)?;
    doing(format_args!("copy {} to its volume", from.display()), copy(&from.canonicalize()?, volume))?;
    rustix::fs::syncfs(&turn)?;
    fs::remove_file(mark)
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let found = from.symlink_metadata()?;
    let unless_there = |made: io::Result<()>| match made {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        made => made,
    };
    if found.is_symlink() {
        unless_there(symlink(fs::read_link(from)?, to))?;
        return lchown(to, Some(found.uid()), Some(found.gid()));
    }
    if found.is_dir() {
        unless_there(fs::create_dir(to))?;
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            copy(&entry.path(), &to.join(entry.file_name()))?;
        }
    } else if found.is_file() {
        fs::copy(from, to)?;
    } else {
        return Ok(());
    }
    File::open(to)?.set_modified(found.modified()?)?;
    lchown(to, Some(found.uid()), Some(found.gid()))?;
    // Last, since a change of owner clears the setuid bit.
    fs::set_permissions(to, found.permissions())
}

/// Returns once one of these TCP ports listens, or any if none is given, and at the latest after so many seconds.
fn await_port(seconds: &OsStr, ports: &[OsString]) -> io::Result<()> {
    let number = |text: &OsStr| text.to_string_lossy().parse::<u16>().map_err(io::Error::other);
    let deadline = Instant::now() + Duration::from_secs(number(seconds)?.into());
    let ports = ports.iter().map(|port| number(port)).collect::<io::Result<Vec<_>>>()?;
    while Instant::now() < deadline {
        if listening_ports().iter().any(|port| ports.is_empty() || ports.contains(port)) {
            sleep(SETTLING);
            break;
        }
        sleep(PORT_CHECK);
    }
    Ok(())
}

/// Stands in for a container's command, which is in its arguments, and does nothing.
fn hold() -> io::Result<()> {
    // SAFETY: no handler is installed. Orphans are then reaped by the kernel.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
    loop {
        std::thread::park();
    }
}

/// Becomes the command that is being held.
fn resume() -> ExitCode {
    let held = fs::read("/proc/1/cmdline").unwrap_or_default();
    let words = held.strip_suffix(b"\0").unwrap_or_default().split(|byte| *byte == 0).map(OsStr::from_bytes);
    match &Vec::from_iter(words)[..] {
        [_, _, tool, program, arguments @ ..] if *tool == "hold" => {
            let error = Command::new(program).args(arguments).exec();
            let code = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
            complain(format_args!("cannot run {}: {error}", program.display()), code)
        }
        _ => complain("there is no command to run", 127),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_empty_or_half_filled_volume_is_filled() {
        let [image, volume] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [image, volume] = [image.path(), volume.path()];
        fs::create_dir(image.join("folder")).unwrap();
        fs::write(image.join("folder/file"), "image").unwrap();
        symlink("folder/file", image.join("link")).unwrap();
        let filled = || {
            fill(image, volume).unwrap();
            fs::read_to_string(volume.join("link")).unwrap()
        };
        assert_eq!(filled(), "image");
        fs::write(volume.join("folder/file"), "data").unwrap();
        assert_eq!(filled(), "data");
        File::create(volume.join(UNFINISHED)).unwrap();
        assert_eq!(filled(), "image");
        assert!(!volume.join(UNFINISHED).exists());
    }
}
