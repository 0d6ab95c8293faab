//! All that can be known of a plan before anything is changed.

use anyhow::{Result, bail};
use hearth_compose::{Plan, Unit, marks};
use hearth_manifests::{Change, Declared, Origin, rehearse};
use hearth_types::kubernetes::Service;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, json};

use super::source::invalid;
use super::stack::{Stack, Stored, service_of};
use crate::output::Coded;

pub fn declared(stack: &Stack, unit: &Unit, object: &Value) -> Result<Declared> {
    Declared::new(
        Origin { file: unit.file.clone(), line: unit.line },
        object.clone(),
        &stack.cluster.namespace,
        &stack.kinds,
    )
}

/// The project's namespace, if that has to be created. Someone who may not see it is taken to have it.
pub async fn missing_namespace(stack: &Stack, plan: &Plan) -> Result<Option<Declared>> {
    let name = &stack.cluster.namespace;
    match (Api::<Namespace>::all(stack.cluster.client.clone()).get_opt(name).await, plan.units.first()) {
        (Ok(None), Some(first)) => declared(
            stack,
            first,
            &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}),
        )
        .map(Some),
        (Err(error), _) if !is_forbidden(&error) => Err(error.into()),
        _ => Ok(None),
    }
}

fn is_forbidden(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 403)
}

/// Has the server try every object, and refuses to change one that is another's.
pub async fn rehearse_all(stack: &Stack, plan: &Plan) -> Result<Vec<(Declared, Change)>> {
    for (kind, name, missing) in plan.units.iter().flat_map(|unit| &unit.externals) {
        if stack.api_of(stack.kinds.of("v1", kind)?).get_metadata_opt(name).await?.is_none() {
            return Err(invalid(missing.clone()));
        }
    }
    let mut objects = Vec::from_iter(missing_namespace(stack, plan).await?);
    for (unit, object) in plan.objects() {
        let declared = declared(stack, unit, object)?;
        if let Some(found) = stack.api_of(&declared.kind).get_metadata_opt(&declared.name).await? {
            let needed =
                format!("{}: services.{}: it needs {}", declared.origin, unit.service, declared.label());
            if found.metadata.deletion_timestamp.is_some() && declared.kind.holds_data() {
                bail!(Coded("terminating", format!("{needed}, which is still being deleted")));
            }
            let is_ours = found.labels().get(marks::PROJECT) == Some(&marks::label(&stack.project));
            Stored { kind: declared.kind.clone(), metadata: found.metadata.clone() }.require_unsynced()?;
            // A claim with no project may be one that was restored for it.
            if !is_ours && (!declared.kind.holds_data() || found.labels().contains_key(marks::PROJECT)) {
                bail!(Coded(
                    "already_exists",
                    format!(
                        "{needed}, and one of that name is not this project's; choose another namespace with -n"
                    )
                ));
            }
        }
        objects.push(declared);
    }
    let changes = rehearse(&stack.cluster.client, &mut objects).await?;
    Ok(objects.into_iter().zip(changes).collect())
}

/// Refuses a port of the hosts that another Service will keep. Says whether one passes between two of the project's.
pub async fn ports(stack: &Stack, plan: &Plan, is_leaving: impl Fn(&str) -> bool) -> Result<bool> {
    let all = match Api::<Service>::all(stack.cluster.client.clone()).list(&ListParams::default()).await {
        Err(error) if is_forbidden(&error) => stack.list().await?,
        listed => listed?.items,
    };
    let mut is_handed_over = false;
    for (unit, object) in
        plan.objects().into_iter().filter(|(_, object)| object["spec"]["type"] == "LoadBalancer")
    {
        for port in object["spec"]["ports"].as_array().into_iter().flatten() {
            let protocol = hearth_types::kubernetes::Protocol::deserialize(&port["protocol"])?;
            let has_it = |other: &&Service| {
                other.is_balanced()
                    && other
                        .spec
                        .ports
                        .iter()
                        .any(|theirs| port["port"] == theirs.port && theirs.protocol == protocol)
            };
            let Some(holder) = all.iter().find(has_it) else { continue };
            let namespace = holder.namespace().unwrap_or_default();
            let service = service_of(&holder.metadata);
            let is_ours = namespace == stack.cluster.namespace
                && holder.labels().get(marks::PROJECT) == Some(&marks::label(&stack.project));
            if !is_ours
                || !(is_leaving(service)
                    || plan.units.iter().any(|unit| marks::label(&unit.service) == service))
            {
                let place = format!("{}:{}: services.{}.ports", unit.file, unit.line, unit.service);
                bail!(Coded(
                    "invalid",
                    format!(
                        "{place}: {} is taken by the Service {namespace}/{}",
                        port["port"],
                        holder.name_any()
                    )
                ));
            }
            is_handed_over |= object["metadata"]["name"] != holder.name_any();
        }
    }
    Ok(is_handed_over)
}
