//! Makes the objects that every cluster has, or brings them up to date.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use hearth_types::NamespacePolicy;
use hearth_types::kubernetes::claim::{DEFAULT_CLASS, PROVISIONER};
use hearth_types::kubernetes::ingress::{self, IngressClass};
use hearth_types::kubernetes::service::api_service;
use hearth_types::kubernetes::{Service, StorageClass};
use hearth_types::labels::{DEFAULT_NAMESPACE, HOST_LEASE_NAMESPACE, POLICIES_SINCE, SYSTEM_NAMESPACE};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::rbac::v1::ClusterRole;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::api::Api;
use crate::auth::{Identity, roles};
use crate::cache::State;
use crate::error::{ApiError, Result};
use crate::guards::policy::uses_host_image;
use crate::names::{Key, Names};
use crate::registry::{Registry, Rights};
use crate::request::Call;
use crate::verb::Verb;
use crate::verbs::options::Options;
use crate::verbs::revise::Wanted;
use crate::verbs::write::{self, Plan};
use crate::verbs::{create, update};
use crate::wire::patch::Patch;

pub async fn ensure_all(api: &Api) -> Result<()> {
    let namespaces = &Names::of::<Namespace>();
    let mut own_namespace = json!({"metadata": {"name": HOST_LEASE_NAMESPACE}});
    let found = api.cache.read().get(namespaces, &Key::new("", HOST_LEASE_NAMESPACE));
    if found.is_none_or(|found| found.value()["metadata"]["annotations"][POLICIES_SINCE].is_null()) {
        // A cluster from before there were policies. Whoever uses the image `host` keeps it.
        let users = users_of_host_image(&api.cache.read(), &api.registry);
        for namespace in users {
            let policy = json!({"metadata": {"name": namespace}, "spec": {"hostImage": true}});
            ensure(api, &Names::of::<NamespacePolicy>(), policy).await?;
        }
        own_namespace["metadata"]["annotations"][POLICIES_SINCE] = Timestamp::now().to_string().into();
    }
    let mut objects =
        vec![(namespaces, json!({"metadata": {"name": DEFAULT_NAMESPACE}})), (namespaces, own_namespace)];
    let cluster_roles = &Names::of::<ClusterRole>();
    let roles = default_roles(&api.registry, &api.cache.read());
    objects.extend(roles.into_iter().map(|role| (cluster_roles, role)));
    let ingress_classes = &Names::of::<IngressClass>();
    objects.push((
        ingress_classes,
        json!({"metadata": {"name": ingress::CLASS}, "spec": {"controller": ingress::CONTROLLER}}),
    ));
    objects.push((namespaces, json!({"metadata": {"name": SYSTEM_NAMESPACE}})));
    let classes = &Names::of::<StorageClass>();
    let metadata = json!({"name": DEFAULT_CLASS, "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
    objects.push((
        classes,
        json!({"metadata": metadata, "provisioner": PROVISIONER, "allowVolumeExpansion": true}),
    ));
    try_join_all(objects.into_iter().map(|(resource, object)| ensure(api, resource, object))).await?;

    ensure(api, &Names::of::<Service>(), api_service()).await
}

/// A server writes their rules anew as it starts, so that they cover the kinds of its release. `view`, `edit` and `admin` then
/// get theirs by aggregation, with whatever users' roles add.
fn default_roles(registry: &Registry, state: &State) -> Vec<Value> {
    let rules = |grants_of: fn(Rights) -> Vec<roles::Grant>| {
        let mut rules = Vec::new();
        for resource in registry.built_in() {
            for (verbs, resources) in grants_of(resource.rights) {
                rules.push(roles::rule(
                    verbs,
                    &resource.group,
                    resources.split(' ').map(String::from).collect(),
                ));
            }
        }
        rules
    };
    let levels = [
        ("view", rules(|rights| rights.view.into()), Some("edit")),
        ("edit", rules(|rights| rights.edit.into()), Some("admin")),
        ("admin", rules(|rights| rights.admin.into()), None),
    ];
    let label = |level: &str| json!({format!("rbac.authorization.k8s.io/aggregate-to-{level}"): "true"});
    let mut all = vec![json!({"metadata": {"name": "cluster-admin"}, "rules": roles::everything()})];
    let mut below = Vec::new();
    for (name, own, above) in levels {
        let part = format!("system:aggregate-to-{name}");
        all.push(json!({"metadata": {"name": part, "labels": label(name)}, "rules": own}));
        // In the order of their roles' names, as the controller would have them.
        below = if name == "admin" { [below, own].concat() } else { [own, below].concat() };
        let mut role = json!({
            "metadata": {"name": name, "labels": above.map_or(json!({}), label)},
            "aggregationRule": {"clusterRoleSelectors": [{"matchLabels": label(name)}]},
        });
        let found = state.get(&Names::of::<ClusterRole>(), &Key::new("", name));
        if found.is_none_or(|found| found.value()["aggregationRule"].is_null()) {
            role["rules"] = json!(below);
        }
        all.push(role);
    }
    all
}

fn users_of_host_image(state: &State, registry: &Registry) -> BTreeSet<String> {
    let mut namespaces = BTreeSet::new();
    for resource in registry.built_in().iter().filter(|resource| resource.group == hearth_types::GROUP) {
        for object in
            state.table(resource).objects().filter(|object| object.key.namespace() != DEFAULT_NAMESPACE)
        {
            if !namespaces.contains(object.key.namespace()) && uses_host_image(resource, &object.value()) {
                namespaces.insert(object.key.namespace().to_owned());
            }
        }
    }
    namespaces
}

async fn ensure(api: &Api, kind: &Names, object: Value) -> Result<()> {
    let resource = api.registry.find_built_in(kind).ok_or_else(ApiError::no_route)?;
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default();
    let call = Call::new(Identity::Part("server"), Verb::Patch, resource, namespace, name);
    let options = Options::default();
    let planned = || {
        let found = api.cache.read().get(kind, &call.key());
        match found {
            Some(found) if !found.is_readable => Ok(Plan::keep(Value::Null)),
            Some(_) => update::plan(api, &call, &options, |live| {
                Patch::Merge(object.clone()).apply(call.resource.shape(), live.clone()).map(Wanted::Object)
            }),
            None => create::plan(api, &call, &options, Wanted::Object(object.clone())),
        }
    };
    write::commit(api, &call, false, planned).await.map(drop)
}
