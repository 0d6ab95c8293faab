//! One round of a GitSync: accept the candidate, apply what differs, prune, and report.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use hearth_client::write;
use hearth_types::clock;
use hearth_types::condition::Standing;
use hearth_types::labels::SYNC_FINALIZER;
use hearth_types::{GitSync, GitSyncStatus, Outcome, Reason};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use kube::{Api, Resource, ResourceExt};
use tokio::time::Instant;

use super::Worker;
use crate::git_sync::account::Account;
use crate::git_sync::prune::{self, Fate};
use crate::git_sync::revision::{Id, Revision};
use crate::git_sync::trouble::Trouble;
use crate::git_sync::{apply, dependencies, memory, turns};

/// An App rolls on these with no change of its own generation, and needs a moment to say so.
const INPUTS: [&str; 3] = ["ConfigMap", "Secret", "Image"];
const SETTLING: Duration = Duration::from_millis(300);
const NAMES_IN_AN_EVENT: usize = 5;

impl Worker {
    pub async fn round(&mut self) {
        let start = Instant::now();
        if self.next_try.take_if(|due| *due <= start).is_some() {
            self.refused = None;
        }
        let result = match () {
            () if self.sync.metadata.deletion_timestamp.is_some() => self.wind_up().await.map(|()| None),
            () if self.sync.spec.suspend => {
                Ok(Some(Outcome::resting(Reason::Suspended, "nothing is fetched or repaired").into()))
            }
            () => self.advance().await,
        };
        let has_failed = result.is_err() || self.refused.is_some();
        let standing = result.unwrap_or_else(Some);
        let reported = match standing {
            Some(standing) => self.report(standing).await,
            None => Ok(()),
        };
        if has_failed || reported.is_err() {
            self.next_try.get_or_insert_with(|| Instant::now() + self.retries.delay());
        } else {
            self.retries.reset();
            self.next_try = Some(self.unsettled_until).filter(|until| *until > start);
        }
    }

    /// `None` if the stored status still stands. An error is worth trying again.
    async fn advance(&mut self) -> Result<Option<Trouble>, Trouble> {
        let Some(fetched) = self.fetched.clone() else {
            let is_told = Some(self.status.observed_generation) == self.sync.metadata.generation;
            return Ok((!is_told).then(|| {
                Outcome::reconciling(Reason::Fetching, format!("fetching {}", self.sync.spec.url)).into()
            }));
        };
        self.live.catch_up();
        let blocker = self.promote().await;
        let Some(mut current) = self.current.take() else {
            self.start_recall();
            return Ok(fetched.err().or(blocker));
        };
        let is_latest = fetched.is_ok() && self.candidate.is_none();
        let mut changed = Vec::new();
        let is_repair = self.status.revision.as_ref() == Some(&current.commit.id);
        let mut result = self.converge(&mut current, &mut changed).await;
        if !changed.is_empty() {
            let (reason, verb) = if is_repair { ("Repaired", "put back") } else { ("Applied", "changed") };
            self.tell(reason, format!("{} {verb}", current.commit.short_id()), &changed);
        }
        if changed.iter().any(|id| INPUTS.contains(&&*id.kind))
            && current.objects.keys().any(|id| id.kind == "App")
        {
            self.unsettled_until = Instant::now() + SETTLING;
        }
        if result.is_ok() && is_latest {
            result = self.prune(Some(&current)).await;
        }
        let health = match apply::health(&current, &self.live, &self.sync) {
            health if health.standing == Standing::Reconciling || self.unsettled_until <= Instant::now() => {
                health
            }
            _ => Outcome::reconciling(
                Reason::Progressing,
                format!("{} is applied; waiting for its Apps", current.commit.short_id()),
            ),
        };
        self.current = Some(current);
        match (fetched.err().or(blocker), result) {
            (Some(earlier), Err(_)) => Err(earlier),
            (earlier, result) => result.map(|()| Some(earlier.unwrap_or(health.into()))),
        }
    }

    /// Makes the candidate current, or says why not.
    async fn promote(&mut self) -> Option<Trouble> {
        let commit = &self.candidate.as_ref()?.commit.id;
        let blocker = dependencies::blocker(&self.sync, commit, &self.shared.syncs.borrow());
        if let Some(blocker) = blocker.map(Trouble::from).or(self.refused.clone()) {
            return Some(blocker);
        }
        let mut candidate = self.candidate.take()?;
        match self.rehearse(&mut candidate).await {
            Ok(()) => {
                self.live.narrow_to(&candidate);
                self.current = Some(candidate);
                self.is_remembered = false;
            }
            Err(trouble) => (self.candidate, self.refused) = (Some(candidate), Some(trouble)),
        }
        self.refused.clone()
    }

