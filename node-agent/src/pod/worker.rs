//! Looks after one Pod as a whole: gives it a sandbox, has its containers run, and takes it off the host.

use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use hearth_client::retry::Backoff;
use hearth_client::watch::{Change, changes};
use hearth_client::write;
use hearth_types::kubernetes::Pod;
use hearth_types::kubernetes::condition::stored_time;
use hearth_types::kubernetes::pod::RestartPolicy;
use hearth_types::labels::PLACEMENT_FINALIZER;
use hearth_types::machine::Isolation;
use hearth_types::restored::restored_at;
use hearth_types::{Placement, Reason};
use k8s_openapi::jiff::Timestamp;
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::container::{self, Runner};
use super::context::{Context, Home, Stage};
use super::runtime::{self as pod_runtime, Images};
use super::{projection, sequence, status, volumes};
use crate::Node;
use crate::folder::Folder;
use crate::ledger::{Life, Record};
use crate::network::{Links, Policy};
use crate::pod_record::{Part, Sandbox};
use crate::runtime::{self, HostResources};
use crate::uid::Uid;
use crate::worker::{BRIEF_LINGER, Order};

const NO_SANDBOX: &str = "FailedCreatePodSandBox";

struct Worker {
    node: Arc<Node>,
    uid: Uid,
    orders: watch::Receiver<Order>,
    /// What the ledger holds. `sandbox` is the part of it that is about the Pod.
    record: Record,
    sandbox: Sandbox,
}

/// Returns when nothing of the Pod is left. After an error or a panic it starts again from the ledger.
pub async fn run(node: Arc<Node>, uid: Uid, orders: watch::Receiver<Order>) {
    let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(60));
    loop {
        match AssertUnwindSafe(from_ledger(node.clone(), uid.clone(), orders.clone())).catch_unwind().await {
            Ok(Ok(())) => return,
            Ok(Err(error)) => tracing::warn!("the Pod {uid}: {error:#}; trying again"),
            Err(_) => tracing::error!("the worker of the Pod {uid} has panicked; starting it again"),
        }
        backoff.wait().await;
    }
}

async fn from_ledger(node: Arc<Node>, uid: Uid, orders: watch::Receiver<Order>) -> Result<()> {
    let entry = node.ledger.inspect(&uid);
    let is_whole = !matches!(entry, crate::ledger::Entry::Unreadable { .. });
    let mut record = entry.into_record();
    let sandbox =
        if let Some(Part::Sandbox(sandbox)) = record.pod.take() { sandbox } else { Sandbox::default() };
    let mut worker = Worker { node, uid, orders, record, sandbox };
    if let Some(placement) = worker.placement() {
        let is_removed = matches!(*worker.orders.borrow(), Order::Remove(_));
        ensure!(is_whole || is_removed, "its record cannot be read, so it is left alone until it is deleted");
        if is_whole {
            worker.live(&placement, is_removed).await?;
        }
    }
    worker.until_withdrawn().await;
    worker.remove().await
}

/// Ends a Pod's sandbox, whose containers have ended. It goes by the record alone, and is safe to repeat.
pub async fn remove_sandbox(links: &Links, uid: &Uid, folder: &Folder, record: &Record) -> Result<()> {
    runtime::halt(links, uid, folder, record, BRIEF_LINGER, true).await?;
    pod_runtime::host::remove_shared(folder).await
}

async fn complete_sandbox(context: &Context, record: &Record) -> Result<()> {
    if let Err(error) = pod_runtime::of(&context.spec).complete(context, record).await {
        context.node.events.warning(context.about(), NO_SANDBOX, format!("{error:#}"));
        return Err(error);
    }
    context.observe(|observed| observed.stage = Stage::Connected);
    Ok(())
}

/// Each version of the Pod with this UID. It ends when that is gone.
fn versions(node: &Node, placement: &Placement) -> BoxStream<'static, Pod> {
    let named = Config::default().fields(&format!("metadata.name={}", placement.name_any()));
    let uid = placement.spec.machine_uid.clone();
    let api = Api::namespaced(node.client.kube(), &placement.namespace().unwrap_or_default());
    let found = changes::<Pod>(api, named).map(move |change| {
        let pod = match change {
            Change::Reset(all) => all.into_iter().next(),
            Change::Put(pod) => Some(pod),
            Change::Gone(_) => None,
        };
        pod.filter(|pod| pod.metadata.uid.as_ref() == Some(&uid))
    });
    found.scan((), |(), pod| std::future::ready(pod)).boxed()
}

