//! Nobody grants more than they hold.

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde::Deserialize;
use serde_json::Value;

use crate::auth::rbac::{Binding, GROUP, Rules, role, rules};
use crate::auth::{Access, Identity, allows, roles};
use crate::cache::State;
use crate::registry::Write;

/// A role is judged by each right that it spells out. This bounds the comparisons with the rules that its writer holds.
const MOST_COMPARISONS: usize = 1_000_000;

/// For a write of one of the four kinds.
pub fn forbid(state: &State, write: &Write<'_>) -> Result<(), String> {
    let Write { stored, object, .. } = *write;
    let is_same = |stored: &Value| {
        ["rules", "aggregationRule", "subjects", "roleRef"].iter().all(|field| stored[field] == object[field])
    };
    let may = |verb, resource: &str, name: &str| {
        allows(
            state,
            write.identity,
            &Access { verb, group: GROUP, resource, namespace: write.namespace, name, ..Access::default() },
        )
    };
    if stored.is_some_and(is_same) {
        return Ok(());
    }
    match Binding::deserialize(object) {
        Ok(Binding { role_ref, .. })
            if may("bind", &format!("{}s", role_ref.kind.to_lowercase()), &role_ref.name) =>
        {
            Ok(())
        }
        Ok(Binding { role_ref, .. }) => {
            let rules = role(state, &role_ref, write.namespace);
            holds_all(
                state,
                write,
                rules.ok_or_else(|| {
                    format!("the {} {} does not exist; create that first", role_ref.kind, role_ref.name)
                })?,
            )
        }
        Err(_)
            if may(
                "escalate",
                &write.kind.plural,
                object["metadata"]["name"].as_str().unwrap_or_default(),
            ) =>
        {
            Ok(())
        }
        // It can come to have any right.
        Err(_) if !object["aggregationRule"].is_null() => holds_all(state, write, &roles::everything()),
        Err(_) => {
            holds_all(state, write, &Rules::deserialize(object).map_err(|error| error.to_string())?.rules)
        }
    }
}

fn holds_all(state: &State, write: &Write<'_>, wanted: &[PolicyRule]) -> Result<(), String> {
    let Identity::User(user) = write.identity else { return Err("only users grant rights".into()) };
    let held: Vec<PolicyRule> =
        rules(state, user, write.namespace).chain([roles::of_everyone()]).flatten().cloned().collect();
    let words = |rule: &PolicyRule| {
        rule.verbs.len()
            + [&rule.api_groups, &rule.resources, &rule.resource_names, &rule.non_resource_urls]
                .iter()
                .flat_map(|list| list.iter())
                .map(Vec::len)
                .sum::<usize>()
    };
    let most = MOST_COMPARISONS / held.iter().map(words).sum::<usize>().max(1);
    for (count, access) in wanted.iter().flat_map(spelt_out).enumerate() {
        if count > most {
            return Err("it has too many rights to compare with yours; split it".into());
        }
        if !access.is_granted_by(&held) {
            let access = Access { namespace: write.namespace, ..access };
            return Err(format!(
                "user {:?} is attempting to grant RBAC permissions not currently held: {access}",
                user.name
            ));
        }
    }
    Ok(())
}

/// Each right in a rule. A `*` stays as it is, and so is matched only by another.
fn spelt_out(rule: &PolicyRule) -> impl Iterator<Item = Access<'_>> {
    let names = || {
        rule.resource_names
            .iter()
            .flatten()
            .map(String::as_str)
            .chain(rule.resource_names.as_ref().is_none_or(Vec::is_empty).then_some(""))
    };
    rule.verbs.iter().flat_map(move |verb| {
        let resources = rule.api_groups.iter().flatten().flat_map(move |group| {
            rule.resources.iter().flatten().flat_map(move |named| {
                let (resource, subresource) = named.split_once('/').unwrap_or((named, ""));
                names().map(move |name| Access {
                    verb,
                    group,
                    resource,
                    subresource,
                    name,
                    ..Access::default()
                })
            })
        });
        resources.chain(rule.non_resource_urls.iter().flatten().map(move |path| Access {
            verb,
            path,
            ..Access::default()
        }))
    })
}
