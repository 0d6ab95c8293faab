//! The rules of Hearth's kinds. Each gets its finalizer and first status here, so that neither costs a write.

use hearth_types::condition::Condition;
use hearth_types::git_sync::DeletionPolicy;
use hearth_types::host::SUBNET_PREFIX;
use hearth_types::labels::{MACHINE_FINALIZER, PLACEMENT_FINALIZER, SYNC_FINALIZER, VOLUME_FINALIZER};
use hearth_types::machine::{self, Phase};
use hearth_types::name::{self, Verdict};
use hearth_types::validation::Problems;
use hearth_types::{
    App, AppStatus, DeletedVolume, DeletedVolumeSpec, GitSync, GitSyncStatus, Host, HostStatus, Image,
    ImageStatus, Machine, MachineStatus, NamespacePolicy, Outcome, Placement, Revocation, ServiceName,
    Snapshot, SnapshotStatus, Task, TaskStatus, Volume, VolumeStatus, site,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;

use super::Admit;
use super::metadata::hold;

fn pending(message: &str) -> Vec<Condition> {
    Outcome::reconciling("Pending", message).conditions(&[], 0, Timestamp::now())
}

impl Admit for Machine {
    const NAME: fn(&str) -> Verdict = name::dns_label;

    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems) {
        self.spec.fill_defaults();
        problems.within("spec", |problems| match stored {
            None => self.spec.validate(problems),
            Some(stored) => self.spec.validate_change(&stored.spec, problems),
        });
        if let Some(stored) = stored
            .filter(|stored| stored.spec.state.unwrap_or_default() != self.spec.state.unwrap_or_default())
        {
            let why = stored.outcome().map(|outcome| outcome.message).unwrap_or_default();
            if stored.metadata.deletion_timestamp.is_some() {
                problems.forbidden("spec.state", "the Machine is being deleted");
            } else if stored.phase().is_finished() {
                problems.forbidden(
                    "spec.state",
                    format_args!("the Machine has finished, and never runs again: {why}"),
                );
            }
        }
        let status = self.status.get_or_insert_with(|| MachineStatus {
            conditions: pending("waiting for a host to start it"),
            ..Default::default()
        });
        if self.metadata.deletion_timestamp.is_none() {
            hold(&mut self.metadata, MACHINE_FINALIZER);
        } else {
            // On every write, so that a late report from its host cannot make it ready again.
            status.phase = Phase::Terminating;
            status.observed_generation = self.metadata.generation.unwrap_or_default();
            let trouble = Outcome::of(&status.conditions)
                .filter(|outcome| [machine::TEARDOWN_FAILED, machine::HOST_LOST].contains(&&*outcome.reason));
            let outcome = trouble
                .unwrap_or_else(|| Outcome::reconciling("Terminating", "waiting for its host to stop it"));
            status.conditions =
                outcome.conditions(&status.conditions, status.observed_generation, Timestamp::now());
        }
    }
}

impl Admit for App {
    const NAME: fn(&str) -> Verdict = name::dns_label;

    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems) {
        // A manifest that stops saying how many leaves that to whoever scales it.
        self.spec.replicas = self.spec.replicas.or(stored.and_then(|stored| stored.spec.replicas));
        self.spec.fill_defaults();
        if let Some(name) =
            self.metadata.name.as_deref().filter(|name| stored.is_none() && site::is_preview_name(name))
        {
            problems.invalid(
                "metadata.name",
                name,
                "must not start with PORT--, as the URLs of Machines' ports do",
            );
        }
        if stored.is_none_or(|stored| stored.spec != self.spec) {
            problems.within("spec", |problems| self.spec.validate(problems));
        }
        self.status.get_or_insert_with(|| AppStatus {
            conditions: pending("no Machine has been requested yet"),
            ..Default::default()
        });
    }
}

impl Admit for GitSync {
    const NAME: fn(&str) -> Verdict = name::dns_label;

    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems) {
        if stored.is_none_or(|stored| stored.spec != self.spec) {
            problems.within("spec", |problems| self.spec.validate(problems));
        }
        self.status.get_or_insert_with(|| GitSyncStatus {
            conditions: pending("nothing has been fetched yet"),
            ..Default::default()
        });
        if self.spec.deletion_policy != Some(DeletionPolicy::Delete) {
            self.metadata.finalizers.iter_mut().for_each(|held| held.retain(|name| name != SYNC_FINALIZER));
            self.metadata.finalizers.take_if(|held| held.is_empty());
        } else if self.metadata.deletion_timestamp.is_none() {
            hold(&mut self.metadata, SYNC_FINALIZER);
        }
    }
}

