//! Where controllers are put together, and then run.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use hearth_client::events::Recorder;
use hearth_client::watch::Change;
use hearth_manifests::{Kinds, kind_id};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use kube::api::PartialObjectMeta;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;

use super::collection::Collection;
use super::discovery::Discovery;
use super::feed::{Feed, MetadataListener};
use super::index::{Index, Indexed};
use super::key::Key;
use super::list_watch::Source;
use super::runner::{self, Controller, Inbox};

/// The name under which the shared watches read.
const WATCHER: &str = "watches";

type Task = BoxFuture<'static, ()>;

/// A kind that is built in, and so can be watched from the start.
pub trait Known: Indexed + Resource<DynamicType = ()> {}

impl<K: Indexed + Resource<DynamicType = ()>> Known for K {}

pub struct Manager {
    client_of: Box<dyn Fn(&'static str) -> hearth_client::Client + Send>,
    events: Recorder,
    kinds: watch::Sender<Kinds>,
    feeds: HashMap<TypeId, Box<dyn AnyFeed>>,
    metadata_listeners: Vec<MetadataListener>,
    /// These start once every index has been filled.
    tasks: Vec<Task>,
}

trait AnyFeed: Any + Send {
    fn id(&self) -> String;
    /// Ends with the first list.
    fn listed(&self) -> Task;
    fn follow(self: Box<Self>, client: kube::Client, listeners: Arc<[MetadataListener]>) -> Task;
}

impl<K: Known> AnyFeed for Feed<K> {
    fn id(&self) -> String {
        self.id.clone()
    }

    fn listed(&self) -> Task {
        let index = self.index.clone();
        async move { index.reach(&ObjectMeta::default()).await }.boxed()
    }

