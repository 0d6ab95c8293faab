//! Keeps each App at its number of Machines, all of its current template.
//!
//! Each pass lists the App's Machines from the server, so it never acts on a copy that lacks its own
//! last writes. Replicas have predictable names, so two controllers that race create the same ones.

mod history;
mod plan;
mod resolve;
mod service_name;
mod status;
mod target;
mod trial;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, future, stream};
use hearth_client::events::Recorder;
use hearth_client::inputs::Kind;
use hearth_client::{Guarded, watch, write};
use hearth_types::Site;
use hearth_types::condition::Standing;
use hearth_types::{App, AppStatus, Image, Machine, Outcome, ServiceName, Volume, labels};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, PartialObjectMeta, PostParams};
use kube::runtime::controller::{self, Action};

use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher::Config;
use kube::runtime::{Controller, WatchStreamExt, reflector};
use kube::{Api, Client, Error, Resource, ResourceExt, Result};
use tokio::sync::Mutex;

use self::history::History;
use self::plan::{Plan, Replica};
use self::resolve::{Resolved, Runnable, SameInputs};
use self::target::Target;
use self::trial::Trial;
use crate::scheduler::successor;
use crate::template::{self, dependents};

const CONCURRENT_APPS: u16 = 16;
const CONCURRENT_WRITES: usize = 32;
const RETRY: Duration = Duration::from_secs(1);
const REFUSED_RETRY: Duration = Duration::from_secs(10);
/// Hosts and Placements are not watched, since hardly any App waits for them.
const PLACEMENT_RETRY: Duration = Duration::from_secs(2);
/// A pass costs in proportion to the App's size, and every replica's change asks for one. Resting in the
/// same proportion keeps a large App that is starting from taking a whole processor.
const REST_PER_REPLICA: Duration = Duration::from_micros(200);

struct Context {
    client: Client,
    events: Recorder,
    site: Site,
    apps: Store<App>,
    memories: Mutex<HashMap<ObjectRef<App>, Arc<Mutex<Memory>>>>,
}

/// What one pass over an App leaves for the next.
#[derive(Default)]
struct Memory {
    trial: Trial,
    same_inputs: SameInputs,
}

impl Context {
    async fn memory_of(&self, app: &App) -> Arc<Mutex<Memory>> {
        let mut memories = self.memories.lock().await;
        // No pass tells of an App that has gone.
        if memories.len() > 2 * self.apps.len() {
            memories.retain(|app, _| self.apps.get(app).is_some());
        }
        memories.entry(ObjectRef::from_obj(app)).or_default().clone()
    }
}

pub async fn run(client: Client, events: Recorder, site: Site) {
    let (apps, writer) = reflector::store();
    let changed_apps = watch::events::<App>(Api::all(client.clone()), Config::default()).map(Ok);
    let replicas = Config::default().labels(labels::APP);
    let changed_replicas =
        watch::events::<PartialObjectMeta<Machine>>(Api::all(client.clone()), replicas).map(Ok);
    let names =
        watch::events::<PartialObjectMeta<ServiceName>>(Api::all(client.clone()), Config::default()).map(Ok);
    let dependents = stream::select_all([
        dependents::<Image, App>(&client, &apps, |app, name| {
            template::follows_image(&app.spec.template, name)
        })
        .boxed(),
        dependents::<Secret, App>(&client, &apps, |app, name| resolve::names(app, Kind::Secret, name))
            .boxed(),
        dependents::<ConfigMap, App>(&client, &apps, |app, name| resolve::names(app, Kind::ConfigMap, name))
            .boxed(),
        dependents::<Volume, App>(&client, &apps, |app, name| {
            app.spec.template.spec.volumes.iter().any(|mount| mount.name == name)
        })
        .boxed(),
    ]);
    let retry = |app: Arc<App>, error: &Error, _| {
        if !write::is_conflict(error) {
            tracing::warn!("App {}: {}; trying again", app.name_any(), write::explain(error));
        }
        Action::requeue(RETRY)
    };
    let context = Context { client, events, site, apps: apps.clone(), memories: Mutex::default() };
    Controller::for_stream(reflector(writer, changed_apps).applied_objects(), apps)
        .owns_stream(changed_replicas.touched_objects())
        .owns_stream(names.touched_objects())
        .reconcile_on(dependents)
        .with_config(controller::Config::default().concurrency(CONCURRENT_APPS))
        .run(reconcile, retry, Arc::new(context))
        .for_each(|_| future::ready(()))
        .await;
}

