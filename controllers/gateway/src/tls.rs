//! Picks the certificate for a TLS connection by the name that the client asks for.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use hearth_client::watch::Change;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use parking_lot::RwLock;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

use crate::routes::Routes;

pub struct Certificates {
    routes: Arc<RwLock<Routes>>,
    provider: Arc<CryptoProvider>,
    /// By the namespace and name of their Secret.
    keys: RwLock<HashMap<(String, String), Arc<CertifiedKey>>>,
}

fn read(secret: &Secret, provider: &CryptoProvider) -> Result<CertifiedKey, String> {
    let part =
        |key: &str| secret.data.as_ref().and_then(|data| data.get(key)).map_or(&[][..], |bytes| &bytes.0);
    // Editors on Windows put a byte order mark before the first line.
    let pem = |key: &str| part(key).strip_prefix(b"\xef\xbb\xbf").unwrap_or(part(key));
    let chain: Vec<_> = CertificateDer::pem_slice_iter(pem("tls.crt"))
        .collect::<Result<_, _>>()
        .map_err(|error| format!("tls.crt is not PEM: {error}"))?;
    if chain.is_empty() {
        return Err("tls.crt holds no PEM certificate".into());
    }
    let key = PrivateKeyDer::from_pem_slice(pem("tls.key"))
        .map_err(|_| "tls.key holds no PEM private key, or an encrypted one")?;
    CertifiedKey::from_der(chain, key, provider)
        .map_err(|error| format!("tls.key does not go with tls.crt: {error}"))
}

impl Certificates {
    pub fn new(routes: Arc<RwLock<Routes>>) -> Arc<Self> {
        Arc::new(Self { routes, provider: hearth_proto::tls::serving_provider(), keys: Default::default() })
    }

    pub fn acceptor(self: &Arc<Self>) -> TlsAcceptor {
        let builder =
            ServerConfig::builder_with_provider(self.provider.clone()).with_safe_default_protocol_versions();
        let mut config = builder
            .expect("the provider has TLS 1.2 and 1.3")
            .with_no_client_auth()
            .with_cert_resolver(self.clone());
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Arc::new(config).into()
    }

    /// Gives the Secrets that cannot be used, each with the reason. A certificate that one had before goes on serving.
    pub fn see(&self, change: Change<Secret>) -> Vec<(Secret, String)> {
        let (id, mut keys) = (
            |secret: &Secret| (secret.namespace().unwrap_or_default(), secret.name_any()),
            self.keys.write(),
        );
        let current = match change {
            Change::Reset(all) => {
                *keys = all.iter().filter_map(|secret| keys.remove_entry(&id(secret))).collect();
                all
            }
            Change::Put(secret) => vec![secret],
            Change::Gone(secret) => {
                keys.remove(&id(&secret));
                Vec::new()
            }
        };
        let take_up = |secret: Secret| {
            read(&secret, &self.provider)
                .map(|key| keys.insert(id(&secret), key.into()))
                .err()
                .map(|why| (secret, why))
        };
        current.into_iter().filter_map(take_up).collect()
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let route = self.routes.read().app(hello.server_name()?)?.clone();
        self.keys.read().get(&(route.id.0.clone(), route.tls_secret.clone()?)).cloned()
    }
}

impl fmt::Debug for Certificates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Certificates")
    }
}
