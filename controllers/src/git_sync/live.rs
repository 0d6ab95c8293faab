//! What is stored now of the kinds and namespaces that a GitSync writes to, from watches.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use futures::stream::{self, AbortHandle, Abortable, BoxStream, SelectAll};
use futures::{FutureExt, StreamExt};
use hearth_client::write::explain;
use hearth_manifests::Declared;
use hearth_types::labels::{CHANGE_CAUSE, COMMIT};
use hearth_types::{Outcome, Reason, labels};
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Error, Result};
use serde::Deserialize;
use serde_json::Value;

use super::account::{Account, MANAGER, together};
use super::revision::{Cause, Id, Revision};
use super::trouble::{Trouble, failure};

const UNDEFINED_RETRY: Duration = Duration::from_secs(2);

/// A kind, and a namespace.
type Scope = (String, String);
/// `None` is the end of the watch.
type Events = BoxStream<'static, (Scope, Option<WatchEvent<Value>>)>;

/// As much as is kept of one object.
pub struct Seen {
    pub uid: String,
    version: u64,
    /// Of all that an apply could change.
    pub fingerprint: u64,
    /// `None` for a kind without conditions.
    pub outcome: Option<Outcome>,
    /// The GitSync that applied it last.
    pub mark: Option<String>,
    pub is_deleting: bool,
    /// Whether `kubectl apply` has set it, and no GitSync yet.
    pub is_kubectls: bool,
    /// Of an App.
    pub cause: Option<Cause>,
    /// Of an Image: the commit that it builds.
    pub source_ref: Option<String>,
    /// The digest that an Image has been built to, or of the build that a Job runs.
    pub build: Option<String>,
}

struct Collection {
    objects: HashMap<String, Seen>,
    watch: AbortHandle,
}

#[derive(Default)]
pub struct Live {
    collections: HashMap<Scope, Collection>,
    events: SelectAll<Abortable<Events>>,
    hasher: RandomState,
}

fn scope(id: &Id) -> Scope {
    (id.kind.clone(), id.namespace.clone())
}

fn version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().and_then(|text| text.parse().ok()).unwrap_or_default()
}

impl Live {
    pub fn get(&self, id: &Id) -> Option<&Seen> {
        self.collections.get(&scope(id))?.objects.get(&id.name)
    }

    pub fn covers(&self, revision: &Revision) -> bool {
        revision.objects.keys().all(|id| self.collections.contains_key(&scope(id)))
    }

    /// Lists and watches what a revision needs, unless that is done already.
    pub async fn cover(&mut self, revision: &Revision, account: &Account) -> Result<(), Trouble> {
        let needed = revision.objects.iter().rev().map(|(id, wanted)| (scope(id), &wanted.declared));
        let missing = BTreeMap::from_iter(needed.filter(|(scope, _)| !self.collections.contains_key(scope)));
        let opened = together(Vec::from_iter(
            missing.iter().map(|(scope, declared)| open(account, scope.clone(), declared)),
        ))
        .await;
        let mut failures = Vec::new();
        for ((scope, declared), result) in missing.into_iter().zip(opened) {
            match result {
                Ok((objects, events)) => {
                    let (events, watch) = stream::abortable(events);
                    self.events.push(events);
                    self.collections.insert(scope.clone(), Collection { objects: HashMap::new(), watch });
                    for object in objects {
                        self.put(&scope, object);
                    }
                }
                Err(Error::Api(status)) if status.code == 403 => {
                    failures.push(failure(&declared.origin, &status.message))
                }
                Err(error) => return Err(Outcome::reconciling(Reason::Retrying, explain(&error)).into()),
            }
        }
        Trouble::check(Reason::Refused, failures)
    }

    /// Ends the watches that a revision does not need.
    pub fn narrow_to(&mut self, revision: &Revision) {
        let needed = std::collections::HashSet::<Scope>::from_iter(revision.objects.keys().map(scope));
        for (_, ended) in self.collections.extract_if(|scope, _| !needed.contains(scope)) {
            ended.watch.abort();
        }
    }

    /// Takes the answer to a write, which the watch may not show for a while.
    pub fn note(&mut self, id: &Id, object: Value) {
        self.put(&scope(id), object);
    }

    /// Waits for a change. It is safe to cancel.
    pub async fn change(&mut self) {
        match self.events.next().await {
            Some((scope, event)) => self.see(&scope, event),
            None => std::future::pending().await,
        }
    }

    /// Takes in the changes that have arrived.
    pub fn catch_up(&mut self) {
        while let Some(Some((scope, event))) = tokio::task::unconstrained(self.events.next()).now_or_never() {
            self.see(&scope, event);
        }
    }

