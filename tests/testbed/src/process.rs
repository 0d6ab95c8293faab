//! Runs other programs, and waits for conditions.

use std::fmt::Debug;
use std::fs::File;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::scratch;

/// Long enough for a busy machine. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Tries `probe` until it succeeds, and fails the test with its last error if it never does.
#[track_caller]
pub fn eventually<T, E: Debug>(what: &str, mut probe: impl FnMut() -> Result<T, E>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match probe() {
            Ok(value) => return value,
            Err(error) if Instant::now() > deadline => panic!("gave up waiting until {what}: {error:#?}"),
            Err(_) => std::thread::sleep(Duration::from_millis(20)),
        }
    }
}

/// What a command printed: its standard output if it succeeded, and otherwise both streams.
pub fn output(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    if output.status.success() { Ok(text) } else { Err(text + &String::from_utf8_lossy(&output.stderr)) }
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub fn run(words: &[&str]) -> String {
    match output(Command::new(words[0]).args(&words[1..])) {
        Ok(text) => text,
        Err(text) => panic!("{words:?} failed: {text}"),
    }
}

/// A loopback port that nothing in this test has used. It lies below the range that the kernel hands out.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(20_000);
    std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed))
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .expect("the search has no end")
}

/// A program in the background. It is killed on drop, and its output is shown if the test fails.
pub struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Daemon {
    pub fn spawn(command: &mut Command) -> Self {
        let log = scratch("daemon").join("log");
        let file = File::create(&log).expect("a log file");
        command.stdin(Stdio::null()).stdout(file.try_clone().expect("a second handle")).stderr(file);
        Self { child: command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")), log }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// The same, without the lines in which a command says what it waits for.
    pub fn printed(&self) -> String {
        self.log().split_inclusive('\n').filter(|line| !line.starts_with("Waiting: ")).collect()
    }

    /// Waits until `probe` succeeds, and fails at once if the program ends first.
    #[track_caller]
    pub fn wait_until<T, E: Debug>(&mut self, what: &str, mut probe: impl FnMut(&Self) -> Result<T, E>) -> T {
        eventually(what, || {
            assert!(matches!(self.child.try_wait(), Ok(None)), "it ended before {what}");
            probe(self)
        })
    }

    /// Sends SIGINT, as Ctrl-C does, and waits for the end.
    pub fn interrupt(&mut self) -> ExitStatus {
        kill_process(Pid::from_child(&self.child), Signal::INT).expect("a running process");
        self.wait()
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("it ends", || self.child.try_wait().ok().flatten().ok_or("still running"))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!(
                "--- output of process {}\n{}",
                self.pid(),
                lines[lines.len().saturating_sub(60)..].join("\n")
            );
        }
    }
}
