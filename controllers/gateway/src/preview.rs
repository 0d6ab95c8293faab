//! Serves a Machine's exposed ports. Requests go through its daemon, so a server on localhost works, an idle
//! Machine wakes, and an open request keeps it awake.

use std::sync::Arc;
use std::time::Duration;

use hearth_client::guest::Guest;

use http::request::Parts;
use http::{Request, Response, StatusCode};

use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use crate::body::Body;
use crate::proxy::{hand_back, page};
use crate::token::Gate;

/// How long a request waits for a Machine that is starting.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// How long a client may pause in its body.
const UPLOAD_PATIENCE: Duration = Duration::from_secs(300);

/// One exposed port.
#[derive(Clone)]
pub struct Port {
    pub namespace: String,
    pub name: String,
    pub number: u16,
    /// `None` if anyone may connect.
    pub gate: Option<Arc<Gate>>,
}

/// `head` has been prepared for the next hop. It waits as long as the client does, since the server may be stopped in a debugger.
pub async fn answer(guest: &Guest, port: &Port, mut head: Parts, body: Incoming) -> Response<Body> {
    if let Some(gate) = &port.gate
        && let Some(answer) = gate.stop(&mut head, guest.preview()).await
    {
        return answer;
    }
    let connection = match guest.connect(port.number).await {
        Ok(connection) => connection,
        Err(hearth_client::Error::Refused { status, refusal }) => {
            return page(
                StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY),
                &format!("{}: {}", refusal.error, refusal.detail),
            );
        }
        Err(error) => return page(StatusCode::SERVICE_UNAVAILABLE, &error.to_string()),
    };
    let client_side = head.extensions.remove::<OnUpgrade>();
    let (body, mut given_up) = Body::of_client(body, UPLOAD_PATIENCE);
    let exchange = async {
        let (mut sender, driver) = hyper::client::conn::http1::handshake(TokioIo::new(connection)).await?;
        // It ends with the response, or hands the connection over to the upgrade.
        tokio::spawn(driver.with_upgrades());
        sender.send_request(Request::from_parts(head, body)).await
    };
    match exchange.await {
        Ok(response) => hand_back(response, client_side, ()),
        Err(_) if given_up.try_recv().is_ok() => crate::proxy::abandoned(),
        Err(_) => page(StatusCode::BAD_GATEWAY, &format!("Port {} gave no HTTP answer.", port.number)),
    }
}
