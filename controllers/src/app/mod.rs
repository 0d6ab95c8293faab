//! Keeps each App at its number of Machines, all of its current template.
//!
//! Replicas have predictable names, so two controllers that race create the same ones.

mod canary;
mod cause;
mod history;
mod plan;
mod release;
mod replica;
mod resolve;
mod service_name;
mod status;
mod target;
mod trial;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::future;
use hearth_client::events::Recorder;
use hearth_client::inputs::Kind;
use hearth_client::write;
use hearth_types::app::{Revision, Verdict};
use hearth_types::clock;
use hearth_types::condition::Standing;
use hearth_types::kubernetes::autoscaler::Autoscaler;
use hearth_types::{
    App, AppStatus, Host, Image, Machine, Outcome, Placement, Reason, ServiceName, Site, Task, Volume, labels,
};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{ListParams, PartialObjectMeta};
use kube::{Client, Error, Resource, ResourceExt, Result};
use parking_lot::Mutex;
use tokio::time::Instant;

use self::canary::Observation;
use self::history::History;
use self::plan::Plan;
use self::release::Releases;
use self::replica::Replica;
use self::resolve::{Resolved, Runnable, SameInputs};
use self::target::Target;
use self::trial::Trial;
use crate::framework::{Collection, Controller, Index, Key, Manager, Next, Pass};
use crate::scheduler::successor;
use crate::template;
use crate::traffic::{self, Traffic};

const CONCURRENT_WRITES: usize = 32;
const REFUSED_RETRY: Duration = Duration::from_secs(10);
/// No change of a Host or a Placement wakes an App, since hardly any waits for them.
const PLACEMENT_RETRY: Duration = Duration::from_secs(2);

struct Apps {
    client: Client,
    events: Recorder,
    site: Site,
    apps: Collection<App>,
    machines: Collection<Machine>,
    service_names: Collection<ServiceName>,
    hosts: Arc<Index<Host>>,
    volumes: Collection<Volume>,
    placements: Arc<Index<Placement>>,
    images: Arc<Index<Image>>,
    autoscalers: Arc<Index<Autoscaler>>,
    releases: Releases,
    traffic: Traffic,
    memories: Mutex<HashMap<Key, Memory>>,
}

/// What one pass over an App leaves for the next.
#[derive(Default)]
struct Memory {
    trial: Trial,
    same_inputs: SameInputs,
    canary: Option<Observation>,
}

pub fn add(manager: &mut Manager, site: Site) {
    let apps = Apps {
        client: manager.client("app").kube(),
        events: manager.events(),
        site,
        apps: manager.collection("app"),
        machines: manager.collection("app"),
        service_names: manager.collection("app"),
        hosts: manager.index(),
        volumes: manager.collection("app"),
        placements: manager.index(),
        images: manager.index(),
        autoscalers: manager.index(),
        releases: Releases {
            client: manager.client("app"),
            tasks: manager.collection("app"),
            machines: manager.collection("app"),
        },
        traffic: Traffic::new(manager.client("traffic")),
        memories: Mutex::default(),
    };
    manager
        .add("app", apps)
        .on_each::<App>()
        .on_each::<ServiceName>()
        .on::<Machine>(|_, machine| Key::in_label(&machine.metadata, labels::APP).into_iter().collect())
        .on::<Task>(|_, task| Key::in_label(&task.metadata, labels::APP).into_iter().collect())
        .on::<Autoscaler>(|_, autoscaler| {
            let namespace = autoscaler.namespace().unwrap_or_default();
            Vec::from_iter(autoscaler.spec.app().map(|app| Key::new(&namespace, app)))
        })
        .on::<Image>(|this, image| {
            this.users_of(&image.metadata, |app, name| template::follows_image(&app.spec.template, name))
        })
        .on::<Volume>(|this, volume| {
            this.users_of(&volume.metadata, |app, name| {
                app.spec.template.spec.volumes.iter().any(|mount| mount.name == name)
            })
        })
        .on::<PartialObjectMeta<Secret>>(|this, secret| {
            this.users_of(&secret.metadata, |app, name| resolve::names(app, Kind::Secret, name))
        })
        .on::<PartialObjectMeta<ConfigMap>>(|this, map| {
            this.users_of(&map.metadata, |app, name| resolve::names(app, Kind::ConfigMap, name))
        });
}

