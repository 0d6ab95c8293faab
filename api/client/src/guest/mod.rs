//! Commands, files and ports inside one Machine.
//!
//! What is safe to repeat is repeated, with [`Client::persist`]. Any call wakes a Machine that is suspended
//! for idleness. What a Machine answers is untrusted: it can neither write outside the folder that is
//! copied to, nor make a stream skip or repeat a byte unnoticed.

mod exec;
mod files;
mod folders;
mod stream;

use hearth_sandbox::exec::Listing;
pub use hearth_sandbox::exec::{
    Ending, Exit, Gap, NameOrId, Phase, Poll, PollResult, Shell, Start, Stream, Summary, TerminalSize,
};
pub use hearth_sandbox::files::{Change, ChangeKind, Changes, Entry, Kind};
use hearth_sandbox::machine::{Ports, Processes, Samples};
pub use hearth_sandbox::machine::{Process, Sample};
pub use hearth_sandbox::{Health, Refusal, limits};
use hearth_types::machine::Preview;
use http::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::{ReaderStream, StreamReader};

pub use self::exec::Exec;
pub use self::files::{FileOptions, Progress};
pub use self::stream::Event;
use crate::transport::{self, ANSWER_DEADLINE, within};
use crate::{Body, Client, Error, Result};

const RELAY_BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Guest {
    client: Client,
    /// The Machine's path in the API.
    machine: String,
    /// Whose home its relative paths start at. An empty name is for the Machine's own user.
    home_of: Option<String>,
}

impl Guest {
    pub(crate) fn new(client: Client, machine: String) -> Self {
        Self { client, machine, home_of: None }
    }

    pub async fn health(&self) -> Result<Health> {
        self.get("guest/v1/health").await
    }

    /// Returns once the Machine takes requests.
    pub async fn wake(&self) -> Result<()> {
        self.post("wake", &()).await
    }

    /// The URLs of its exposed ports, and their token.
    pub async fn preview(&self) -> Result<Preview> {
        self.get("preview").await
    }

    /// Starts a command, once however often the request has to be sent. An empty ID is replaced by a random one.
    pub async fn start(&self, request: Start) -> Result<Exec> {
        Ok(self.exec(&self.launch(request).await?.exec_id))
    }

    /// The same, and gives what the Machine knows of it.
    pub async fn launch(&self, mut request: Start) -> Result<Summary> {
        if request.exec_id.is_empty() {
            request.exec_id = format!("{:016x}", fastrand::u64(..));
        }
        let summary: Summary = self.post("guest/v1/exec/start", &request).await?;
        Ok(Summary { exec_id: request.exec_id, ..summary })
    }

    /// A handle on a command that was started earlier, by anyone.
    pub fn exec(&self, id: &str) -> Exec {
        Exec::new(self.clone(), id)
    }

    pub async fn execs(&self) -> Result<Vec<Summary>> {
        Ok(self.get::<Listing>("guest/v1/exec").await?.execs)
    }

    /// Those whose result has not been freed, or of these only the ones with this process ID.
    pub async fn unacked_execs(&self, pid: Option<i32>) -> Result<Vec<Summary>> {
        let filter = pid.map(|pid| format!("&pid={pid}")).unwrap_or_default();
        Ok(self.get::<Listing>(&format!("guest/v1/exec?acked=false{filter}")).await?.execs)
    }

    pub async fn processes(&self) -> Result<Vec<Process>> {
        Ok(self.get::<Processes>("guest/v1/processes").await?.processes)
    }

    /// It is tried once, since the ID may pass to another process.
    pub async fn signal_process(&self, pid: i32, signal: &str) -> Result<()> {
        let body = to_json(&hearth_sandbox::exec::Signal { signal: signal.into() })?;
        self.ask_once(Method::POST, &format!("guest/v1/processes/{pid}/signal"), body).await
    }

    /// The TCP ports on which something listens.
    pub async fn listening_ports(&self) -> Result<Vec<u16>> {
        Ok(self.get::<Ports>("guest/v1/ports").await?.ports)
    }

    /// What it has used, oldest first.
    pub async fn usage(&self) -> Result<Vec<Sample>> {
        Ok(self.get::<Samples>("guest/v1/usage").await?.samples)
    }

    /// Connects to a port of the Machine, which may be open on its localhost alone.
    pub async fn connect(&self, port: u16) -> Result<impl AsyncRead + AsyncWrite + Send + Unpin + use<>> {
        let attempt = || async {
            let (ours, theirs) = tokio::io::duplex(RELAY_BUFFER_BYTES);
            let sent = transport::streamed(ReaderStream::with_capacity(theirs, RELAY_BUFFER_BYTES));
            let received = within(
                ANSWER_DEADLINE,
                self.send(Method::POST, &format!("guest/v1/tcp?port={port}"), sent, None),
            )
            .await?;
            Ok(tokio::io::join(StreamReader::new(transport::chunks(received)), ours))
        };
        self.client.persist(attempt).await
    }

    async fn send(&self, method: Method, target: &str, body: Body, length: Option<u64>) -> Result<Body> {
        self.client.send(method, &format!("{}/{target}", self.machine), body, length).await
    }

    async fn ask_once<T: DeserializeOwned>(&self, method: Method, target: &str, body: Vec<u8>) -> Result<T> {
        let answer =
            async { transport::json(self.send(method, target, transport::whole(body), None).await?).await };
        within(ANSWER_DEADLINE, answer).await
    }

    async fn get<T: DeserializeOwned>(&self, target: &str) -> Result<T> {
        self.client.persist(|| self.ask_once(Method::GET, target, Vec::new())).await
    }

    /// Only for requests that are safe to repeat.
    async fn post<T: DeserializeOwned>(&self, target: &str, body: &(impl Serialize + Sync)) -> Result<T> {
        let body = to_json(body)?;
        self.client.persist(|| self.ask_once(Method::POST, target, body.clone())).await
    }
}

fn to_json(body: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(body).map_err(|error| Error::Local(error.into()))
}