impl Worker {
    fn placement(&self) -> Option<Arc<Placement>> {
        match &*self.orders.borrow() {
            Order::Run(placement) | Order::Remove(placement) => Some(placement.clone()),
            Order::Unknown => None,
        }
    }

    async fn until_withdrawn(&self) {
        let _ = self.orders.clone().wait_for(|order| !matches!(order, Order::Run(_))).await;
    }

    async fn until_unknown(&self) {
        let _ = self.orders.clone().wait_for(|order| matches!(order, Order::Unknown)).await;
    }

    /// Returns once the Pod is over, its result is reported, and it holds nothing but its logs.
    async fn live(&mut self, placement: &Placement, is_removed: bool) -> Result<()> {
        let mut versions = versions(&self.node, placement);
        let first = tokio::select! {
            first = versions.next() => first,
            () = self.until_unknown() => None,
        };
        let Some(pod) = first else { return Ok(()) };
        let context = Arc::new(Context::new(self.node.clone(), self.uid.clone(), pod));
        let runners: Result<Vec<Runner>> =
            context.spec.all_containers().map(|spec| Runner::load(&context, spec)).collect();
        let runners = match runners {
            Err(_) if is_removed => return Ok(()),
            runners => runners?,
        };
        self.judge_past(&context);
        let is_up = pod_runtime::of(&context.spec).is_up(&context, &self.record).await?;
        self.publish(&context, is_up);
        if !is_up {
            runners.iter().for_each(Runner::publish_end);
        }

        let mut orders = self.orders.clone();
        let following = async {
            while let Some(pod) = versions.next().await {
                context.latest.send_replace(pod.into());
            }
            pending::<()>().await;
        };
        let reporting = async {
            tokio::select! {
                () = status::report(&context) => {}
                // Nobody may write to it any longer.
                _ = orders.wait_for(|order| matches!(order, Order::Unknown)) => {}
            }
        };
        let working = async {
            tokio::try_join!(self.run_to_end(&context, placement, runners), reporting.map(Ok)).map(drop)
        };
        tokio::select! {
            result = Box::pin(working) => result,
            () = following => Ok(()),
        }
    }

    /// What the cluster knows to have finished has finished, and what is to run once is not run again on a guess.
    fn judge_past(&mut self, context: &Context) {
        let pod = context.pod();
        self.sandbox.is_over |= pod.is_finished();
        let may_have_run = pod
            .status
            .container_statuses
            .iter()
            .chain(&pod.status.init_container_statuses)
            .any(|each| !each.container_id.is_empty())
            || restored_at(&pod.metadata).is_some();
        if self.sandbox.started_at.is_none()
            && may_have_run
            && pod.spec.restart_policy != RestartPolicy::Always
        {
            self.sandbox.is_over = true;
            self.sandbox.failure = Some((
                Reason::MayHaveRun.to_string(),
                "it may have run before, and its host has no record of that".into(),
            ));
        }
    }

    fn publish(&self, context: &Context, is_up: bool) {
        context.observe(|observed| {
            observed.address =
                self.record.slot.filter(|_| is_up).map(|slot| slot.address).or(observed.address);
            observed.started_at = self.sandbox.started_at.clone();
            observed.failure = self.sandbox.failure.clone();
        });
    }

