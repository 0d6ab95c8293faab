//! The server's connections to node agents: one for each Host, opened on first use.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use hearth_proto::Renewing;
use hearth_proto::agent_client::AgentClient;
use parking_lot::Mutex;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};

use crate::error::{ApiError, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const PING_INTERVAL: Duration = Duration::from_secs(10);

pub struct Agents {
    credentials: Renewing,
    /// The server's own. A caller in this process may be on threads that have another network.
    runtime: tokio::runtime::Handle,
    /// Each with where it leads, and the certificate that it shows.
    channels: Mutex<HashMap<String, (SocketAddr, String, Channel)>>,
}

impl Agents {
    pub fn new(credentials: Renewing) -> Self {
        Self { credentials, runtime: tokio::runtime::Handle::current(), channels: Mutex::default() }
    }

    /// Whatever listens at `address` gets no request unless it has this Host's certificate.
    pub fn client(&self, host: &str, address: SocketAddr) -> Result<AgentClient<Channel>> {
        let credentials = (self.credentials)();
        let mut channels = self.channels.lock();
        if let Some((known, shown, channel)) = channels.get(host)
            && *known == address
            && *shown == credentials.certificate
        {
            return Ok(AgentClient::new(channel.clone()));
        }
        let _entered = self.runtime.enter();
        let tls = ClientTlsConfig::new()
            .ca_certificate(credentials.root())
            .identity(credentials.identity())
            .domain_name(hearth_proto::agent_name(host));
        let channel = Endpoint::from_shared(format!("https://{address}"))
            .and_then(|endpoint| endpoint.tls_config(tls))
            .map_err(ApiError::internal)?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .initial_stream_window_size(hearth_proto::STREAM_WINDOW_BYTES)
            .initial_connection_window_size(hearth_proto::CONNECTION_WINDOW_BYTES)
            .max_frame_size(hearth_proto::FRAME_BYTES)
            .connect_lazy();
        channels.insert(host.into(), (address, credentials.certificate, channel.clone()));
        Ok(AgentClient::new(channel))
    }
}
