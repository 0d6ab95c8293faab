//! Sends a review to a webhook.
//!
//! A server need not be on the Pods' network, so it reaches a Service's Pod through that Pod's node agent.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use hearth_types::kubernetes::service::SERVICE_NAME;
use hearth_types::kubernetes::webhook::{ClientConfig, ServiceReference};
use hearth_types::kubernetes::{EndpointSlice, Pod, Service};
use hearth_types::limits;
use http::{Request, Uri, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{self, RootCertStore};

use crate::api::Api;
use crate::auth::Identity;
use crate::cache::State;
use crate::names::{Key, Names};
use crate::reviews::Question;

/// Gives the `response`, or why there is none.
pub async fn ask(api: &Api, question: &Question) -> Result<Value, String> {
    let seconds = question.timeout_seconds;
    match tokio::time::timeout(Duration::from_secs(seconds), exchange(api, question)).await {
        Ok(answer) => answer.map_err(|error| format!("{error:#}")),
        Err(_) => Err(format!("it did not answer within {seconds} s")),
    }
}

async fn exchange(api: &Api, question: &Question) -> Result<Value> {
    let review =
        json!({"apiVersion": question.api_version, "kind": question.kind, "request": question.request});
    let config = &question.client_config;
    let mut answer = if let Some(service) = &config.service {
        let ServiceReference { name, namespace, port, .. } = service;
        let url: Uri =
            format!("https://{name}.{namespace}.svc:{port}{}", service.path.as_deref().unwrap_or("/"))
                .parse()?;
        let (pod, container, port) = endpoint(&api.cache.read(), service)?;
        let client = api.client(Identity::Part("pod-exec"));
        let stream = client.container(namespace, &pod, &container).connect(port).await?;
        post(stream, &url, config, &review).await?
    } else {
        let url: Uri = config.url.as_deref().unwrap_or_default().parse()?;
        let stream = TcpStream::connect((host_of(&url), url.port_u16().unwrap_or(443))).await?;
        post(stream, &url, config, &review).await?
    };
    ensure!(
        answer["response"]["uid"] == question.request["uid"],
        "its answer is not a response to the request"
    );
    Ok(answer["response"].take())
}

fn host_of(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

/// A ready Pod of the Service, one of its containers, and the port.
fn endpoint(state: &State, reference: &ServiceReference) -> Result<(String, String, u16)> {
    let ServiceReference { namespace, name, .. } = reference;
    let found = state.get(&Names::of::<Service>(), &Key::new(namespace, name));
    let service = found.as_ref().and_then(|found| found.parsed::<Service>());
    let service = service.with_context(|| format!("service {name:?} not found"))?;
    let port = service.spec.ports.iter().find(|port| port.port == reference.port);
    let port = port.with_context(|| format!("service {name:?} has no port {}", reference.port))?;
    let mut ready = Vec::new();
    for object in state.table(&Names::of::<EndpointSlice>()).within(namespace) {
        if object.label(SERVICE_NAME) != Some(name) {
            continue;
        }
        let Ok(slice) = object.typed::<EndpointSlice>() else { continue };
        let Some(target) = slice.ports.iter().find(|target| target.name == port.name) else { continue };
        for endpoint in slice.endpoints.into_iter().filter(|endpoint| endpoint.conditions.ready) {
            ready.extend(endpoint.target_ref.and_then(|pod| pod.name).map(|pod| (pod, target.port)));
        }
    }
    let none = || format!("no endpoints available for service {name:?}");
    let (pod, port) = fastrand::choice(ready).with_context(none)?;
    let found =
        state.get(&Names::of::<Pod>(), &Key::new(namespace, &pod)).filter(|found| !found.is_listed_twice);
    let pod = found.as_ref().and_then(|found| found.parsed::<Pod>()).with_context(none)?;
    Ok((pod.name_any(), pod.spec.containers.first().with_context(none)?.name.clone(), port))
}

async fn post(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    url: &Uri,
    config: &ClientConfig,
    review: &Value,
) -> Result<Value> {
    let name = ServerName::try_from(host_of(url).to_owned())?;
    let stream = connector(config)?.connect(name, stream).await?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let _driver = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(connection));
    let request = Request::post(url.path_and_query().map_or("/", |path| path.as_str()))
        .header(header::HOST, url.authority().map_or("", |authority| authority.as_str()))
        .header(header::CONTENT_TYPE, "application/json")
        .header(header::ACCEPT, "application/json")
        .body(Full::new(Bytes::from(review.to_string())))?;
    let response = sender.send_request(request).await?;
    ensure!(response.status().is_success(), "it answered with {}", response.status());
    let body = Limited::new(response.into_body(), limits::REQUEST_BYTES).collect().await;
    Ok(serde_json::from_slice(&body.map_err(|error| anyhow!(error))?.to_bytes())?)
}

/// Without a `caBundle`, it trusts what the host does.
fn connector(config: &ClientConfig) -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    match config.ca_bundle.as_ref().filter(|bundle| !bundle.0.is_empty()) {
        Some(bundle) => {
            for certificate in CertificateDer::pem_slice_iter(&bundle.0) {
                roots.add(certificate.context("its caBundle is not PEM")?)?;
            }
        }
        None => drop(roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs)),
    }
    let builder = rustls::ClientConfig::builder_with_provider(hearth_proto::tls::serving_provider());
    let config =
        builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
    Ok(Arc::new(config).into())
}
