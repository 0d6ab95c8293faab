//! Reads what a Machine's command has printed.

use futures::AsyncBufRead;
use hearth_types::Machine;
use kube::api::LogParams;
use kube::core::Request;
use kube::{Client, Error, Resource, Result};

/// Standard output and standard error, in the order in which they were read.
/// Of `params`, the server heeds `follow`, `tail_lines` and `timestamps`.
pub async fn stream(
    client: &Client,
    namespace: &str,
    name: &str,
    params: &LogParams,
) -> Result<impl AsyncBufRead + use<>> {
    let request = Request::new(Machine::url_path(&(), Some(namespace)))
        .logs(name, params)
        .map_err(Error::BuildRequest)?;
    client.request_stream(request).await
}
