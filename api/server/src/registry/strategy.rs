//! What a kind decides for itself, once an object has passed its admission.

use futures::future::BoxFuture;
use hearth_store::Txn;
use hearth_types::{Digest, Site};
use ipnet::Ipv4Net;
use serde_json::Value;

use crate::auth::{Access, Identity};
use crate::cache::{Object, State};
use crate::error::Result;
use crate::keys::Seal;
use crate::names::{Key, Names};
use crate::verb::{Subresource, Verb};

/// Each method has the default that suits a kind which is only stored.
///
/// A guard is judged on the cache. It adds whatever it read to the transaction, so a write that raced with it, through any
/// server, makes the commit fail and the guard be judged again.
pub trait Strategy: Send + Sync {
    /// What a node agent may ask for.
    fn authorise_node(&self, _: &State, _: &NodeRequest<'_>) -> NodeVerdict {
        NodeVerdict::Deny
    }

    /// The rights that depend on what is written. The error says why it is forbidden.
    fn authorise_write(&self, _: &State, _: &Write<'_>) -> Result<(), String> {
        Ok(())
    }

    /// The rules that span objects, for a create or an update.
    fn guard(&self, txn: Txn, _: &State, _: &mut Change<'_>) -> Result<Txn> {
        Ok(txn)
    }

    /// The same, as an object is marked deleted.
    fn guard_delete(&self, txn: Txn, _: &State, _: &Identity, _: &Object) -> Result<Txn> {
        Ok(txn)
    }

    /// The same again, if that is an eviction.
    fn guard_eviction(&self, txn: Txn, _: &State, _: &Object) -> Result<Txn> {
        Ok(txn)
    }

    /// What else happens in the transaction that takes an object out of the store.
    fn on_removal(&self, txn: Txn, _: &State, _: &Object) -> Txn {
        txn
    }
}

/// What guards go by, beside the objects.
pub struct Settings {
    pub site: Site,
    pub seal: Seal,
    /// The ranges from which Hosts get their subnets.
    pub cluster_ranges: Vec<Ipv4Net>,
}

/// An object before and after a write, without `managedFields`.
#[derive(Clone, Copy)]
pub struct Write<'a> {
    pub identity: &'a Identity,
    pub kind: &'a Names,
    pub subresource: Option<Subresource>,
    pub namespace: &'a str,
    /// `None` on creation.
    pub stored: Option<&'a Value>,
    pub object: &'a Value,
}

/// A write that is about to be committed. A guard may still fill in parts of its object.
pub struct Change<'a> {
    pub identity: &'a Identity,
    pub kind: &'a Names,
    pub subresource: Option<Subresource>,
    pub key: &'a Key,
    /// Both are `None` on creation.
    pub cached: Option<&'a Object>,
    pub stored: Option<&'a Value>,
    pub object: &'a mut Value,
    pub settings: &'a Settings,
    /// A guard sets it if the commit has to wait for others of this server's.
    pub turn: Option<Box<dyn Turn>>,
}

impl Change<'_> {
    pub fn changes_spec(&self) -> bool {
        self.stored.is_none_or(|stored| stored["spec"] != self.object["spec"])
    }
}

/// It is dropped if the commit fails or is never tried.
pub trait Turn: Send + Sync {
    fn wait(&self) -> BoxFuture<'_, ()>;
    fn committed(&mut self);
}

/// A request of the agent of `host`.
pub struct NodeRequest<'a> {
    pub host: &'a str,
    pub verb: Verb,
    pub subresource: Option<Subresource>,
    pub key: Key,
    pub access: Access<'a>,
    /// It asks whether something is there, and not for that.
    pub is_head: bool,
    pub wants_metadata: bool,
}

pub enum NodeVerdict {
    Allow,
    Deny,
    /// It is not this host's, and so to this host it does not exist.
    Hide,
    /// Only if one of these builds, which its Placements run, names it.
    IfNamedBy(Vec<Digest>),
}

impl NodeVerdict {
    pub fn only_if(is_so: bool) -> Self {
        if is_so { Self::Allow } else { Self::Deny }
    }

    pub fn hidden_unless(is_so: bool) -> Self {
        if is_so { Self::Allow } else { Self::Hide }
    }
}
