//! Chooses the Host for a transfer that names none.

use std::sync::Arc;

use hearth_types::placement::Load;
use hearth_types::transfer::{self, Source, Transfer};
use hearth_types::{Host, Placement, Volume};
use kube::ResourceExt;

/// An App, a Machine or a Pod that names the Volume.
pub struct User {
    /// All that it names.
    pub volumes: Vec<String>,
    pub selects: Box<dyn Fn(&Host) -> bool + Send + Sync>,
}

#[derive(Default)]
pub struct Surroundings {
    pub hosts: Vec<Arc<Host>>,
    pub placements: Vec<Arc<Placement>>,
    pub volumes: Vec<Arc<Volume>>,
    pub users: Vec<User>,
}

/// The Host that it is going to, or else the one that it is on.
fn bound_for(volume: &Volume) -> Option<&str> {
    match volume.transfer() {
        Some(transfer) => transfer.request.host.as_deref(),
        None => volume.host(),
    }
}

/// It goes where its users' other Volumes are, or else stays where it is, or else goes where there is most memory.
pub fn choose(volume: &Volume, transfer: &Transfer, surroundings: &Surroundings) -> Result<String, String> {
    let Surroundings { hosts, placements, volumes, users } = surroundings;
    let is_sibling = |other: &&Arc<Volume>| {
        other.namespace() == volume.namespace()
            && other.name_any() != volume.name_any()
            && users.iter().any(|user| user.volumes.contains(&other.name_any()))
    };
    let near = Vec::from_iter(volumes.iter().filter(is_sibling).filter_map(|sibling| bound_for(sibling)));
    let uid = volume.uid().unwrap_or_default();
    let holders = placements.iter().filter(|placement| placement.spec.volumes.contains(&uid));
    let followers = holders.fold(Load::default(), |sum, placement| sum + Load::of(&placement.spec.claim));

    let mut obstacles = Vec::new();
    let mut suitable = Vec::new();
    for host in hosts {
        let name = host.name_any();
        let is_home = volume.host() == Some(name.as_str());
        if is_home && transfer.request.source == Source::Move {
            continue;
        }
        let mut judged = Host::clone(host);
        // A drain is no reason to part it from the others.
        judged.spec.unschedulable &= !is_home;
        let free = free_room(host, surroundings);
        let obstacle = if let Some(obstacle) = transfer::obstacle(&judged, transfer.isolation) {
            obstacle
        } else if !users.iter().all(|user| (user.selects)(host)) {
            "is not selected by what uses the Volume"
        } else if !is_home && !volume.load().fits_in(free) {
            "has too little disk unreserved"
        } else {
            let has_room = (volume.load() + followers).fits_in(free);
            suitable.push((near.contains(&name.as_str()), is_home, has_room, free.memory, name));
            continue;
        };
        obstacles.push(format!("{name} {obstacle}"));
    }
    obstacles.sort();
    match suitable.into_iter().max() {
        Some((.., name)) => Ok(name),
        None if obstacles.is_empty() => Err("there is no other Host".into()),
        None => Err(format!("no Host can take it: {}", obstacles[..obstacles.len().min(5)].join("; "))),
    }
}

fn free_room(host: &Host, surroundings: &Surroundings) -> Load {
    let name = host.name_any();
    let placed = surroundings.placements.iter().filter(|placement| placement.spec.host == name);
    let stored = surroundings
        .volumes
        .iter()
        .filter(|volume| [volume.host(), bound_for(volume)].contains(&Some(&name)));
    let loads =
        placed.map(|placement| Load::of(&placement.spec.claim)).chain(stored.map(|volume| volume.load()));
    loads.fold(host.capacity(), |room, load| room - load)
}

#[cfg(test)]
mod tests {
    use hearth_types::transfer::Request;
    use hearth_types::{Outcome, Reason, clock};
    use serde_json::{Value, json};

    use super::*;

    fn host(name: &str, memory: &str, disk: &str) -> Arc<Host> {
        let status = json!({
            "capacity": {"cpu": "4", "memory": memory, "disk": disk},
            "isolations": ["Container"],
            "copiesVolumes": name != "old",
            "conditions": Outcome::ready(Reason::Ready, "").conditions(&[], 1, clock::now()),
        });
        let host = json!({"metadata": {"name": name}, "spec": {"subnet": "10.0.0.0/21"}, "status": status});
        Arc::new(serde_json::from_value(host).unwrap())
    }

    fn volume(name: &str, status: Value) -> Volume {
        serde_json::from_value(json!({"metadata": {"name": name}, "spec": {"size": "2Gi"}, "status": status}))
            .unwrap()
    }

    fn chosen(source: Source, surroundings: &Surroundings) -> Result<String, String> {
        let transfer = Transfer { request: Request { source, ..Default::default() }, ..Default::default() };
        choose(&volume("data", json!({"host": "a"})), &transfer, surroundings)
    }

    #[test]
    fn a_restore_stays_and_a_move_follows_its_siblings_or_else_the_room() {
        let hosts = vec![host("a", "1Gi", "9Gi"), host("b", "2Gi", "9Gi"), host("c", "4Gi", "9Gi")];
        let mut surroundings = Surroundings { hosts, ..Default::default() };
        assert_eq!(chosen(Source::Backup, &surroundings).unwrap(), "a");
        assert_eq!(chosen(Source::Move, &surroundings).unwrap(), "c");
        let leaving = json!({"host": "a", "transfer": {"request": {"source": "Move", "host": "b"}}});
        surroundings.volumes.push(volume("logs", leaving).into());
        surroundings
            .users
            .push(User { volumes: vec!["data".into(), "logs".into()], selects: Box::new(|_| true) });
        assert_eq!(chosen(Source::Move, &surroundings).unwrap(), "b");
    }

    #[test]
    fn it_goes_to_no_host_that_is_too_old_too_full_or_not_selected() {
        let hosts = vec![host("old", "8Gi", "9Gi"), host("small", "8Gi", "1Gi"), host("far", "8Gi", "9Gi")];
        let users = vec![User { volumes: Vec::new(), selects: Box::new(|host| host.name_any() != "far") }];
        let why = chosen(Source::Move, &Surroundings { hosts, users, ..Default::default() }).unwrap_err();
        for words in ["old runs a release", "small has too little disk", "far is not selected"] {
            assert!(why.contains(words), "{why}");
        }
    }
}
