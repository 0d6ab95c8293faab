//! Requests to OCI registries and chart repositories, for the hosts' images and for GitSyncs' charts.
//!
//! No error quotes a URL, since one that a server redirects to may be signed.

mod connection;
mod web;

use std::time::Duration;

pub use reqwest::Url;

pub use self::connection::{Connection, Credentials, Endpoint, MAX_DOCUMENT_BYTES, is_loopback};
pub use self::web::{Judge, Web, next_chunk, read};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the server does not have it")]
    NotFound,
    #[error("the server refuses access")]
    Denied,
    #[error("the server's answer is over the limit of {} MiB", .0 >> 20)]
    TooLarge(usize),
    #[error("its registry does not answer with TLS")]
    NoTls,
    /// It may work next time.
    #[error("{0}")]
    Failed(String),
    /// The same, once this much time has passed.
    #[error("{0}")]
    Throttled(String, Duration),
}
