//! The objects of one commit, as they are to be applied. Nothing here does I/O.

use std::collections::{BTreeMap, btree_map};
use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hearth_manifests::{Declared, Kinds, declarable, qualified, stage};
use hearth_types::git_sync::{Commit, Entry};
use hearth_types::{GitSync, Reason, labels, limits};
use kube::ResourceExt;
use serde_json::{Map, Value, json};

use super::source::Documents;
use super::trouble::{Trouble, failure, tidy};

/// With the UIDs, which are not known yet.
const ENTRY_OVERHEAD: usize = 46;

/// Which object. They sort in the order in which they are applied.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    pub stage: usize,
    /// With its group, if it is a user's.
    pub kind: String,
    /// Empty for a kind that has none.
    pub namespace: String,
    pub name: String,
}

impl Id {
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self { stage: stage(kind), kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }

    pub fn of(entry: &Entry) -> Self {
        Self::new(&qualified(&entry.api_version, &entry.kind), &entry.namespace, &entry.name)
    }

    pub fn is(&self, sync: &GitSync) -> bool {
        self.kind == "GitSync"
            && (Some(&self.namespace), Some(&self.name))
                == (sync.metadata.namespace.as_ref(), sync.metadata.name.as_ref())
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.kind, self.namespace, self.name)
    }
}

pub struct Wanted {
    pub declared: Declared,
    /// The fingerprint that the stored object had when it was last found to agree with this.
    pub agreed: Option<u64>,
    /// For an App. With none, the stored one keeps its own.
    pub cause: Option<Cause>,
}

/// The last commit that changed an App.
#[derive(Clone)]
pub struct Cause {
    pub commit: String,
    pub subject: String,
}

pub struct Revision {
    pub commit: Commit,
    pub objects: BTreeMap<Id, Wanted>,
}

/// The value of [`labels::GIT_SYNC`] on what a GitSync has applied.
pub fn mark(sync: &GitSync) -> String {
    format!("{}/{}", sync.namespace().unwrap_or_default(), sync.name_any())
}

impl Revision {
    pub fn new(sync: &GitSync, commit: Commit, documents: Documents, kinds: &Kinds) -> Result<Self, Trouble> {
        let id = commit.short_id();
        let path = sync.spec.path.as_deref().unwrap_or(".");
        if documents.is_empty() && !sync.spec.allow_empty {
            let advice = "nothing was changed. Mend `path` or, if that is meant, set `allowEmpty`";
            return Err(Trouble::stalled(
                Reason::EmptySource,
                format!("the commit {id} has no objects under {path:?}; {advice}"),
            ));
        }
        let kinds = &kinds.with_those_of(documents.iter().map(|(_, object)| object));
        let mut objects = BTreeMap::<Id, Wanted>::new();
        let mut hosts = BTreeMap::new();
        let mut failures = Vec::new();
        for (origin, object) in documents {
            let mut declared =
                match Declared::new(origin.clone(), object, &sync.namespace().unwrap_or_default(), kinds) {
                    Ok(declared) => declared,
                    Err(error) => {
                        failures.push(failure(&origin, format_args!("{error:#}")));
                        continue;
                    }
                };
            let kind = declared.kind.name();
            declared.object = prepare(&kind, &declared.object, sync, &commit);
            if kind == "Secret" {
                failures.extend(malformed_secret(&declared.object).map(|why| failure(&origin, why)));
            }
            // The server sees a host name claimed twice only once the first App is stored.
            let claimed = declared.object["spec"]["expose"]["hosts"].as_array().filter(|_| kind == "App");
            for host in claimed.into_iter().flatten() {
                let first = hosts.entry(host.to_string()).or_insert(origin.clone());
                failures.extend(
                    (*first != origin).then(|| {
                        failure(&origin, format_args!("the host {host} is also claimed at {first}"))
                    }),
                );
            }
            let namespace = if declared.kind.is_namespaced { &*declared.namespace } else { "" };
            match objects.entry(Id::new(&declared.kind.name(), namespace, &declared.name)) {
                btree_map::Entry::Vacant(free) => {
                    free.insert(Wanted { declared, agreed: None, cause: None });
                }
                btree_map::Entry::Occupied(first) => failures.push(failure(
                    &origin,
                    format_args!("{} is also declared at {}", first.key(), first.get().declared.origin),
                )),
            }
        }
        Trouble::check(Reason::InvalidManifest, failures)?;
        let listed = objects
            .iter()
            .map(|(id, wanted)| json!(wanted.entry(id, None)).to_string().len() + ENTRY_OVERHEAD);
        if listed.sum::<usize>() > limits::INVENTORY_BYTES {
            return Err(Trouble::too_large(format_args!(
                "{} MiB for the names of its objects and files",
                limits::INVENTORY_BYTES >> 20
            )));
        }
        Ok(Self { commit, objects })
    }

