//! The gRPC service that node agents offer the API server, and the names in both ends' certificates.

pub mod archive;
pub mod tls;

use std::sync::Arc;

use tonic::transport::{Certificate, Identity};

tonic::include_proto!("hearth.agent.v1");

/// How much of one stream may be in flight. It also bounds how far a slow reader's client can lag unseen.
pub const STREAM_WINDOW_BYTES: u32 = 1 << 20;
/// All of a host's streams share one connection, and those that stall must not use up its window.
pub const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;
pub const FRAME_BYTES: u32 = 256 << 10;

/// The name in the certificate that an API server shows to agents.
pub const SERVER_NAME: &str = "api.hearth";

/// The name in the certificate of one Host's agent.
pub fn agent_name(host: &str) -> String {
    format!("{host}.node.hearth")
}

/// Gives the credentials to use now. Ask again for each connection.
pub type Renewing = Arc<dyn Fn() -> Credentials + Send + Sync>;

/// What one end needs for mutual TLS, as PEM.
#[derive(Clone)]
pub struct Credentials {
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

impl Credentials {
    pub fn identity(&self) -> Identity {
        Identity::from_pem(&self.certificate, &self.key)
    }

    pub fn root(&self) -> Certificate {
        Certificate::from_pem(&self.authority)
    }
}
