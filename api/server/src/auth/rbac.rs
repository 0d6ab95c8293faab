//! The rights that Roles and their bindings give to users.

use k8s_openapi::api::rbac::v1::{
    ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject,
};
use serde::Deserialize;

use super::identity::{User, service_account};
use crate::cache::State;
use crate::names::{Key, Names};

pub const GROUP: &str = "rbac.authorization.k8s.io";
/// A Role or a ClusterRole.
#[derive(Deserialize)]
pub struct Rules {
    #[serde(default)]
    pub rules: Vec<PolicyRule>,
}

/// A RoleBinding or a ClusterRoleBinding.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Binding {
    pub role_ref: RoleRef,
    #[serde(default)]
    subjects: Vec<Subject>,
}

pub fn role<'a>(state: &'a State, reference: &RoleRef, namespace: &str) -> Option<&'a [PolicyRule]> {
    let (resource, namespace) = if reference.kind == "Role" {
        (&Names::of::<Role>(), namespace)
    } else {
        (&Names::of::<ClusterRole>(), "")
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
    let everywhere = state.table(&Names::of::<ClusterRoleBinding>()).objects();
    everywhere.chain(state.table(&Names::of::<RoleBinding>()).within(namespace)).filter_map(move |object| {
        let binding = object.parsed::<Binding>()?;
        let home = object.key.namespace();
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
