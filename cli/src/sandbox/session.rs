//! Joins this process to a command in a Machine: its output, its input, its terminal and Ctrl-C.

use std::future::pending;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use hearth_client::guest::{Event, Exec, Exit, Gap, Stream};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::terminal::{self, RawMode};
use crate::output::{self, Characters, Coded, Done};

const CONTROL_D: &[u8] = b"\x04";
const END_INTERVAL: Duration = Duration::from_secs(1);

pub struct Session {
    pub exec: Exec,
    /// Where in its output to start.
    pub offset: u64,
    /// How much input it has had, if ours is to be passed on.
    pub input: Option<u64>,
    pub has_terminal: bool,
}

impl Session {
    /// Follows the command to its end. Output that was lost is a failure, whatever the command's own code.
    pub async fn run(&self) -> Result<Done> {
        let _raw = if self.has_terminal && self.input.is_some() { RawMode::enter()? } else { None };
        let (exit, gaps) = tokio::select! {
            ended = self.print() => ended?,
            Err(error) = self.feed() => return Err(error),
            Err(error) = self.follow_size(), if self.has_terminal => return Err(error),
        };
        if let Some(Gap { from, to }) = gaps.first() {
            let lost: u64 = gaps.iter().map(|gap| gap.to - gap.from).sum();
            let message = format!(
                "{lost} bytes of output are gone, first from offset {from} to {to}; the command ended with {}",
                exit.ending.code()
            );
            return Err(Coded("output_lost", message).into());
        }
        if exit.ending.out_of_memory {
            output::remark(
                "hearth: the Machine ran out of memory, and a process was killed; `hearth resize` gives it more",
            );
        }
        let mut data = json!(exit);
        data["exec_id"] = self.exec.id().into();
        Ok(Done { data, exit_code: exit.ending.code().try_into().unwrap_or(u8::MAX) })
    }

    /// Passes the first Ctrl-C on to the command, and returns at the second, or at SIGTERM or SIGHUP.
    pub async fn until_left(&self) -> Result<()> {
        let [interrupt, terminate, hangup] =
            [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
        let mut interrupt = interrupt?;
        let mut terminate = terminate?;
        let mut hangup = hangup?;
        let twice = async {
            interrupt.recv().await;
            tokio::select! {
                _ = interrupt.recv() => {}
                () = async { drop(self.exec.signal("INT").await); pending().await } => {}
            }
        };
        tokio::select! {
            () = twice => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
        Ok(())
    }

    async fn print(&self) -> Result<(Exit, Vec<Gap>)> {
        let mut events = self.exec.attach(self.offset);
        let mut gaps = Vec::new();
        let mut json = JsonOutput::default();
        loop {
            match events.try_next().await?.context("the output ended without an exit")? {
                Event::Output { offset, stream, bytes } => {
                    // On another thread, so that input and signals are still passed on while our reader is slow.
                    let print = move || write(&mut json, offset, stream, &bytes).map(|()| json);
                    json = tokio::task::spawn_blocking(print).await??;
                }
                Event::Gap(gap) => {
                    json.finish()?;
                    output::event("gap", json!(gap))?;
                    output::remark(format_args!(
                        "hearth: the output from offset {} to {} is gone",
                        gap.from, gap.to
                    ));
                    gaps.push(gap);
                }
                Event::Exit(exit) => {
                    json.finish()?;
                    return Ok((exit, gaps));
                }
            }
        }
    }

    async fn feed(&self) -> Result<()> {
        match self.input {
            // A command need not read all of its input.
            Some(offset) => match send_input(&self.exec, offset, true).await {
                Err(error)
                    if error
                        .downcast_ref::<hearth_client::Error>()
                        .is_some_and(|error| error.code() == "stdin_closed") =>
                {
                    Ok(())
                }
                Ok(offset) if self.has_terminal && !io::stdin().is_terminal() => {
                    self.keep_ending_input(offset).await;
                    Ok(())
                }
                sent => sent.map(drop),
            },
            None => Ok(()),
        }
    }

    /// A terminal has no lasting end of input. One Ctrl-D ends one read, and is lost if it is waiting when a shell turns on its line editor.
    async fn keep_ending_input(&self, first: u64) {
        for offset in first.. {
            tokio::time::sleep(END_INTERVAL).await;
            if self.exec.write(offset, CONTROL_D, false).await.is_err() {
                return;
            }
        }
    }

    async fn follow_size(&self) -> Result<()> {
        let mut changes = signal(SignalKind::window_change())?;
        while changes.recv().await.is_some() {
            // The command may have ended just now.
            let _ = self.exec.resize(terminal::size()).await;
        }
        Ok(())
    }
}

/// Sends all of our standard input, and returns the offset after it.
pub async fn send_input(exec: &Exec, mut offset: u64, closes: bool) -> Result<u64> {
    let mut chunks = terminal::input();
    while let Some(chunk) = chunks.recv().await {
        let chunk = chunk.context("cannot read standard input")?;
        exec.write(offset, &chunk, false).await?;
        offset += chunk.len() as u64;
    }
    if closes {
        exec.write(offset, &[], true).await?;
    }
    Ok(offset)
}

/// The events `output`, each with whole characters.
#[derive(Default)]
struct JsonOutput {
    /// For standard output and standard error: its characters, and the offset after its last byte.
    streams: [(Characters, u64); 2],
}

impl JsonOutput {
    fn push(&mut self, offset: u64, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let (characters, end) = &mut self.streams[usize::from(stream == Stream::Stderr)];
        let start = offset - characters.held_bytes() as u64;
        *end = offset + bytes.len() as u64;
        Self::event(start, stream, &characters.push(bytes))
    }

    fn finish(&mut self) -> io::Result<()> {
        for (stream, (characters, end)) in [Stream::Stdout, Stream::Stderr].into_iter().zip(&mut self.streams)
        {
            let rest = characters.finish();
            Self::event(*end - rest.len() as u64, stream, &rest)?;
        }
        Ok(())
    }

    fn event(offset: u64, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        output::event("output", output::with_bytes(json!({"offset": offset, "stream": stream}), bytes))
    }
}

fn write(json: &mut JsonOutput, offset: u64, stream: Stream, bytes: &[u8]) -> io::Result<()> {
    match stream {
        _ if output::is_json() => json.push(offset, stream, bytes),
        Stream::Stdout => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
        Stream::Stderr => io::stderr().write_all(bytes),
    }
}
