//! Serves a Machine's exposed ports. Requests go through its daemon, so a server on localhost works, an idle
//! Machine wakes, and an open request keeps it awake.

use std::any::Any;
use std::time::Duration;

use hearth_agent::ports::{Connection, Unreached};
use hearth_client::Client;
use hearth_client::guest::Refusal;
use http::request::Parts;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use super::answers::{abandoned, hand_back, page};
use super::body::Body;
use super::routes::Port;
use crate::relay::{Relay, Target};

/// How long a request waits for a Machine that is starting.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// How long a client may pause in its body.
const UPLOAD_PATIENCE: Duration = Duration::from_secs(300);

/// Straight to the Machine's host. Only if that fails is the API server asked, which waits for a Machine that is starting, and
/// otherwise knows why it cannot be reached.
async fn connect(
    cluster: &Client,
    relay: &Relay,
    port: &Port,
) -> Result<Box<dyn Connection>, Response<Body>> {
    let refused = |status: u16, refusal: Refusal| {
        page(
            StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY),
            &format!("{}: {}", refusal.error, refusal.detail),
        )
    };
    let machine = &port.gate.id;
    if let Some(address) = port.address {
        let key = port.gate.known_keys().map(|keys| keys.relay_key.clone()).unwrap_or_default();
        match relay.connect(&Target { uid: machine.uid.clone(), address, port: port.number, key }).await {
            Ok(connection) => return Ok(connection),
            Err(Unreached::Refused(status, refusal)) => return Err(refused(status, refusal)),
            Err(Unreached::Absent) => {}
        }
    }
    match cluster.guest(&machine.namespace, &machine.name).connect(port.number).await {
        Ok(connection) => Ok(Box::new(connection)),
        Err(hearth_client::Error::Refused { status, refusal }) => Err(refused(status, refusal)),
        Err(error) => Err(page(StatusCode::SERVICE_UNAVAILABLE, &error.to_string())),
    }
}

/// `head` has been prepared for the next hop. It waits as long as the client does, since the server may be stopped in a debugger.
pub async fn answer(
    cluster: &Client,
    relay: &Relay,
    port: &Port,
    mut head: Parts,
    body: Incoming,
    held: impl Any + Send + Sync,
) -> Response<Body> {
    if port.needs_token
        && let Some(answer) = port.gate.stop(&mut head, cluster).await
    {
        return answer;
    }
    let connection = match connect(cluster, relay, port).await {
        Ok(connection) => connection,
        Err(answer) => return answer,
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
        Ok(response) => hand_back(response, client_side, held),
        Err(_) if given_up.try_recv().is_ok() => abandoned(),
        Err(_) => page(StatusCode::BAD_GATEWAY, &format!("Port {} gave no HTTP answer.", port.number)),
    }
}
