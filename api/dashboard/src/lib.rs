//! The server behind `hearth dashboard`. It gives a browser the page, and passes the page's requests to the cluster
//! with the credentials of the user who started it. The browser never sees those.
//!
//! `guard` decides who may connect, `socket` carries every request of one tab, and `actions` does what takes more
//! than one request: a `draft` of YAML, which may be an `edit`, and a `fork`. `pulse` tells whether the cluster answers.

mod actions;
mod draft;
mod edit;
mod fork;
mod guard;
mod merge;
mod page;
mod pulse;
mod socket;

use std::sync::Arc;

use axum::routing::get;
use axum::{Router, middleware};
use tokio::net::TcpListener;

/// Whose dashboard it is.
pub struct Session {
    pub client: hearth_client::Client,
    /// For objects that name none.
    pub namespace: String,
    /// The API server's URL, to show.
    pub server: String,
    /// The IDs of the local users who may connect.
    pub users: Vec<u32>,
}

/// Serves without end.
pub async fn serve(listener: TcpListener, session: Session) -> std::io::Result<()> {
    let session = Arc::new(session);
    let router = Router::new()
        .route("/socket", get(socket::open))
        .fallback(get(page::file))
        .layer(middleware::from_fn_with_state(session.clone(), guard::admit))
        .with_state(session);
    axum::serve(listener, router.into_make_service_with_connect_info::<guard::Peer>()).await
}
