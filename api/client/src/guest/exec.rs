//! One command in a Machine.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::stream::BoxStream;
use hearth_sandbox::exec::{Killed, Poll, Signal, Stdin, StdinWritten, Summary, TerminalSize};
use hearth_sandbox::limits::STDIN_WRITE_BYTES;
use http::Method;

use super::{Event, Guest, stream, to_json};
use crate::retry::Backoff;
use crate::transport::encoded;
use crate::{Error, Result};

#[derive(Clone)]
pub struct Exec {
    pub(super) guest: Guest,
    id: String,
}

impl Exec {
    pub(super) fn new(guest: Guest, id: &str) -> Self {
        Self { guest, id: id.into() }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub(super) fn target(&self, rest: &str) -> String {
        format!("guest/v1/exec/{}{rest}", encoded(&self.id))
    }

    /// Its output from `offset` on, and last its exit. Every byte comes once and in order, or is named by a
    /// gap. The stream resumes by itself after a broken connection or a restart, and waits out a suspension.
    pub fn attach(&self, offset: u64) -> BoxStream<'static, Result<Event>> {
        stream::events(self.clone(), offset)
    }

    /// Its phase and, once it has exited, the start of its output. This changes nothing.
    pub async fn poll(&self) -> Result<Poll> {
        self.guest.get(&self.target("")).await
    }

    pub async fn summary(&self) -> Result<Summary> {
        let found = self.guest.execs().await?.into_iter().find(|summary| summary.exec_id == self.id);
        found.ok_or_else(|| {
            Error::refused(404, "unknown_exec", format!("this machine knows no exec {:?}", self.id))
        })
    }

    /// Gives its result, and frees it in the Machine. The result is read first, so a lost answer loses nothing.
    pub async fn ack(&self) -> Result<Poll> {
        let poll = self.poll().await?;
        if poll.result.is_none() {
            // For the Machine's own refusal, or for a result that has only just come.
            return self.guest.ask_once(Method::POST, &self.target("/ack"), Vec::new()).await;
        }
        self.discard().await?;
        Ok(Poll { phase: super::Phase::Acked, ..poll })
    }

    /// Frees its result, for a caller that has streamed the output.
    pub async fn discard(&self) -> Result<()> {
        match self.guest.post::<Poll>(&self.target("/ack?output=false"), &()).await {
            Err(error) if error.code() != "already_acked" => Err(error),
            _ => Ok(()),
        }
    }

    /// Writes `data` at `offset` of its input, which is how much has been written so far. It waits for as
    /// long as the command does not read, or the Machine is suspended. With `is_last`, the input is then closed.
    pub async fn write(&self, mut offset: u64, mut data: &[u8], is_last: bool) -> Result<()> {
        let mut backoff = Backoff::default();
        let mut is_repeat = false;
        loop {
            let (piece, rest) = data.split_at(data.len().min(STDIN_WRITE_BYTES));
            let signal = (is_last && rest.is_empty()).then(|| "eof".into());
            let request =
                Stdin { data_b64: Some(BASE64_STANDARD.encode(piece)), signal, offset: Some(offset) };
            let target = self.target("/stdin");
            let body = to_json(&request)?;
            let mut attempts = 0;
            let send = || {
                attempts += 1;
                self.guest.ask_once::<StdinWritten>(Method::POST, &target, body.clone())
            };
            let answer = self.guest.client.persist(send).await;
            let was_repeat = std::mem::replace(&mut is_repeat, answer.is_err()) || attempts > 1;
            match answer {
                // The Machine took these bytes for a retry, and they were none.
                Ok(taken) if taken.written < piece.len() && !was_repeat => {
                    return Err(Error::refused(
                        409,
                        "stdin_conflict",
                        "someone else has written to the command's input",
                    ));
                }
                Err(error) if error.code() == "stdin_write_timeout" => {}
                Err(error) if error.code() == "suspended" => backoff.wait().await,
                Err(error) => return Err(error),
                Ok(_) if rest.is_empty() => return Ok(()),
                Ok(_) => (offset, data) = (offset + piece.len() as u64, rest),
            }
        }
    }

    /// Sends it, and all that it has started, SIGTERM, and SIGKILL 10 s later. Returns whether anything was running.
    pub async fn kill(&self) -> Result<bool> {
        Ok(self.guest.post::<Killed>(&self.target("/kill"), &()).await?.killed)
    }

    /// Signals its process group. This is not safe to repeat, and so is tried once.
    pub async fn signal(&self, signal: &str) -> Result<bool> {
        let body = to_json(&Signal { signal: signal.into() })?;
        Ok(self.guest.ask_once::<Killed>(Method::POST, &self.target("/signal"), body).await?.killed)
    }

    pub async fn resize(&self, size: TerminalSize) -> Result<()> {
        self.guest.post(&self.target("/resize"), &size).await
    }
}
