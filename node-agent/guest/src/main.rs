//! The program that is PID 1 in every machine.

use std::process::ExitCode;

fn main() -> ExitCode {
    match hearth_guest::daemon::run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("hearth-guest: {error}");
            ExitCode::FAILURE
        }
    }
}
