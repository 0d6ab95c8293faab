//! How kinds and objects are known.

use std::borrow::Cow;
use std::fmt;

/// What a kind is called. It is known by its group and its plural, since users' kinds may be called Machine or Secret too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Names {
    /// Empty for the core group.
    pub group: Cow<'static, str>,
    pub plural: Cow<'static, str>,
    pub kind: Cow<'static, str>,
}

/// A type of object that is built in.
pub trait Typed: kube::Resource<DynamicType = ()> {}

impl<K: kube::Resource<DynamicType = ()>> Typed for K {}

impl Names {
    pub fn of<K: Typed>() -> Self {
        Self { group: K::group(&()), plural: K::plural(&()), kind: K::kind(&()) }
    }

    pub fn is<K: Typed>(&self) -> bool {
        self.plural == K::plural(&()) && self.group == K::group(&())
    }

    /// Such as `v1` or `hearth.dev/v1`.
    pub fn api_version_of(&self, version: &str) -> String {
        if self.group.is_empty() { version.into() } else { format!("{}/{version}", self.group) }
    }
}

/// As kubectl names it in messages: `secrets`, `machines.hearth.dev`.
impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.group.is_empty() {
            f.write_str(&self.plural)
        } else {
            write!(f, "{}.{}", self.plural, self.group)
        }
    }
}

/// `NAMESPACE/NAME`, with an empty namespace for a cluster-scoped object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(Box<str>);

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self([namespace, "/", name].concat().into())
    }

    /// Every key of the namespace lies between these two, and no other does.
    pub fn bounds(namespace: &str) -> (Self, Self) {
        (Self::new(namespace, ""), Self::new(namespace, &char::MAX.to_string()))
    }

    pub fn namespace(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().0
    }

    pub fn name(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().1
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