    fn see(&mut self, scope: &Scope, event: Option<WatchEvent<Value>>) {
        match event {
            Some(WatchEvent::Added(object) | WatchEvent::Modified(object)) => self.put(scope, object),
            Some(WatchEvent::Deleted(object)) => {
                let name = object["metadata"]["name"].as_str().unwrap_or_default();
                let objects = self.collections.get_mut(scope).map(|collection| &mut collection.objects);
                if let Some(objects) = objects
                    .filter(|objects| objects.get(name).is_some_and(|seen| seen.version <= version(&object)))
                {
                    objects.remove(name);
                }
            }
            Some(WatchEvent::Bookmark(_)) => {}
            // The next round lists it again, and so learns of rights that have been taken away too.
            Some(WatchEvent::Error(_)) | None => {
                self.collections.remove(scope).iter().for_each(|ended| ended.watch.abort())
            }
        }
    }

    fn put(&mut self, scope: &Scope, object: Value) {
        let name = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        let seen = self.summarise(object);
        let objects = self.collections.get_mut(scope).map(|collection| &mut collection.objects);
        if let Some(objects) =
            objects.filter(|objects| objects.get(&name).is_none_or(|known| known.version <= seen.version))
        {
            objects.insert(name, seen);
        }
    }

    pub fn summarise(&self, mut object: Value) -> Seen {
        let version = version(&object);
        let status = object["status"].take();
        object["metadata"]["resourceVersion"] = Value::Null;
        let metadata = &object["metadata"];
        // Users' kinds have conditions of their own.
        let is_hearths = object["apiVersion"]
            .as_str()
            .is_some_and(|version| version.split('/').next() == Some(hearth_types::GROUP));
        let outcome = status["observedGeneration"].as_i64().filter(|_| is_hearths).map(|observed| {
            let conditions = Vec::deserialize(&status["conditions"]).unwrap_or_default();
            let current =
                Outcome::of(&conditions).filter(|_| Some(observed) >= metadata["generation"].as_i64());
            current.unwrap_or_else(|| Outcome::reconciling(Reason::Pending, ""))
        });
        let outcome = outcome.or_else(|| super::workloads::outcome(&object, &status));
        let has_manager = |name: &str| {
            metadata["managedFields"].as_array().into_iter().flatten().any(|entry| entry["manager"] == name)
        };
        let text = |value: &Value| value.as_str().map(String::from);
        let annotations = &metadata["annotations"];
        let cause = text(&annotations[COMMIT]).filter(|_| is_hearths && object["kind"] == "App");
        let build = match object["kind"].as_str() {
            Some("Image") => status["digest"].as_str(),
            Some("Job") => {
                let image = object["spec"]["template"]["spec"]["containers"][0]["image"].as_str();
                image.and_then(|image| image.split_once('@')).map(|(_, digest)| digest)
            }
            _ => None,
        };
        Seen {
            cause: cause.map(|commit| Cause {
                commit,
                subject: text(&annotations[CHANGE_CAUSE]).unwrap_or_default(),
            }),
            source_ref: text(&object["spec"]["source"]["git"]["ref"]),
            build: build.map(String::from),
            uid: metadata["uid"].as_str().unwrap_or_default().into(),
            mark: metadata["annotations"][labels::GIT_SYNC].as_str().map(String::from),
            is_deleting: !metadata["deletionTimestamp"].is_null(),
            is_kubectls: has_manager(hearth_manifests::MANAGER) && !has_manager(MANAGER),
            fingerprint: self.hasher.hash_one(&object),
            version,
            outcome,
        }
    }
}

async fn open(account: &Account, scope: Scope, sample: &Declared) -> Result<(Vec<Value>, Events)> {
    let requests = account.requests(&sample.kind, &sample.namespace);
    let listing = requests.list(&ListParams::default()).map_err(Error::BuildRequest)?;
    let mut list: Value = match account.0.request(listing).await {
        // Its definition is in the same commit. This watch ends soon, and then it is listed again.
        Err(Error::Api(status)) if status.is_not_found() => {
            let end = tokio::time::sleep(UNDEFINED_RETRY).map(|()| (scope, None));
            return Ok((Vec::new(), end.into_stream().boxed()));
        }
        listed => listed?,
    };
    let watch = requests.watch(&WatchParams::default().disable_bookmarks(), &version(&list).to_string());
    let events = account.0.request_events::<Value>(watch.map_err(Error::BuildRequest)?).await?;
    let events = events.map(Result::ok).chain(stream::iter([None]));
    let mut objects: Vec<Value> = serde_json::from_value(list["items"].take()).map_err(Error::SerdeError)?;
    // A list of a built-in kind leaves these out, and they are part of a fingerprint.
    for object in &mut objects {
        object["apiVersion"] = sample.object["apiVersion"].clone();
        object["kind"] = sample.object["kind"].clone();
    }
    Ok((objects, events.map(move |event| (scope.clone(), event)).boxed()))
}