impl Controller for Apps {
    type Key = Key;

    const CONCURRENCY: usize = 16;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        let mut memory = self.memories.lock().remove(&key).unwrap_or_default();
        let Some(app) = self.apps.get(&key).filter(|app| app.metadata.deletion_timestamp.is_none()) else {
            return Ok(Next::OnChange);
        };
        let next = self.look_after(&app, &mut memory).await;
        self.memories.lock().insert(key, memory);
        Ok(next?)
    }
}

/// How a pass found an App's Machines.
struct Converged {
    replicas: Vec<Replica>,
    /// Why it could not do what was to be done.
    obstacle: Option<Outcome>,
    /// When something falls due that no change will tell of.
    look_again: Option<Duration>,
}

impl Apps {
    fn users_of(&self, used: &ObjectMeta, names: fn(&App, &str) -> bool) -> Vec<Key> {
        let used = Key::of(used);
        self.apps.keys_where(&used.namespace, |app| names(app, &used.name))
    }

    async fn look_after(&self, app: &App, memory: &mut Memory) -> Result<Next> {
        let Resolved { runnable, held_back } = resolve::resolve(&self.client, app).await?;
        let Some(Runnable { app, fingerprints }) = runnable else {
            service_name::publish(&self.service_names, app, &[], &Plan::default()).await?;
            if let Some(outcome) = held_back {
                self.report(app, status::of(app, None, &[], &outcome, &self.site)).await?;
            }
            return Ok(Next::OnChange);
        };
        let mut history = History::of(&app, &memory.same_inputs.with(fingerprints.as_ref()), clock::now());
        if app.history().last().is_none_or(|last| last.number != history.current.number) {
            let built = self.commit_of_build(&app);
            history.current.commit = history.current.commit.take().or(built);
        }
        let unreleased = self.releases.advance(&app, &mut history.current).await?;
        let observe = |target: &Target| self.observe(&Key::of(&app.metadata), target).0;
        let canaries = canary::advance(
            &app,
            &mut history,
            &mut memory.canary,
            &mut memory.trial,
            &self.traffic,
            observe,
        )
        .await;
        let mut target = self.choose_target(&app, &history).await?;
        target.limit = if unreleased.is_some() { Some(0) } else { canaries };
        let Some(Converged { replicas, obstacle, look_again }) =
            self.converge(&mut target, &history, &mut memory.trial).await?
        else {
            return Ok(Next::OnChange);
        };

        let is_refused = unreleased.as_ref().is_some_and(|outcome| outcome.reason == Reason::Refused);
        let mut obstacle = obstacle.or(held_back).or(unreleased);
        if let Some(check) = history.current.canary.as_ref().filter(|check| check.verdict == Verdict::Failed)
        {
            obstacle
                .get_or_insert_with(|| status::canary_failed(&app, history.current.number, &check.message));
        }
        if target.hash == history.current.hash {
            history.current.image_digest = target.image_digest;
            history.note_completion(app.spec.replicas().max(0) as usize, &replicas);
            history.current.failure = trial::failure(&app, &history, &replicas);
        } else if let Some(good) = history.last_good().filter(|_| app.spec.replicas() > 0) {
            obstacle.get_or_insert_with(|| status::rolled_back(&app, &history, good.number, &replicas));
        }
        let outcome = status::outcome(&app, &history, &replicas, obstacle);
        let until_late = status::deadline(&app, &history, &replicas)
            .and_then(|deadline| deadline.duration_since(clock::now()).try_into().ok());
        self.report(&app, status::of(&app, Some(history), &replicas, &outcome, &self.site)).await?;
        let next_count = memory.canary.as_ref().map(|_| traffic::TICK);
        let waits = [look_again, until_late, next_count, is_refused.then_some(REFUSED_RETRY)];
        Ok(Next::after(waits.into_iter().flatten().min()))
    }

    fn commit_of_build(&self, app: &App) -> Option<String> {
        let (name, digest) = app.spec.template.spec.image_ref.as_ref()?.split_once('@')?;
        let image = self.images.get(&Key::new(&app.namespace()?, name))?;
        let status = image.status.as_ref()?;
        status
            .commit
            .clone()
            .filter(|_| status.digest.as_ref().is_some_and(|built| built.to_string() == digest))
    }

