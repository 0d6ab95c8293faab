//! Where things are in the store, and in what form. Changing any of it takes a new format version.
//!
//! | Key | Value |
//! |---|---|
//! | `objects/RESOURCE/NAMESPACE/NAME` | the object as JSON, without `resourceVersion`; a Secret is sealed |
//! | `guards/hosts/HOST` | nothing, or the token of a run of claims, which means something only to the process that wrote it |
//! | `guards/subnets`, `guards/host-names`, `guards/zones`, `guards/services`, `guards/volumes/NAMESPACE`, `guards/evictions/NAMESPACE` | nothing: only the revision matters |
//! | `zones/NAMESPACE` | its number in packets between hosts |
//! | `base` | after a restore, what is added to the store's revisions |
//! | `store-id` | what the blob store knows this store by |
//! | `tick` | nothing; a server that may watch only our prefix writes it, to pass the revisions of etcd's other users |
//! | `key-fingerprint` | which key seals the Secrets |

use std::borrow::Cow;

use anyhow::bail;
use bytes::Bytes;
use hearth_store::{Store, Txn};
use k8s_openapi::api::core::v1::Secret;

use crate::error::Result;
use crate::keys::Seal;
use crate::names::{Key, Names};

/// Rewritten by every write that gives a Host its subnet.
pub const SUBNET_GUARD: &str = "guards/subnets";
/// Rewritten by every write that gives an App a host name.
pub const HOST_NAME_GUARD: &str = "guards/host-names";
/// Rewritten by every write that gives a namespace its zone.
pub const SERVICE_GUARD: &str = "guards/services";
/// Rewritten whenever an App gets its lasting address.
pub const APP_ADDRESS_GUARD: &str = "guards/app-addresses";
pub const ZONE_GUARD: &str = "guards/zones";
/// Rewritten by every write that gives a kind a name.
pub const DEFINITION_GUARD: &str = "guards/definitions";
const FINGERPRINT: &str = "key-fingerprint";

/// Rewritten by every write that raises a claim on this Host.
pub fn host_guard(host: &str) -> String {
    format!("guards/hosts/{host}")
}

/// Rewritten by every write of an App, a Task or a Machine that names a Volume in this namespace.
pub fn volume_guard(namespace: &str) -> String {
    format!("guards/volumes/{namespace}")
}

/// Rewritten by every write of a ResourceQuota or a LimitRange, and by every write that takes more of a quota.
pub fn quota_guard(namespace: &str) -> String {
    format!("guards/quotas/{namespace}")
}

pub fn eviction_guard(namespace: &str) -> String {
    format!("guards/evictions/{namespace}")
}

pub fn zone_key(namespace: &str) -> String {
    format!("zones/{namespace}")
}

pub fn object_key(resource: &Names, key: &Key) -> String {
    format!("objects/{resource}/{key}")
}

/// A change in the store, understood.
pub enum Stored<'a> {
    /// With its JSON, or why that cannot be had. `None` if it is deleted.
    Object {
        group: &'a str,
        plural: &'a str,
        key: Key,
        json: Option<Result<Cow<'a, [u8]>, &'static str>>,
    },
    Guard {
        key: String,
        is_present: bool,
    },
    Zone {
        namespace: String,
        zone: Option<u16>,
    },
    Other,
}

/// What `key` holds, after `first` has been put there if it had nothing. A store that takes no writes can still answer.
pub async fn get_or_put(store: &dyn Store, key: &str, first: &str) -> hearth_store::Result<Bytes> {
    loop {
        if let Some(entry) = store.get(key).await? {
            return Ok(entry.value);
        }
        store.commit(Txn::default().check(key, None).put(key, first.to_owned())).await?;
    }
}

pub struct Layout {
    seal: Seal,
}

impl Layout {
    /// Refuses a store whose Secrets were sealed with another key.
    pub async fn open(store: &dyn Store, seal: Seal) -> anyhow::Result<Self> {
        let ours = seal.fingerprint();
        if get_or_put(store, FINGERPRINT, &ours).await? != ours {
            bail!(
                "the store belongs to a cluster with other keys: copy `pki` from that cluster's data folder to this one"
            );
        }
        Ok(Self { seal })
    }

    pub fn encode(&self, resource: &Names, key: &Key, json: Vec<u8>) -> Result<Bytes> {
        Ok(if resource.is::<Secret>() { self.seal.close(&object_key(resource, key), json)? } else { json }
            .into())
    }

    pub fn decode<'a>(&self, path: &'a str, value: Option<&'a [u8]>) -> Stored<'a> {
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
        let names = Names::of::<Secret>();
        let is_sealed = group == names.group && plural == names.plural;
        let open = |value: &'a [u8]| {
            if is_sealed {
                self.seal.open(path, value).map(Cow::from).ok_or("it cannot be decrypted")
            } else {
                Ok(value.into())
            }
        };
        Stored::Object { group, plural, key, json: value.map(open) }
    }
}