    async fn rehearse(&mut self, candidate: &mut Revision) -> Result<(), Trouble> {
        let account = Account::of(&self.sync, &self.shared.client).await?;
        self.live.cover(candidate, &account).await?;
        let ids = apply::differing(candidate, &self.live);
        apply::check_claims(candidate, &ids, &self.live, &self.sync, &self.shared.syncs.borrow())?;
        let is_new = self.status.revision.as_ref() != Some(&candidate.commit.id)
            || self.status.source != Some(memory::source_of(&self.sync));
        apply::rehearse(candidate, &ids, &mut self.live, &account, is_new).await
    }

    async fn converge(&mut self, current: &mut Revision, changed: &mut Vec<Id>) -> Result<(), Trouble> {
        let source = Some(memory::source_of(&self.sync));
        let is_new_commit = self.status.revision.as_ref() != Some(&current.commit.id);
        if !self.live.covers(current) || !apply::differing(current, &self.live).is_empty() {
            let account = Account::of(&self.sync, &self.shared.client).await?;
            self.live.cover(current, &account).await?;
            let differing = apply::differing(current, &self.live);
            let mut ids = differing.clone();
            let mut held_back = apply::hold_back(current, &mut ids, &self.live);
            if let Some((outcome, blocker)) = turns::hold_back(current, &mut ids, &differing, &self.live) {
                held_back = held_back.or(Some(turns::explain(outcome, &blocker, &account).await));
            }
            apply::check_claims(current, &ids, &self.live, &self.sync, &self.shared.syncs.borrow())?;
            // The inventory has an object before the store does, so that a crash cannot leave one that is never pruned.
            self.list(current);
            if is_new_commit || self.status.source != source {
                self.status.applying = Some(current.commit.id.clone());
            }
            if self.status.inventory.len() > self.written.inventory.len()
                || self.status.applying != self.written.applying
            {
                self.report(
                    Outcome::reconciling(Reason::Applying, format!("applying {}", current.commit.short_id()))
                        .into(),
                )
                .await?;
            }
            let newcomers = turns::newcomers(&ids, &self.live);
            let in_the_way =
                turns::clear_way(current, &mut ids, &newcomers, &self.status.inventory, &self.sync, &account)
                    .await?;
            let stored = apply::store(current, &ids, &mut self.live, &account, changed).await;
            self.list(current);
            stored?;
            if let Some(outcome) = held_back.or(in_the_way) {
                return Err(outcome.into());
            }
        } else {
            self.list(current);
        }
        if !self.is_remembered {
            memory::remember(&self.shared.settings.memory, &self.sync, current).await;
            self.is_remembered = true;
        }
        self.status.applying = None;
        self.status.source = source;
        if is_new_commit {
            self.status.revision = Some(current.commit.id.clone());
            self.status.merges_lists = true;
            self.status.applied_at = Timestamp::from_second(clock::now().as_second()).ok().map(Time);
        }
        Ok(())
    }

    /// Adds a revision's objects to the inventory, with the UIDs of those that have been applied.
    fn list(&mut self, revision: &Revision) {
        let mut entries =
            BTreeMap::from_iter(self.status.inventory.drain(..).map(|entry| (Id::of(&entry), entry)));
        for (id, wanted) in &revision.objects {
            let applied = self.live.get(id).filter(|seen| Some(seen.fingerprint) == wanted.agreed);
            let uid = applied.map(|seen| seen.uid.clone()).or_else(|| entries.get(id)?.uid.clone());
            entries.insert(id.clone(), wanted.entry(id, uid));
        }
        self.status.inventory = entries.into_values().collect();
    }

