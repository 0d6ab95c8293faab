//! The serving end of TLS under the cluster's authority, with a certificate that is replaced as it is renewed.

use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use rustls::crypto::ring::{self, kx_group};
use rustls::crypto::{CryptoProvider, SupportedKxGroup};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use crate::{Credentials, Renewing};

/// Whether clients must show a certificate. One that is shown must be from the same authority.
#[derive(Clone, Copy)]
pub enum ClientCertificate {
    Required,
    Optional,
}

pub fn acceptor(credentials: Renewing, clients: ClientCertificate) -> Result<TlsAcceptor> {
    let provider = serving_provider();
    let first = credentials();
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(first.authority.as_bytes())?)?;
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let verifier = match clients {
        ClientCertificate::Required => verifier,
        ClientCertificate::Optional => verifier.allow_unauthenticated(),
    };
    let last = Mutex::new((certified(&first)?, first.certificate));
    let mut config = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier.build()?)
        .with_cert_resolver(Arc::new(Current { credentials, last }));
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

/// Chooses the algorithms of every TLS connection of this process.
pub fn install_provider() {
    let _ = provider_with(&[kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1]).install_default();
}

/// For the serving end. There rustls picks P-384 whenever both sides have it, whatever their order, which costs a second
/// round trip and milliseconds on each side. TLS 1.3 requires P-256 of every client.
pub fn serving_provider() -> Arc<CryptoProvider> {
    provider_with(&[kx_group::X25519, kx_group::SECP256R1]).into()
}

fn provider_with(groups: &[&'static dyn SupportedKxGroup]) -> CryptoProvider {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but the other provider is a large C library"
    )]
    let provider = ring::default_provider();
    CryptoProvider { kx_groups: groups.into(), ..provider }
}

fn certified(credentials: &Credentials) -> Result<Arc<CertifiedKey>> {
    let chain = vec![CertificateDer::from_pem_slice(credentials.certificate.as_bytes())?];
    Ok(CertifiedKey::from_der(
        chain,
        PrivateKeyDer::from_pem_slice(credentials.key.as_bytes())?,
        &serving_provider(),
    )?
    .into())
}

struct Current {
    credentials: Renewing,
    /// With the PEM that it was read from.
    last: Mutex<(Arc<CertifiedKey>, String)>,
}

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let current = (self.credentials)();
        let mut last = self.last.lock();
        if last.1 != current.certificate {
            *last = (certified(&current).ok()?, current.certificate);
        }
        Some(last.0.clone())
    }
}

impl fmt::Debug for Current {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the current certificate")
    }
}
