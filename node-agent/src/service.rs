//! The gRPC service that the API server calls, and nobody else may.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use hearth_guest::protocol::{LogQuery, PRIVATE_PATHS, VERSION_HEADER};
use hearth_proto::agent_server::{Agent, AgentServer};
use hearth_proto::{
    ArchivePart, FillVolumeRequest, GuestRequest, GuestResponse, LogChunk, LogsRequest, Measured,
    RatesRequest, ReadVolumeRequest, Renewing, ResponseHead, SERVER_NAME, UsageRequest, Used, VolumeFilled,
    WakeRequest, Woken, archive, guest_request, guest_response, tls,
};
use hearth_types::machine::Isolation;
use http::header;
use http_body_util::{BodyExt, StreamBody};
use rustls::client::verify_server_name;
use rustls::pki_types::ServerName;
use rustls::server::ParsedCertificate;
use tokio::net::TcpListener;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};

use crate::guest::Guest;
use crate::handle::Visit;
use crate::rates::Rates;
use crate::uid::Uid;
use crate::volume::{fill, read};
use crate::{Node, logs};

const HANDSHAKE_DEADLINE: std::time::Duration = std::time::Duration::from_secs(10);
const HANDSHAKES_AT_ONCE: usize = 256;

pub async fn serve(node: Arc<Node>, listener: TcpListener, credentials: Renewing) -> Result<()> {
    let acceptor = tls::acceptor(credentials, tls::ClientCertificate::Required)?;
    let connections = TcpIncoming::from(listener).with_nodelay(Some(true)).map_ok(move |stream| {
        let handshake = tokio::time::timeout(HANDSHAKE_DEADLINE, acceptor.accept(stream));
        async { Ok(handshake.await.ok().and_then(Result::ok)) }
    });
    let connections =
        connections.try_buffer_unordered(HANDSHAKES_AT_ONCE).try_filter_map(futures::future::ok);
    Server::builder()
        .initial_stream_window_size(hearth_proto::STREAM_WINDOW_BYTES)
        .initial_connection_window_size(hearth_proto::CONNECTION_WINDOW_BYTES)
        .max_frame_size(hearth_proto::FRAME_BYTES)
        // A server that vanishes must not keep its requests open, and their machines awake.
        .http2_keepalive_interval(Some(std::time::Duration::from_secs(15)))
        .add_service(AgentServer::with_interceptor(
            Service { node, rates: Rates::default() },
            only_the_api_server,
        ))
        .serve_with_incoming(connections)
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
    rates: Rates,
}

impl Service {
    async fn visit(&self, uid: &str) -> Result<(Guest, Visit), Status> {
        let handle = self
            .node
            .handles
            .wait_for(&Uid::parse(uid).ok_or_else(|| Status::invalid_argument("that is not a UID"))?)
            .await;
        let handle = handle.ok_or_else(|| Status::not_found("its host has not taken it up yet"))?;
        handle.visit().await.ok_or_else(|| Status::failed_precondition("it is not running yet"))
    }
}

/// It fails, and does not just end, if the server's stream breaks off.
fn request_body(parts: Streaming<GuestRequest>) -> hearth_client::Body {
    let frames = stream::try_unfold(parts, |mut parts| async {
        match parts.message().await.ok().flatten().and_then(|message| message.part) {
            Some(guest_request::Part::Chunk(chunk)) => Ok(Some((hyper::body::Frame::data(chunk), parts))),
            Some(guest_request::Part::End(_)) => Ok(None),
            Some(guest_request::Part::Head(_)) | None => Err(std::io::ErrorKind::ConnectionAborted.into()),
        }
    });
    StreamBody::new(frames).boxed_unsync()
}

#[tonic::async_trait]
impl Agent for Service {
    type LogsStream = BoxStream<'static, Result<LogChunk, Status>>;

    type GuestStream = BoxStream<'static, Result<GuestResponse, Status>>;

    async fn guest(
        &self,
        request: Request<Streaming<GuestRequest>>,
    ) -> Result<Response<Self::GuestStream>, Status> {
        let mut parts = request.into_inner();
        let Some(guest_request::Part::Head(head)) = parts.message().await?.and_then(|first| first.part)
        else {
            return Err(Status::invalid_argument("a request starts with its head"));
        };
        if PRIVATE_PATHS.iter().any(|private| head.target.starts_with(private)) {
            return Err(Status::permission_denied("that route is for the machine's host alone"));
        }
        let (guest, visit) = self.visit(&head.machine_uid).await?;
        let mut request = http::Request::builder().method(head.method.as_str()).uri(head.target);
        if let Some(length) = head.length {
            request = request.header(header::CONTENT_LENGTH, length);
        }
        let body = if head.length == Some(0) { Default::default() } else { request_body(parts) };
        let request = request.body(body).map_err(|error| Status::invalid_argument(error.to_string()))?;
        let (head, body) = guest
            .exchange(request)
            .await
            .map_err(|error| Status::failed_precondition(format!("its daemon gave no answer: {error}")))?
            .into_parts();

        let text = |name: &str| {
            head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().to_owned()
        };
        let first = ResponseHead {
            status: head.status.as_u16().into(),
            content_type: text("content-type"),
            version: text(VERSION_HEADER),
        };
        let chunks = body.into_data_stream().map_ok(guest_response::Part::Chunk).map_err(move |_| {
            // The closure owns the visit, which so lasts as long as the answer does.
            let _ = &visit;
            Status::aborted("the answer broke off")
        });
        let parts = stream::iter([Ok(guest_response::Part::Head(first))]).chain(chunks);
        Ok(Response::new(parts.map_ok(|part| GuestResponse { part: Some(part) }).boxed()))
    }

