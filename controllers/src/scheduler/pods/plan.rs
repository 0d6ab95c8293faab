//! Decides the next step for one Pod and its Placement.

use std::sync::Arc;

use hearth_types::kubernetes::claim::volume_name;
use hearth_types::kubernetes::pod::SCHEDULED;
use hearth_types::kubernetes::{Condition, Pod, condition};
use hearth_types::labels::{HAS_VOLUMES, MACHINE_FINALIZER};
use hearth_types::machine::Mount;
use hearth_types::restored::restored_at;
use hearth_types::{MachineSpec, Placement, PlacementSpec, Reason, Volume};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;

use super::{Pods, fit};
use crate::framework::Key;
use crate::scheduler::view::View;
use crate::services::slices::is_sent_connections;

pub enum Step {
    Rest,
    Place {
        pod: Arc<Pod>,
        placement: Box<Placement>,
    },
    /// Say in the Pod's status why it has no host.
    Explain {
        pod: Arc<Pod>,
        condition: Condition,
    },
    /// It is deleted, and a Service still sends it connections.
    AwaitEndpoints,
    /// Delete the Placement, which tells its host to stop the Pod.
    Withdraw {
        placement: ObjectMeta,
        was_endpoint: bool,
    },
    /// The same, once the server confirms that its Pod is gone.
    WithdrawIfOrphaned {
        placement: ObjectMeta,
        pod_uid: String,
    },
    /// Give back all that a Pod which has finished had reserved. It keeps its logs.
    LowerClaim(ObjectMeta),
    /// Let a deleted Pod go, once the server confirms that it has no Placement.
    Release(Arc<Pod>),
    /// Mark a Pod as failed, once the server confirms that it has lost its Placement.
    Fail(Arc<Pod>),
    /// Give up the Placement, once the server confirms that its Host is gone.
    Abandon,
}

pub fn next_step(pods: &Pods, view: &View, key: &Key) -> Step {
    let pod = pods.all.get(key);
    let Some(claim) = view.claims.get(key) else {
        return pod.map_or(Step::Rest, |pod| without_placement(pods, view, pod));
    };
    let placement = ObjectMeta { namespace: Some(key.namespace.clone()), ..key.with_uid(&claim.uid) };
    let load = claim.load;
    match pod.filter(|pod| pod.metadata.uid.as_ref() == Some(&claim.machine_uid)) {
        _ if !view.has_host_of(claim) => Step::Abandon,
        _ if claim.is_deleting => Step::Rest,
        None => Step::WithdrawIfOrphaned { placement, pod_uid: claim.machine_uid.clone() },
        Some(pod) if pod.is_deleting() => match is_sent_connections(&pods.slices, &pod) {
            Some(true) => Step::AwaitEndpoints,
            listed => Step::Withdraw { placement, was_endpoint: listed.is_some() && pod.is_ready() },
        },
        Some(pod)
            if pod.is_finished() && (load.cpu + load.memory + load.disk > 0 || !claim.volumes.is_empty()) =>
        {
            Step::LowerClaim(placement)
        }
        Some(_) => Step::Rest,
    }
}

fn without_placement(pods: &Pods, view: &View, pod: Arc<Pod>) -> Step {
    if pod.is_deleting() && pod.finalizers().iter().any(|held| held == MACHINE_FINALIZER) {
        return Step::Release(pod);
    }
    if !pod.waits_for_host() {
        return if pod.is_active() { Step::Fail(pod) } else { Step::Rest };
    }
    let (reason, message) = if !pod.spec.scheduling_gates.is_empty() {
        ("SchedulingGated", "it waits until its schedulingGates are removed".to_owned())
    } else if restored_at(&pod.metadata).is_some() {
        (
            Reason::MayHaveRun.as_str(),
            "it was waiting when the backup was taken, and may have run since; create it again to run it"
                .into(),
        )
    } else {
        match placement(pods, view, &pod) {
            Ok(placement) => return Step::Place { pod, placement: placement.into() },
            Err(why) => ("Unschedulable", why),
        }
    };
    let is_said =
        condition::find(&pod.status.conditions, SCHEDULED).is_some_and(|said| said.message == message);
    if is_said {
        Step::Rest
    } else {
        Step::Explain { pod, condition: Condition::new(SCHEDULED, false).because(reason, message) }
    }
}

fn volumes(pods: &Pods, view: &View, pod: &Pod) -> Result<Vec<Arc<Volume>>, String> {
    let namespace = pod.namespace().unwrap_or_default();
    let mut volumes = Vec::new();
    for name in pod.spec.claim_names() {
        let claim = pods
            .claims
            .get(&Key::new(&namespace, name))
            .ok_or_else(|| format!("persistentvolumeclaim {name:?} not found"))?;
        if claim.metadata.deletion_timestamp.is_some() {
            return Err(format!("persistentvolumeclaim {name:?} is being deleted"));
        }
        let volume = view.volumes.get(&Key::new(&namespace, &volume_name(name)));
        let volume = volume.filter(|volume| volume.metadata.deletion_timestamp.is_none());
        let volume = volume.ok_or_else(|| format!("persistentvolumeclaim {name:?} has no Volume yet"))?;
        if let Some(withheld) = volume.withheld() {
            return Err(withheld.message);
        }
        if let Some(loss) = volume.loss(volume.host().and_then(|host| view.hosts.get(host)).map(Arc::as_ref))
        {
            return Err(loss.message);
        }
        let isolation = pod.spec.isolation();
        if let Some(made_for) = volume
            .status
            .as_ref()
            .and_then(|status| status.isolation)
            .filter(|made_for| *made_for != isolation)
        {
            return Err(format!("the Volume {} was made for a {made_for:?}", volume.name_any()));
        }
        if let Some((holder, _)) = view.holder(volume) {
            return Err(format!("{holder} has the Volume {}, and cannot share it", volume.name_any()));
        }
        volumes.push(volume.clone());
    }
    Ok(volumes)
}

fn placement(pods: &Pods, view: &View, pod: &Pod) -> Result<Placement, String> {
    let volumes = volumes(pods, view, pod)?;
    let exclusive = Vec::from_iter(view.exclusive_pods.iter().filter_map(|key| pods.all.get(key)));
    let host = fit::choose(view, pod, &volumes, &exclusive)?;
    let mounts = volumes.iter().map(|volume| Mount {
        name: volume.name_any(),
        path: format!("/{}", volume.name_any()),
        ..Default::default()
    });
    Ok(Placement {
        metadata: ObjectMeta {
            name: pod.metadata.name.clone(),
            namespace: pod.namespace(),
            labels: (!volumes.is_empty()).then(|| [(HAS_VOLUMES.into(), "true".into())].into()),
            ..Default::default()
        },
        spec: PlacementSpec {
            pod: true,
            host: host.name_any(),
            host_uid: host.uid().unwrap_or_default(),
            machine_uid: pod.uid().unwrap_or_default(),
            claim: pod.spec.requests(),
            allowed: pods.policies.allowed(pod),
            machine: MachineSpec {
                volumes: mounts.collect(),
                isolation: Some(pod.spec.isolation()),
                ..Default::default()
            },
            volumes: volumes.iter().filter_map(|volume| volume.uid()).collect(),
            ..Default::default()
        },
    })
}