impl Admit for Host {
    const NAME: fn(&str) -> Verdict = name::dns_subdomain;

    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems) {
        if self.metadata.name.as_deref() == Some(hearth_types::fleet::LEADER) {
            problems.forbidden("metadata.name", "is that of the controllers' Lease");
        }
        match (self.spec.subnet, stored.and_then(|stored| stored.spec.subnet)) {
            (None, assigned) => self.spec.subnet = assigned,
            (Some(wanted), Some(assigned)) if wanted != assigned => {
                problems.forbidden("spec.subnet", "cannot change")
            }
            (Some(wanted), _) if wanted.prefix_len() != SUBNET_PREFIX || wanted != wanted.trunc() => {
                problems.invalid("spec.subnet", wanted, format_args!("must be a whole /{SUBNET_PREFIX}"));
            }
            (Some(_), _) => {}
        }
        self.status.get_or_insert_with(|| HostStatus {
            conditions: pending("its agent has not reported yet"),
            ..Default::default()
        });
    }
}

impl Admit for Image {
    const NAME: fn(&str) -> Verdict = name::dns_label;

    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems) {
        if stored.is_none_or(|stored| stored.spec != self.spec) {
            problems.within("spec", |problems| self.spec.validate(problems));
            if self.spec.from_ref.is_some() && self.spec.from_ref == self.metadata.name {
                problems.forbidden("spec.fromRef", "an Image cannot be its own base");
            }
        }
        self.status.get_or_insert_with(|| ImageStatus {
            conditions: pending("its build has not begun"),
            ..Default::default()
        });
    }
}

impl Admit for Placement {
    const NAME: fn(&str) -> Verdict = name::dns_label;

    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems) {
        problems.name("spec.host", &self.spec.host, name::dns_subdomain);
        match stored {
            None => problems.within("spec.machine", |problems| self.spec.machine.validate(problems)),
            Some(stored) => {
                if (&self.spec.host, &self.spec.machine_uid) != (&stored.spec.host, &stored.spec.machine_uid)
                    || self.spec.zone != stored.spec.zone
                {
                    problems.forbidden("spec", "host, machineUid and zone cannot change");
                }
                problems.within("spec.machine", |problems| {
                    self.spec.machine.validate_change(&stored.spec.machine, problems)
                });
            }
        }
        if self.metadata.deletion_timestamp.is_none() {
            hold(&mut self.metadata, PLACEMENT_FINALIZER);
        }
    }
}

impl Admit for Snapshot {
    const NAME: fn(&str) -> Verdict = name::dns_label;

    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems) {
        problems.within("spec", |problems| self.spec.validate(problems));
        if stored.is_some_and(|stored| stored.spec.machine != self.spec.machine) {
            problems.forbidden("spec.machine", "cannot change: a Snapshot is taken once");
        }
        self.status.get_or_insert_with(|| SnapshotStatus {
            conditions: pending("waiting for its Machine's host"),
            ..Default::default()
        });
    }
}

impl Admit for ServiceName {
    const NAME: fn(&str) -> Verdict = name::dns_label;

    fn admit(&mut self, _: Option<&Self>, _: &mut Problems) {}
}

impl Admit for Task {
    const NAME: fn(&str) -> Verdict = name::dns_label;

    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems) {
        if stored.is_none_or(|stored| stored.spec != self.spec) {
            problems.within("spec", |problems| self.spec.validate(problems));
        }
        self.status.get_or_insert_with(|| TaskStatus {
            conditions: pending("it has not run yet"),
            ..Default::default()
        });
    }
}

impl Admit for Volume {
    const NAME: fn(&str) -> Verdict = name::dns_label;

    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems) {
        if stored.is_none_or(|stored| stored.spec != self.spec) {
            problems
                .within("spec", |problems| self.spec.validate(stored.map(|stored| &stored.spec), problems));
        }
        if stored.and_then(Self::host).is_some_and(|host| Some(host) != self.host()) {
            problems.forbidden("status.host", "cannot change, since its data is there");
        }
        self.status.get_or_insert_with(|| VolumeStatus {
            conditions: pending("no Machine has had it yet"),
            ..Default::default()
        });
        if self.metadata.deletion_timestamp.is_none() {
            hold(&mut self.metadata, VOLUME_FINALIZER);
        }
    }
}

impl Admit for DeletedVolume {
    const NAME: fn(&str) -> Verdict = name::dns_label;

    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems) {
        let Some(stored) = stored else {
            return problems.forbidden("", "only the deletion of a Volume makes one");
        };
        let rest = DeletedVolumeSpec { expires_at: stored.spec.expires_at.clone(), ..self.spec.clone() };
        if rest != stored.spec {
            problems.forbidden("spec", "only expiresAt can change");
        }
    }
}

impl Admit for NamespacePolicy {
    const NAME: fn(&str) -> Verdict = name::dns_label;

    fn admit(&mut self, _: Option<&Self>, problems: &mut Problems) {
        problems.within("spec", |problems| self.spec.validate(problems));
    }
}

impl Admit for Revocation {
    const NAME: fn(&str) -> Verdict = name::dns_subdomain;

    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems) {
        if self.spec.issued_before.is_none() {
            let earlier = stored.and_then(|stored| stored.spec.issued_before.clone());
            self.spec.issued_before = Some(earlier.unwrap_or(MicroTime(Timestamp::now())));
        }
        problems.within("spec", |problems| self.spec.validate(problems));
        if stored.is_some_and(|stored| stored.spec != self.spec) {
            problems.forbidden("spec", "cannot change; make another Revocation");
        }
    }
}
