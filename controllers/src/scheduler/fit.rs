//! Chooses a Host for a Machine, or says why there is none.

use std::collections::HashSet;
use std::sync::Arc;

use hearth_types::placement::Load;
use hearth_types::{Host, Machine, Outcome, Reason};
use kube::ResourceExt;

use super::resolve::Resolved;
use super::view::{View, app_of};

/// The best of the Hosts that suit it.
pub fn choose(view: &View, machine: &Machine, resolved: &Resolved) -> Result<String, Outcome> {
    let wanted = Load::of(&(&resolved.spec.resources).into()) + resolved.volumes.new;
    let best =
        |suits: &dyn Fn(&str) -> bool| view.rooms.best(wanted, app_of(&machine.metadata).as_ref(), suits);
    // Most Machines suit the best of all, and then the others need no closer look. A platform is a choice among them all.
    if let Some(host) = best(&|_| true).filter(|_| resolved.platform.is_none())
        && resolved.failed_on.is_empty()
        && suitable(view, view.hosts.get(host).into_iter().map(Arc::as_ref), wanted, resolved).is_ok()
    {
        return Ok(host.into());
    }
    let hosts = suitable(view, view.hosts.values().map(Arc::as_ref), wanted, resolved)?;
    let names: HashSet<&str> = hosts.iter().filter_map(|host| host.metadata.name.as_deref()).collect();
    let is_untried =
        |name: &str| names.contains(name) && !resolved.failed_on.iter().any(|failed| failed == name);
    Ok(best(&is_untried).or_else(|| best(&|name| names.contains(name))).unwrap_or_default().into())
}

/// Those of `hosts` that could take it now.
///
/// A refusal never quotes what is free, which changes all the time and would rewrite the status as often.
fn suitable<'a>(
    view: &View,
    hosts: impl Iterator<Item = &'a Host>,
    wanted: Load,
    Resolved { spec, only_on, volumes, platform, .. }: &Resolved,
) -> Result<Vec<&'a Host>, Outcome> {
    let isolation = spec.isolation.unwrap_or_default();
    let pin = volumes
        .home
        .as_ref()
        .map(|(volume, host)| format!("only {host} has its Volume {volume}, so "))
        .unwrap_or_default();
    let wait = |message: String| Outcome::reconciling(Reason::Unplaceable, format!("{pin}{message}"));
    let stall = |message: String| Outcome::stalled(Reason::Unplaceable, format!("{pin}{message}"));

    let is_home = |host: &&Host| volumes.home.as_ref().is_none_or(|(_, home)| *home == host.name_any());
    let reported = hosts.filter(|host| host.capacity().memory > 0).filter(is_home).collect();
    let hosts =
        narrow(reported, |_| true, |_| wait("no host has joined yet; start one with `hearth up`".into()))?;
    let hosts = narrow(
        hosts,
        |host| host.offers(isolation),
        |hosts| {
            if hosts.iter().any(|host| host.is_checking_vmm()) {
                wait("a host is finding out whether it can run microVMs".into())
            } else {
                stall(format!(
                    "no host offers the isolation {isolation:?}; `hearth doctor` on a host says why"
                ))
            }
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
    let runs_its_memory = |host: &Host| match (&host.status, platform) {
        (Some(status), Some(saved)) => hearth_types::platform::can_restore(&status.vmm.platform, saved),
        _ => false,
    };
    let hosts = narrow(hosts.clone(), runs_its_memory, |_| wait(String::new())).unwrap_or(hosts);
    let hosts = narrow(
        hosts,
        |host| !host.spec.unschedulable,
        |_| wait("every host that suits it is drained; `hearth drain HOST --undo` takes that back".into()),
    )?;
    let hosts = narrow(hosts, Host::is_ready, |_| {
        wait("no host that suits it is ready; see `kubectl get hosts`".into())
    })?;
    let hosts = narrow(
        hosts,
        |host| !host.has_disk_pressure(),
        |_| {
            wait(
                "the disk of every host that suits it is nearly full; it is placed as soon as one has room"
                    .into(),
            )
        },
    )?;
    let has_snapshot = |host: &Host| only_on.as_ref().is_none_or(|name| *name == host.name_any());
    let hosts = narrow(hosts, has_snapshot, |_| wait("its Snapshot is on its way to the blob store".into()))?;
    let room = |host: &Host| view.rooms.free(&host.name_any());
    narrow(
        hosts,
        |host| wanted.fits_in(room(host)),
        |hosts| {
            let lacks = shortages(wanted, hosts.iter().map(|host| room(host)));
            wait(format!("no host has {lacks} free; it is placed as soon as one has"))
        },
    )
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
