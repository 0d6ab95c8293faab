//! Makes the objects that every cluster has, or brings them up to date.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use hearth_types::NamespacePolicy;
use hearth_types::labels::{DEFAULT_NAMESPACE, HOST_LEASE_NAMESPACE, POLICIES_SINCE};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::rbac::v1::ClusterRole;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::options::Options;
use super::revise::Wanted;
use super::write::{self, Plan};
use super::{create, update};
use crate::Api;
use crate::auth::{Identity, roles};
use crate::cache::{Key, State};
use crate::catalog::{self, Resource};
use crate::error::Result;
use crate::guards::policy::uses_host_image;
use crate::request::{Call, Verb};
use crate::wire::patch::Patch;

pub async fn ensure_built_ins(api: &Api) -> Result<()> {
    let namespaces = catalog::of::<Namespace>();
    let mut own_namespace = json!({"metadata": {"name": HOST_LEASE_NAMESPACE}});
    let found = api.cache.read().get(namespaces, &Key::new("", HOST_LEASE_NAMESPACE));
    if found.is_none_or(|found| found.value()["metadata"]["annotations"][POLICIES_SINCE].is_null()) {
        // A cluster from before there were policies. Whoever uses the image `host` keeps it.
        let users = users_of_host_image(&api.cache.read());
        for namespace in users {
            let policy = json!({"metadata": {"name": namespace}, "spec": {"hostImage": true}});
            ensure(api, catalog::of::<NamespacePolicy>(), policy).await?;
        }
        own_namespace["metadata"]["annotations"][POLICIES_SINCE] = Timestamp::now().to_string().into();
    }
    let mut objects =
        vec![(namespaces, json!({"metadata": {"name": DEFAULT_NAMESPACE}})), (namespaces, own_namespace)];
    objects.extend(roles::built_in().map(|role| (catalog::of::<ClusterRole>(), role)));
    try_join_all(objects.into_iter().map(|(resource, object)| ensure(api, resource, object))).await.map(drop)
}

fn users_of_host_image(state: &State) -> BTreeSet<String> {
    let mut namespaces = BTreeSet::new();
    for resource in catalog::all().iter().filter(|resource| resource.is_own()) {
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

async fn ensure(api: &Api, resource: &'static Resource, object: Value) -> Result<()> {
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    let call = Call::new(Identity::Part("server"), Verb::Patch, resource, "", name);
    let options = Options::default();
    let planned = || {
        let found = api.cache.read().get(resource, &call.key());
        match found {
            Some(found) if !found.is_readable => Ok(Plan::keep(Value::Null)),
            Some(_) => update::plan(api, &call, &options, |live| {
                Patch::Merge(object.clone()).apply(live.clone()).map(Wanted::Object)
            }),
            None => create::plan(api, &call, &options, Wanted::Object(object.clone())),
        }
    };
    write::commit(api, false, planned).await.map(drop)
}
