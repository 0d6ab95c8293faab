//! The gRPC service that the API server calls, and nobody else may.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use hearth_guest::log;
use hearth_guest::protocol::LogQuery;
use hearth_proto::agent_server::{Agent, AgentServer};
use hearth_proto::{Credentials, LogChunk, LogsRequest, SERVER_NAME};
use http_body_util::BodyExt;
use rustls::client::verify_server_name;
use rustls::pki_types::ServerName;
use rustls::server::ParsedCertificate;
use tokio::net::TcpListener;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Server, ServerTlsConfig};
use tonic::{Request, Response, Status};

use crate::guest::Guest;
use crate::ledger::Uid;
use crate::{Node, files};

pub async fn serve(node: Arc<Node>, listener: TcpListener, credentials: &Credentials) -> Result<()> {
    let tls = ServerTlsConfig::new().identity(credentials.identity()).client_ca_root(credentials.root());
    Server::builder()
        .tls_config(tls)?
        .add_service(AgentServer::with_interceptor(Service { node }, only_the_api_server))
        .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)))
        .await
        .context("the agent's gRPC service failed")
}

/// TLS has checked that the cluster's CA signed the caller's certificate. That CA signs others' too.
fn only_the_api_server(request: Request<()>) -> Result<Request<()>, Status> {
    let is_server = || {
        let certificates = request.peer_certs()?;
        let certificate = ParsedCertificate::try_from(certificates.first()?).ok()?;
        verify_server_name(&certificate, &ServerName::try_from(SERVER_NAME).ok()?).ok()
    };
    is_server().ok_or_else(|| Status::permission_denied("only the API server may call an agent"))?;
    Ok(request)
}

struct Service {
    node: Arc<Node>,
}

#[tonic::async_trait]
impl Agent for Service {
    type LogsStream = BoxStream<'static, Result<LogChunk, Status>>;

    async fn logs(&self, request: Request<LogsRequest>) -> Result<Response<Self::LogsStream>, Status> {
        let LogsRequest { machine_uid, follow, tail_lines, timestamps } = request.into_inner();
        let query = LogQuery { follow, tail_lines, timestamps };
        let uid = Uid::parse(&machine_uid).ok_or_else(|| Status::invalid_argument("that is not a UID"))?;
        let (folder, record) = (self.node.ledger.folder(&uid), self.node.ledger.load(&uid).map_err(failed)?);
        if !folder.state().exists() {
            return Err(Status::not_found("the machine has not started"));
        }
        if let Ok(body) = Guest::new(folder.clone(), &record.token).log(query).await {
            let chunks = body.into_data_stream().map_ok(|text| LogChunk { text });
            return Ok(Response::new(chunks.map_err(|_| Status::aborted("the machine stopped")).boxed()));
        }
        // The machine is down, and its files have all that there is.
        let reader =
            files::blocking(move || Ok(log::Reader::open(&folder.state(), query)?)).await.map_err(failed)?;
        let chunks = stream::try_unfold(reader, |mut reader| {
            files::blocking(move || {
                let text = reader.read()?;
                Ok((!text.is_empty()).then(|| (LogChunk { text: text.into() }, reader)))
            })
        });
        Ok(Response::new(chunks.map_err(failed).boxed()))
    }
}

fn failed(error: anyhow::Error) -> Status {
    Status::internal(format!("{error:#}"))
}
