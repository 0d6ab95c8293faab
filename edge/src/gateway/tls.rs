//! Picks the certificate for a TLS connection by the name that the client asks for.
//!
//! A certificate that a client would refuse never replaces one that it would accept. So while a Secret's certificate is
//! unreadable, expired, not valid yet or for other names, an earlier one of that Secret stands in for it.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use hearth_client::watch::Change;
use hearth_types::acme;
use hearth_types::labels::HOST_LEASE_NAMESPACE;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::RwLock;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::routes::Routes;

pub struct Certificates {
    routes: Arc<RwLock<Routes>>,
    provider: Arc<CryptoProvider>,
    /// By the namespace and name of their Secret, the latest first.
    versions: RwLock<HashMap<(String, String), Vec<Certificate>>>,
    stand_ins: watch::Sender<Vec<Secret>>,
    /// The answer to each open challenge of an ACME server, by the name of its host's Secret.
    challenges: RwLock<HashMap<String, String>>,
}

struct Certificate {
    secret: Secret,
    key: Arc<CertifiedKey>,
    not_before: Timestamp,
    not_after: Timestamp,
    /// Its Secret holds something else by now.
    is_stand_in: bool,
}

impl Certificate {
    fn of(secret: &Secret, provider: &CryptoProvider) -> Result<Self, String> {
        let key = read(secret, provider)?;
        let (_, leaf) = x509_parser::parse_x509_certificate(&key.cert[0])
            .map_err(|error| format!("tls.crt is not a certificate: {error}"))?;
        let time = |time: x509_parser::time::ASN1Time| {
            Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX)
        };
        let not_before = time(leaf.validity().not_before);
        let not_after = time(leaf.validity().not_after);
        Ok(Self { secret: secret.clone(), key: key.into(), not_before, not_after, is_stand_in: false })
    }

    fn is_for(&self, name: &str) -> bool {
        match (ParsedCertificate::try_from(&self.key.cert[0]), ServerName::try_from(name)) {
            (Ok(leaf), Ok(name)) => rustls::client::verify_server_name(&leaf, &name).is_ok(),
            _ => false,
        }
    }

    fn is_good_for(&self, name: &str, now: Timestamp) -> bool {
        (self.not_before..=self.not_after).contains(&now) && self.is_for(name)
    }

    /// Why clients would refuse it. It need not have all `names`, but must have those that `earlier` ones serve.
    fn flaw(&self, names: &[String], earlier: &[Self], now: Timestamp) -> Option<String> {
        if now > self.not_after {
            return Some(format!("its certificate expired at {}", self.not_after));
        }
        if now < self.not_before {
            return Some(format!("its certificate is not valid until {}", self.not_before));
        }
        let has_none = !names.iter().any(|name| self.is_for(name));
        let is_missed =
            |name: &&String| !self.is_for(name) && (has_none || choose(earlier, name, now).is_some());
        let mut missed: Vec<&str> = names.iter().filter(is_missed).map(String::as_str).collect();
        missed.sort_unstable();
        (!missed.is_empty()).then(|| format!("its certificate is not for {}", missed.join(" or ")))
    }
}

/// The place of the latest one that is good.
fn choose(versions: &[Certificate], name: &str, now: Timestamp) -> Option<usize> {
    versions.iter().position(|version| version.is_good_for(name, now))
}

fn id(secret: &Secret) -> (String, String) {
    (secret.namespace().unwrap_or_default(), secret.name_any())
}

