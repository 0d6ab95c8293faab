//! The messages under `/v1/exec`.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// The ID under which the command of a Pod's container can be attached to, as if it were an exec.
pub const MAIN_EXEC: &str = "main";

/// `POST /v1/exec/start`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Start {
    /// Chosen by the caller. A second start with the same ID starts nothing.
    pub exec_id: String,
    /// The program and its arguments or, with `shell`, a script.
    pub command: Vec<String>,
    pub shell: Shell,
    /// The default is the machine's working folder.
    pub cwd: Option<String>,
    /// These win over the machine's variables.
    pub env: BTreeMap<String, String>,
    /// The default is the machine's user.
    pub user: Option<NameOrId>,
    pub group: Option<NameOrId>,
    /// After this long it is killed, with all that it has started.
    pub timeout_sec: Option<f64>,
    /// Keep its standard input open for writes. Otherwise that is `/dev/null`.
    pub stdin: bool,
    pub replay_bytes: Option<u64>,
    /// It does not keep the machine from being idle.
    pub background: bool,
    /// Kill what is left of all that it has started when it ends.
    pub reap_group_on_exit: bool,
    /// Give it a terminal of this size. That implies `stdin`, and all output comes as standard output.
    pub tty: Option<TerminalSize>,
    /// As after a login: `cwd` starts at the user's home, which is also the default in a machine with no working folder, and `USER` is set.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub login: bool,
    /// Any text, which listings show until its result is freed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// The published client of this protocol always sends it. Here a command has its image's variables in any case.
    #[doc(hidden)]
    #[serde(skip_serializing)]
    pub inherit_image_env: bool,
}

/// Without what may be secret.
impl fmt::Debug for Start {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Start").field("exec_id", &self.exec_id).finish_non_exhaustive()
    }
}

/// `true` runs the command with `/bin/sh -c`, and a name with that shell.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Shell {
    Flag(bool),
    Named(String),
}

impl Default for Shell {
    fn default() -> Self {
        Self::Flag(false)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum NameOrId {
    Id(u32),
    Name(String),
}

impl fmt::Display for NameOrId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

/// Also the body of `POST /v1/exec/{id}/resize`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    pub rows: u16,
    pub cols: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    Running,
    Exited,
    Acked,
}

/// The answer to a start, and one item of `GET /v1/exec`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub exec_id: String,
    pub phase: Phase,
    pub command: Vec<String>,
    /// In seconds since 1970.
    pub started_at: u64,
    pub background: bool,
    pub tty: bool,
    /// How many bytes it has printed.
    pub offset: u64,
    /// How many bytes it has been given. `None` if it takes no input.
    pub stdin_offset: Option<u64>,
    /// Its process ID in the machine.
    pub pid: i32,
    /// How much of its output has been sent to any reader.
    pub read_offset: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// `GET /v1/exec`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Listing {
    pub execs: Vec<Summary>,
}

/// How a command ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    /// `None` if a signal ended it.
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub timed_out: bool,
    /// A poll has less than all of its output. This says nothing about the stream.
    pub truncated: bool,
    /// Something that it started still holds its output open. What that prints is discarded.
    pub writers_may_be_alive: bool,
    /// It failed, and while it ran the kernel killed a process of the machine for want of memory.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub out_of_memory: bool,
}

impl Ending {
    /// As a shell reports it: 128 plus the number of a signal, and 124 after a timeout.
    pub fn code(&self) -> i32 {
        if self.timed_out { 124 } else { self.exit_code.unwrap_or(128 + self.signal.unwrap_or(0)) }
    }
}

/// `GET /v1/exec/{id}`, and the answer to an ack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Poll {
    pub exec_id: String,
    pub phase: Phase,
    /// Between its exit and its ack.
    #[serde(flatten)]
    pub result: Option<PollResult>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PollResult {
    #[serde(flatten)]
    pub ending: Ending,
    /// The start of each stream, with what is not UTF-8 replaced.
    pub stdout: String,
    pub stderr: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    Stdout,
    Stderr,
}

/// The stream's event `output`. Both streams share one offset.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    pub offset: u64,
    pub stream: Stream,
    /// In base64.
    pub output: String,
}

/// The stream's event `gap`: the bytes from `from` up to but not including `to` are gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub from: u64,
    pub to: u64,
}

/// The stream's last event, `exit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    #[serde(flatten)]
    pub ending: Ending,
    /// How many bytes it printed in all.
    pub offset: u64,
}

/// `POST /v1/exec/{id}/stdin`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Stdin {
    pub data_b64: Option<String>,
    /// `eof` closes it, after the data.
    pub signal: Option<String>,
    /// Where in the input this data belongs. What has been written already is skipped.
    pub offset: Option<u64>,
}

/// Without what may be secret.
impl fmt::Debug for Stdin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stdin").field("signal", &self.signal).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StdinWritten {
    pub exec_id: String,
    /// How many bytes this request added.
    pub written: usize,
    pub eof: bool,
}

/// `POST /v1/exec/{id}/signal`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Signal {
    /// `SIGINT`, `INT` or `2`.
    pub signal: String,
}

/// The answer to a kill or a signal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Killed {
    pub exec_id: String,
    /// Whether there was a process to signal.
    pub killed: bool,
}
