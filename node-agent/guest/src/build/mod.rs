//! Does one instruction of a Dockerfile, as the command of a Machine. It runs as root, and only inside that Machine.

mod archives;
mod mounts;
mod patterns;
mod pick;
mod place;
mod run;
#[cfg(test)]
mod tests;
mod unpack;

use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use hearth_sandbox::build_job::{Job, PICKED_FOLDER, STAGED_FOLDER, Work};
use rustix::fs::Mode;

use self::archives::Archives;

pub fn main(title: &OsStr, job: &OsStr) -> ExitCode {
    if !title.is_empty() {
        let _ = writeln!(io::stdout(), "==> {}", title.display());
    }
    let job = serde_json::from_slice(job.as_encoded_bytes()).map_err(io::Error::other);
    job.and_then(|job| work(&job)).unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "{error}");
        ExitCode::FAILURE
    })
}

fn work(job: &Job) -> io::Result<ExitCode> {
    rustix::process::umask(Mode::from_raw_mode(0o022));
    for folder in &job.folders {
        let path = Path::new(&folder.path);
        if !path.is_dir() {
            unpack::make_folder(path, Some(place::owner(&folder.user)?))?;
        }
    }
    let staged = Path::new(STAGED_FOLDER);
    let picked = || Archives::create(Path::new(PICKED_FOLDER));
    match &job.work {
        None => {}
        Some(Work::Pick(pick)) => {
            let picked = picked()?;
            // From here on, no link leads out of what is being picked from.
            rustix::process::chroot(&pick.root)?;
            std::env::set_current_dir("/")?;
            pick::pick(pick, Path::new("/"), &picked)?;
        }
        Some(Work::Place(place)) => place::place(place, staged)?,
        Some(Work::Run(run)) => return run::run(run, staged, &picked()?),
    }
    Ok(ExitCode::SUCCESS)
}