    /// What has not changed since `earlier` need not be sent again.
    pub fn learn_from(&mut self, earlier: &Self) {
        for (id, wanted) in &mut self.objects {
            let same =
                earlier.objects.get(id).filter(|before| before.declared.object == wanted.declared.object);
            wanted.agreed = same.and_then(|before| before.agreed);
            wanted.cause = same.and_then(|before| before.cause.clone());
        }
    }
}

impl Wanted {
    pub fn entry(&self, id: &Id, uid: Option<String>) -> Entry {
        let resource = &self.declared.kind.resource;
        Entry {
            api_version: resource.api_version.clone(),
            kind: resource.kind.clone(),
            namespace: id.namespace.clone(),
            name: id.name.clone(),
            uid,
            file: tidy(&self.declared.origin.file),
        }
    }
}

fn prepare(kind: &str, object: &Value, sync: &GitSync, commit: &Commit) -> Value {
    let mut object = declarable(object);
    if let Some(annotations) = object["metadata"]["annotations"].as_object_mut() {
        annotations.insert(labels::GIT_SYNC.into(), mark(sync).into());
    }
    match kind {
        "Secret" => drop(fold_string_data(&mut object)),
        // So that a push to the source is a change of the Image, and the two are of one commit.
        "Image" => {
            let git = &object["spec"]["source"]["git"];
            if git["url"].as_str().is_some_and(|url| sync.spec.follows(url, git["ref"].as_str())) {
                object["spec"]["source"]["git"]["ref"] = commit.id.as_str().into();
            }
        }
        _ => {}
    }
    object
}

/// Nobody owns a key that came as `stringData`, so it would stay when the manifest drops it.
fn fold_string_data(secret: &mut Value) -> Option<()> {
    let encode =
        |(key, value): (&String, &Value)| Some((key.clone(), BASE64_STANDARD.encode(value.as_str()?).into()));
    let encoded: Map<String, Value> =
        secret.get("stringData")?.as_object()?.iter().map(encode).collect::<Option<_>>()?;
    if secret["data"].is_null() {
        secret["data"] = json!({});
    }
    secret["data"].as_object_mut()?.extend(encoded);
    secret.as_object_mut()?.remove("stringData").map(drop)
}

/// The server's refusal would quote the value, and a status is no place for that.
fn malformed_secret(object: &Value) -> Option<String> {
    let is_encoded = |value: &Value| {
        value.as_str().is_some_and(|text| BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).is_ok())
    };
    let fault = |field: &str, rule: &str, is_good: &dyn Fn(&Value) -> bool| match &object[field] {
        Value::Null => None,
        Value::Object(values) => values
            .iter()
            .find(|(_, value)| !is_good(value))
            .map(|(key, _)| format!("{field}.{key} must be {rule}")),
        _ => Some(format!("{field} must be a map")),
    };
    fault("stringData", "a string; put it in quotes", &Value::is_string)
        .or_else(|| fault("data", "in base64", &is_encoded))
}
