//! Has the machine's programs trust the certificates with which its host adds headers to their HTTPS requests.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use axum::extract::State;
use http::StatusCode;

use super::Shared;
use super::refusal::{Answer, Refused};
use crate::protocol::Bootstrap;

/// `update-ca-certificates` keeps what is in this folder.
const OWN_FILE: &str = "/usr/local/share/ca-certificates/hearth.crt";
/// Debian's and Alpine's, and Fedora's.
const BUNDLES: [&str; 2] = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];
/// They lead programs that bring their own list to the system's.
const BUNDLE_VARIABLES: [&str; 3] = ["PIP_CERT", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"];

fn bundle() -> &'static str {
    BUNDLES.into_iter().find(|bundle| Path::new(bundle).is_file()).unwrap_or(BUNDLES[0])
}

fn add_to(path: &Path, certificate: &str) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    if path.is_file() && String::from_utf8_lossy(&fs::read(path)?).contains(certificate) {
        return Ok(());
    }
    write!(File::options().append(true).create(true).open(path)?, "\n{certificate}")
}

/// Safe to repeat.
pub fn install(certificate: &str) -> io::Result<()> {
    add_to(Path::new(OWN_FILE), certificate)?;
    add_to(Path::new(bundle()), certificate)
}

/// Those that the machine sets itself stay.
pub fn add_variables(env: &mut BTreeMap<String, String>) {
    env.entry("NODE_EXTRA_CA_CERTS".into()).or_insert_with(|| OWN_FILE.into());
    for name in BUNDLE_VARIABLES {
        env.entry(name.into()).or_insert_with(|| bundle().into());
    }
}

/// For a machine that gets its first rule while it runs, or has come from another host.
pub async fn trust(State(daemon): Shared, certificate: String) -> Answer<StatusCode> {
    daemon.wait_until_prepared().await;
    let installed = certificate.clone();
    let result = tokio::task::spawn_blocking(move || install(&installed)).await;
    result.unwrap_or_else(|error| Err(error.into())).map_err(|error| Refused::io(OWN_FILE, &error))?;
    let bootstrap = daemon.bootstrap()?;
    if bootstrap.authority.is_none() {
        let trusting = Bootstrap { authority: Some(certificate), ..Bootstrap::clone(&bootstrap) };
        // Without a word to the supervisor, which would take it for a fork.
        daemon.bootstrap.send_if_modified(|current| {
            *current = Some(Arc::new(trusting));
            false
        });
    }
    Ok(StatusCode::NO_CONTENT)
}