async fn reconcile(app: Arc<App>, context: Arc<Context>) -> Result<Action> {
    if app.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let Resolved { runnable, held_back } = resolve::resolve(&context.client, &app).await?;
    let Some(Runnable { app, fingerprints }) = runnable else {
        service_name::publish(&context.client, &app, &[], &Plan::default()).await?;
        if let Some(outcome) = held_back {
            report(&context, &app, &status::of(&app, None, &[], &outcome, &context.site)).await?;
        }
        return Ok(Action::await_change());
    };
    let memory = context.memory_of(&app).await;
    let mut memory = memory.lock().await;
    let mut history = History::of(&app, &memory.same_inputs.with(fingerprints.as_ref()), Timestamp::now());
    let mut target = choose_target(&context.client, &app, &history).await?;
    let Some(Pass { replicas, obstacle, look_again }) =
        converge(&context, &mut target, &history, &mut memory.trial).await?
    else {
        return Ok(Action::await_change());
    };

    let mut obstacle = obstacle.or(held_back);
    if target.hash == history.current.hash {
        history.current.image_digest = target.image_digest;
        history.note_completion(app.spec.replicas().max(0) as usize, &replicas);
        history.current.failure = trial::failure(&app, &history, &replicas);
    } else if let Some(good) = history.last_good().filter(|_| app.spec.replicas() > 0) {
        obstacle.get_or_insert_with(|| status::rolled_back(&app, &history, good.number, &replicas));
    }
    let outcome = status::outcome(&app, &history, &replicas, obstacle);
    let until_late = status::deadline(&app, &history, &replicas)
        .and_then(|deadline| deadline.duration_since(Timestamp::now()).try_into().ok());
    report(&context, &app, &status::of(&app, Some(history), &replicas, &outcome, &context.site)).await?;
    if replicas.len() > CONCURRENT_WRITES {
        tokio::time::sleep(REST_PER_REPLICA * replicas.len() as u32).await;
    }
    Ok(look_again.into_iter().chain(until_late).min().map_or(Action::await_change(), Action::requeue))
}

/// The current revision or, if that has been given up, the last good one.
async fn choose_target(client: &Client, app: &App, history: &History) -> Result<Target> {
    if history.current.failure.is_some()
        && let Some(good) = way_back(client, app, history).await?
    {
        return Ok(good);
    }
    Ok(Target::new(app.clone(), &history.current))
}

/// The last good revision, if that can still run.
async fn way_back(client: &Client, app: &App, history: &History) -> Result<Option<Target>> {
    let Some(good) = history.way_back() else { return Ok(None) };
    let runnable = resolve::runnable(client, resolve::at_revision(app, good)).await?;
    Ok(runnable.ok().map(|runnable| Target::new(runnable.app, good)))
}

/// How a pass found an App's Machines.
struct Pass {
    replicas: Vec<Replica>,
    /// Why it could not do what was to be done.
    obstacle: Option<Outcome>,
    /// When something falls due that no change will tell of.
    look_again: Option<Duration>,
}

/// Creates and deletes Machines. `None` if our copy of the App is out of date, and its watch is about to bring a newer one.
async fn converge(
    context: &Context,
    target: &mut Target,
    history: &History,
    trial: &mut Trial,
) -> Result<Option<Pass>> {
    let client = &context.client;
    let mut blocked_names = BTreeSet::new();
    loop {
        let (mut replicas, mut taken) = observe(client, target).await?;
        taken.extend(blocked_names.iter().cloned());
        let until_proven = trial.judge(&target.app, history, &mut replicas, Instant::now());
        target.learn_digest(&replicas);
        let app = &target.app;
        let mut plan = plan::plan(target, &replicas, &taken);
        // A version that fails does not get the places of old Machines that have gone for another reason.
        let missing = plan::missing_old(app, &replicas);
        let mut good = None;
        if missing > 0 && target.hash == history.current.hash && trial::is_failing(app, history, &replicas) {
            good = way_back(client, app, history).await?;
            // One with a Volume cannot have several Machines.
            good.take_if(|good| app.spec.replicas() > 1 && !good.app.spec.template.spec.volumes.is_empty());
        }
        if let Some(good) = &good {
            plan.create = plan::free_names(good, &taken, missing);
        }
        let target = good.as_ref().unwrap_or(target);
        let obstacle = succession_obstacle(client, target, &replicas, &plan).await?;
        if plan == Plan::default() || obstacle.is_some() {
            service_name::publish(client, app, &replicas, &Plan::default()).await?;
            let look_again = if obstacle.is_some() { Some(PLACEMENT_RETRY) } else { until_proven };
            return Ok(Some(Pass { replicas, obstacle, look_again }));
        }
        let live = api(client, app).get_metadata_opt(&app.name_any()).await?;
        if live
            .is_none_or(|live| live.uid() != app.uid() || live.metadata.generation != app.metadata.generation)
        {
            return Ok(None);
        }
        service_name::publish(client, app, &replicas, &plan).await?;
        match act(context, target, &plan).await {
            Ok(collisions) if collisions.is_empty() => {
                return Ok(Some(Pass { replicas, obstacle: None, look_again: until_proven }));
            }
            // Either another controller made them, and the next list has them, or the names are a stranger's.
            Ok(collisions) => blocked_names.extend(collisions),
            Err(Error::Api(refusal)) if (400..500).contains(&refusal.code) => {
                let refused =
                    Outcome::stalled("Refused", format!("a Machine cannot be created: {}", refusal.message));
                return Ok(Some(Pass { replicas, obstacle: Some(refused), look_again: Some(REFUSED_RETRY) }));
            }
            Err(error) => return Err(error),
        }
    }
}

