//! Gets and renews a certificate for each host name of an App or an Ingress that has none of its own.
//!
//! Only the server that runs the controllers orders, and every gateway follows the Secret. That has the answer to the
//! challenge while an order is open, and keeps its last certificate until the next has come.

mod order;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hearth_client::events::Recorder;
use hearth_types::kubernetes::ingress::Ingress;
use hearth_types::labels::HOST_LEASE_NAMESPACE;
use hearth_types::{App, Site, acme, clock};
use k8s_openapi::api::core::v1::{ObjectReference, Secret};
use k8s_openapi::jiff::Timestamp;
use kube::api::PartialObjectMeta;
use kube::{Api, Resource, ResourceExt};
use parking_lot::Mutex;
use tokio::time::Instant;

use self::order::Issuer;
use crate::framework::{Controller, Index, Key, Manager, Next, Pass};

/// Each wait after a failure is four times the one before. Let's Encrypt allows a name five failures in an hour.
const FIRST_WAIT: Duration = Duration::from_secs(15);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Settings {
    /// The URL of the ACME server's directory.
    pub directory: String,
    pub email: Option<String>,
    /// What that server's own certificate is checked against, in place of this computer's roots.
    pub root: Option<PathBuf>,
}

struct Certificates {
    site: Site,
    issuer: Issuer,
    apps: Arc<Index<App>>,
    ingresses: Arc<Index<Ingress>>,
    secrets: Arc<Index<PartialObjectMeta<Secret>>>,
    events: Recorder,
    /// When the last order failed, and how long the next waits.
    failures: Mutex<HashMap<Key, (Instant, Duration)>>,
}

/// A host name that is to be served over TLS.
struct Wanted {
    host: String,
    /// The Secret that its owner names for that.
    own_secret: Option<String>,
    owner: ObjectReference,
}

pub fn add(manager: &mut Manager, site: Site, settings: Settings) {
    let secrets = Api::namespaced(manager.client("acme").kube(), HOST_LEASE_NAMESPACE);
    let certificates = Certificates {
        site,
        issuer: Issuer::new(settings, secrets),
        apps: manager.index(),
        ingresses: manager.index(),
        secrets: manager.index(),
        events: manager.events(),
        failures: Mutex::default(),
    };
    manager
        .add("acme", certificates)
        .on::<App>(|this, app| keys(this.of_app(app)))
        .on::<Ingress>(|_, ingress| keys(of_ingress(ingress)))
        .on::<PartialObjectMeta<Secret>>(Certificates::concerned_by);
}

/// A key is a host name, in the namespace that has it.
fn keys(wanted: Vec<Wanted>) -> Vec<Key> {
    let key = |wanted: Wanted| Key::new(&wanted.owner.namespace.unwrap_or_default(), &wanted.host);
    wanted.into_iter().filter(|wanted| acme::can_be_issued(&wanted.host)).map(key).collect()
}

fn of_ingress(ingress: &Ingress) -> Vec<Wanted> {
    let wanted = |host: &str| {
        let own_secret = Some(ingress.tls_of(host)?.secret_name.clone());
        Some(Wanted { host: host.into(), own_secret, owner: ingress.object_ref(&()) })
    };
    ingress.hosts().into_iter().filter_map(wanted).collect()
}

fn time_in(secret: &PartialObjectMeta<Secret>, annotation: &str) -> Option<Timestamp> {
    secret.annotations().get(annotation)?.parse().ok()
}

impl Certificates {
    fn of_app(&self, app: &App) -> Vec<Wanted> {
        let Some(expose) = &app.spec.expose else { return Vec::new() };
        let hosts = expose.hosts.iter().cloned().chain([self.site.host_name(app)]);
        hosts
            .map(|host| Wanted { host, own_secret: expose.tls_secret.clone(), owner: app.object_ref(&()) })
            .collect()
    }