    type ReadVolumeStream = BoxStream<'static, Result<ArchivePart, Status>>;

    async fn read_volume(
        &self,
        request: Request<ReadVolumeRequest>,
    ) -> Result<Response<Self::ReadVolumeStream>, Status> {
        let ReadVolumeRequest { volume_uid, is_for_microvms, before } = request.into_inner();
        let uid = Uid::parse(&volume_uid).ok_or_else(|| Status::invalid_argument("that is not a UID"))?;
        if let Some(command) = before {
            let (guest, _visit) = self.visit(&command.machine_uid).await?;
            let limit = std::time::Duration::from_secs(command.timeout_seconds);
            let ran = guest.run(&command.words, Some(limit)).await;
            ran.context("what is to run before the backup has failed").map_err(failed)?;
        }
        let chunks = read::archive(self.node.clone(), uid, isolation(is_for_microvms));
        Ok(Response::new(archive::to_parts(chunks).boxed()))
    }

    async fn fill_volume(
        &self,
        request: Request<Streaming<FillVolumeRequest>>,
    ) -> Result<Response<VolumeFilled>, Status> {
        let mut messages = request.into_inner();
        let head = messages.message().await?.and_then(|first| first.head);
        let head = head.ok_or_else(|| Status::invalid_argument("a request starts with its head"))?;
        let uid =
            Uid::parse(&head.volume_uid).ok_or_else(|| Status::invalid_argument("that is not a UID"))?;
        let form = fill::Form {
            isolation: isolation(head.is_for_microvms),
            size: head.size_bytes,
            mode: if head.is_open_to_all { 0o777 } else { 0o755 },
        };
        let chunks = archive::from_parts(messages.map_ok(|message| message.part.unwrap_or_default()));
        let used_bytes = fill::fill(&self.node, &uid, form, chunks).await.map_err(failed)?;
        Ok(Response::new(VolumeFilled { used_bytes }))
    }

    async fn usage(&self, request: Request<UsageRequest>) -> Result<Response<Used>, Status> {
        let uid = Uid::parse(&request.get_ref().machine_uid)
            .ok_or_else(|| Status::invalid_argument("that is not a UID"))?;
        let used = self
            .node
            .ledger
            .load(&uid)
            .map_err(failed)?
            .cgroup
            .as_ref()
            .map(crate::usage::of)
            .unwrap_or_default();
        Ok(Response::new(Used { cpu_seconds: used.cpu_seconds, memory_bytes: used.memory_bytes }))
    }

    async fn rates(&self, request: Request<RatesRequest>) -> Result<Response<Measured>, Status> {
        Ok(Response::new(Measured {
            rates: self.rates.measure(&self.node.ledger, request.into_inner().ids).await,
        }))
    }

    async fn wake(&self, request: Request<WakeRequest>) -> Result<Response<Woken>, Status> {
        self.visit(&request.get_ref().machine_uid).await.map(|_| Response::new(Woken {}))
    }

    async fn logs(&self, request: Request<LogsRequest>) -> Result<Response<Self::LogsStream>, Status> {
        let LogsRequest { machine_uid, follow, tail_lines, timestamps, since_micros, previous, positions } =
            request.into_inner();
        let query = LogQuery { follow, tail_lines, timestamps, since_micros, previous, positions };
        let uid = Uid::parse(&machine_uid).ok_or_else(|| Status::invalid_argument("that is not a UID"))?;
        if !self.node.ledger.folder(&uid).state().exists() {
            return Err(Status::not_found("the machine has not started"));
        }
        let chunks = logs::read(self.node.clone(), uid, query).await.map_err(failed)?;
        Ok(Response::new(chunks.map_ok(|text| LogChunk { text }).map_err(failed).boxed()))
    }
}

fn isolation(is_for_microvms: bool) -> Isolation {
    if is_for_microvms { Isolation::MicroVM } else { Isolation::Container }
}

fn failed(error: anyhow::Error) -> Status {
    Status::internal(format!("{error:#}"))
}
