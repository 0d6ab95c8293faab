//! What the program prints.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

pub const ERROR_PREFIX: &str = "error: ";
const LOG_VARIABLE: &str = "HEARTH_LOG";

/// Prints a line. Unlike `println!`, it gives an error on a closed pipe and does not panic.
pub fn say(line: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stdout(), "{line}")
}

/// Prints rows with their columns lined up.
pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> io::Result<()> {
    let mut out = tabwriter::TabWriter::new(io::stdout()).padding(3);
    for row in rows {
        writeln!(out, "{}", row.iter().map(|cell| printable(cell)).collect::<Vec<_>>().join("\t"))?;
    }
    out.flush()
}

/// Text from an object, made unable to drive the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// An error and its causes. A refusal by the server is given in the server's words alone.
pub fn explain(error: &anyhow::Error) -> String {
    let mut parts: Vec<String> = Vec::new();
    for cause in error.chain() {
        match cause.downcast_ref::<kube::Error>() {
            Some(error @ (kube::Error::Service(_) | kube::Error::HyperError(_))) => {
                let why = hearth_client::write::explain(error);
                parts.push(format!("cannot reach the API server: {why}; is `hearth up` running?"));
                break;
            }
            Some(error) => {
                parts.push(hearth_client::write::explain(error));
                break;
            }
            None if parts.last().is_some_and(|last| last.ends_with(&cause.to_string())) => {}
            None => parts.push(cause.to_string()),
        }
    }
    parts.join(": ")
}

/// Sends the log of Hearth's own crates to standard error.
pub fn start_log() -> Result<()> {
    let wanted = std::env::var(LOG_VARIABLE).unwrap_or_else(|_| "hearth=info".into());
    let targets: Targets =
        wanted.parse().with_context(|| format!("{LOG_VARIABLE} must look like hearth=debug"))?;
    let format =
        tracing_subscriber::fmt::layer().with_writer(io::stderr).with_ansi(io::stderr().is_terminal());
    Ok(tracing_subscriber::registry().with(format.with_target(false)).with(targets).try_init()?)
}
