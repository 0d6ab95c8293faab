//! Who owns whom, over every kind. Each change says which objects to look at again.

use std::collections::{HashMap, HashSet};

use hearth_client::watch::Change;
use hearth_types::labels::{FOREGROUND_FINALIZER, ORPHAN_FINALIZER};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::kinds::Any;

pub type Uid = String;

pub struct Node {
    /// Its place in the list of kinds.
    pub kind: usize,
    pub namespace: Option<String>,
    pub name: String,
    pub farewell: Option<Farewell>,
    owners: Vec<Uid>,
}

/// What a deleted owner has asked for its dependents before it goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Farewell {
    DeleteThem,
    OrphanThem,
}

impl Farewell {
    pub fn of(meta: &ObjectMeta) -> Option<Self> {
        meta.deletion_timestamp.as_ref()?;
        let is_asked =
            |farewell: &Self| meta.finalizers.iter().flatten().any(|held| held == farewell.finalizer());
        [Self::OrphanThem, Self::DeleteThem].into_iter().find(is_asked)
    }

    pub fn finalizer(self) -> &'static str {
        match self {
            Self::DeleteThem => FOREGROUND_FINALIZER,
            Self::OrphanThem => ORPHAN_FINALIZER,
        }
    }
}

#[derive(Default)]
pub struct Graph {
    nodes: HashMap<Uid, Node>,
    dependents: HashMap<Uid, HashSet<Uid>>,
}

impl Graph {
    pub fn get(&self, uid: &str) -> Option<&Node> {
        self.nodes.get(uid)
    }

    /// Whether an owner of this object seems to be gone, or to be waiting for it to go.
    pub fn is_in_doubt(&self, node: &Node) -> bool {
        node.owners.iter().any(|owner| {
            self.nodes.get(owner).is_none_or(|owner| owner.farewell == Some(Farewell::DeleteThem))
        })
    }

    pub fn see(&mut self, kind: usize, change: Change<Any>) -> Vec<Uid> {
        match change {
            Change::Put(object) => self.put(kind, object.metadata),
            Change::Gone(object) => self.remove(&object.metadata.uid.unwrap_or_default()),
            Change::Reset(objects) => {
                self.nodes
                    .iter()
                    .filter(|(_, node)| node.kind == kind)
                    .map(|(uid, _)| uid.clone())
                    .collect::<Vec<_>>()
                    .iter()
                    .for_each(|uid| drop(self.remove(uid)));
                objects.into_iter().for_each(|object| drop(self.put(kind, object.metadata)));
                // An owner may have come and gone unseen, so any dependent could be affected.
                let suspects =
                    self.nodes.iter().filter(|(_, node)| node.farewell.is_some() || self.is_in_doubt(node));
                suspects.map(|(uid, _)| uid.clone()).collect()
            }
        }
    }

    fn put(&mut self, kind: usize, meta: ObjectMeta) -> Vec<Uid> {
        let farewell = Farewell::of(&meta);
        let Some(uid) = meta.uid else { return Vec::new() };
        let mut affected = self.unlink(&uid);
        let owners: Vec<Uid> = meta.owner_references.into_iter().flatten().map(|owner| owner.uid).collect();
        for owner in &owners {
            self.dependents.entry(owner.clone()).or_default().insert(uid.clone());
        }
        if farewell.is_some() {
            affected.extend(self.dependents.get(&uid).into_iter().flatten().cloned());
        }
        self.nodes.insert(
            uid.clone(),
            Node { kind, namespace: meta.namespace, name: meta.name.unwrap_or_default(), farewell, owners },
        );
        affected.push(uid);
        affected
    }

    fn remove(&mut self, uid: &str) -> Vec<Uid> {
        let mut affected = self.unlink(uid);
        affected.extend(self.dependents.get(uid).into_iter().flatten().cloned());
        affected
    }

    /// Takes a node out, and returns its owners, which may have been waiting for that.
    fn unlink(&mut self, uid: &str) -> Vec<Uid> {
        let owners = self.nodes.remove(uid).map(|node| node.owners).unwrap_or_default();
        for owner in &owners {
            if self
                .dependents
                .get_mut(owner)
                .is_some_and(|siblings| siblings.remove(uid) && siblings.is_empty())
            {
                self.dependents.remove(owner);
            }
        }
        owners
    }
}
