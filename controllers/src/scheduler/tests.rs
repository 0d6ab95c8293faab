use hearth_client::watch::Change;
use hearth_types::condition::Standing;
use hearth_types::placement::Load;
use hearth_types::{Host, Machine, Outcome, Reason};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::act::placement;
use super::fit;
use super::plan::{Step, next_step};
use super::resolve::resolve;
use super::view::View;
use crate::framework::Key;

fn host(name: &str, cpu: u32, memory: &str) -> Host {
    let conditions = Outcome::ready(Reason::Ready, "").conditions(&[], 1, Timestamp::UNIX_EPOCH);
    let capacity = json!({"cpu": cpu, "memory": memory, "disk": "1Ti"});
    serde_json::from_value(json!({
        "metadata": {"name": name, "labels": {"name": name}},
        "spec": {"subnet": "10.214.0.0/21"},
        "status": {"capacity": capacity, "isolations": ["Container"], "conditions": conditions},
    }))
    .unwrap()
}

fn machine(name: &str, spec: Value) -> Machine {
    let metadata = json!({"name": name, "namespace": "default", "uid": format!("uid-{name}")});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

fn sized(name: &str, memory: &str) -> Machine {
    machine(name, json!({"resources": {"memory": memory}}))
}

fn view_of(hosts: Vec<Host>) -> View {
    let mut view = View::default();
    view.see_host(Change::Reset(hosts.into_iter().map(Into::into).collect()));
    view
}

fn place(view: &mut View, machine: &Machine) -> Result<String, Outcome> {
    let host = fit::choose(view, machine, &resolve(view, machine)?)?;
    view.see_machine(Change::Put(machine.clone().into()));
    view.assume(&placement(machine, resolve(view, machine)?, &view.hosts[&host]));
    Ok(host)
}

#[test]
fn the_tightest_fit_leaves_the_large_host_for_a_large_machine() {
    let mut view = view_of(vec![host("large", 8, "16Gi"), host("small", 2, "2Gi")]);
    assert_eq!(place(&mut view, &sized("a", "1Gi")).unwrap(), "small");
    assert_eq!(place(&mut view, &sized("b", "1Gi")).unwrap(), "small");
    assert_eq!(place(&mut view, &sized("c", "16Gi")).unwrap(), "large");
}

#[test]
fn replicas_spread_before_they_pack() {
    let mut view = view_of(vec![host("a", 2, "2Gi"), host("b", 8, "16Gi")]);
    let mut chosen = Vec::new();
    for index in 0..4 {
        let mut replica = sized(&format!("web-{index}"), "256Mi");
        replica.metadata.labels = Some([("hearth.dev/app".into(), "web".into())].into());
        chosen.push(place(&mut view, &replica).unwrap());
    }
    assert_eq!(chosen, ["a", "b", "a", "b"]);
}

#[test]
fn a_refusal_names_its_cause_and_stalls_only_if_waiting_cannot_help() {
    let mut view = view_of(vec![host("a", 2, "2Gi")]);
    place(&mut view, &sized("filler", "2Gi")).unwrap();
    let cases = [
        (json!({"isolation": "MicroVM"}), Standing::Stalled, "isolation MicroVM"),
        (json!({"hostSelector": {"name": "b"}}), Standing::Stalled, "hostSelector"),
        (json!({"resources": {"cpu": 3}}), Standing::Stalled, "none has 3 CPU"),
        (json!({}), Standing::Reconciling, "no host has 256Mi memory free"),
    ];
    for (spec, standing, words) in cases {
        let outcome = place(&mut view, &machine("m", spec)).unwrap_err();
        assert!(outcome.standing == standing && outcome.message.contains(words), "{outcome:?}");
    }
}

#[test]
fn a_waiting_machine_is_looked_at_when_room_appears() {
    let mut view = view_of(vec![host("a", 2, "2Gi")]);
    let first = sized("first", "2Gi");
    let second = sized("second", "1Gi");
    let mut held = placement(&first, resolve(&view, &first).unwrap(), &view.hosts["a"]);
    held.metadata.uid = Some("held".into());
    view.see_placement(Change::Put(held.clone().into()));
    view.see_machine(Change::Put(second.clone().into()));
    let key = Key::of(&second.metadata);
    assert!(matches!(next_step(&view, &key), Step::Explain { .. }));

    assert!(view.see_placement(Change::Gone(held.into())).contains(&key));
    assert!(matches!(next_step(&view, &key), Step::Place { host, .. } if host == "a"));
}

#[test]
fn a_machine_that_has_run_is_never_placed_again() {
    let mut view = view_of(vec![host("a", 2, "2Gi")]);
    for status in [json!({"phase": "Running"}), json!({"phase": "Failed"}), json!({"host": "b"})] {
        let ran = Machine { status: serde_json::from_value(status).unwrap(), ..sized("ran", "1Gi") };
        let keys = view.see_machine(Change::Put(ran.into()));
        assert_eq!(next_step(&view, &keys[0]), Step::Rest);
    }
}

#[test]
fn a_machine_is_recalled_only_if_it_has_never_run_and_an_untried_host_would_take_it() {
    let step = |hosts: &str, failed_on: &str, restarts: u32| {
        let mut view = view_of(hosts.split(',').map(|name| host(name, 2, "2Gi")).collect());
        let mut machine = sized("m", "1Gi");
        view.assume(&placement(&machine, resolve(&view, &machine).unwrap(), &view.hosts["a"]));
        let conditions =
            Outcome::reconciling(Reason::StartFailed, "").conditions(&[], 1, Timestamp::UNIX_EPOCH);
        let status = json!({"phase": "Starting", "host": "a", "restarts": restarts, "observedGeneration": 1, "conditions": conditions});
        machine.status = serde_json::from_value(status).unwrap();
        machine.metadata.generation = Some(1);
        machine.metadata.annotations = Some([("hearth.dev/failed-on".into(), failed_on.into())].into());
        let keys = view.see_machine(Change::Put(machine.into()));
        match next_step(&view, &keys[0]) {
            Step::Recall { failed_on, .. } => Some(failed_on.join(",")),
            _ => None,
        }
    };
    assert_eq!(step("a,b,c", "b", 0).as_deref(), Some("b,a"));
    assert_eq!(step("a,b,c", "b", 1), None);
    assert_eq!(step("a,b", "b", 0), None);
    assert_eq!(step("a,b,c,d,e", "b,c,d", 0), None);
}

#[test]
fn a_machine_is_refused_exactly_when_no_host_has_room() {
    let mut random = fastrand::Rng::with_seed(5);
    let hosts: Vec<Host> = (0..6)
        .map(|n| host(&format!("h{n}"), random.u32(1..9), &format!("{}Gi", random.u32(1..9))))
        .collect();
    let mut view = view_of(hosts.clone());
    let mut rooms: Vec<Load> = hosts.iter().map(Host::capacity).collect();
    for index in 0..200 {
        let resources =
            json!({"cpu": format!("{}m", random.u32(1..900)), "memory": format!("{}Mi", random.u32(8..900))});
        let next = machine(&format!("m{index}"), json!({"resources": resources}));
        let wanted = Load::of(&(&next.spec.resources).into());
        match place(&mut view, &next) {
            Ok(name) => {
                let room = &mut rooms[name[1..].parse::<usize>().unwrap()];
                assert!(wanted.fits_in(*room));
                *room = *room - wanted;
            }
            Err(_) => assert!(rooms.iter().all(|room| !wanted.fits_in(*room))),
        }
    }
}
