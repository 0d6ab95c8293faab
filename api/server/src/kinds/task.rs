//! A Task: a Machine that runs to its end, once or on a schedule.

use hearth_store::Txn;
use hearth_types::duration::age;
use hearth_types::name::Verdict;
use hearth_types::validation::Problems;
use hearth_types::{Outcome, Task, TaskStatus, clock, name};
use serde_json::Value;

use crate::admission::Admit;
use crate::auth::roles::{READ, WRITE};
use crate::cache::State;
use crate::error::Result;
use crate::guards::{policy, volumes};
use crate::registry::{Change, Resource, Rights, Strategy};
use crate::verb::Subresource;

pub fn resource() -> Resource {
    Resource {
        subresources: vec![Subresource::Status],
        rights: Rights {
            view: &[(READ, "tasks"), ("get", "tasks/status")],
            edit: &[(WRITE, "tasks")],
            admin: &[],
        },
        strategy: Box::new(TaskStrategy),
        ..Resource::hearth::<Task>().computing("Last run", last_run)
    }
}

/// kubectl calls a time that is missing `<unknown>`.
fn last_run(task: &Value) -> Value {
    let time = task["status"]["lastRun"].as_str().and_then(|time| time.parse().ok());
    time.map_or("<none>".into(), |time| age(clock::now().duration_since(time)).into())
}

impl Admit for Task {
    const NAME: fn(&str) -> Verdict = name::dns_label;

    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems) {
        if stored.is_none_or(|stored| stored.spec != self.spec) {
            problems.within("spec", |problems| self.spec.validate(problems));
        }
        self.status.get_or_insert_with(|| TaskStatus {
            conditions: Outcome::pending("it has not run yet"),
            ..Default::default()
        });
    }
}

struct TaskStrategy;

impl Strategy for TaskStrategy {
    fn guard(&self, txn: Txn, state: &State, change: &mut Change<'_>) -> Result<Txn> {
        let txn = policy::enforce(txn, state, change)?;
        Ok(volumes::announce_user(txn, change))
    }
}
