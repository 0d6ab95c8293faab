//! Reads an exec's server-sent events, and resumes at its cursor whenever they break off.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use hearth_sandbox::exec::{Exit, Gap, Output, Stream};
use http::Method;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt};
use tokio::time::timeout;
use tokio_util::io::StreamReader;

use super::Exec;
use crate::retry::Backoff;
use crate::transport::{self, ANSWER_DEADLINE, within};
use crate::{Body, ByteStream, Error, Result};

/// The daemon sends something every 5 s, so a link that is silent for this long is dead.
const SILENCE: Duration = Duration::from_secs(20);
/// The answer ends right after the exit. Unless that is read, its connection cannot carry another request.
const END_WAIT: Duration = Duration::from_millis(50);
const MAX_LINE_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// Both streams count in one `offset`.
    Output {
        offset: u64,
        stream: Stream,
        bytes: Bytes,
    },
    /// These bytes were no longer kept when they were asked for.
    Gap(Gap),
    Exit(Exit),
}

pub fn events(exec: Exec, offset: u64) -> BoxStream<'static, Result<Event>> {
    let backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(2));
    let follower = Follower { exec, cursor: offset, connection: None, has_attached: false, backoff };
    let step = |follower: Option<Follower>| async {
        let Some(mut follower) = follower else { return Ok(None) };
        let event = follower.next().await?;
        let goes_on = !matches!(event, Event::Exit(_));
        Ok(Some((event, goes_on.then_some(follower))))
    };
    stream::try_unfold(Some(follower), step).boxed()
}

type Connection = StreamReader<ByteStream, Bytes>;

struct Follower {
    exec: Exec,
    /// The offset of the next byte that the caller needs.
    cursor: u64,
    connection: Option<Connection>,
    has_attached: bool,
    backoff: Backoff,
}

impl Follower {
    async fn next(&mut self) -> Result<Event> {
        loop {
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => self.connect().await?,
            };
            let Some(event) = read_event(&mut connection).await? else {
                self.backoff.wait().await;
                continue;
            };
            self.backoff.reset();
            if let Event::Exit(_) = event {
                let _ = timeout(END_WAIT, tokio::io::copy_buf(&mut connection, &mut tokio::io::sink())).await;
            }
            self.connection = Some(connection);
            self.cursor = advance(self.cursor, &event)?;
            return Ok(event);
        }
    }

    async fn connect(&mut self) -> Result<Connection> {
        let guest = &self.exec.guest;
        let target = self.exec.target(&format!("/stream?offset={}", self.cursor));
        loop {
            match guest
                .client
                .persist(|| within(ANSWER_DEADLINE, guest.send(Method::GET, &target, Body::default(), None)))
                .await
            {
                Err(error) if error.code() == "suspended" && self.has_attached => self.backoff.wait().await,
                body => {
                    self.has_attached = true;
                    return Ok(StreamReader::new(transport::chunks(body?)));
                }
            }
        }
    }
}

/// The cursor after `event`, which must start exactly at it.
fn advance(cursor: u64, event: &Event) -> Result<u64> {
    let (from, to) = match event {
        Event::Output { offset, bytes, .. } => (*offset, offset.saturating_add(bytes.len() as u64)),
        Event::Gap(gap) => (gap.from, gap.to),
        Event::Exit(exit) => (exit.offset, exit.offset),
    };
    if from != cursor || to < from {
        return Err(Error::Garbled(format!("its output went from offset {cursor} to {from}")));
    }
    Ok(to)
}

/// `None` if the connection ends first. Half an event is dropped, and comes again on the next connection.
async fn read_event(connection: &mut Connection) -> Result<Option<Event>> {
    let mut name = String::new();
    let mut line = Vec::new();
    loop {
        line.clear();
        let read =
            timeout(SILENCE, (&mut *connection).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)).await;
        let Some(line) = line.strip_suffix(b"\n").filter(|_| matches!(read, Ok(Ok(_)))) else {
            return if line.len() as u64 == MAX_LINE_BYTES {
                Err(Error::Garbled("an event is too large".into()))
            } else {
                Ok(None)
            };
        };
        if let Some(text) = line.strip_prefix(b"event: ") {
            name = String::from_utf8_lossy(text).into();
        }
        let Some(data) = line.strip_prefix(b"data: ") else { continue };
        match name.as_str() {
            "output" => {
                let Output { offset, stream, output } = parse(data)?;
                let bytes =
                    BASE64_STANDARD.decode(output).map_err(|error| Error::Garbled(error.to_string()))?;
                return Ok(Some(Event::Output { offset, stream, bytes: bytes.into() }));
            }
            "gap" => return Ok(Some(Event::Gap(parse(data)?))),
            "exit" => return Ok(Some(Event::Exit(parse(data)?))),
            // A later daemon may have more to say.
            _ => {}
        }
    }
}

fn parse<T: DeserializeOwned>(data: &[u8]) -> Result<T> {
    serde_json::from_slice(data).map_err(|error| Error::Garbled(error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SENT: &str = ": keepalive\n\nevent: output\ndata: {\"offset\":0,\"stream\":\"stderr\",\"output\":\"aGk=\"}\n\n\
                        event: gap\ndata: {\"from\":2,\"to\":9}\n\n";

    #[tokio::test]
    async fn a_cut_at_any_byte_gives_whole_events_or_none() {
        let all = [
            Event::Output { offset: 0, stream: Stream::Stderr, bytes: "hi".into() },
            Event::Gap(Gap { from: 2, to: 9 }),
        ];
        for cut in 0..=SENT.len() {
            let mut connection = StreamReader::new(
                stream::iter(SENT.as_bytes()[..cut].chunks(7).map(|chunk| Ok(Bytes::from(chunk)))).boxed(),
            );
            let mut events = Vec::new();
            while let Some(event) = read_event(&mut connection).await.unwrap() {
                events.push(event);
            }
            assert_eq!(events, all[..SENT[..cut].matches("}\n").count()]);
        }
    }

    #[test]
    fn a_skipped_or_repeated_byte_is_an_error() {
        let output = |offset| Event::Output { offset, stream: Stream::Stdout, bytes: "ab".into() };
        assert_eq!(advance(5, &output(5)).unwrap(), 7);
        for event in [
            output(4),
            output(6),
            Event::Gap(Gap { from: 5, to: 3 }),
            Event::Exit(Exit { ending: Default::default(), offset: 6 }),
        ] {
            assert!(advance(5, &event).is_err(), "{event:?}");
        }
    }
}