    /// The current revision or, if that has been given up, the last good one.
    async fn choose_target(&self, app: &App, history: &History) -> Result<Target> {
        if history.current.failure.is_some()
            && let Some(good) = self.target_of(app, history.way_back()).await?
        {
            return Ok(good);
        }
        Ok(Target::new(app.clone(), &history.current))
    }

    /// An earlier revision, if that can still run.
    async fn target_of(&self, app: &App, revision: Option<&Revision>) -> Result<Option<Target>> {
        let Some(good) = revision else { return Ok(None) };
        let runnable = resolve::runnable(&self.client, resolve::at_revision(app, good)).await?;
        Ok(runnable.ok().map(|runnable| Target::new(runnable.app, good)))
    }

    /// Creates and deletes Machines. `None` if our copy of the App is out of date, and its watch is about to bring a newer one.
    async fn converge(
        &self,
        target: &mut Target,
        history: &History,
        trial: &mut Trial,
    ) -> Result<Option<Converged>> {
        let key = Key::of(&target.app.metadata);
        let mut blocked_names = BTreeSet::new();
        let mut is_current = false;
        loop {
            let (mut replicas, mut taken) = self.observe(&key, target);
            taken.extend(blocked_names.iter().cloned());
            let until_proven = trial.judge(&target.app, history, &mut replicas, Instant::now());
            for replica in &mut replicas {
                replica.is_canary = history.is_on_trial(&replica.revision);
            }
            target.learn_digest(&replicas);
            let app = &target.app;
            let mut plan = plan::plan(target, &replicas, &taken);
            // A version that fails does not get the places of old Machines that have gone for another reason.
            let missing = plan::missing_old(target, &replicas);
            let mut good = None;
            if missing > 0
                && target.hash == history.current.hash
                && (target.limit.is_some() || trial::is_failing(app, history, &replicas))
            {
                // One that waits for a check may have only new data in a Secret. The old ones are needed all the same.
                let revision = if target.limit.is_some() { history.last_good() } else { history.way_back() };
                good = self.target_of(app, revision).await?;
                // One with a Volume cannot have several Machines.
                good.take_if(|good| {
                    app.spec.replicas() > 1 && !good.app.spec.template.spec.volumes.is_empty()
                });
            }
            if let Some(good) = &good {
                plan.create = plan::free_names(good, &taken, missing);
            }
            if !plan.delete.is_empty() && !is_current {
                self.catch_up(app).await?;
                is_current = true;
                continue;
            }
            let target = good.as_ref().unwrap_or(target);
            let obstacle = self.succession_obstacle(target, &replicas, &plan).await?;
            if plan == Plan::default() || obstacle.is_some() {
                service_name::publish(&self.service_names, app, &replicas, &Plan::default()).await?;
                let look_again = if obstacle.is_some() { Some(PLACEMENT_RETRY) } else { until_proven };
                return Ok(Some(Converged { replicas, obstacle, look_again }));
            }
            let live = self.apps.api(&key.namespace).get_metadata_opt(&key.name).await?;
            if live.is_none_or(|live| {
                live.uid() != app.uid() || live.metadata.generation != app.metadata.generation
            }) {
                return Ok(None);
            }
            service_name::publish(&self.service_names, app, &replicas, &plan).await?;
            match self.act(target, &plan).await {
                Ok(collisions) if collisions.is_empty() => {
                    return Ok(Some(Converged { replicas, obstacle: None, look_again: until_proven }));
                }
                // Either another controller made them, and the index is about to have them, or the names are a stranger's.
                Ok(collisions) => {
                    self.catch_up(app).await?;
                    blocked_names.extend(collisions);
                }
                Err(Error::Api(refusal)) if (400..500).contains(&refusal.code) => {
                    let refused = Outcome::stalled(
                        Reason::Refused,
                        format!("a Machine cannot be created: {}", refusal.message),
                    );
                    return Ok(Some(Converged {
                        replicas,
                        obstacle: Some(refused),
                        look_again: Some(REFUSED_RETRY),
                    }));
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// The App's own Machines, and the name of every Machine with its label, whoever owns that.
    fn observe(&self, key: &Key, target: &Target) -> (Vec<Replica>, BTreeSet<String>) {
        let labelled = self.machines.with_label(labels::APP, key);
        let names = labelled.iter().map(|machine| machine.name_any()).collect();
        let ours =
            labelled.iter().filter(|machine| template::is_owned_by(&machine.metadata, &target.app.metadata));
        (ours.filter_map(|machine| Replica::of(machine, &target.hash)).collect(), names)
    }

    /// Waits until the index has all that the server has of an App's Machines now.
    async fn catch_up(&self, app: &App) -> Result<()> {
        let api = self.machines.api(&app.namespace().unwrap_or_default());
        for machine in api.list_metadata(&ListParams::default().labels(&status::selector(app))).await? {
            self.machines.reach(&machine.metadata).await;
        }
        Ok(())
    }

    /// An App with a Volume stops its Machine before it makes the next. Gives why the next would then have no host.
    async fn succession_obstacle(
        &self,
        target: &Target,
        replicas: &[Replica],
        plan: &Plan,
    ) -> Result<Option<Outcome>> {
        let Some(name) = plan.create.first() else { return Ok(None) };
        let mounts = &target.app.spec.template.spec.volumes;
        let is_stopped = |replica: &Replica| !replica.is_finished && plan.delete.contains(&replica.meta);
        if mounts.is_empty() || !replicas.iter().any(is_stopped) {
            return Ok(None);
        }
        // One may have been created a moment ago, with the App's new template.
        for mount in mounts {
            if let Some(volume) = self
                .volumes
                .fetch(&Key::new(&target.app.namespace().unwrap_or_default(), &mount.name))
                .await?
            {
                self.volumes.reach(&volume.metadata).await;
            }
        }
        let mut successor = target.machine(name);
        successor.metadata.namespace = target.app.namespace();
        let cluster = successor::Cluster {
            hosts: self.hosts.all(),
            volumes: self.volumes.all(),
            placements: self.placements.all(),
        };
        Ok(successor::obstacle(cluster, &successor, &plan.delete).map(
            |Outcome { standing, reason, message }| {
                Outcome::new(
                    standing,
                    reason,
                    format!("the old Machine stays, since a new one would have no host: {message}"),
                )
            },
        ))
    }

    /// Returns the names that could not be created because they exist.
    async fn act(&self, target: &Target, plan: &Plan) -> Result<Vec<String>> {
        for metas in plan.delete.chunks(CONCURRENT_WRITES) {
            future::try_join_all(metas.iter().map(|meta| self.delete(&target.app, meta))).await?;
        }
        let mut collisions = Vec::new();
        for names in plan.create.chunks(CONCURRENT_WRITES) {
            let results = future::try_join_all(names.iter().map(|name| self.create(target, name))).await?;
            collisions.extend(results.into_iter().flatten());
        }
        Ok(collisions)
    }

    async fn delete(&self, app: &App, machine: &ObjectMeta) -> Result<()> {
        self.machines.delete(machine).await?;
        self.events.normal(app.object_ref(&()), "Removed", format!("the Machine {}", Key::of(machine).name));
        Ok(())
    }

    /// Gives the name back if it is taken.
    async fn create(&self, target: &Target, name: &str) -> Result<Option<String>> {
        match self.machines.create(&target.app.namespace().unwrap_or_default(), &target.machine(name)).await {
            Ok(_) => {
                self.events.normal(target.app.object_ref(&()), "Requested", format!("the Machine {name}"));
                Ok(None)
            }
            Err(error) if write::is_conflict(&error) => Ok(Some(name.into())),
            Err(error) => Err(error),
        }
    }

    async fn report(&self, app: &App, mut status: AppStatus) -> Result<()> {
        let autoscalers = self.autoscalers.within(&app.namespace().unwrap_or_default());
        status.starts_on_request = autoscalers
            .iter()
            .any(|each| each.spec.min_replicas == 0 && each.spec.app() == app.metadata.name.as_deref());
        if app.status.as_ref() == Some(&status) {
            return Ok(());
        }
        match self.apps.set_status(&app.metadata, &status).await {
            // A copy that lags would put back an older history. Its watch is about to bring a newer one.
            Err(error) if write::is_conflict(&error) => return Ok(()),
            written => write::unless_gone(written)?,
        }
        if let Some(outcome) = Outcome::of(&status.conditions)
            && outcome.standing == Standing::Stalled
            && app
                .outcome()
                .is_none_or(|before| before.standing != Standing::Stalled || before.reason != outcome.reason)
        {
            self.events.warning(app.object_ref(&()), outcome.reason.as_str(), outcome.message);
        }
        Ok(())
    }
}
