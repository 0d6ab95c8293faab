//! The `hearth` program. It parses arguments and wires the parts together, and decides little itself.

mod host;
mod objects;
mod output;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use tokio::runtime;

/// Runs services in containers, declared in YAML, with no Kubernetes underneath.
#[derive(Parser)]
#[command(
    name = "hearth",
    version,
    after_help = "Start with `sudo hearth up`. kubectl works too, with the kubeconfig that it writes."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run all of Hearth on this computer
    Up(Box<host::Up>),
    /// Stop this computer's Hearth and its machines; objects and disks are kept
    Down(host::Down),
    /// Run only the API server and the controllers
    Server(host::Server),
    /// Create or update the objects in manifests
    Apply(objects::Apply),
    /// List objects
    Get(objects::Get),
    /// Show objects in full, with their Events
    Describe(objects::Describe),
    /// Delete objects, and wait until they are gone
    Delete(objects::Delete),
    /// Print the output of a Machine, or of an App's Machines
    Logs(objects::Logs),
    /// Run one more scheduler against a server
    #[command(hide = true)]
    Scheduler(objects::Connection),
    #[command(hide = true, name = hearth_agent::LAUNCH_COMMAND)]
    Launch { run: PathBuf },
}

fn main() -> ExitCode {
    match run(Arguments::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        // As in `hearth get machines | head`: the reader has all that it wants.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{}{}", output::ERROR_PREFIX, output::explain(&error));
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    match command {
        // Before any thread exists.
        Command::Launch { run } => hearth_agent::launch(&run),
        Command::Up(up) if up.should_detach() => up.detach(),
        Command::Up(up) => serve(up.run()),
        Command::Server(server) => serve(server.run()),
        Command::Scheduler(connection) => serve(async {
            hearth_controllers::run_scheduler(connection.open().await?.client).await;
            Ok(())
        }),
        Command::Down(down) => ask(down.run()),
        Command::Apply(apply) => ask(apply.run()),
        Command::Get(get) => ask(get.run()),
        Command::Describe(describe) => ask(describe.run()),
        Command::Delete(delete) => ask(delete.run()),
        Command::Logs(logs) => ask(logs.run()),
    }
}

/// For commands that run until they are stopped.
fn serve(work: impl Future<Output = Result<()>>) -> Result<()> {
    output::start_log()?;
    block_on(runtime::Builder::new_multi_thread(), work)
}

/// For commands that do one thing and end.
fn ask(work: impl Future<Output = Result<()>>) -> Result<()> {
    block_on(runtime::Builder::new_current_thread(), work)
}

fn block_on(mut builder: runtime::Builder, work: impl Future<Output = Result<()>>) -> Result<()> {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but the other provider is a large C library"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    host::raise_file_limit();
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(work);
    // All state survives being cut off at any point, so a blocked thread is not worth waiting long for.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    result
}
