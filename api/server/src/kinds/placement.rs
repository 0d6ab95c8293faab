//! A Placement: the order to one Host to run one Machine, and that Machine's claim on the Host's room.

use hearth_store::Txn;
use hearth_types::kubernetes::pod::SCHEDULED;
use hearth_types::kubernetes::{Condition, Pod, condition};
use hearth_types::labels::PLACEMENT_FINALIZER;
use hearth_types::name::Verdict;
use hearth_types::placement::Load;
use hearth_types::validation::Problems;
use hearth_types::{Host, Machine, Placement, PlacementSpec, clock, name};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::admission::Admit;
use crate::admission::metadata::hold;
use crate::auth::roles::READ;
use crate::cache::{Object, State};
use crate::error::{ApiError, Result};
use crate::guards::reads::{rewritten, unchanged};
use crate::guards::{Runs, nodes, policy, volumes, zones};
use crate::layout;
use crate::names::{Key, Names};
use crate::raw::{self, Outline};
use crate::registry::{Change, NodeRequest, NodeVerdict, Resource, Rights, Strategy, Turn, Write};
use crate::verb::Verb;

pub fn resource() -> Resource {
    Resource {
        host_field: Some("spec.host"),
        claim: Some(claim),
        rights: Rights { view: &[(READ, "placements")], edit: &[], admin: &[] },
        strategy: Box::new(PlacementStrategy { runs: Runs::default() }),
        ..Resource::hearth::<Placement>()
    }
}

fn claim(placement: &Outline<'_>) -> Option<(String, Load)> {
    let spec = placement.part("spec")?;
    Some((spec.get("host")?, Load::of(&spec.get("claim")?)))
}

impl Admit for Placement {
    const NAME: fn(&str) -> Verdict = name::dns_subdomain;

    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems) {
        problems.name("spec.host", &self.spec.host, name::dns_subdomain);
        match stored {
            None if self.spec.pod => {}
            None => problems.within("spec.machine", |problems| self.spec.machine.validate(problems)),
            Some(stored) => {
                if (&self.spec.host, &self.spec.machine_uid) != (&stored.spec.host, &stored.spec.machine_uid)
                    || self.spec.zone != stored.spec.zone
                {
                    problems.forbidden("spec", "host, machineUid and zone cannot change");
                }
                if self.spec.pod != stored.spec.pod {
                    problems.forbidden("spec.pod", "cannot change");
                } else if !self.spec.pod {
                    problems.within("spec.machine", |problems| {
                        self.spec.machine.validate_change(&stored.spec.machine, problems)
                    });
                }
            }
        }
        if self.metadata.deletion_timestamp.is_none() {
            hold(&mut self.metadata, PLACEMENT_FINALIZER);
        }
    }
}

struct PlacementStrategy {
    runs: Runs,
}

impl Strategy for PlacementStrategy {
    fn authorise_node(&self, state: &State, request: &NodeRequest<'_>) -> NodeVerdict {
        match (request.subresource, request.verb) {
            (None, Verb::List | Verb::Watch) => nodes::if_selects(request, "spec.host"),
            (None, Verb::Get | Verb::Patch) => {
                NodeVerdict::hidden_unless(nodes::is_placed_here(state, request))
            }
            _ => NodeVerdict::Deny,
        }
    }

    fn authorise_write(&self, _: &State, write: &Write<'_>) -> Result<(), String> {
        let Some(host) = nodes::host_of(write) else { return Ok(()) };
        let is_own = write.object["spec"]["host"] == host;
        nodes::changes_only(write, is_own, &["/metadata/finalizers", "/spec/claim"])
    }

    fn guard(&self, txn: Txn, state: &State, change: &mut Change<'_>) -> Result<Txn> {
        note_relay_key(change);
        if change.stored.is_some() {
            if !change.changes_spec() {
                return Ok(txn);
            }
            return claim_fits(txn, state, &self.runs, change.key, change.object, change.cached)
                .map(|(txn, _)| txn);
        }
        let txn = policy::enforce(txn, state, change)?;
        let (txn, turn) = claim_fits(txn, state, &self.runs, change.key, change.object, None)?;
        change.turn = turn;
        zones::assign(txn, state, change.key, change.object)
    }
}

fn note_relay_key(change: &mut Change<'_>) {
    let spec = &mut change.object["spec"];
    if spec["machine"]["expose"].is_object() {
        let key = change.settings.seal.relay_key(spec["machineUid"].as_str().unwrap_or_default());
        spec["relayKeyDigest"] = hearth_types::Digest::of(key.as_bytes()).to_string().into();
    }
}

