//! Who owns whom, over every kind. Each change says which objects to look at again.

use std::collections::{HashMap, HashSet};

use hearth_client::watch::Change;
use hearth_types::labels::{FOREGROUND_FINALIZER, ORPHAN_FINALIZER};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

pub type Uid = String;

#[derive(Clone)]
pub struct Node {
    /// The ID of its kind.
    pub kind: String,
    pub namespace: Option<String>,
    pub name: String,
    pub propagation: Option<Propagation>,
    owners: Vec<Uid>,
}

/// What a deleted owner has asked for its dependents before it goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Propagation {
    Foreground,
    Orphan,
}

impl Propagation {
    pub fn of(meta: &ObjectMeta) -> Option<Self> {
        meta.deletion_timestamp.as_ref()?;
        let is_asked =
            |propagation: &Self| meta.finalizers.iter().flatten().any(|held| held == propagation.finalizer());
        [Self::Orphan, Self::Foreground].into_iter().find(is_asked)
    }

    pub fn finalizer(self) -> &'static str {
        match self {
            Self::Foreground => FOREGROUND_FINALIZER,
            Self::Orphan => ORPHAN_FINALIZER,
        }
    }
}

#[derive(Default)]
pub struct Graph {
    nodes: HashMap<Uid, Node>,
    dependents: HashMap<Uid, HashSet<Uid>>,
    /// The owners that were seen to go, for as long as something names them.
    gone: HashSet<Uid>,
}

impl Graph {
    /// The node, if something may have to be done about it.
    pub fn suspect(&self, uid: &str) -> Option<&Node> {
        let is_in_doubt = |owner: &Uid| {
            self.nodes.get(owner).is_none_or(|owner| owner.propagation == Some(Propagation::Foreground))
        };
        self.nodes.get(uid).filter(|node| node.propagation.is_some() || node.owners.iter().any(is_in_doubt))
    }

    pub fn saw_go(&self, uid: &str) -> bool {
        self.gone.contains(uid)
    }

    pub fn see(&mut self, kind: &str, change: &Change<&ObjectMeta>) -> Vec<Uid> {
        let mut affected = match change {
            Change::Put(meta) => self.put(kind, meta),
            Change::Gone(meta) => {
                let uid = meta.uid.clone().unwrap_or_default();
                let affected = self.remove(&uid);
                if self.dependents.contains_key(&uid) {
                    self.gone.insert(uid);
                }
                affected
            }
            Change::Reset(all) => {
                let earlier: Vec<Uid> = self
                    .nodes
                    .iter()
                    .filter(|(_, node)| node.kind == kind)
                    .map(|(uid, _)| uid.clone())
                    .collect();
                for uid in &earlier {
                    self.unlink(uid);
                }
                for meta in all {
                    self.put(kind, meta);
                }
                // An owner may have come and gone unseen, so any dependent could be affected.
                self.nodes.keys().cloned().collect()
            }
        };
        if !matches!(change, Change::Put(_)) {
            self.gone.retain(|owner| self.dependents.contains_key(owner));
        }
        affected.retain(|uid| self.suspect(uid).is_some());
        affected
    }

    fn put(&mut self, kind: &str, meta: &ObjectMeta) -> Vec<Uid> {
        let Some(uid) = meta.uid.clone() else { return Vec::new() };
        let propagation = Propagation::of(meta);
        let mut affected = self.unlink(&uid);
        let owners: Vec<Uid> =
            meta.owner_references.iter().flatten().map(|owner| owner.uid.clone()).collect();
        for owner in &owners {
            self.dependents.entry(owner.clone()).or_default().insert(uid.clone());
        }
        if propagation.is_some() {
            affected.extend(self.dependents.get(&uid).into_iter().flatten().cloned());
        }
        let name = meta.name.clone().unwrap_or_default();
        self.nodes.insert(
            uid.clone(),
            Node { kind: kind.into(), namespace: meta.namespace.clone(), name, propagation, owners },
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
