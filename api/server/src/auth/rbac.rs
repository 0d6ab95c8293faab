//! The rights that Roles and their bindings give to users, and the rule that nobody grants more than they hold.

use k8s_openapi::api::rbac::v1::{
    ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject,
};
use serde::Deserialize;
use serde_json::Value;

use super::identity::{User, service_account};
use super::{Access, allows};
use crate::cache::{Key, State};
use crate::catalog;
use crate::request::Call;

pub const GROUP: &str = "rbac.authorization.k8s.io";
/// A role is judged by each right that it spells out. This bounds the comparisons with the rules that its writer holds.
const MOST_COMPARISONS: usize = 1_000_000;

/// A Role or a ClusterRole.
#[derive(Deserialize)]
struct Rules {
    #[serde(default)]
    rules: Vec<PolicyRule>,
}

/// A RoleBinding or a ClusterRoleBinding.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Binding {
    role_ref: RoleRef,
    #[serde(default)]
    subjects: Vec<Subject>,
}

fn role<'a>(state: &'a State, reference: &RoleRef, namespace: &str) -> Option<&'a [PolicyRule]> {
    let (resource, namespace) = if reference.kind == "Role" {
        (catalog::of::<Role>(), namespace)
    } else {
        (catalog::of::<ClusterRole>(), "")
    };
    Some(&state.table(resource).get(&Key::new(namespace, &reference.name))?.parsed::<Rules>()?.rules)
}

/// The rules of each role that a user has in a namespace, or with an empty one in all.
pub fn rules<'a>(
    state: &'a State,
    user: &'a User,
    namespace: &'a str,
) -> impl Iterator<Item = &'a [PolicyRule]> {
    let groups = user.groups();
    let everywhere = state.table(catalog::of::<ClusterRoleBinding>()).objects();
    everywhere.chain(state.table(catalog::of::<RoleBinding>()).within(namespace)).filter_map(move |object| {
        let (binding, home) = (object.parsed::<Binding>()?, object.key.namespace());
        let is_user = |subject: &Subject| match subject.kind.as_str() {
            "User" => subject.name == user.name,
            "Group" => groups.contains(&subject.name),
            _ => {
                service_account(&user.name)
                    == Some((
                        subject.namespace.as_deref().filter(|named| !named.is_empty()).unwrap_or(home),
                        &subject.name,
                    ))
            }
        };
        binding.subjects.iter().any(is_user).then(|| role(state, &binding.role_ref, home))?
    })
}

/// For a write of one of the four kinds.
pub fn forbid_escalation(
    state: &State,
    call: &Call,
    stored: Option<&Value>,
    object: &Value,
) -> Result<(), String> {
    let is_same =
        |stored: &Value| ["rules", "subjects", "roleRef"].iter().all(|field| stored[field] == object[field]);
    let may = |verb, resource: &str, name: &str| {
        allows(
            state,
            &call.identity,
            &Access { verb, group: GROUP, resource, namespace: &call.namespace, name, ..Access::default() },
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
            let rules = role(state, &role_ref, &call.namespace);
            holds_all(
                state,
                call,
                rules.ok_or_else(|| {
                    format!("the {} {} does not exist; create that first", role_ref.kind, role_ref.name)
                })?,
            )
        }
        Err(_)
            if may(
                "escalate",
                &call.resource.plural,
                object["metadata"]["name"].as_str().unwrap_or_default(),
            ) =>
        {
            Ok(())
        }
        Err(_) => {
            holds_all(state, call, &Rules::deserialize(object).map_err(|error| error.to_string())?.rules)
        }
    }
}

fn holds_all(state: &State, call: &Call, wanted: &[PolicyRule]) -> Result<(), String> {
    let super::Identity::User(user) = &call.identity else { return Err("only users grant rights".into()) };
    let held: Vec<PolicyRule> =
        rules(state, user, &call.namespace).chain([super::roles::of_everyone()]).flatten().cloned().collect();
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
            let access = Access { namespace: &call.namespace, ..access };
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
