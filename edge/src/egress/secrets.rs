//! The values of the headers that are added. They are kept in memory alone.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use hearth_client::Client;
use hearth_types::machine::Header;
use http::HeaderValue;
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use tokio::time::timeout;

/// How soon a change of a Secret takes effect.
const FRESH: Duration = Duration::from_secs(2);
/// How long one is used while the API server is away.
const KEPT: Duration = Duration::from_secs(3600);
const FETCH_DEADLINE: Duration = Duration::from_secs(3);

pub struct Secrets {
    cluster: Client,
    /// By namespace and name, each with when it was fetched.
    known: Mutex<HashMap<(String, String), (Instant, Secret)>>,
}

impl Secrets {
    pub fn new(cluster: Client) -> Self {
        Self { cluster, known: Mutex::default() }
    }

    pub async fn value(&self, namespace: &str, header: &Header) -> Result<HeaderValue, String> {
        let (name, key) = (&header.secret_key_ref.name, &header.secret_key_ref.key);
        let secret =
            self.get(namespace, name).await.ok_or_else(|| format!("the Secret {name} cannot be read"))?;
        let bytes = secret.data.as_ref().and_then(|data| data.get(key));
        let bytes = bytes.ok_or_else(|| format!("the Secret {name} has no key {key}"))?;
        let mut value =
            HeaderValue::from_bytes(&[header.prefix.as_bytes(), bytes.0.trim_ascii()].concat())
                .map_err(|_| format!("the key {key} of the Secret {name} holds what a header cannot"))?;
        value.set_sensitive(true);
        Ok(value)
    }

    async fn get(&self, namespace: &str, name: &str) -> Option<Secret> {
        let id = (namespace.to_owned(), name.to_owned());
        let known = self.known.lock().get(&id).cloned();
        if let Some((_, secret)) = known.as_ref().filter(|(fetched, _)| fetched.elapsed() < FRESH) {
            return Some(secret.clone());
        }
        let fetched = timeout(FETCH_DEADLINE, self.cluster.api::<Secret>(namespace).get(name)).await;
        let mut all = self.known.lock();
        all.retain(|_, (fetched, _)| fetched.elapsed() < KEPT);
        match fetched {
            Ok(Ok(secret)) => drop(all.insert(id.clone(), (Instant::now(), secret))),
            Ok(Err(kube::Error::Api(status))) if matches!(status.code, 403 | 404) => drop(all.remove(&id)),
            _ => {}
        }
        all.get(&id).map(|(_, secret)| secret.clone())
    }
}
