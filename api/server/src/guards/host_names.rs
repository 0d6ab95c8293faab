//! Gives each of the gateway's host names one owner: the Apps or the Ingresses of one namespace. Apps share a name by its paths.

use hearth_store::Txn;
use hearth_types::App;
use hearth_types::app::Expose;
use hearth_types::kubernetes::ingress::{Ingress, wildcard_of};
use serde::Deserialize;
use serde_json::Value;

use super::reads::rewritten;
use crate::cache::State;
use crate::error::{ApiError, Result};
use crate::layout::HOST_NAME_GUARD;
use crate::names::Names;
use crate::registry::Change;

pub fn of_app(app: &Value) -> Expose {
    Expose::deserialize(&app["spec"]["expose"]).unwrap_or_default()
}

/// `wanted` are the names that the object does not have yet, and `field` is where it lists them. An App wants only `paths` of them.
pub fn claim(
    txn: Txn,
    state: &State,
    change: &Change<'_>,
    field: &str,
    wanted: &[&str],
    paths: &[&str],
) -> Result<Txn> {
    if wanted.is_empty() {
        return Ok(txn);
    }
    let refuse = |why: String| {
        Err(ApiError::forbidden(change.kind, change.key.name(), format_args!("{field}: {why}")))
    };
    let site = &change.settings.site;
    let namespace = change.key.namespace();
    let is_ingress = change.kind.is::<Ingress>();
    // The gateway's own names have two labels before its domain, of which the second is a namespace.
    let is_left_free = |name: &str| {
        let labels = name.strip_suffix(&site.domain).unwrap_or(name).trim_end_matches('.');
        labels
            .rsplit_once('.')
            .map_or(labels != "*" && !site.is_reserved(name), |(_, last)| last == namespace)
    };
    if let Some(name) = wanted.iter().find(|name| site.owns(name) && !(is_ingress && is_left_free(name))) {
        return refuse(format!("{name} is under {}, whose names the gateway gives out itself", site.domain));
    }
    for app in state.table(&Names::of::<App>()).objects() {
        let is_neighbour = app.key.namespace() == namespace;
        if is_neighbour && !is_ingress && app.key.name() == change.key.name() {
            continue;
        }
        let expose = of_app(&app.value());
        let shared_path = expose.prefixes().into_iter().find(|path| is_ingress || paths.contains(path));
        for held in &expose.hosts {
            if let Some(path) = shared_path.filter(|_| is_neighbour && wanted.contains(&held.as_str())) {
                return refuse(format!(
                    "{held}{path} belongs to the App {}; remove it there first",
                    app.key.name()
                ));
            }
            if let Some(name) = wanted.iter().find(|name| !is_neighbour && overlap(name, held)) {
                return refuse(format!("{name} belongs to an App in another namespace"));
            }
        }
    }
    for object in state.table(&Names::of::<Ingress>()).objects() {
        let is_neighbour = object.key.namespace() == namespace;
        for held in object.parsed::<Ingress>().iter().flat_map(|ingress| ingress.hosts()) {
            if is_neighbour && !is_ingress && wanted.contains(&held) {
                return refuse(format!(
                    "{held} belongs to the Ingress {}; remove it there first",
                    object.key.name()
                ));
            }
            if let Some(name) = wanted.iter().find(|name| !is_neighbour && overlap(name, held)) {
                let name = if name.is_empty() { "the rule with no host" } else { name };
                return refuse(format!("{name} belongs to an Ingress in another namespace"));
            }
        }
    }
    Ok(rewritten(txn, state, HOST_NAME_GUARD))
}

fn overlap(one: &str, other: &str) -> bool {
    one == other || wildcard_of(one).as_deref() == Some(other) || wildcard_of(other).as_deref() == Some(one)
}
