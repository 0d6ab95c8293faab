//! The commands that make a fleet of many hosts, and look after it.

mod backup;
mod drain;
mod gateway;
mod membership;
mod node;
mod revoke;
mod status;
mod token;
mod top;

pub use self::backup::{Backup, Restore};
pub use self::drain::Drain;
pub use self::gateway::Gateway;
pub use self::node::Node;
pub use self::revoke::Revoke;
pub use self::token::Token;
pub use self::top::Top;

/// Sends JSON to a path that names no resource.
async fn post<T: serde::de::DeserializeOwned>(
    client: &kube::Client,
    path: &str,
    body: &impl serde::Serialize,
) -> kube::Result<T> {
    let body = serde_json::to_vec(body).map_err(kube::Error::SerdeError)?;
    client.request(http::Request::post(path).body(body).map_err(kube::Error::HttpError)?).await
}