    async fn run_to_end(
        &mut self,
        context: &Arc<Context>,
        placement: &Placement,
        mut runners: Vec<Runner>,
    ) -> Result<()> {
        let stopping = CancellationToken::new();
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
        while !self.sandbox.is_over && matches!(*self.orders.borrow(), Order::Run(_)) {
            let Err(error) = self
                .prepare(context, &self.placement().unwrap_or(placement.clone().into()), &mut runners)
                .await
            else {
                break;
            };
            let message = format!("{error:#}");
            self.node.events.warning(context.about(), NO_SANDBOX, &message);
            context.observe(|observed| observed.obstacle = Some(message));
            tokio::select! {
                () = backoff.wait() => {}
                () = self.until_withdrawn() => {}
            }
        }
        let has_home = context.home.get().is_some();
        if !has_home {
            stopping.cancel();
        }
        let record = self.record.clone();
        let supervising = async {
            let projecting =
                async { if has_home { projection::keep_current(context).await } else { pending().await } };
            let following = async {
                // Or the rules of a newer Placement could be replaced by those of the record.
                if has_home {
                    context.until_sandbox_is(Stage::Connected).await;
                }
                self.supervise(context, &stopping).await;
            };
            tokio::join!(following, projecting)
        };
        // Its state is too large to be moved about on a stack.
        let sequence = Box::pin(sequence::run(context, runners, &stopping));
        let completing = async { if has_home { complete_sandbox(context, &record).await } else { Ok(()) } };
        let running = async { tokio::try_join!(completing, sequence.map(Ok)) };
        tokio::select! {
            biased;
            result = running => result.map(drop)?,
            _ = supervising => {}
            why = pod_runtime::of(&context.spec).until_lost(context, &record), if has_home => {
                let message = format!("its sandbox has ended, and is made again: {}", why?);
                context.node.events.warning(context.about(), "SandboxChanged", &message);
                bail!(message);
            }
        }

        self.sandbox.is_over = true;
        self.sandbox.failure = context.observed.borrow().failure.clone();
        context.observe(|observed| observed.is_over = true);
        self.release().await
    }

    /// Follows its Placement and its deadline, without end.
    async fn supervise(&mut self, context: &Context, stopping: &CancellationToken) {
        let mut versions = context.latest.subscribe();
        loop {
            let order = self.orders.borrow_and_update().clone();
            let mut pause = None;
            match order {
                Order::Run(placement) => {
                    if let Err(error) = self.enforce(&placement).await {
                        tracing::warn!("the Pod {}: {error:#}; trying again", placement.name_any());
                        pause = Some(Duration::from_secs(1));
                    }
                }
                Order::Remove(_) | Order::Unknown => stopping.cancel(),
            }
            let longest = versions.borrow_and_update().spec.active_deadline_seconds;
            if let Some((seconds, start)) =
                longest.zip(self.sandbox.started_at.as_ref()).filter(|_| !stopping.is_cancelled())
            {
                match Duration::try_from(
                    (start.0 + Duration::from_secs(seconds.into())).duration_since(Timestamp::now()),
                ) {
                    Ok(left) => pause = pause.or(Some(left)),
                    Err(_) => {
                        let message = "Pod was active on the node longer than the specified deadline";
                        self.node.events.normal(context.about(), "DeadlineExceeded", message);
                        context.observe(|observed| {
                            observed.failure = Some(("DeadlineExceeded".into(), message.into()))
                        });
                        stopping.cancel();
                    }
                }
            }
            tokio::select! {
                Ok(()) = self.orders.changed() => {}
                _ = versions.changed() => {}
                () = sleep(pause.unwrap_or_default()), if pause.is_some() => {}
            }
        }
    }

    /// Puts its firewall rules in force.
    async fn enforce(&mut self, placement: &Placement) -> Result<()> {
        let Some(slot) = self.record.slot else { return Ok(()) };
        let policy = Policy::of(placement);
        self.node.admit(slot, &policy).await?;
        self.node.publish(slot, placement)?;
        if self.record.policy != policy {
            self.save(Record { policy, ..self.record.clone() }).await?;
        }
        Ok(())
    }

    /// Makes its sandbox, unless that is up. Safe to repeat.
    async fn prepare(
        &mut self,
        context: &Arc<Context>,
        placement: &Placement,
        runners: &mut [Runner],
    ) -> Result<()> {
        let node = self.node.clone();
        let runtime = pod_runtime::of(&context.spec);
        let wanted: Vec<Uid> = placement.spec.volumes.iter().filter_map(|uid| Uid::parse(uid)).collect();
        let has_volumes = match context.spec.isolation() {
            Isolation::Container => node.volumes.try_take(&self.uid, &wanted, &wanted),
            Isolation::MicroVM => node.volumes.try_take(&self.uid, &wanted, &[]),
        };
        ensure!(has_volumes, "a Machine or a Pod that had its Volume is being stopped");
        let claims = volumes::provide(context, placement).await?;
        if !runtime.is_up(context, &self.record).await? {
            if self.record.slot.is_some() {
                for runner in runners {
                    runner.leave_sandbox().await?;
                }
                remove_sandbox(&node.network.links, &self.uid, &context.folder(), &self.record).await?;
            }
            let images = tokio::select! {
                biased;
                images = runtime.fetch_images(context) => images?,
                () = self.until_withdrawn() => return Ok(()),
            };
            self.reserve(context, placement, wanted, images).await?;
            runtime.create(context, &self.record).await?;
            // Its rules are put in force as it is connected.
            node.publish(self.record.slot()?, placement)?;
        } else {
            self.enforce(placement).await?;
        }
        let _ = context.home.set(Home {
            slot: self.record.slot()?,
            ids: self.record.ids.clone(),
            token: self.record.token.clone(),
            images: self.sandbox.images.clone(),
            claims,
        });
        self.publish(context, true);
        context.observe(|observed| observed.obstacle = None);
        Ok(())
    }