    /// Takes what `kept` lacks out of the inventory and, if the spec says so, out of the store.
    async fn prune(&mut self, kept: Option<&Revision>) -> Result<(), Trouble> {
        // An earlier version of a compose service's object goes whatever the spec says, but only once no Pod can need it.
        let superseded = kept.map(|kept| turns::superseded(kept, &self.status.inventory)).unwrap_or_default();
        let is_rolled_out =
            kept.is_some_and(|kept| apply::health(kept, &self.live, &self.sync).standing == Standing::Ready);
        let is_kept = |id: &Id| {
            kept.is_some_and(|kept| kept.objects.contains_key(id))
                || (superseded.contains(id) && !is_rolled_out)
        };
        if kept.is_some() && !self.sync.spec.prune {
            self.status
                .inventory
                .retain(|entry| is_kept(&Id::of(entry)) || superseded.contains(&Id::of(entry)));
        }
        let stale =
            Vec::from_iter(self.status.inventory.iter().filter(|entry| !is_kept(&Id::of(entry))).cloned());
        if stale.is_empty() {
            return Ok(());
        }
        let stored = self.api().get(&self.sync.name_any()).await?;
        if (stored.uid(), stored.metadata.generation) != (self.sync.uid(), self.sync.metadata.generation) {
            return Err(Outcome::reconciling(Reason::Retrying, "it has been changed meanwhile").into());
        }
        let account = Account::of(&self.sync, &self.shared.client).await?;
        let mut done = Vec::new();
        let result = prune::remove(stale, &self.sync, &account, &mut done).await;
        let settled = HashSet::<&Id>::from_iter(done.iter().map(|(id, _)| id));
        self.status.inventory.retain(|entry| !settled.contains(&Id::of(entry)));
        let mut deleted = Vec::new();
        for (id, fate) in done {
            match fate {
                Fate::Deleted => deleted.push(id),
                Fate::Kept(why) => self.shared.events.normal(
                    self.sync.object_ref(&()),
                    "Kept",
                    format!("{id} was left in place: {why}"),
                ),
                Fate::NotOurs => {}
            }
        }
        if !deleted.is_empty() {
            self.tell("Pruned", "deleted".into(), &deleted);
        }
        result
    }

    /// For one that is being deleted. Only with `deletionPolicy: Delete` is there anything to do.
    async fn wind_up(&mut self) -> Result<(), Trouble> {
        if !self.sync.finalizers().iter().any(|held| held == SYNC_FINALIZER) {
            return Ok(());
        }
        if let Err(mut trouble) = self.prune(None).await {
            // A namespace that is deleted takes the ServiceAccount with it, and must not wait for ever.
            let home = Api::<Namespace>::all(self.shared.client.kube())
                .get(&self.sync.namespace().unwrap_or_default())
                .await?;
            if home.metadata.deletion_timestamp.is_none() || trouble.outcome.standing != Standing::Stalled {
                trouble
                    .outcome
                    .message
                    .push_str("; `deletionPolicy: Keep` lets it go and leaves its objects");
                return Err(trouble);
            }
        }
        let api = self.api();
        let stored =
            api.get_opt(&self.sync.name_any()).await?.filter(|stored| stored.uid() == self.sync.uid());
        match stored {
            Some(stored) => Ok(write::release(&api, &stored.metadata, SYNC_FINALIZER).await?),
            None => Ok(()),
        }
    }

    async fn report(&mut self, Trouble { outcome, failures }: Trouble) -> kube::Result<()> {
        let generation = self.sync.metadata.generation.unwrap_or_default();
        self.status.observed_generation = generation;
        self.status.failures = failures;
        self.status.conditions = outcome.conditions(&self.written.conditions, generation, clock::now());
        if self.status == self.written {
            return Ok(());
        }
        let meta = ObjectMeta { resource_version: None, ..self.sync.metadata.clone() };
        // Until the answer comes, nobody knows what is stored.
        self.written = GitSyncStatus { conditions: self.written.conditions.clone(), ..Default::default() };
        write::status(&self.api(), &meta, &self.status).await?;
        if outcome.standing == Standing::Stalled
            && Outcome::of(&self.written.conditions).as_ref() != Some(&outcome)
        {
            self.shared.events.warning(self.sync.object_ref(&()), outcome.reason.as_str(), outcome.message);
        }
        self.written = self.status.clone();
        Ok(())
    }

    fn tell(&self, reason: &str, deed: String, ids: &[Id]) {
        let names = Vec::from_iter(ids.iter().take(NAMES_IN_AN_EVENT).map(Id::to_string));
        let more = if ids.len() > names.len() {
            format!(" and {} more", ids.len() - names.len())
        } else {
            String::new()
        };
        self.shared.events.normal(
            self.sync.object_ref(&()),
            reason,
            format!("{deed} {}{more}", names.join(", ")),
        );
    }

    fn api(&self) -> Api<GitSync> {
        self.shared.client.api(&self.sync.namespace().unwrap_or_default())
    }
}
