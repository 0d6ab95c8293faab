//! What the program prints: text for people or, with `--json`, one envelope for programs.
//!
//! A command prints for people with [`say`], which is silent under `--json`, and returns its data. Only
//! [`event`] and [`finish`] write JSON, so nothing else can come between a program and its envelope.
//!
//! A command's exit code and last line are true: it says that something is done only once it is, and exits with 0
//! only if it did all that was asked. [`waits`] has the rule for the time until then.

mod characters;
mod failure;
mod log;
pub mod waits;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

pub use self::characters::Characters;
pub use self::failure::{CODES, Coded, Failure, usage};
pub use self::log::{end_log, start_log};
pub use self::waits::{byte_bar, explaining, notice, spinner, waiting};

pub const ERROR_PREFIX: &str = "error: ";

static IS_JSON: AtomicBool = AtomicBool::new(false);

pub fn choose_json(is_json: bool) {
    IS_JSON.store(is_json, Relaxed);
}

pub fn is_json() -> bool {
    IS_JSON.load(Relaxed)
}

/// What a command has achieved.
pub struct Done {
    pub data: Value,
    pub exit_code: u8,
}

impl From<Value> for Done {
    fn from(data: Value) -> Self {
        Self { data, exit_code: 0 }
    }
}

/// Prints the envelope, or the error. `failure_code` is the exit code for a failure.
pub fn finish(command: &str, result: Result<Done, Failure>, failure_code: u8) -> ExitCode {
    waits::end();
    let exit_code = result.as_ref().map_or(failure_code, |done| done.exit_code);
    let printed = match result {
        Ok(Done { data, .. }) if is_json() => {
            line(json!({"ok": true, "command": command, "exit_code": exit_code, "data": data}))
        }
        Err(error) if is_json() => {
            line(json!({"ok": false, "command": command, "exit_code": exit_code, "error": error}))
        }
        Ok(_) => Ok(()),
        Err(error) => writeln!(io::stderr(), "{ERROR_PREFIX}{error}"),
    };
    match unless_unread(printed) {
        Err(error) if exit_code == 0 => {
            let _ = writeln!(io::stderr(), "{ERROR_PREFIX}cannot print the result: {error}");
            failure_code.into()
        }
        _ => exit_code.into(),
    }
}

/// As in `hearth apply -f DIR | head -1`: a reader that has left is no reason to leave the work half done.
fn unless_unread(printed: io::Result<()>) -> io::Result<()> {
    match printed {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        printed => printed,
    }
}

/// Unlike `println!`, it gives an error on a closed pipe and does not panic.
fn line(text: impl Display) -> io::Result<()> {
    io::stdout().write_all(format!("{text}\n").as_bytes())
}

/// Prints a line for people.
pub fn say(text: impl Display) -> io::Result<()> {
    if is_json() { Ok(()) } else { unless_unread(line(text)) }
}

/// Tells people something on standard error, apart from what a command prints.
pub fn remark(text: impl Display) {
    if !is_json() {
        let _ = writeln!(io::stderr(), "{}", printable(&text.to_string()));
    }
}

/// Prints one event of a stream for programs.
pub fn event(name: &str, mut fields: Value) -> io::Result<()> {
    fields["event"] = name.into();
    if is_json() { line(fields) } else { Ok(()) }
}

/// Adds bytes to an event: as `text` if they are UTF-8, and otherwise as `base64`.
pub fn with_bytes(mut fields: Value, bytes: &[u8]) -> Value {
    match str::from_utf8(bytes) {
        Ok(text) => fields["text"] = text.into(),
        Err(_) => fields["base64"] = BASE64_STANDARD.encode(bytes).into(),
    }
    fields
}

/// Prints rows for people, with their columns lined up.
pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> io::Result<()> {
    let mut out = tabwriter::TabWriter::new(Vec::new()).padding(3);
    for row in rows.into_iter().filter(|_| !is_json()) {
        writeln!(out, "{}", row.iter().map(|cell| printable(cell)).collect::<Vec<_>>().join("\t"))?;
    }
    let text = out.into_inner().map_err(|error| io::Error::other(error.to_string()))?;
    unless_unread(io::stdout().write_all(&text))
}

/// Text from an object or a machine, made unable to drive the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Shows people on standard error a line that a Machine printed, without its colours.
pub fn relay(line: &[u8]) {
    let line = String::from_utf8_lossy(line);
    let last = line.trim_end().rsplit('\r').next().unwrap_or_default();
    remark(console::strip_ansi_codes(last).replace('\t', "    "));
}
