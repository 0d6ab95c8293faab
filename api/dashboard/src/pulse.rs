//! Asks whether the cluster answers. A watch cannot tell: that of a frozen server looks like that of a quiet one.

use std::error::Error;
use std::io;
use std::time::Duration;

use hearth_client::write::explain;
use http::{Request, StatusCode, Uri};
use kube::client::Body;
use serde::Serialize;

pub const INTERVAL: Duration = Duration::from_secs(2);
const DEADLINE: Duration = Duration::from_secs(5);

#[derive(Serialize)]
#[serde(tag = "state", content = "why", rename_all = "camelCase")]
pub enum Pulse {
    Answers,
    /// This may pass.
    Silent(String),
    /// One side does not accept the other's credentials, and waiting will not mend that.
    Rejected(String),
}

/// With several servers, a request that fails also moves the client and its watches on to the next.
pub async fn take(client: &kube::Client) -> Pulse {
    let ask = async {
        // Every user may read this, but only with credentials that hold.
        let mut request = Request::new(Body::empty());
        *request.uri_mut() = Uri::from_static("/api");
        let (head, body) = client.send(request).await?.into_parts();
        kube::Result::Ok((head.status, body.collect_bytes().await?))
    };
    match tokio::time::timeout(DEADLINE, ask).await {
        Ok(Ok((StatusCode::UNAUTHORIZED, body))) => Pulse::Rejected(message_in(&body)),
        Ok(Ok((status, body))) if status.is_server_error() => Pulse::Silent(message_in(&body)),
        Ok(Ok(_)) => Pulse::Answers,
        Ok(Err(error)) => match rejection(&error) {
            Some(why) => Pulse::Rejected(why),
            None => Pulse::Silent(explain(&error)),
        },
        Err(_) => Pulse::Silent(format!("it has been silent for {DEADLINE:?}")),
    }
}

fn message_in(body: &[u8]) -> String {
    let status = serde_json::from_slice::<kube::core::Status>(body);
    status.map_or_else(|_| String::from_utf8_lossy(body).into_owned(), |status| status.message)
}

/// Why TLS has failed, if that was over a certificate.
fn rejection(error: &(dyn Error + 'static)) -> Option<String> {
    use rustls::AlertDescription::{BadCertificate, CertificateExpired, DecryptError, UnknownCA};
    match error.downcast_ref::<rustls::Error>() {
        Some(rustls::Error::AlertReceived(CertificateExpired)) => Some("the certificate has expired".into()),
        Some(rustls::Error::AlertReceived(BadCertificate | DecryptError | UnknownCA)) => {
            Some("the certificate is not one of this cluster's".into())
        }
        Some(rustls::Error::InvalidCertificate(why)) => {
            Some(format!("the server's certificate is invalid: {why}"))
        }
        // The `source` of an I/O error skips the error that it wraps.
        _ => match error.downcast_ref::<io::Error>() {
            Some(wrapper) => rejection(wrapper.get_ref()?),
            None => rejection(error.source()?),
        },
    }
}
