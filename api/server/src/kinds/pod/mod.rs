//! A Pod. Machines are listed among the Pods, for the clients that know only those.

mod columns;
mod machine;

use std::sync::Arc;

use hearth_store::Txn;
use hearth_types::kubernetes::pod::DEFAULT_ACCOUNT;
use hearth_types::kubernetes::pod_status::PodStatus;
use hearth_types::kubernetes::{Pod, PodSpec};
use hearth_types::labels::MACHINE_FINALIZER;
use hearth_types::validation::Problems;
use hearth_types::{Host, Machine};
use k8s_openapi::api::core::v1::ServiceAccount;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::admission::native::{self, Native};
use crate::admission::{defaults, pod_spec};
use crate::auth::roles::{READ, WRITE};
use crate::cache::{Object, State};
use crate::error::{ApiError, Result};
use crate::guards::reads::unchanged;
use crate::guards::{disruptions, nodes, policy};
use crate::layout;
use crate::names::{Key, Names};
use crate::registry::{Change, NodeRequest, NodeVerdict, Resource, Rights, Strategy, Write};
use crate::verb::{Subresource, Verb};

const ONLY_SHOWN: &str = "this Pod only shows the Machine of the same name; change that";
const MUTABLE: [&str; 3] = ["activeDeadlineSeconds", "schedulingGates", "tolerations"];

pub fn resource(machines: Resource) -> Resource {
    Resource {
        short_names: vec!["po".into()],
        categories: vec!["all".into()],
        selectable: machine::SELECTABLE.map(String::from).into(),
        columns: columns::all(),
        subresources: vec![
            Subresource::Status,
            Subresource::Log,
            Subresource::Exec,
            Subresource::Attach,
            Subresource::PortForward,
            Subresource::Eviction,
            Subresource::Containers,
        ],
        has_generation: true,
        returns_deleted: true,
        grace_field: Some("/spec/terminationGracePeriodSeconds"),
        also_lists: Some((Arc::new(machines), ONLY_SHOWN)),
        conversion: Some(Box::new(machine::FromMachine)),
        rights: Rights {
            view: &[(READ, "pods"), ("get", "pods/status pods/log")],
            edit: &[(WRITE, "pods"), ("create", "pods/exec pods/attach pods/portforward pods/eviction")],
            admin: &[],
        },
        strategy: Box::new(PodStrategy),
        ..Resource::native::<Pod>("Containers that share an address and volumes, on one host.")
    }
}

impl Native for Pod {
    fn complete(object: &mut Value, stored: Option<&Value>) {
        let spec = &mut object["spec"];
        defaults::set(&mut spec["enableServiceLinks"], true);
        defaults::set(&mut spec["serviceAccountName"], DEFAULT_ACCOUNT);
        spec["serviceAccount"] = spec["serviceAccountName"].clone();
        // The server has set these, so a manifest that is sent again does not have them.
        for field in ["nodeName", "imagePullSecrets", "automountServiceAccountToken"] {
            if let Some(value) = stored.and_then(|stored| stored["spec"].get(field)) {
                defaults::set(&mut spec[field], value.clone());
            }
        }
        for list in ["initContainers", "containers"] {
            for container in spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
                let limits = container["resources"]["limits"].as_object().cloned().unwrap_or_default();
                for (resource, limit) in limits {
                    defaults::set(&mut container["resources"]["requests"][resource], limit);
                }
            }
        }
    }

    fn validate(&self, object: &Value, stored: Option<&Value>, problems: &mut Problems) {
        problems.within("spec", |problems| pod_spec::validate(&self.spec, problems));
        native::only_these_change(object, stored, &MUTABLE, problems);
    }

    fn settle(object: &mut Value, stored: Option<&Value>) {
        if object["status"].is_null() {
            let spec = PodSpec::deserialize(&object["spec"]).unwrap_or_default();
            object["status"] = json!({"phase": "Pending", "qosClass": spec.qos_class()});
        }
        let is_deleting = |pod: &Value| !pod["metadata"]["deletionTimestamp"].is_null();
        if !is_deleting(object) {
            return;
        }
        let has_finished = object["status"]["phase"] == "Succeeded" || object["status"]["phase"] == "Failed";
        if object["metadata"]["deletionGracePeriodSeconds"] == 0 {
            if let Some(Value::Array(finalizers)) = object["metadata"].get_mut("finalizers") {
                finalizers.retain(|held| held != MACHINE_FINALIZER);
            }
        } else if !stored.is_some_and(is_deleting) && !has_finished && !object["spec"]["nodeName"].is_null() {
            native::hold(object, MACHINE_FINALIZER);
        }
    }
}

struct PodStrategy;

impl Strategy for PodStrategy {
    fn authorise_node(&self, state: &State, request: &NodeRequest<'_>) -> NodeVerdict {
        let key = Key::new(request.key.namespace(), request.access.name);
        match (request.subresource, request.verb) {
            // Its watch may start again after the Placement has gone.
            (None, Verb::Get | Verb::List | Verb::Watch) | (Some(Subresource::Status), Verb::Patch) => {
                NodeVerdict::only_if(nodes::placement_on(state, request.host, &key).is_some())
            }
            _ => NodeVerdict::Deny,
        }
    }

    /// A node must not be able to draw others' traffic to where it likes.
    fn authorise_write(&self, state: &State, write: &Write<'_>) -> Result<(), String> {
        let status =
            PodStatus::deserialize(&write.object["status"]).map_err(|error| format!("status: {error}"))?;
        let Some(host) = nodes::host_of(write) else { return Ok(()) };
        if write.object["spec"]["nodeName"] != host {
            return Err(format!("it is not placed on {host}"));
        }
        let found = state.table(&Names::of::<Host>()).get(&Key::new("", host));
        let subnet = found.and_then(|host| host.parsed::<Host>()?.spec.subnet);
        match status.pod_ip {
            Some(address) if !subnet.is_some_and(|subnet| subnet.contains(&address)) => {
                Err(format!("{address} is not in the subnet of {host}"))
            }
            _ => Ok(()),
        }
    }

    fn guard(&self, txn: Txn, state: &State, change: &mut Change<'_>) -> Result<Txn> {
        if change.stored.is_some() {
            return Ok(txn);
        }
        let txn = txn.check(layout::object_key(&Names::of::<Machine>(), change.key), None);
        let txn = policy::enforce_on_pods(txn, state, change, "/spec")?;
        inherit_from_account(txn, state, change)
    }

    fn guard_eviction(&self, txn: Txn, state: &State, pod: &Object) -> Result<Txn> {
        disruptions::allow_eviction(txn, state, pod)
    }
}

/// The default one may not have been made yet in a new namespace.
fn inherit_from_account(txn: Txn, state: &State, change: &mut Change<'_>) -> Result<Txn> {
    let accounts = &Names::of::<ServiceAccount>();
    let spec = &mut change.object["spec"];
    let name = spec["serviceAccountName"].as_str().unwrap_or_default();
    let Some(account) = state.get(accounts, &Key::new(change.key.namespace(), name)) else {
        if name == DEFAULT_ACCOUNT {
            return Ok(txn);
        }
        let why = format_args!(
            "its ServiceAccount {name} does not exist in the namespace {}",
            change.key.namespace()
        );
        return Err(ApiError::forbidden(change.kind, change.key.name(), why));
    };
    let settings = account.value();
    for field in ["imagePullSecrets", "automountServiceAccountToken"] {
        if let Some(value) = settings.get(field) {
            defaults::set(&mut spec[field], value.clone());
        }
    }
    Ok(unchanged(txn, accounts, &account))
}
