//! Creates, suspends, saves and deletes Machines, and waits until that has happened.

use std::pin::pin;
use std::time::Duration;

use futures::future::Either;
use futures::{StreamExt, future};
use hearth_types::condition::Standing;
use hearth_types::image::ImageRef;
use hearth_types::image::contents::Contents;
use hearth_types::machine::{HOST_IMAGE, Isolation, Mount, Phase, Resources, State};
use hearth_types::{App, Image, Machine, MachineSpec, Outcome, Reason, Snapshot};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{Patch, PatchParams, PostParams};
use kube::runtime::watcher::Config;
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde_json::json;

use crate::error::snake_case;
use crate::watch::{Change, Watchable, changes};
use crate::{Client, Error, Result, write};

const REFUSAL_WAIT: Duration = Duration::from_millis(500);

/// One of Hearth's kinds that lives in a namespace.
pub trait Namespaced:
    Watchable + Resource<DynamicType = (), Scope = NamespaceResourceScope> + Serialize + Sync
{
}

impl<K: Watchable + Resource<DynamicType = (), Scope = NamespaceResourceScope> + Serialize + Sync> Namespaced
    for K
{
}

fn refusal<K: Namespaced>(object: &K, outcome: &Outcome) -> Error {
    Error::refused(
        409,
        &snake_case(outcome.reason.as_str()),
        format!("{} {}: {}", K::kind(&()), object.name_any(), outcome.message),
    )
}