    fn wanted_in(&self, namespace: &str) -> Vec<Wanted> {
        let mut wanted = Vec::from_iter(self.apps.within(namespace).iter().flat_map(|app| self.of_app(app)));
        wanted.extend(self.ingresses.within(namespace).iter().flat_map(|ingress| of_ingress(ingress)));
        wanted
    }

    fn concerned_by(&self, secret: &PartialObjectMeta<Secret>) -> Vec<Key> {
        let namespace = secret.namespace().unwrap_or_default();
        let annotation = |name: &str| secret.annotations().get(name);
        if namespace == HOST_LEASE_NAMESPACE
            && let Some((namespace, host)) = annotation(acme::NAMESPACE).zip(annotation(acme::HOST))
        {
            return vec![Key::new(namespace, host)];
        }
        let mut wanted = self.wanted_in(&namespace);
        wanted.retain(|wanted| wanted.own_secret == secret.metadata.name);
        keys(wanted)
    }

    /// The object that needs a certificate for this name, if one does.
    fn asker(&self, key: &Key) -> Option<ObjectReference> {
        let mut wanted = self.wanted_in(&key.namespace);
        wanted.retain(|wanted| wanted.host == key.name);
        let exists = |name: &String| self.secrets.get(&Key::new(&key.namespace, name)).is_some();
        if wanted.iter().filter_map(|wanted| wanted.own_secret.as_ref()).any(exists) {
            return None;
        }
        Some(wanted.into_iter().next()?.owner)
    }
}

impl Controller for Certificates {
    type Key = Key;

    const CONCURRENCY: usize = 4;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        let host = &key.name;
        let stored = self.secrets.get(&Key::new(HOST_LEASE_NAMESPACE, &acme::secret_name(host)));
        let Some(asker) = self.asker(&key) else {
            self.failures.lock().remove(&key);
            let is_ours = |secret: &Arc<PartialObjectMeta<Secret>>| {
                secret.annotations().get(acme::NAMESPACE) == Some(&key.namespace)
            };
            let Some(stored) = stored.filter(is_ours) else { return Ok(Next::OnChange) };
            // It is kept to its end, since the name may come back and only so many are issued.
            if let Some(end) = time_in(&stored, acme::EXPIRES_AT).filter(|end| *end > clock::now()) {
                self.issuer.annotate(&stored.metadata, &[(acme::UNUSED, Some("true"))]).await?;
                return Ok(Next::at(Some(end)));
            }
            self.issuer.remove(&stored.metadata).await?;
            return Ok(Next::OnChange);
        };
        if let Some(stored) = &stored {
            let used = [(acme::UNUSED, None), (acme::NAMESPACE, Some(key.namespace.as_str()))];
            self.issuer.annotate(&stored.metadata, &used).await?;
        }
        let renew_at = stored
            .filter(|stored| {
                stored.annotations().get(acme::DIRECTORY) == Some(&self.issuer.settings.directory)
            })
            .and_then(|stored| time_in(&stored, acme::RENEW_AT));
        if renew_at.is_some_and(|time| time > clock::now()) {
            return Ok(Next::at(renew_at));
        }
        let failure = self.failures.lock().get(&key).copied();
        if let Some(left) = failure.and_then(|(time, wait)| wait.checked_sub(time.elapsed())) {
            return Ok(Next::After(left));
        }

        match self.issuer.issue(&key.namespace, host).await {
            Ok(secret) => {
                self.failures.lock().remove(&key);
                self.events.normal(asker, "CertificateIssued", format!("for {host}"));
                self.secrets.reach(&secret.metadata).await;
                Ok(Next::OnChange)
            }
            Err(error) => {
                let wait = failure.map_or(FIRST_WAIT, |(_, wait)| LONGEST_WAIT.min(wait * 4));
                self.failures.lock().insert(key.clone(), (Instant::now(), wait));
                let kept = if renew_at.is_some() { "; the last one stays in use" } else { "" };
                self.events.warning(
                    asker,
                    "CertificateFailed",
                    format!("no certificate for {host}: {error:#}{kept}"),
                );
                Ok(Next::After(wait))
            }
        }
    }
}
