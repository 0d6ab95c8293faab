//! Chooses a Host for a Machine, or says why there is none.

use hearth_types::placement::Load;
use hearth_types::{Host, Machine, Outcome};
use kube::ResourceExt;

use super::plan::Resolved;
use super::view::View;

const UNPLACEABLE: &str = "Unplaceable";

/// The Host with the fewest replicas of the same App and, among those, the least room left over.
///
/// A refusal never quotes what is free, which changes all the time and would rewrite the status as often.
pub fn choose(
    view: &View,
    machine: &Machine,
    Resolved { spec, only_on, volumes, platform, .. }: &Resolved,
) -> Result<String, Outcome> {
    let (wanted, isolation) =
        (Load::of(&(&spec.resources).into()) + volumes.new, spec.isolation.unwrap_or_default());
    let pin = volumes
        .home
        .as_ref()
        .map(|(volume, host)| format!("only {host} has its Volume {volume}, so "))
        .unwrap_or_default();
    let wait = |message: String| Outcome::reconciling(UNPLACEABLE, format!("{pin}{message}"));
    let stall = |message: String| Outcome::stalled(UNPLACEABLE, format!("{pin}{message}"));

    let is_home = |host: &&Host| volumes.home.as_ref().is_none_or(|(_, home)| *home == host.name_any());
    let reported = view.hosts.values().filter(|host| host.capacity().memory > 0).filter(is_home).collect();
    let hosts =
        narrow(reported, |_| true, |_| wait("no host has joined yet; start one with `hearth up`".into()))?;
    let hosts = narrow(
        hosts,
        |host| host.offers(isolation),
        |hosts| match hosts.iter().any(|host| host.is_checking_vmm()) {
            true => wait("a host is finding out whether it can run microVMs".into()),
            false => stall(format!(
                "no host offers the isolation {isolation:?}; `hearth doctor` on a host says why"
            )),
        },
    )?;
    let is_selected =
        |host: &Host| spec.host_selector.iter().all(|(key, value)| host.labels().get(key) == Some(value));
    let hosts = narrow(hosts, is_selected, |_| {
        stall("no host has the labels in hostSelector; see `kubectl get hosts --show-labels`".into())
    })?;
    let hosts = narrow(
        hosts,
        |host| wanted.fits_in(host.capacity()),
        |hosts| {
            let lacks = shortages(wanted, hosts.iter().map(|host| host.capacity()));
            stall(format!(
                "it is too large for any host: none has {lacks}; ask for less, or add a larger host"
            ))
        },
    )?;
    // With no such host it goes to any, and says there that it can only boot from the disk.
    let runs_its_memory =
        |host: &Host| host.status.as_ref().map(|status| &status.vmm.platform) == platform.as_ref();
    let hosts = narrow(hosts.clone(), runs_its_memory, |_| wait(String::new())).unwrap_or(hosts);
    let hosts = narrow(
        hosts,
        |host| !host.spec.unschedulable,
        |_| wait("every host that suits it is drained; `hearth drain HOST --undo` takes that back".into()),
    )?;
    let hosts = narrow(hosts, Host::is_ready, |_| {
        wait("no host that suits it is ready; see `kubectl get hosts`".into())
    })?;
    let has_snapshot = |host: &Host| only_on.as_ref().is_none_or(|name| *name == host.name_any());
    let hosts = narrow(hosts, has_snapshot, |_| wait("its Snapshot is on its way to the blob store".into()))?;
    let room = |host: &Host| host.capacity() - view.load(&host.name_any());
    let hosts = narrow(
        hosts,
        |host| wanted.fits_in(room(host)),
        |hosts| {
            let lacks = shortages(wanted, hosts.iter().map(|host| room(host)));
            wait(format!("no host has {lacks} free; it is placed as soon as one has"))
        },
    )?;

    let slack = |host: &Host| {
        let (left, all) = (room(host) - wanted, host.capacity());
        let share = |left: u64, all: u64| (u128::from(left) << 32) / u128::from(all.max(1));
        share(left.cpu, all.cpu) + share(left.memory, all.memory)
    };
    let best = hosts.into_iter().min_by_key(|host| (view.siblings(machine, &host.name_any()), slack(host)));
    Ok(best.map(ResourceExt::name_any).unwrap_or_default())
}

/// Keeps the hosts that pass. If none does, `refuse` explains that from those that were left before.
fn narrow(
    hosts: Vec<&Host>,
    passes: impl Fn(&Host) -> bool,
    refuse: impl FnOnce(&[&Host]) -> Outcome,
) -> Result<Vec<&Host>, Outcome> {
    let kept: Vec<&Host> = hosts.iter().copied().filter(|host| passes(host)).collect();
    if kept.is_empty() { Err(refuse(&hosts)) } else { Ok(kept) }
}

fn shortages(wanted: Load, rooms: impl Iterator<Item = Load>) -> String {
    let lacks = rooms
        .filter_map(|room| wanted.shortage(room))
        .map(|(resource, amount)| format!("{amount} {resource}"));
    Vec::from_iter(lacks.collect::<std::collections::BTreeSet<_>>()).join(" and ")
}
