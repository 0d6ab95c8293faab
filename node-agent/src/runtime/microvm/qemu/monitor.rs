//! A client of QMP, QEMU's JSON protocol. QEMU serves one at a time.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Take};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::super::jail::{API_SOCKET, Jail};
use super::super::vmm::API_DEADLINE;

const MAX_BYTES: u64 = 1 << 20;

pub struct Monitor {
    /// The ID of QEMU's process.
    pub process: i32,
    stream: BufReader<Take<UnixStream>>,
}

impl Monitor {
    pub async fn open(jail: &Jail) -> Result<Self> {
        let stream =
            timeout(API_DEADLINE, jail.connect(API_SOCKET)).await.context("QEMU has no monitor")??;
        let process = stream.peer_cred()?.pid().context("QEMU's process is out of sight")?;
        let mut monitor = Self { process, stream: BufReader::new(stream.take(MAX_BYTES)) };
        monitor.run("qmp_capabilities", json!({})).await?;
        Ok(monitor)
    }

    pub async fn run(&mut self, command: &str, arguments: Value) -> Result<()> {
        let exchange = async {
            // The ID tells our answer from one to a client that was killed while it waited.
            let request = json!({"execute": command, "arguments": arguments, "id": command});
            self.stream.get_mut().get_mut().write_all(request.to_string().as_bytes()).await?;
            loop {
                let mut line = String::new();
                ensure!(self.stream.read_line(&mut line).await? > 0, "it has ended");
                let message: Value = serde_json::from_str(&line).unwrap_or_default();
                match message["error"]["desc"].as_str() {
                    _ if message["id"] != command => {}
                    Some(error) => bail!("{error}"),
                    None => return Ok(()),
                }
            }
        };
        let answered = timeout(API_DEADLINE, exchange).await.context("it gave no answer").flatten();
        answered.with_context(|| format!("QEMU failed {command}"))
    }
}
