//! An App: replicas of one Machine, under one name.

use hearth_store::Txn;
use hearth_types::name::Verdict;
use hearth_types::validation::Problems;
use hearth_types::{App, AppStatus, Outcome, Site, name, site};
use serde::Deserialize;
use serde_json::Value;

use crate::admission::Admit;
use crate::auth::roles::{READ, WRITE};
use crate::cache::{Object, State};
use crate::error::{ApiError, Result};
use crate::guards::reads::rewritten;
use crate::guards::{policy, volumes};
use crate::layout::HOST_NAME_GUARD;
use crate::names::{Key, Names};
use crate::registry::{Change, Resource, Rights, Scale, Strategy};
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
        ..Resource::hearth::<App>()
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
        host_names_are_free(txn, state, &change.settings.site, change.key, change.object, change.cached)
    }
}

/// A host name belongs to the App that claimed it first, and none is under the gateway's own domain.
fn host_names_are_free(
    txn: Txn,
    state: &State,
    site: &Site,
    key: &Key,
    app: &Value,
    stored: Option<&Object>,
) -> Result<Txn> {
    let names_of =
        |app: &Value| Vec::<String>::deserialize(&app["spec"]["expose"]["hosts"]).unwrap_or_default();
    let apps = &Names::of::<App>();
    let mut wanted = names_of(app);
    if let Some(stored) = stored.filter(|_| !wanted.is_empty()) {
        let held = names_of(&stored.value());
        wanted.retain(|name| !held.contains(name));
    }
    if wanted.is_empty() {
        return Ok(txn);
    }
    let refuse =
        |why: String| Err(ApiError::forbidden(apps, key.name(), format_args!("spec.expose.hosts: {why}")));
    if let Some(name) = wanted.iter().find(|name| site.owns(name)) {
        return refuse(format!("{name} is under {}, whose names the gateway gives out itself", site.domain));
    }
    for other in state.table(apps).objects() {
        if let Some(name) = names_of(&other.value()).into_iter().find(|name| wanted.contains(name)) {
            return refuse(if other.key.namespace() == key.namespace() {
                format!("{name} belongs to the App {}; remove it there first", other.key.name())
            } else {
                format!("{name} belongs to an App in another namespace")
            });
        }
    }
    Ok(rewritten(txn, state, HOST_NAME_GUARD))
}
