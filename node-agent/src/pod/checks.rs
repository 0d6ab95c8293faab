//! The things that a probe or a hook can do to a container. Each gives the reason if it fails.

use std::net::Ipv4Addr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::{BufMut, Bytes};
use hearth_proto::tls::serving_provider;
use hearth_types::kubernetes::container::{Container, GrpcAction, Hook, HttpAction, Probe, Scheme};
use hearth_types::kubernetes::{IntOrText, Protocol};
use http::{HeaderName, Request, header};
use http_body_util::{BodyExt, Empty, Full, Limited};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use crate::guest::Guest;

/// Servers tell probes from users by this.
const USER_AGENT: &str = "kube-probe/1.34";
const ANSWER_BYTES: usize = 10 << 10;
const GRPC_HEAD_BYTES: usize = 5;
const SERVING: i32 = 1;

/// One running container.
pub struct Target<'a> {
    pub spec: &'a Container,
    pub address: Ipv4Addr,
    pub guest: &'a Guest,
}

#[derive(prost::Message)]
struct HealthQuestion {
    #[prost(string, tag = "1")]
    service: String,
}

#[derive(prost::Message)]
struct HealthAnswer {
    #[prost(int32, tag = "1")]
    status: i32,
}

impl Target<'_> {
    pub async fn probe(&self, probe: &Probe) -> Result<()> {
        let limit = Duration::from_secs(probe.timeout_seconds.into());
        let check = async {
            match probe {
                Probe { http_get: Some(http), .. } => self.get(http).await,
                Probe { tcp_socket: Some(tcp), .. } => self.connect(&tcp.port).await.map(drop),
                Probe { grpc: Some(grpc), .. } => self.ask_health(grpc).await,
                _ => bail!("the probe has nothing to do"),
            }
        };
        match &probe.exec {
            Some(exec) => self.guest.run(&exec.command, Some(limit)).await,
            None => timeout(limit, check).await.with_context(|| format!("no answer within {limit:?}"))?,
        }
    }

    pub async fn hook(&self, hook: &Hook) -> Result<()> {
        match hook {
            Hook { exec: Some(exec), .. } => self.guest.run(&exec.command, None).await,
            Hook { http_get: Some(http), .. } => self.get(http).await,
            Hook { sleep: pause, .. } => {
                sleep(Duration::from_secs(pause.as_ref().map_or(0, |pause| pause.seconds.into()))).await;
                Ok(())
            }
        }
    }

    async fn connect(&self, port: &IntOrText) -> Result<TcpStream> {
        let number =
            self.spec.port_number(port, Protocol::Tcp).with_context(|| format!("it has no port {port}"))?;
        TcpStream::connect((self.address, number))
            .await
            .with_context(|| format!("cannot connect to port {number}"))
    }

    async fn get(&self, action: &HttpAction) -> Result<()> {
        let stream = self.connect(&action.port).await?;
        let mut request =
            Request::get(format!("/{}", action.path.trim_start_matches('/'))).body(Empty::<Bytes>::new())?;
        let headers = request.headers_mut();
        for given in &action.http_headers {
            headers.append(HeaderName::try_from(&given.name)?, given.value.parse()?);
        }
        headers.entry(header::HOST).or_insert(stream.peer_addr()?.to_string().parse()?);
        headers.entry(header::USER_AGENT).or_insert(USER_AGENT.parse()?);
        headers.entry(header::ACCEPT).or_insert("*/*".parse()?);
        headers.insert(header::CONNECTION, "close".parse()?);
        match action.scheme {
            Scheme::Http => send(stream, request).await,
            Scheme::Https => {
                send(ANY_SERVER.connect(ServerName::from(self.address), stream).await?, request).await
            }
        }
    }

    async fn ask_health(&self, action: &GrpcAction) -> Result<()> {
        let stream = self.connect(&IntOrText::Int(action.port.into())).await?;
        let url = format!("http://{}/grpc.health.v1.Health/Check", stream.peer_addr()?);
        let question = HealthQuestion { service: action.service.clone() }.encode_to_vec();
        let mut body = vec![0];
        body.put_u32(question.len() as u32);
        body.extend(question);
        let request = Request::post(url)
            .header(header::CONTENT_TYPE, "application/grpc")
            .header(header::TE, "trailers");
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let answer = sender.send_request(request.body(Full::new(Bytes::from(body)))?).await?.into_body();
        let answer =
            Limited::new(answer, ANSWER_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?.to_bytes();
        let answer = HealthAnswer::decode(
            answer.get(GRPC_HEAD_BYTES..).context("it has no such gRPC health service")?,
        )?;
        ensure!(answer.status == SERVING, "its gRPC health service does not say SERVING");
        Ok(())
    }
}

async fn send(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<Empty<Bytes>>,
) -> Result<()> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let (head, body) = sender.send_request(request).await?.into_parts();
    // Hanging up on a server in the middle of its answer would fill its log with errors.
    let _ = timeout(Duration::from_millis(100), Limited::new(body, ANSWER_BYTES).collect()).await;
    ensure!(
        head.status.is_success() || head.status.is_redirection(),
        "HTTP probe failed with statuscode: {}",
        head.status.as_u16()
    );
    Ok(())
}

/// A probe asks only whether the server answers, and sends it nothing secret. As in Kubernetes, any certificate will do.
static ANY_SERVER: LazyLock<TlsConnector> = LazyLock::new(|| {
    let config =
        ClientConfig::builder_with_provider(serving_provider()).with_safe_default_protocol_versions();
    let config = config.expect("the provider has suites for both versions of TLS");
    let config = config.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate));
    Arc::new(config.with_no_client_auth()).into()
});

#[derive(Debug)]
struct AnyCertificate;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        serving_provider().signature_verification_algorithms.supported_schemes()
    }
}