/// No Host is oversubscribed, and only a Machine that still waits for a host gets one.
fn claim_fits(
    txn: Txn,
    state: &State,
    runs: &Runs,
    key: &Key,
    placement: &Value,
    stored: Option<&Object>,
) -> Result<(Txn, Option<Box<dyn Turn>>)> {
    let refuse =
        |why: String| ApiError::conflict(&Names::of::<Placement>(), key.name(), &why).with_cause(&why);
    let spec = PlacementSpec::deserialize(&placement["spec"]).map_err(ApiError::internal)?;
    let wanted = Load::of(&spec.claim);
    let held = stored.and_then(|stored| stored.claim.as_ref()).map(|claim| claim.1);
    if held.is_some_and(|held| wanted.fits_in(held)) {
        return Ok((txn, None));
    }

    let hosts = &Names::of::<Host>();
    let txn = if spec.pod {
        bind_pod(txn, state, key, &spec)?
    } else {
        machine_waits(txn, state, key, &spec, stored)?
    };
    let txn = txn.ok_or_else(|| {
        refuse(format!("its {} no longer waits for a host", if spec.pod { "Pod" } else { "Machine" }))
    })?;

    let gone = || refuse(format!("the Host {} is gone", spec.host));
    let cached =
        state.get(hosts, &Key::new("", &spec.host)).filter(|host| !host.is_deleting).ok_or_else(gone)?;
    let host = cached
        .parsed::<Host>()
        .filter(|host| host.metadata.uid.as_ref() == Some(&spec.host_uid))
        .ok_or_else(gone)?;
    // A Pod may tolerate that, which the scheduler judges.
    if stored.is_none() && host.spec.unschedulable && !spec.pod {
        return Err(refuse(format!("the Host {} is drained", spec.host)));
    }
    if stored.is_none() && host.has_disk_pressure() {
        return Err(refuse(format!("the disk of the Host {} is nearly full", spec.host)));
    }
    let (txn, new_volumes) = match stored {
        None => volumes::take(txn, state, key, &spec)?,
        Some(_) => (txn, Load::default()),
    };
    let room = host.capacity() - (state.load(&spec.host) - held.unwrap_or_default());
    if let Some((resource, amount)) = (wanted + new_volumes).shortage(room) {
        return Err(refuse(format!("the Host {} does not have {amount} {resource} free", spec.host)));
    }
    let txn = unchanged(txn, hosts, &cached);
    // Who holds a Volume is judged on the cache, which a run would let lag.
    if stored.is_some() || !spec.machine.volumes.is_empty() {
        return Ok((rewritten(txn, state, &layout::host_guard(&spec.host)), None));
    }
    let (txn, ticket) = runs.enter(txn, state, &cached, room, wanted);
    Ok((txn, Some(Box::new(ticket))))
}

/// `None` if it does not.
fn machine_waits(
    txn: Txn,
    state: &State,
    key: &Key,
    spec: &PlacementSpec,
    stored: Option<&Object>,
) -> Result<Option<Txn>> {
    let machines = &Names::of::<Machine>();
    let Some(machine) = state.get(machines, key).filter(|machine| !machine.is_deleting) else {
        return Ok(None);
    };
    let typed: Machine = machine.typed()?;
    let waits = typed.metadata.uid.as_ref() == Some(&spec.machine_uid)
        && (stored.is_some() || typed.waits_for_host());
    Ok(waits.then(|| unchanged(txn, machines, &machine)))
}

/// Names the Host in the Pod, in the same transaction. `None` if the Pod has had a Placement, or is gone.
fn bind_pod(txn: Txn, state: &State, key: &Key, spec: &PlacementSpec) -> Result<Option<Txn>> {
    let pods = &Names::of::<Pod>();
    let Some(cached) = state.get(pods, key).filter(|pod| !pod.is_listed_twice) else { return Ok(None) };
    let mut pod: Pod = cached.typed()?;
    let is_meant = pod.metadata.uid.as_ref() == Some(&spec.machine_uid)
        && pod.spec.node_name.as_ref().is_none_or(|host| *host == spec.host);
    if !is_meant || !pod.waits_for_host() {
        return Ok(None);
    }
    condition::set(&mut pod.status.conditions, Condition::new(SCHEDULED, true), clock::now());
    let mut bound = cached.value();
    let change = json!({
        "metadata": {"resourceVersion": null},
        "spec": {"nodeName": spec.host},
        "status": {"conditions": pod.status.conditions},
    });
    json_patch::merge(&mut bound, &change);
    Ok(Some(unchanged(txn, pods, &cached).put(layout::object_key(pods, key), raw::encode(&bound))))
}
