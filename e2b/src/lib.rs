//! E2B's API, as a client of Hearth's. The gateway serves it, and it stores nothing itself.
//!
//! `control` is the REST API. It acts with the rights of the caller's API key, which is a ServiceAccount's token. `daemon` answers
//! for port 49983 of a sandbox, in terms of the guest API. It acts as the gateway, for whoever shows that sandbox's access token.

mod control;
mod daemon;
mod failure;
pub mod key;

use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::response::Response;
use hearth_client::Client;
use hearth_types::Site;
use tower::ServiceExt;

pub use self::control::Origin;
pub use self::daemon::access::{Signature, has_access_token};
pub use self::failure::Failure;

/// The port at which E2B's clients expect a sandbox's daemon.
pub const DAEMON_PORT: u16 = 49983;
/// That of the code interpreter, which is a program in the sandbox.
pub const INTERPRETER_PORT: u16 = 49999;
/// Where the REST API is under an address that has no name.
pub const PATH_PREFIX: &str = "/.e2b";

pub struct E2b {
    gateway: Client,
    control: Router,
    daemon: Router,
}

impl E2b {
    /// Uploads wait in `scratch` until they are whole.
    pub fn new(gateway: Client, site: Site, scratch: PathBuf) -> Self {
        let shared = Arc::new(control::Shared::new(gateway.clone(), site, scratch));
        Self { gateway, control: control::router(shared), daemon: daemon::router() }
    }

    pub async fn control(&self, mut request: Request, origin: Origin) -> Response {
        request.extensions_mut().insert(origin);
        let Ok(response) = self.control.clone().oneshot(request).await;
        response
    }

    /// For a request to this Machine's daemon, whose access token is `token`.
    pub async fn daemon(&self, mut request: Request, namespace: &str, name: &str, token: &str) -> Response {
        let guest = self.gateway.guest(namespace, name);
        request.extensions_mut().insert(daemon::Sandbox { guest, id: name.into(), token: token.into() });
        let Ok(response) = self.daemon.clone().oneshot(request).await;
        response
    }
}