fn is_from_acme(secret: &Secret) -> bool {
    secret.namespace().as_deref() == Some(HOST_LEASE_NAMESPACE)
        && secret.annotations().contains_key(acme::HOST)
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
        let provider = hearth_proto::tls::serving_provider();
        Arc::new(Self {
            routes,
            provider,
            versions: Default::default(),
            stand_ins: Default::default(),
            challenges: Default::default(),
        })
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

    /// `None` if this is no challenge of ours, so that an App can answer its own.
    pub fn answer_challenge(&self, host: &str, path: &str) -> Option<String> {
        let token = path.strip_prefix(acme::CHALLENGE_PATH)?;
        let challenges = self.challenges.read();
        let answer = challenges.get(&acme::secret_name(host))?;
        (answer.split_once('.')?.0 == token).then(|| answer.clone())
    }

    /// Whether a client would accept what it is shown for this name.
    pub fn is_good_for(&self, name: &str) -> bool {
        self.with_versions(name, |versions| choose(versions, name, Timestamp::now())).is_some()
    }

    fn with_versions<T>(&self, name: &str, read: impl FnOnce(&[Certificate]) -> Option<T>) -> Option<T> {
        let secrets = self.routes.read().tls_secrets(name);
        let all = self.versions.read();
        read(secrets.iter().filter_map(|secret| all.get(secret)).find(|versions| !versions.is_empty())?)
    }

    /// The earlier versions of Secrets that are still needed, each time that they change.
    pub fn stand_ins(&self) -> watch::Receiver<Vec<Secret>> {
        self.stand_ins.subscribe()
    }

    /// The latest usable version of each Secret.
    pub fn current(&self) -> Vec<Secret> {
        let mut secrets: Vec<Secret> = self
            .versions
            .read()
            .values()
            .filter_map(|versions| Some(versions.first()?.secret.clone()))
            .collect();
        secrets.sort_by_cached_key(id);
        secrets
    }

    /// Takes those up again after a restart, before any Secret is seen.
    pub fn restore(&self, stand_ins: Vec<Secret>) {
        let mut versions = self.versions.write();
        for secret in &stand_ins {
            versions.entry(id(secret)).or_default().extend(Certificate::of(secret, &self.provider));
        }
        self.stand_ins.send_replace(stand_ins);
    }

    /// Gives the Secrets that are not fit for use, each with the reason.
    pub fn see(&self, change: Change<Secret>) -> Vec<(Secret, String)> {
        let mut versions = self.versions.write();
        let mut challenges = self.challenges.write();
        let current = match change {
            Change::Reset(all) => {
                challenges.clear();
                *versions = all.iter().filter_map(|secret| versions.remove_entry(&id(secret))).collect();
                all
            }
            Change::Put(secret) => vec![secret],
            Change::Gone(secret) => {
                versions.remove(&id(&secret));
                if is_from_acme(&secret) {
                    challenges.remove(&secret.name_any());
                }
                Vec::new()
            }
        };
        let mut unfit = Vec::new();
        for secret in current {
            if is_from_acme(&secret) {
                challenges.remove(&secret.name_any());
                challenges.extend(
                    secret
                        .annotations()
                        .get(acme::CHALLENGE)
                        .map(|answer| (secret.name_any(), answer.clone())),
                );
                if !secret.annotations().contains_key(acme::RENEW_AT) {
                    continue;
                }
            }
            if let Some(why) = self.take_up(&secret, versions.entry(id(&secret)).or_default()) {
                unfit.push((secret, why));
            }
        }
        let needed = versions.values().flatten().filter(|version| version.is_stand_in);
        let needed: Vec<Secret> = needed.map(|version| version.secret.clone()).collect();
        if *self.stand_ins.borrow() != needed {
            self.stand_ins.send_replace(needed);
        }
        unfit
    }

    /// Puts a Secret's certificate before its earlier `versions`, and drops those of them that are of no more use.
    fn take_up(&self, secret: &Secret, versions: &mut Vec<Certificate>) -> Option<String> {
        let now = Timestamp::now();
        let (namespace, name) = id(secret);
        let names = self.routes.read().names_with(&namespace, &name);
        versions.retain(|version| version.secret.uid() == secret.uid());
        for version in versions.iter_mut() {
            version.is_stand_in = true;
        }
        let flaw = match Certificate::of(secret, &self.provider) {
            Ok(latest) => {
                let flaw = latest.flaw(&names, versions, now);
                versions.insert(0, latest);
                flaw
            }
            Err(why) => Some(why),
        };
        let chosen: Vec<usize> = names.iter().filter_map(|name| choose(versions, name, now)).collect();
        let is_needed = |(place, _): &(usize, Certificate)| *place == 0 || chosen.contains(place);
        *versions = versions.drain(..).enumerate().filter(is_needed).map(|(_, version)| version).collect();
        if versions.iter().any(|version| version.is_stand_in) {
            return flaw.map(|why| format!("{why}; the last good one is served in its place"));
        }
        flaw
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name()?;
        self.with_versions(name, |versions| {
            let place = if versions.len() > 1 { choose(versions, name, Timestamp::now()) } else { None };
            Some(versions.get(place.unwrap_or(0))?.key.clone())
        })
    }
}

impl fmt::Debug for Certificates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Certificates")
    }
}
