//! The messages that only the agent exchanges with the daemon. The public ones are in `hearth-sandbox`.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

pub use hearth_sandbox::log::Query as LogQuery;
use serde::{Deserialize, Serialize};

/// Where a container has the daemon's program.
pub const PROGRAM_PATH: &str = "/dev/.hearth/guest";
/// Where the daemon keeps what must outlast it.
pub const STATE_PATH: &str = "/dev/.hearth/state";
/// Where it keeps the output of execs. That is on the machine's own disk.
pub const SPOOL_PATH: &str = "/dev/.hearth/spool";
/// Under `/proc/sys/net/ipv4` in every machine. With them any user may serve on port 80, and ping without NET_RAW.
pub const IPV4_SETTINGS: [(&str, &str); 2] =
    [("ip_unprivileged_port_start", "0"), ("ping_group_range", "0 65535")];
/// The routes that are the agent's alone, with all beneath them. It does not pass those on for users.
pub const PRIVATE_PATHS: [&str; 8] = [
    "/v1/authority",
    "/v1/bootstrap",
    "/v1/main/changes",
    "/v1/main/stop",
    "/v1/main/segment",
    "/v1/freeze",
    "/v1/renew",
    "/v1/pod",
];
/// Where a microVM's daemon listens, if it has vsock.
pub const VSOCK_PORT: u32 = 1024;
/// The folder of the initramfs whose kernel modules are loaded, in the order of their names.
pub const MODULES_PATH: &str = "/modules";
/// Every response says in this header which release made it.
pub const VERSION_HEADER: &str = "x-hearth-guest-version";

/// `POST /v1/bootstrap`. Nothing of the workload runs before it. It holds secrets, and so has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Bootstrap {
    /// Guards every later request. The first token wins.
    pub token: String,
    pub hostname: String,
    pub address: Ipv4Addr,
    pub resolv_conf: String,
    pub env: BTreeMap<String, String>,
    pub files: Vec<File>,
    /// Where its Volumes appear. A microVM has a disk for each, in this order.
    #[serde(default)]
    pub volumes: Vec<String>,
    pub main: Main,
    #[serde(default)]
    pub vm: Option<Vm>,
    /// The certificate of its host's authority, if that adds headers to its requests.
    #[serde(default)]
    pub authority: Option<String>,
    /// It measures what it uses all the time, and not only when asked.
    #[serde(default)]
    pub keeps_usage: bool,
}

impl Bootstrap {
    pub fn first_log_segment(&self) -> u64 {
        match (&self.vm, &self.main.pod) {
            (Some(vm), _) => vm.first_log_segment,
            (None, Some(pod)) => pod.first_log_segment,
            (None, None) => 0,
        }
    }
}

/// What a microVM has to do for itself, and a container has done for it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Vm {
    pub gateway: Ipv4Addr,
    pub machine_id: String,
    /// The folders that are to be in memory only.
    pub memory_folders: Vec<String>,
    /// The same for single files.
    #[serde(default)]
    pub memory_files: Vec<String>,
    pub moment: Moment,
    /// The first file of the log that the host has no copy of. After a crash that copy has more than the disk.
    #[serde(default)]
    pub first_log_segment: u64,
    /// It runs the containers of a Pod.
    #[serde(default)]
    pub is_pod: bool,
    /// If it is to run Docker: the kernel's modules for that, in base64 and in order.
    #[serde(default)]
    pub docker: Option<Vec<String>>,
}

/// What a guest that was saved has missed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Moment {
    pub unix_micros: i64,
    pub entropy: [u8; 32],
}

/// `POST /v1/renew`: undoes `POST /v1/freeze`, in the same microVM or in one that was restored from it.
#[derive(Serialize, Deserialize)]
pub struct Renewal {
    pub moment: Moment,
    /// For a fork: the machine that it is from now on. The request carries the old token.
    pub identity: Option<Bootstrap>,
}

/// The query of `GET /v1/main/segment`: how far the host's copy of the log's files goes. The answer is the
/// number of a file (8 bytes, little-endian), and what follows in it. A later file is sent from its start.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct SegmentQuery {
    pub number: u64,
    pub offset: u64,
    /// How long to wait if nothing follows.
    pub wait_ms: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct File {
    pub path: String,
    pub mode: u32,
    pub data_b64: String,
}

