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
