//! Keeps each App at its number of Machines, all of its current template.
//!
//! Each pass lists the App's Machines from the server, so it never acts on a copy that lacks its own
//! last writes. Replicas have predictable names, so two controllers that race create the same ones.

mod history;
mod plan;
mod resolve;
mod service_name;
mod status;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, future, stream};
use hearth_client::events::Recorder;
use hearth_client::inputs::Kind;
use hearth_client::{Guarded, watch, write};
use hearth_types::Site;
use hearth_types::machine::Restart;
use hearth_types::{App, AppStatus, Image, Machine, Outcome, ServiceName, Volume, labels};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, PartialObjectMeta, PostParams};
use kube::runtime::controller::{self, Action};

use kube::runtime::watcher::Config;
use kube::runtime::{Controller, WatchStreamExt, reflector};
use kube::{Api, Client, Error, Resource, ResourceExt, Result};

use self::plan::{Plan, Replica};
use self::resolve::Resolved;
use crate::template::{self, dependents};

const CONCURRENT_APPS: u16 = 16;
const CONCURRENT_WRITES: usize = 32;
const RETRY: Duration = Duration::from_secs(1);
/// A pass costs in proportion to the App's size, and every replica's change asks for one. Resting in the
/// same proportion keeps a large App that is starting from taking a whole processor.
const REST_PER_REPLICA: Duration = Duration::from_micros(200);

struct Context {
    client: Client,
    events: Recorder,
    site: Site,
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
    Controller::for_stream(reflector(writer, changed_apps).applied_objects(), apps)
        .owns_stream(changed_replicas.touched_objects())
        .owns_stream(names.touched_objects())
        .reconcile_on(dependents)
        .with_config(controller::Config::default().concurrency(CONCURRENT_APPS))
        .run(reconcile, retry, Arc::new(Context { client, events, site }))
        .for_each(|_| future::ready(()))
        .await;
}

async fn reconcile(app: Arc<App>, context: Arc<Context>) -> Result<Action> {
    if app.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let apps: Api<App> = Api::namespaced(context.client.clone(), &app.namespace().unwrap_or_default());
    let Resolved { app: resolved, held_back } = resolve::resolve(&context.client, &app).await?;
    let Some(app) = resolved else {
        service_name::publish(&context.client, &app, &[], &Plan::default()).await?;
        report(&apps, &app, &status::without_template(&app, held_back, &context.site)).await?;
        return Ok(Action::await_change());
    };
    let mut blocked_names = BTreeSet::new();
    let (replicas, refusal) = loop {
        let (replicas, mut taken) = observe(&context.client, &app).await?;
        taken.extend(blocked_names.iter().cloned());
        let plan = plan::plan(&app, &replicas, &taken);
        if plan == Plan::default() {
            service_name::publish(&context.client, &app, &replicas, &plan).await?;
            break (replicas, None);
        }
        // Our copy of the App may be older than the list. If so, its watch is about to bring a newer one.
        let live = apps.get_metadata_opt(&app.name_any()).await?;
        if live
            .is_none_or(|live| (live.uid(), live.metadata.generation) != (app.uid(), app.metadata.generation))
        {
            return Ok(Action::await_change());
        }
        service_name::publish(&context.client, &app, &replicas, &plan).await?;
        match act(&context, &app, &plan).await {
            Ok(collisions) if collisions.is_empty() => break (replicas, None),
            // Either another controller made them, and the next list has them, or the names are a stranger's.
            Ok(collisions) => blocked_names.extend(collisions),
            Err(Error::Api(refusal)) if (400..500).contains(&refusal.code) => {
                break (replicas, Some(refusal.message));
            }
            Err(error) => return Err(error),
        }
    };

    let refused = refusal
        .as_ref()
        .map(|refusal| Outcome::stalled("Refused", format!("a Machine cannot be created: {refusal}")));
    let status = status::of(&app, &replicas, refused.or(held_back), &context.site);
    report(&apps, &app, &status).await?;
    if replicas.len() > CONCURRENT_WRITES {
        tokio::time::sleep(REST_PER_REPLICA * replicas.len() as u32).await;
    }
    let until_late = history::deadline(&app, &status.history)
        .and_then(|deadline| deadline.duration_since(Timestamp::now()).try_into().ok());
    Ok(refusal.map(|_| RETRY * 10).or(until_late).map_or(Action::await_change(), Action::requeue))
}

async fn report(apps: &Api<App>, app: &App, status: &AppStatus) -> Result<()> {
    if app.status.as_ref() == Some(status) {
        return Ok(());
    }
    match write::status(apps, &app.metadata, status).await {
        // A copy that lags would put back an older history. Its watch is about to bring a newer one.
        Err(error) if write::is_conflict(&error) => Ok(()),
        written => write::unless_gone(written),
    }
}

/// The App's own Machines, and the name of every Machine with its label, whoever owns that.
async fn observe(client: &Client, app: &App) -> Result<(Vec<Replica>, BTreeSet<String>)> {
    let machines: Api<Guarded<Machine>> =
        Api::namespaced(client.clone(), &app.namespace().unwrap_or_default());
    let listed = machines.list(&ListParams::default().labels(&status::selector(app))).await?.items;
    let names = listed.iter().map(ResourceExt::name_any).collect();
    let is_ours = |machine: &Machine| template::is_owned_by(&machine.metadata, &app.metadata);
    let revision = plan::revision(app);
    let ours = listed.into_iter().filter_map(|guard| guard.0.ok()).filter(is_ours);
    Ok((ours.filter_map(|machine| Replica::of(machine, &revision)).collect(), names))
}

/// Returns the names that could not be created because they exist.
async fn act(context: &Context, app: &App, plan: &Plan) -> Result<Vec<String>> {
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
        async |name: &String| match machines.create(&PostParams::default(), &replica(app, name)).await {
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

fn replica(app: &App, name: &str) -> Machine {
    let labels = [(labels::APP, app.name_any()), (labels::TEMPLATE, plan::revision(app))];
    let mut machine = template::machine(app, name, &app.spec.template, &labels);
    (machine.spec.restart, machine.spec.lifetime.suspend_after_idle) =
        (Some(Restart::Always), app.spec.suspend_after_idle.clone());
    machine
}
