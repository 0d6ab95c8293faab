//! Where things are in the store, and in what form. Changing any of it takes a new format version.
//!
//! | Key | Value |
//! |---|---|
//! | `objects/RESOURCE/NAMESPACE/NAME` | the object as JSON, without `resourceVersion`; a Secret is sealed |
//! | `guards/hosts/HOST` | nothing, or the token of a run of claims, which means something only to the process that wrote it |
//! | `guards/subnets`, `guards/host-names`, `guards/zones` | nothing: only the revision matters |
//! | `zones/NAMESPACE` | its number in packets between hosts |
//! | `base` | after a restore, what is added to the store's revisions |
//! | `store-id` | what the blob store knows this store by |
//! | `key-fingerprint` | which key seals the Secrets |

use anyhow::bail;
use bytes::Bytes;
use hearth_store::{Commit, Revision, Store, Txn};
use k8s_openapi::api::core::v1::Secret;

use crate::cache::{Key, Object};
use crate::catalog::{self, Resource};
use crate::error::Result;
use crate::keys::Seal;

/// Rewritten by every write that gives a Host its subnet.
pub const SUBNET_GUARD: &str = "guards/subnets";
/// Rewritten by every write that gives an App a host name.
pub const HOST_NAME_GUARD: &str = "guards/host-names";
/// Rewritten by every write that gives a namespace its zone.
pub const ZONE_GUARD: &str = "guards/zones";
const FINGERPRINT: &str = "key-fingerprint";

/// Rewritten by every write that raises a claim on this Host.
pub fn host_guard(host: &str) -> String {
    format!("guards/hosts/{host}")
}

pub fn zone_key(namespace: &str) -> String {
    format!("zones/{namespace}")
}

pub fn object_key(resource: &Resource, key: &Key) -> String {
    format!("objects/{resource}/{key}")
}

/// A change in the store, understood.
pub enum Stored {
    Object(&'static Resource, Key, Option<Object>),
    Guard { key: String, is_present: bool },
    Zone { namespace: String, zone: Option<u16> },
    Other,
}

pub struct Layout {
    seal: Seal,
}

impl Layout {
    /// Refuses a store whose Secrets were sealed with another key.
    pub async fn open(store: &dyn Store, seal: Seal) -> anyhow::Result<Self> {
        let ours = seal.fingerprint();
        let claimed =
            store.commit(Txn::default().check(FINGERPRINT, None).put(FINGERPRINT, ours.clone())).await?;
        if matches!(claimed, Commit::Conflict(_))
            && store.get(FINGERPRINT).await?.is_none_or(|entry| entry.value != ours)
        {
            bail!(
                "the store belongs to a cluster with other keys: copy `pki` from that cluster's data folder to this one"
            );
        }
        Ok(Self { seal })
    }

    pub fn encode(&self, resource: &Resource, key: &Key, json: Vec<u8>) -> Result<Bytes> {
        Ok(if resource.is::<Secret>() { self.seal.close(&object_key(resource, key), json)? } else { json }
            .into())
    }

    pub fn decode(&self, path: &str, revision: Revision, value: Option<&[u8]>) -> Stored {
        let parts: Vec<&str> = path.splitn(4, '/').collect();
        let (resource, key) = match parts[..] {
            ["objects", resource, namespace, name] => (resource, Key::new(namespace, name)),
            ["zones", namespace] => {
                return Stored::Zone {
                    namespace: namespace.into(),
                    zone: value.and_then(|value| str::from_utf8(value).ok()?.parse().ok()),
                };
            }
            ["guards", ..] => return Stored::Guard { key: path.into(), is_present: value.is_some() },
            _ => return Stored::Other,
        };
        let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
        // A newer server on the same store may serve kinds that this one does not.
        let Some(resource) = catalog::find(group, plural) else { return Stored::Other };
        let object = value.map(|value| {
            if resource.is::<Secret>() {
                let opened = self.seal.open(path, value);
                Object::decode(
                    resource,
                    key.clone(),
                    revision,
                    opened.as_deref().ok_or("it cannot be decrypted"),
                )
            } else {
                Object::decode(resource, key.clone(), revision, Ok(value))
            }
        });
        Stored::Object(resource, key, object)
    }
}