    fn follow(mut self: Box<Self>, client: kube::Client, listeners: Arc<[MetadataListener]>) -> Task {
        self.metadata_listeners = listeners;
        let source = Source { client, path: K::url_path(&(), None), only_metadata: K::metadata_api() };
        async move { source.follow(&mut *self).await }.boxed()
    }
}

impl Manager {
    /// `client_of` gives a client with the rights of the controller of that name.
    pub fn new(client_of: impl Fn(&'static str) -> hearth_client::Client + Send + 'static) -> Self {
        let (events, writing) = Recorder::new(client_of("events").kube(), "controllers");
        Self {
            client_of: Box::new(client_of),
            events,
            kinds: watch::Sender::default(),
            feeds: HashMap::new(),
            metadata_listeners: Vec::new(),
            tasks: vec![writing.boxed()],
        }
    }

    pub fn client(&self, controller: &'static str) -> hearth_client::Client {
        (self.client_of)(controller)
    }

    pub fn events(&self) -> Recorder {
        self.events.clone()
    }

    /// For a controller whose Events name it as their source.
    pub fn events_of(&mut self, controller: &'static str) -> Recorder {
        let (events, writing) = Recorder::new(self.client("events").kube(), controller);
        self.tasks.push(writing.boxed());
        events
    }

    /// The kinds that are served, a moment after each change of them.
    pub fn kinds(&self) -> watch::Receiver<Kinds> {
        self.kinds.subscribe()
    }

    pub fn index<K: Known>(&mut self) -> Arc<Index<K>> {
        self.feed::<K>().index.clone()
    }

    pub fn collection<K: Known>(&mut self, controller: &'static str) -> Collection<K> {
        Collection { index: self.index(), client: self.client(controller).kube() }
    }

    fn feed<K: Known>(&mut self) -> &mut Feed<K> {
        let new = || Box::new(Feed::<K>::new(kind_id(&K::plural(&()), &K::group(&())))) as Box<dyn AnyFeed>;
        let feed: &mut dyn Any = self.feeds.entry(TypeId::of::<K>()).or_insert_with(new).as_mut();
        feed.downcast_mut().expect("a feed is kept under the type of its objects")
    }

    pub fn add<C: Controller>(&mut self, name: &'static str, controller: C) -> Triggers<'_, C> {
        self.add_with_inbox(name, |_| controller)
    }

    /// For a controller whose pass over one key can ask for passes over others.
    pub fn add_with_inbox<C: Controller>(
        &mut self,
        name: &'static str,
        make: impl FnOnce(Arc<Inbox<C::Key>>) -> C,
    ) -> Triggers<'_, C> {
        let inbox = Arc::new(Inbox::new(name));
        let controller = Arc::new(make(inbox.clone()));
        self.tasks.push(runner::run(name, controller.clone(), inbox.clone()).boxed());
        Triggers { manager: self, controller, inbox }
    }

    /// Only a panic ends it. Going on without one controller would look healthy and do nothing.
    pub async fn run(mut self) {
        let is_stale = Arc::new(Notify::new());
        let bell = is_stale.clone();
        self.feed::<PartialObjectMeta<CustomResourceDefinition>>()
            .listeners
            .push(Box::new(move |_| bell.notify_one()));

        let client = self.client(WATCHER).kube();
        let listeners: Arc<[MetadataListener]> = self.metadata_listeners.into();
        let indexed = self.feeds.values().map(|feed| feed.id()).collect();
        let listed = futures::future::join_all(self.feeds.values().map(|feed| feed.listed()));
        let mut discovered = self.kinds.subscribe();
        let mut tasks = JoinSet::new();
        for feed in self.feeds.into_values() {
            tasks.spawn(feed.follow(client.clone(), listeners.clone()));
        }
        tasks.spawn(Discovery { client, kinds: self.kinds, is_stale, indexed, listeners }.follow());
        tokio::select! {
            _ = futures::future::join(listed, discovered.changed()) => {}
            _ = tasks.join_next() => return,
        }
        for task in self.tasks {
            tasks.spawn(task);
        }
        tasks.join_next().await;
    }
}

/// Says what wakes a controller. Each function gives the keys to look at. It runs in the watch's own task, and must not wait.
pub struct Triggers<'a, C: Controller> {
    manager: &'a mut Manager,
    controller: Arc<C>,
    inbox: Arc<Inbox<C::Key>>,
}

impl<C: Controller> Triggers<'_, C> {
    pub fn at_start(self, key: C::Key) -> Self {
        self.inbox.wake(vec![key]);
        self
    }

    pub fn on_change<K: Known>(
        self,
        keys: impl Fn(&C, &Change<Arc<K>>) -> Vec<C::Key> + Send + 'static,
    ) -> Self {
        let controller = self.controller.clone();
        let inbox = self.inbox.clone();
        self.manager.feed().listeners.push(Box::new(move |change| inbox.wake(keys(&controller, change))));
        self
    }

    /// For each object that comes, changes or goes. A relist counts for all that existed before it, or exist after it.
    pub fn on<K: Known>(self, keys: fn(&C, &K) -> Vec<C::Key>) -> Self {
        let controller = self.controller.clone();
        let inbox = self.inbox.clone();
        self.manager
            .feed()
            .object_listeners
            .push(Box::new(move |object| inbox.wake(keys(&controller, object))));
        self
    }

    /// For the objects of every kind that can be owned. The function is told the kind's ID.
    pub fn on_any_kind(
        self,
        keys: impl Fn(&C, &str, &Change<&ObjectMeta>) -> Vec<C::Key> + Send + Sync + 'static,
    ) -> Self {
        let controller = self.controller.clone();
        let inbox = self.inbox.clone();
        self.manager
            .metadata_listeners
            .push(Box::new(move |kind, change| inbox.wake(keys(&controller, kind, change))));
        self
    }
}

impl<C: Controller<Key = Key>> Triggers<'_, C> {
    /// The controller's key is that of an object of this kind.
    pub fn on_each<K: Known>(self) -> Self {
        self.on::<K>(|_, object| vec![Key::of(object.meta())])
    }
}
