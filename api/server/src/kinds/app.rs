//! An App: replicas of one Machine, under one name.

use hearth_store::Txn;
use hearth_types::name::Verdict;
use hearth_types::validation::Problems;
use hearth_types::{App, AppStatus, Outcome, name, site};

use crate::admission::Admit;
use crate::auth::roles::{READ, WRITE};
use crate::cache::State;
use crate::error::Result;
use crate::guards::{host_names, policy, volumes};
use crate::registry::{Change, Column, Resource, Rights, Scale, Strategy};
use crate::verb::Subresource;

pub fn resource() -> Resource {
    Resource {
        subresources: vec![Subresource::Status, Subresource::Scale, Subresource::Logs, Subresource::Preview],
        scale: Some(Scale {
            wanted: "/spec/replicas".into(),
            found: "/status/replicas".into(),
            selector: Some("/status/selector".into()),
        }),
        rights: Rights {
            view: &[(READ, "apps"), ("get", "apps/status apps/scale apps/logs")],
            edit: &[(WRITE, "apps"), ("update patch", "apps/scale"), ("get", "apps/preview")],
            admin: &[],
        },
        strategy: Box::new(AppStrategy),
        ..Resource::hearth::<App>().computing("Image", |app| Column::image_of(&app["spec"]["template"]))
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
            conditions: Outcome::pending("no Machine has been requested yet"),
            ..Default::default()
        });
    }
}

struct AppStrategy;

impl Strategy for AppStrategy {
    fn guard(&self, txn: Txn, state: &State, change: &mut Change<'_>) -> Result<Txn> {
        let txn = policy::enforce(txn, state, change)?;
        let txn = volumes::announce_user(txn, change);
        let held = change.stored.map(host_names::of_app).unwrap_or_default();
        let expose = host_names::of_app(change.object);
        let paths = expose.prefixes();
        let is_new = |name: &&String| !held.hosts.contains(name) || held.prefixes() != paths;
        let wanted = Vec::from_iter(expose.hosts.iter().filter(is_new).map(String::as_str));
        host_names::claim(txn, state, change, "spec.expose.hosts", &wanted, &paths)
    }
}