impl Client {
    pub fn api<K: Namespaced>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.kube(), namespace)
    }

    /// It is tried once, since a repeat could not tell its own object from another's.
    pub async fn create<K: Namespaced>(&self, namespace: &str, object: &K) -> Result<K> {
        Ok(self.api(namespace).create(&PostParams::default(), object).await?)
    }

    /// Watches this very object until `verdict` gives an answer. It is given `None` once the object is gone.
    pub async fn until<K: Namespaced, T>(
        &self,
        object: &K,
        mut verdict: impl FnMut(Option<K>) -> Option<Result<T>>,
    ) -> Result<T> {
        let named = Config::default().fields(&format!("metadata.name={}", object.name_any()));
        let latest = |change: Change<K>| match change {
            Change::Reset(listed) => listed.into_iter().next(),
            Change::Put(found) => Some(found),
            Change::Gone(_) => None,
        };
        let states =
            changes(Api::namespaced(self.kube(), &object.namespace().unwrap_or_default()), named).map(latest);
        let mut verdicts = states
            .filter_map(|found| future::ready(verdict(found.filter(|found| found.uid() == object.uid()))));
        verdicts.next().await.unwrap_or_else(|| Err(Error::Unreachable("the watch ended".into())))
    }

    /// Waits until a Machine is Ready, and fails if it cannot get there by itself. `on_wait` hears each reason why not yet.
    pub async fn until_ready(&self, machine: &Machine, on_wait: impl FnMut(&Outcome)) -> Result<Machine> {
        self.until_settled(machine, |found| found.is_ready() || found.phase() == Phase::Succeeded, on_wait)
            .await
    }

    async fn until_settled(
        &self,
        machine: &Machine,
        is_there: impl Fn(&Machine) -> bool,
        mut on_wait: impl FnMut(&Outcome),
    ) -> Result<Machine> {
        self.until(machine, |found| {
            let Some(found) = found.filter(|found| found.metadata.deletion_timestamp.is_none()) else {
                let detail = format!("the Machine {} was deleted", machine.name_any());
                return Some(Err(Error::refused(409, "terminating", detail)));
            };
            if found.is_observed() && is_there(&found) {
                return Some(Ok(found));
            }
            let outcome = found.outcome()?;
            // A finished Machine whose host is gone is never observed again.
            if found.phase().is_finished() || (found.is_observed() && found.is_stalled()) {
                return Some(Err(refusal(&found, &outcome)));
            }
            if found.is_observed() || found.is_lost() {
                on_wait(&outcome);
            } else if let Some(host) = found.status.as_ref().and_then(|status| status.host.as_ref()) {
                on_wait(&Outcome::reconciling(
                    Reason::Pending,
                    format!("its host {host} has not acted on that yet"),
                ));
            }
            None
        })
        .await
    }

    pub async fn suspend(&self, namespace: &str, name: &str) -> Result<Machine> {
        self.suspend_with(namespace, name, |_| {}).await
    }

    /// The same, and `on_wait` hears each reason why it is not suspended yet.
    pub async fn suspend_with(
        &self,
        namespace: &str,
        name: &str,
        on_wait: impl FnMut(&Outcome),
    ) -> Result<Machine> {
        let machine = self.set_state(namespace, name, State::Suspended).await?;
        self.until_settled(&machine, |found| found.phase() == Phase::Suspended, on_wait).await
    }

    /// Ends its processes, and gives its CPU and memory back. It keeps its disk, its name and its URLs.
    pub async fn stop(&self, namespace: &str, name: &str, on_wait: impl FnMut(&Outcome)) -> Result<Machine> {
        let machine = self.set_state(namespace, name, State::Stopped).await?;
        self.until_settled(&machine, Machine::is_stopped, on_wait).await
    }

    /// Stops it, and gives it those of these resources that are set. If they are refused, it is not stopped.
    pub async fn resize(&self, namespace: &str, name: &str, resources: &Resources) -> Result<Machine> {
        let api = self.api::<Machine>(namespace);
        let patch = Patch::Merge(json!({"spec": {"state": State::Stopped, "resources": resources}}));
        api.patch(name, &PatchParams::default().dry_run(), &patch).await?;
        self.stop(namespace, name, |_| {}).await?;
        Ok(api.patch(name, &PatchParams::default(), &patch).await?)
    }

    /// Resumes it, whether its user suspended or stopped it or it was idle, and fails if it is Stalled. A microVM waits while
    /// its host is full, and `on_wait` hears of that.
    pub async fn resume(
        &self,
        namespace: &str,
        name: &str,
        on_wait: impl FnMut(&Outcome),
    ) -> Result<Machine> {
        let machine = self.set_state(namespace, name, State::Running).await?;
        let is_awake = |found: &Machine| {
            let is_up =
                matches!(found.phase(), Phase::Starting | Phase::Running) && found.address().is_some();
            (is_up && !found.is_stalled()) || found.phase() == Phase::Succeeded
        };
        let awake = self.until_settled(&machine, is_awake, on_wait);
        let guest = self.guest(namespace, name);
        let woken = guest.wake();
        match future::select(pin!(woken), pin!(awake)).await {
            Either::Left((Err(refused), _)) if !refused.is_passing() => Err(refused),
            Either::Left((_, awake)) => awake.await,
            // Its status may not show yet that it has just gone idle.
            Either::Right((Ok(machine), woken)) => woken.await.map(|()| machine),
            // The server's refusal has the documented code. But it goes on trying to wake one that has an address.
            Either::Right((Err(error), woken)) => match tokio::time::timeout(REFUSAL_WAIT, woken).await {
                Ok(Err(refused)) if !refused.is_passing() => Err(refused),
                _ => Err(error),
            },
        }
    }

    async fn set_state(&self, namespace: &str, name: &str, state: State) -> Result<Machine> {
        let api = self.api::<Machine>(namespace);
        let patch = Patch::Merge(json!({"spec": {"state": state}}));
        let params = PatchParams::default();
        self.persist(|| async { Ok(api.patch(name, &params, &patch).await?) }).await
    }

    /// Waits until an App's status describes its latest spec, and `is_there` says so.
    pub async fn until_app(&self, app: &App, mut is_there: impl FnMut(&App) -> bool) -> Result<App> {
        self.until(app, |found| match found {
            None => {
                Some(Err(Error::refused(404, "not_found", format!("the App {} was deleted", app.name_any()))))
            }
            Some(found) => (found.is_observed() && is_there(&found)).then_some(Ok(found)),
        })
        .await
    }

    /// Waits until all of an App's Machines are ready with its template, and fails if it is Stalled. `on_wait`
    /// hears each reason why not yet.
    pub async fn until_rolled_out(&self, app: &App, mut on_wait: impl FnMut(&Outcome)) -> Result<App> {
        let is_over = |app: &App| {
            app.outcome()
                .inspect(&mut on_wait)
                .is_some_and(|outcome| outcome.standing != Standing::Reconciling)
        };
        let app = self.until_app(app, is_over).await?;
        match app.outcome().filter(|outcome| outcome.standing == Standing::Stalled) {
            Some(outcome) => Err(refusal(&app, &outcome)),
            None => Ok(app),
        }
    }

    /// Waits until an Image has been built from its latest spec, and fails if it is Stalled. `on_change` sees each state.
    pub async fn until_built(&self, image: &Image, mut on_change: impl FnMut(&Image)) -> Result<Image> {
        self.until(image, |found| {
            let Some(found) = found else {
                return Some(Err(Error::refused(
                    404,
                    "not_found",
                    format!("the Image {} was deleted", image.name_any()),
                )));
            };
            let outcome = found.outcome()?;
            on_change(&found);
            match outcome.standing {
                Standing::Ready => Some(Ok(found)),
                Standing::Stalled => Some(Err(refusal(&found, &outcome))),
                Standing::Reconciling | Standing::Resting => None,
            }
        })
        .await
    }

    /// What a build of an Image is made of. With no digest, it waits for the Image's latest.
    pub async fn contents(&self, namespace: &str, mut reference: ImageRef) -> Result<Contents> {
        if reference.digest.is_none() {
            let image = self.api::<Image>(namespace).get(&reference.name).await?;
            reference = self.until_built(&image, |_| {}).await?.pinned().unwrap_or(reference);
        }
        let unusable = || Error::refused(422, "invalid", format!("{reference} is not a build of an Image"));
        let digest = reference.digest.as_ref().ok_or_else(unusable)?;
        self.blobs(namespace, &reference.name).index(digest).await?.ok_or_else(unusable)
    }

    /// The isolation that a sandbox asks for, or else the strongest that it can have.
    pub async fn isolation_for(&self, namespace: &str, spec: &MachineSpec) -> Result<Isolation> {
        if let Some(isolation) = spec.isolation.or(spec.docker.then_some(Isolation::MicroVM)) {
            return Ok(isolation);
        }
        let is_on_host = match spec.image_ref.as_ref().and_then(|reference| reference.parse().ok()) {
            // What is wrong with the Image shows in the Machine's status.
            Some(reference) => {
                self.contents(namespace, reference).await.is_ok_and(|contents| contents.is_on_host())
            }
            None => spec.image.as_deref() == Some(HOST_IMAGE),
        };
        if is_on_host || spec.volumes.iter().any(Mount::admits_others) {
            return Ok(Isolation::Container);
        }
        Ok(self.sandbox_options(namespace).await?.isolation)
    }

    /// Waits until a Snapshot has been taken. Machines can start from it, but it may still depend on its host.
    pub async fn until_taken(&self, snapshot: &Snapshot) -> Result<Snapshot> {
        self.until_snapshot(snapshot, |found| found.source().is_some()).await
    }

    /// Waits until a Snapshot is in the blob store.
    pub async fn until_stored(&self, snapshot: &Snapshot) -> Result<Snapshot> {
        self.until_snapshot(snapshot, Snapshot::is_stored).await
    }

    async fn until_snapshot(&self, snapshot: &Snapshot, is_there: fn(&Snapshot) -> bool) -> Result<Snapshot> {
        self.until(snapshot, |found| match found {
            None => Some(Err(Error::refused(
                404,
                "not_found",
                format!("the Snapshot {} was deleted", snapshot.name_any()),
            ))),
            Some(found) if is_there(&found) => Some(Ok(found)),
            Some(found) => found
                .outcome()
                .filter(|outcome| outcome.standing == Standing::Stalled)
                .map(|outcome| Err(refusal(&found, &outcome))),
        })
        .await
    }

    /// Deletes this very object, and waits until it is gone. It fails if a Machine's host cannot remove all of it.
    pub async fn delete<K: Namespaced>(&self, object: &K) -> Result<()> {
        let api: Api<K> = self.api(&object.namespace().unwrap_or_default());
        let meta: &ObjectMeta = object.meta();
        self.persist(|| async { Ok(write::delete(&api, meta).await?) }).await?;
        self.until(object, |found| match found {
            None => Some(Ok(())),
            Some(found) => teardown_failure(&json!(found)).map(|outcome| Err(refusal(&found, &outcome))),
        })
        .await
    }
}

/// Why a deleted Machine or Volume does not go, if waiting will not help.
pub fn teardown_failure(object: &serde_json::Value) -> Option<Outcome> {
    let conditions: Vec<_> = serde_json::from_value(object["status"]["conditions"].clone()).ok()?;
    let outcome = Outcome::of(&conditions)?;
    // What uses a Volume has its reason too, and goes all the same. So does a Volume whose Host was deleted:
    // its controller lets go of it, and never reports on the generation that the deletion has made.
    let is_out_of_reach = outcome.reason == Reason::VolumeHostLost
        && object["kind"] == "Volume"
        && object["status"]["observedGeneration"] == object["metadata"]["generation"];
    (is_out_of_reach || outcome.reason == Reason::TeardownFailed).then_some(outcome)
}
