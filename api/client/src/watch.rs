//! Watches that never end and never fail. They reconnect by themselves, and skip an object that does
//! not decode, so that one bad object cannot hide the others.

use std::collections::BTreeMap;
use std::fmt::Debug;

use futures::stream::BoxStream;
use futures::{StreamExt, future, stream};
use kube::runtime::watcher::{self, Config, Event};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

use crate::retry::Backoff;
use crate::{Guarded, Undecodable};

/// A kind that can be watched.
pub trait Watchable: Resource + Clone + Debug + DeserializeOwned + Send + 'static {}

impl<K: Resource + Clone + Debug + DeserializeOwned + Send + 'static> Watchable for K {}

/// One step in keeping a copy of a collection.
#[derive(Clone, Debug)]
pub enum Change<K> {
    /// This is all that exists. It comes first, and again whenever changes may have been missed.
    Reset(Vec<K>),
    Put(K),
    Gone(K),
}

/// Events in the form that kube's reflectors and controllers take.
pub fn events<K: Watchable>(api: Api<Guarded<K>>, config: Config) -> BoxStream<'static, Event<K>> {
    let url = api.resource_url().to_owned();
    reconnecting(watcher::watcher(api, config).boxed(), url)
}

fn reconnecting<K: Send + 'static>(
    results: BoxStream<'static, watcher::Result<Event<Guarded<K>>>>,
    url: String,
) -> BoxStream<'static, Event<K>> {
    let next = |(mut results, mut backoff, url): (BoxStream<'static, _>, Backoff, String)| async move {
        loop {
            let is_first_failure = backoff.is_reset();
            match results.next().await? {
                Ok(event) => {
                    // `Init` comes before each attempt to list, and so proves nothing.
                    if !matches!(event, Event::Init) {
                        backoff.reset();
                    }
                    if let Some(event) = decoded(event, &url) {
                        return Some((event, (results, backoff, url)));
                    }
                }
                Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                Err(error) => {
                    if is_first_failure {
                        tracing::warn!("cannot watch {url}: {}; trying until it works", explain(&error));
                    }
                    backoff.wait().await;
                }
            }
        }
    };
    stream::unfold((results, Backoff::default(), url), next).boxed()
}

fn explain(error: &watcher::Error) -> String {
    match error {
        watcher::Error::InitialListFailed(cause)
        | watcher::Error::WatchStartFailed(cause)
        | watcher::Error::WatchFailed(cause) => crate::write::explain(cause),
        watcher::Error::WatchError(status) => status.message.clone(),
        other => other.to_string(),
    }
}

fn decoded<K>(event: Event<Guarded<K>>, url: &str) -> Option<Event<K>> {
    let open = |guard: Guarded<K>| {
        let skip = |bad: Box<Undecodable>| {
            tracing::warn!("skipping {:?} in {url}: {}", bad.metadata.name.unwrap_or_default(), bad.why);
        };
        guard.0.map_err(skip).ok()
    };
    match event {
        Event::Init => Some(Event::Init),
        Event::InitApply(guard) => open(guard).map(Event::InitApply),
        Event::InitDone => Some(Event::InitDone),
        Event::Apply(guard) => open(guard).map(Event::Apply),
        Event::Delete(guard) => open(guard).map(Event::Delete),
    }
}

/// Events with each relist gathered into one [`Change::Reset`]. For a `PartialObjectMeta` the server sends only metadata.
pub fn changes<K: Watchable>(api: Api<Guarded<K>>, config: Config) -> BoxStream<'static, Change<K>> {
    gather(events(api, config))
}

/// Gathers each relist of a stream of events into one [`Change::Reset`].
pub fn gather<K: Send + 'static>(events: BoxStream<'static, Event<K>>) -> BoxStream<'static, Change<K>> {
    let mut listed = Vec::new();
    let step = move |event| match event {
        Event::Init => {
            listed.clear();
            None
        }
        Event::InitApply(object) => {
            listed.push(object);
            None
        }
        Event::InitDone => Some(Change::Reset(std::mem::take(&mut listed))),
        Event::Apply(object) => Some(Change::Put(object)),
        Event::Delete(object) => Some(Change::Gone(object)),
    };
    events.map(step).filter_map(future::ready).boxed()
}

/// Keeps what is needed of each object. `known` is `None` until the kind has been listed. `entry` gives an object's key, and what to keep.
pub fn mirror<K, Name: Ord, T>(
    known: &mut Option<BTreeMap<Name, T>>,
    change: Change<K>,
    entry: impl Fn(K) -> (Name, T),
) {
    match change {
        Change::Reset(all) => *known = Some(all.into_iter().map(entry).collect()),
        Change::Put(object) => known.get_or_insert_default().extend([entry(object)]),
        Change::Gone(object) => drop(known.get_or_insert_default().remove(&entry(object).0)),
    }
}
