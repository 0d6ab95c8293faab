//! A GitSync: keeps objects as a Git repository declares them.

use hearth_types::git_sync::DeletionPolicy;
use hearth_types::labels::SYNC_FINALIZER;
use hearth_types::name::Verdict;
use hearth_types::validation::Problems;
use hearth_types::{GitSync, GitSyncStatus, Outcome, name};

use crate::admission::Admit;
use crate::admission::metadata::hold;
use crate::auth::roles::{READ, WRITE};
use crate::auth::{self, Access};
use crate::cache::State;
use crate::error::Result;
use crate::registry::{Resource, Rights, Strategy, Write};
use crate::verb::Subresource;

pub fn resource() -> Resource {
    Resource {
        subresources: vec![Subresource::Status],
        rights: Rights {
            view: &[(READ, "gitsyncs"), ("get", "gitsyncs/status")],
            edit: &[(WRITE, "gitsyncs")],
            admin: &[],
        },
        strategy: Box::new(GitSyncStrategy),
        ..Resource::hearth::<GitSync>()
    }
}

impl Admit for GitSync {
    const NAME: fn(&str) -> Verdict = name::dns_label;

    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems) {
        if stored.is_none_or(|stored| stored.spec != self.spec) {
            problems.within("spec", |problems| self.spec.validate(problems));
        }
        self.status.get_or_insert_with(|| GitSyncStatus {
            conditions: Outcome::pending("nothing has been fetched yet"),
            ..Default::default()
        });
        if self.spec.deletion_policy != Some(DeletionPolicy::Delete) {
            if let Some(held) = &mut self.metadata.finalizers {
                held.retain(|name| name != SYNC_FINALIZER);
            }
            self.metadata.finalizers.take_if(|held| held.is_empty());
        } else if self.metadata.deletion_timestamp.is_none() {
            hold(&mut self.metadata, SYNC_FINALIZER);
        }
    }
}

struct GitSyncStrategy;

impl Strategy for GitSyncStrategy {
    /// Whoever says what a GitSync fetches acts with the rights of its ServiceAccount.
    fn authorise_write(&self, state: &State, write: &Write<'_>) -> Result<(), String> {
        let spec = &write.object["spec"];
        let name = spec["serviceAccountName"].as_str().unwrap_or_default();
        let access = Access {
            verb: "impersonate",
            resource: "serviceaccounts",
            namespace: write.namespace,
            name,
            ..Access::default()
        };
        if write.stored.is_some_and(|stored| stored["spec"] == *spec)
            || auth::allows(state, write.identity, &access)
        {
            return Ok(());
        }
        Err(format!("its spec can be set only by those who may impersonate the ServiceAccount {name}"))
    }
}
