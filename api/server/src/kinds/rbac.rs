//! Roles and their bindings.

use hearth_types::kubernetes::Selector;
use hearth_types::name::{self, Verdict};
use hearth_types::validation::Problems;
use k8s_openapi::api::rbac::v1::{
    ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject,
};
use serde::Deserialize;

use crate::admission::Admit;
use crate::auth::rbac::GROUP;
use crate::auth::roles::{READ, WRITE};
use crate::cache::State;
use crate::guards::escalation;
use crate::registry::{Column, Resource, Rights, Strategy, Write};
use crate::schema::Marker;

pub fn resources() -> [Resource; 4] {
    let role = |resource: Resource| Resource { strategy: Box::new(NoEscalation), ..resource };
    let binding = |resource: Resource| Resource {
        columns: columns(),
        markers: &[(".roleRef", Marker::Atomic)],
        ..role(resource)
    };
    let of_admins = |admin| Rights { admin, ..Rights::default() };
    [
        role(Resource::kubernetes::<ClusterRole>()),
        binding(Resource::kubernetes::<ClusterRoleBinding>()),
        Resource {
            rights: of_admins(&[(READ, "roles"), (WRITE, "roles")]),
            ..role(Resource::kubernetes::<Role>())
        },
        Resource {
            rights: of_admins(&[(READ, "rolebindings"), (WRITE, "rolebindings")]),
            ..binding(Resource::kubernetes::<RoleBinding>())
        },
    ]
}

fn columns() -> Vec<Column> {
    let role = Column::computed("Role", "string", |binding| {
        ["kind", "name"].map(|field| binding["roleRef"][field].as_str().unwrap_or_default()).join("/").into()
    });
    let subjects = Column::computed("Subjects", "string", |binding| {
        let names = binding["subjects"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|subject| subject["name"].as_str());
        names.collect::<Vec<_>>().join(", ").into()
    });
    vec![Column::name(), role, Column::age(), subjects.wide()]
}

struct NoEscalation;

impl Strategy for NoEscalation {
    fn authorise_write(&self, state: &State, write: &Write<'_>) -> Result<(), String> {
        escalation::forbid(state, write)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Namespace,
    Cluster,
}

impl Admit for Role {
    const NAME: fn(&str) -> Verdict = name::path_step;

    fn admit(&mut self, _: Option<&Self>, problems: &mut Problems) {
        admit_rules(&mut self.rules, Scope::Namespace, problems);
    }
}

impl Admit for ClusterRole {
    const NAME: fn(&str) -> Verdict = name::path_step;

    fn admit(&mut self, _: Option<&Self>, problems: &mut Problems) {
        if let Some(rule) = &self.aggregation_rule {
            let field = "aggregationRule.clusterRoleSelectors";
            match Vec::<Selector>::deserialize(serde_json::json!(rule.cluster_role_selectors)) {
                Ok(selectors) if !selectors.is_empty() => {
                    problems.each(field, &selectors, Selector::validate)
                }
                _ => problems.required(field, "list at least one valid selector"),
            }
        }
        admit_rules(&mut self.rules, Scope::Cluster, problems);
    }
}

impl Admit for RoleBinding {
    const NAME: fn(&str) -> Verdict = name::path_step;

    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems) {
        admit_role(&mut self.role_ref, stored.map(|stored| &stored.role_ref), Scope::Namespace, problems);
        admit_subjects(&mut self.subjects, Scope::Namespace, problems);
    }
}

impl Admit for ClusterRoleBinding {
    const NAME: fn(&str) -> Verdict = name::path_step;

    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems) {
        admit_role(&mut self.role_ref, stored.map(|stored| &stored.role_ref), Scope::Cluster, problems);
        admit_subjects(&mut self.subjects, Scope::Cluster, problems);
    }
}

fn admit_rules(rules: &mut Option<Vec<PolicyRule>>, scope: Scope, problems: &mut Problems) {
    rules.take_if(|rules| rules.is_empty());
    for PolicyRule { api_groups, resources, resource_names, non_resource_urls, .. } in
        rules.iter_mut().flatten()
    {
        for list in [api_groups, resources, resource_names, non_resource_urls] {
            list.take_if(|list| list.is_empty());
        }
    }
    problems.each("rules", rules.as_deref().unwrap_or_default(), |rule, problems| {
        if rule.verbs.is_empty() {
            problems.required("verbs", "a rule has at least one verb");
        }
        if rule.non_resource_urls.is_none() {
            if rule.api_groups.is_none() {
                problems.required("apiGroups", r#"name "hearth.dev", or "" for the core kinds"#);
            }
            if rule.resources.is_none() {
                problems.required("resources", "a rule has at least one resource");
            }
        } else if scope == Scope::Namespace
            || rule.api_groups.is_some()
            || rule.resources.is_some()
            || rule.resource_names.is_some()
        {
            problems.forbidden("nonResourceURLs", "they need a rule of their own, in a ClusterRole");
        }
    });
}

fn admit_role(role: &mut RoleRef, stored: Option<&RoleRef>, scope: Scope, problems: &mut Problems) {
    if role.api_group.is_empty() {
        role.api_group = GROUP.into();
    }
    if role.api_group != GROUP {
        problems.invalid("roleRef.apiGroup", &role.api_group, format_args!("must be {GROUP}"));
    }
    if role.kind != "ClusterRole" && (role.kind != "Role" || scope == Scope::Cluster) {
        problems.invalid("roleRef.kind", &role.kind, "must be ClusterRole, or in a RoleBinding also Role");
    }
    problems.name("roleRef.name", &role.name, name::path_step);
    if stored.is_some_and(|stored| stored != role) {
        problems.invalid("roleRef", &role.name, "cannot change; delete the binding and create it again");
    }
}

fn admit_subjects(subjects: &mut Option<Vec<Subject>>, scope: Scope, problems: &mut Problems) {
    subjects.take_if(|subjects| subjects.is_empty());
    let group_of = |subject: &Subject| (subject.kind != "ServiceAccount").then(|| GROUP.to_owned());
    for subject in subjects.iter_mut().flatten() {
        subject.api_group = subject.api_group.take().filter(|group| !group.is_empty()).or(group_of(subject));
        subject.namespace.take_if(|namespace| namespace.is_empty());
    }
    problems.each("subjects", subjects.as_deref().unwrap_or_default(), |subject, problems| {
        if subject.name.is_empty() {
            problems.required("name", "a subject has a name");
        }
        match subject.kind.as_str() {
            "ServiceAccount" if scope == Scope::Cluster && subject.namespace.is_none() => {
                problems.required("namespace", "say where the ServiceAccount is")
            }
            "ServiceAccount" | "User" | "Group" if subject.api_group == group_of(subject) => {}
            "ServiceAccount" | "User" | "Group" => {
                problems.forbidden("apiGroup", "is not that of this kind; leave it out")
            }
            other => problems.invalid("kind", other, "must be User, Group or ServiceAccount"),
        }
    });
}
