//! The name of an object within its kind.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// Empty for a kind that has none.
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn of(meta: &ObjectMeta) -> Self {
        Self::new(meta.namespace.as_deref().unwrap_or_default(), meta.name.as_deref().unwrap_or_default())
    }

    /// That of the object which one of its labels names.
    pub fn in_label(meta: &ObjectMeta, label: &str) -> Option<Self> {
        Some(Self::new(meta.namespace.as_ref()?, meta.labels.as_ref()?.get(label)?))
    }

    /// Enough metadata to address a write to the object with this UID.
    pub fn with_uid(&self, uid: &str) -> ObjectMeta {
        ObjectMeta { name: Some(self.name.clone()), uid: Some(uid.into()), ..Default::default() }
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() {
            f.write_str(&self.name)
        } else {
            write!(f, "{}/{}", self.namespace, self.name)
        }
    }
}