    /// Writes down all that the sandbox will take of the host.
    async fn reserve(
        &mut self,
        context: &Context,
        placement: &Placement,
        volumes: Vec<Uid>,
        images: Images,
    ) -> Result<()> {
        if self.record.slot.is_none() {
            // It is kept in memory even if the record cannot be written, so that it is used again or freed.
            self.record.slot = Some(self.node.reserve_address(placement)?);
        }
        self.sandbox.started_at.get_or_insert(stored_time(Timestamp::now()));
        self.sandbox.containers = context
            .spec
            .all_containers()
            .map(|each| container::id_of(&self.uid, &each.name))
            .collect::<Result<_>>()?;
        let mut record = Record {
            namespace: context.namespace.clone(),
            name: placement.name_any(),
            policy: Policy::of(placement),
            volumes,
            life: Life::Started,
            ..self.record.clone()
        };
        pod_runtime::of(&context.spec).reserve(context, &mut record, &images).await?;
        self.sandbox.images = images;
        self.save(record).await
    }

    async fn save(&mut self, record: Record) -> Result<()> {
        let whole = Record { pod: Some(Part::Sandbox(self.sandbox.clone())), ..record.clone() };
        self.node.ledger.save(&self.uid, &whole).await?;
        self.record = record;
        Ok(())
    }

    /// Ends what still runs, and gives back all but its logs.
    async fn release(&mut self) -> Result<()> {
        let node = self.node.clone();
        let halt_one = async |uid: &Uid| {
            runtime::halt_container(
                &node.ledger.folder(uid),
                &node.ledger.inspect(uid).into_record(),
                BRIEF_LINGER,
            )
            .await
        };
        for halted in futures::future::join_all(self.sandbox.containers.iter().map(halt_one)).await {
            halted?;
        }
        let folder = node.ledger.folder(&self.uid);
        remove_sandbox(&node.network.links, &self.uid, &folder, &self.record).await?;
        node.volumes.give_back(&self.uid);
        let Some(slot) = self.record.slot else { return Ok(()) };
        node.ledger.erase_disk(&self.uid).await?;
        crate::files::remove_tree(&folder.empty_dirs()).await?;
        node.expel(slot).await?;
        let freed = Record { slot: None, volumes: Vec::new(), ..self.record.clone() };
        // A full disk must not stop the deletion that would make room.
        if matches!(*self.orders.borrow(), Order::Run(_)) {
            self.save(freed.clone()).await?;
        }
        self.record = freed;
        // Only now: a surviving link or rule would take traffic meant for the address's next holder.
        node.free_address(slot);
        node.containers.ranges.free(&self.uid);
        Ok(())
    }

    async fn remove(&mut self) -> Result<()> {
        let node = self.node.clone();
        let placement = self.placement();
        let placements = |namespace: &str| node.client.api::<Placement>(namespace);
        if placement.is_none() && !self.record.name.is_empty() {
            // Our watch may merely have been unable to decode it.
            let live = placements(&self.record.namespace).get_metadata_opt(&self.record.name).await?;
            ensure!(
                live.is_none_or(|live| live.metadata.deletion_timestamp.is_some()),
                "its Placement is still there"
            );
        }
        self.release().await?;
        for uid in &self.sandbox.containers {
            if let Some(image) = &node.ledger.inspect(uid).into_record().image {
                node.touch_image(image);
            }
            if let Some(forwarder) = &node.forwarder {
                forwarder.finish(uid).await;
            }
            node.ledger.erase(uid).await?;
            node.handles.forget(uid);
        }
        node.ledger.erase(&self.uid).await?;
        if let Some(placement) = self.placement() {
            write::release(
                &placements(&placement.namespace().unwrap_or_default()),
                &placement.metadata,
                PLACEMENT_FINALIZER,
            )
            .await?;
        }
        Ok(())
    }
}
