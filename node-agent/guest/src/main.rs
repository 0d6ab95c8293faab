//! The program that is PID 1 in every machine, under another name makes containers, and does the steps of builds.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use hearth_guest::{build, container, daemon, tools};
use hearth_sandbox::build_job;

fn main() -> ExitCode {
    let (result, prefix) = match &Vec::from_iter(std::env::args_os())[..] {
        [name, job] if name == container::LAUNCHER => (container::launch(Path::new(job)), ""),
        [name, scratch] if name == container::PROBE => (container::probe(Path::new(scratch)), ""),
        [name] if name == container::PAUSE => (container::pause(), ""),
        [_, word, title, job] if word == build_job::COMMAND[1] => return build::main(title, job),
        [_, word, arguments @ ..] if word == tools::WORD => return tools::run(arguments),
        _ => (daemon::run(), "hearth-guest: "),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // Unlike `eprintln!`, it does not panic on a full disk.
            let _ = writeln!(io::stderr(), "{prefix}{error}");
            ExitCode::FAILURE
        }
    }
}