/// An App with a Volume stops its Machine before it makes the next. Gives why the next would then have no host.
async fn succession_obstacle(
    client: &Client,
    target: &Target,
    replicas: &[Replica],
    plan: &Plan,
) -> Result<Option<Outcome>> {
    let Some(name) = plan.create.first() else { return Ok(None) };
    let is_stopped = |replica: &Replica| !replica.is_finished && plan.delete.contains(&replica.meta);
    if target.app.spec.template.spec.volumes.is_empty() || !replicas.iter().any(is_stopped) {
        return Ok(None);
    }
    let mut successor = target.machine(name);
    successor.metadata.namespace = target.app.namespace();
    let Some(Outcome { standing, reason, message }) =
        successor::obstacle(client, &successor, &plan.delete).await?
    else {
        return Ok(None);
    };
    Ok(Some(Outcome::new(
        standing,
        reason,
        format!("the old Machine stays, since a new one would have no host: {message}"),
    )))
}

fn api(client: &Client, app: &App) -> Api<App> {
    Api::namespaced(client.clone(), &app.namespace().unwrap_or_default())
}

async fn report(context: &Context, app: &App, status: &AppStatus) -> Result<()> {
    if app.status.as_ref() == Some(status) {
        return Ok(());
    }
    match write::status(&api(&context.client, app), &app.metadata, status).await {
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
        context.events.warning(app.object_ref(&()), &outcome.reason, outcome.message);
    }
    Ok(())
}

/// The App's own Machines, and the name of every Machine with its label, whoever owns that.
async fn observe(client: &Client, target: &Target) -> Result<(Vec<Replica>, BTreeSet<String>)> {
    let app = &target.app;
    let machines: Api<Guarded<Machine>> =
        Api::namespaced(client.clone(), &app.namespace().unwrap_or_default());
    let listed = machines.list(&ListParams::default().labels(&status::selector(app))).await?.items;
    let names = listed.iter().map(ResourceExt::name_any).collect();
    let is_ours = |machine: &Machine| template::is_owned_by(&machine.metadata, &app.metadata);
    let ours = listed.into_iter().filter_map(|guard| guard.0.ok()).filter(is_ours);
    Ok((ours.filter_map(|machine| Replica::of(machine, &target.hash)).collect(), names))
}

/// Returns the names that could not be created because they exist.
async fn act(context: &Context, target: &Target, plan: &Plan) -> Result<Vec<String>> {
    let app = &target.app;
    let machines: &Api<Machine> =
        &Api::namespaced(context.client.clone(), &app.namespace().unwrap_or_default());
    let delete = async |meta: &ObjectMeta| {
        write::delete(machines, meta).await?;
        let name = meta.name.as_deref().unwrap_or_default();
        context.events.normal(app.object_ref(&()), "Removed", format!("the Machine {name}"));
        Result::<()>::Ok(())
    };
    for metas in plan.delete.chunks(CONCURRENT_WRITES) {
        future::try_join_all(metas.iter().map(&delete)).await?;
    }
    let create =
        async |name: &String| match machines.create(&PostParams::default(), &target.machine(name)).await {
            Ok(_) => {
                context.events.normal(app.object_ref(&()), "Requested", format!("the Machine {name}"));
                Ok(None)
            }
            Err(error) if write::is_conflict(&error) => Ok(Some(name.clone())),
            Err(error) => Err(error),
        };
    let mut collisions = Vec::new();
    for names in plan.create.chunks(CONCURRENT_WRITES) {
        collisions.extend(future::try_join_all(names.iter().map(&create)).await?.into_iter().flatten());
    }
    Ok(collisions)
}