/// The machine's own command, and how to look after it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Main {
    pub command: Vec<String>,
    /// The machine goes on when the command has ended, and needs none.
    #[serde(default)]
    pub is_sandbox: bool,
    pub cwd: String,
    /// The folders that its image calls volumes. They are made if they are missing.
    #[serde(default)]
    pub folders: Vec<String>,
    /// `NAME` or `UID`, with an optional `:GROUP`.
    pub user: String,
    pub restart: Restart,
    /// How often earlier daemons of this machine have restarted it.
    pub restarts: u32,
    pub stop_signal: String,
    pub grace_ms: u64,
    /// The port that gateways dial, if it is a replica of an App.
    #[serde(default)]
    pub served_port: Option<u16>,
    pub readiness: Option<Probe>,
    pub liveness: Option<Probe>,
    /// For a container of a Pod. Its files in `/etc` are mounted, and so are not written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<InPod>,
}

/// The security context in this holds for the command and for every exec.
#[derive(Clone, Serialize, Deserialize)]
pub struct InPod {
    /// Beside those that the image gives its user.
    pub groups: Vec<u32>,
    /// Such as `CHOWN`.
    pub dropped_capabilities: Vec<String>,
    pub may_gain_privileges: bool,
    pub may_be_root: bool,
    pub fs_group: Option<FsGroup>,
    /// Whoever attaches can write to the command's standard input.
    pub has_stdin: bool,
    pub has_terminal: bool,
    /// As [`Vm::first_log_segment`], for a container in a microVM.
    pub first_log_segment: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FsGroup {
    pub id: u32,
    /// Where they are mounted.
    pub volumes: Vec<String>,
    /// A volume whose top is the group's is not looked into.
    pub checks_only_top: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Restart {
    Always,
    OnFailure,
    Never,
}

impl Restart {
    pub fn follows(self, exit: &Exit) -> bool {
        match self {
            Self::Always => true,
            Self::OnFailure => !exit.is_success(),
            Self::Never => false,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Probe {
    pub check: Check,
    pub initial_delay_ms: u64,
    pub period_ms: u64,
    pub timeout_ms: u64,
    pub success_threshold: u32,
    pub failure_threshold: u32,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    Exec { command: Vec<String> },
    Http { port: u16, path: String, headers: Vec<(String, String)> },
    Tcp { port: u16 },
}

/// `GET /v1/main`. With `?after=VERSION`, the answer waits until there is a newer one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MainStatus {
    /// 0 until the command has been tried for the first time.
    pub version: u64,
    pub state: MainState,
    pub restarts: u32,
    pub last_exit: Option<Exit>,
    /// How many processes the kernel has killed for want of memory, while the command went on.
    #[serde(default)]
    pub memory_kills: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "phase")]
pub enum MainState {
    #[default]
    Waiting,
    /// It runs and has not been ready yet, with what the readiness probe last said.
    Starting {
        detail: Option<String>,
    },
    Ready,
    /// It was ready, and its readiness probe now fails.
    Unready {
        detail: String,
    },
    /// It has ended, and runs again after a pause.
    BackingOff,
    /// It has ended for good.
    Ended,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    /// As a shell reports it: 128 plus the number of a signal, and 126 or 127 if it could not start.
    pub code: i32,
    pub signal: Option<String>,
    pub cause: Cause,
}

impl Exit {
    pub fn is_success(&self) -> bool {
        self.code == 0 && self.cause == Cause::Exited
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "kind")]
pub enum Cause {
    Exited,
    OutOfMemory,
    /// Its liveness probe failed.
    Unhealthy {
        detail: String,
    },
    /// The machine was told to stop.
    Stopped,
    CommandNotFound {
        detail: String,
    },
    CannotStart {
        detail: String,
    },
    /// Its microVM crashed or fell silent. Only the agent finds this.
    GuestFailed {
        detail: String,
    },
}

impl Cause {
    /// Whether the command ran and came to its own end.
    pub fn has_run(&self) -> bool {
        matches!(self, Self::Exited | Self::OutOfMemory | Self::Unhealthy { .. })
    }

    pub fn detail(&self) -> &str {
        match self {
            Self::Unhealthy { detail }
            | Self::CommandNotFound { detail }
            | Self::CannotStart { detail }
            | Self::GuestFailed { detail } => detail,
            Self::Exited | Self::OutOfMemory | Self::Stopped => "",
        }
    }
}

/// The query of `GET /v1/main/changes`, whose answer is a tar archive of what a microVM has written.
#[derive(Clone, Debug, Deserialize)]
pub struct ChangesQuery {
    /// Only this folder, as a source.
    pub source: Option<String>,
}
