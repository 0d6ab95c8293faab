//! Schedulers racing for capacity, and Hosts that fill up, fall silent or go.

use std::collections::{HashMap, HashSet};

use hearth_testbed::isolated;
use hearth_types::Placement;
use hearth_types::placement::Load;
use serde_json::{Value, json};

use crate::apps::MACHINES;
use crate::harness::{Api, Cluster, Controllers, Store, until};

const HOSTS: &str = "/apis/hearth.dev/v1/hosts";
const PLACEMENTS: &str = "/apis/hearth.dev/v1/namespaces/default/placements";

crate::on_both_stores!(racing_schedulers_never_oversubscribe_a_host_and_place_each_machine_once);

/// A Host with no agent behind it.
pub fn add_host(api: &Api, name: &str, cpu: &str, memory: &str) {
    api.send("POST", HOSTS, json!({"metadata": {"name": name}}));
    let ready = json!({"type": "Ready", "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let status = json!({"capacity": {"cpu": cpu, "memory": memory, "disk": "1Ti"}, "isolations": ["Container"], "conditions": [ready]});
    api.write("PATCH", &format!("{HOSTS}/{name}/status"), json!({"status": status}));
}

/// The Host of `hearth up`. Its agent looks for a VMM once it is ready, and then writes its status again.
pub fn settled_host(api: &Api) -> Value {
    let host = || api.get(&format!("{HOSTS}/host-1"));
    until("it has looked for a VMM", host, |host| host["status"]["vmm"]["name"] != "Checking")
}

fn machine(name: &str, cpu: &str, memory: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {"image": "host", "command": ["true"], "resources": {"cpu": cpu, "memory": memory}}})
}

fn racing_schedulers_never_oversubscribe_a_host_and_place_each_machine_once(store: Store) {
    // Each server has a scheduler of its own, and more join until there are four.
    let first = Cluster::server(store);
    let second = (store == Store::Etcd).then(|| first.second_server());
    let servers = [&first, second.as_ref().unwrap_or(&first), &first];
    let joining = &servers[..if second.is_some() { 2 } else { 3 }];
    let _schedulers: Vec<Controllers> =
        joining.iter().map(|server| Controllers::start(&server.kubeconfig())).collect();

    let apis = servers.map(Cluster::api);
    for index in 0..200 {
        let size = [("100m", "64Mi"), ("250m", "128Mi"), ("50m", "256Mi")][index % 3];
        apis[index % 2].write("POST", MACHINES, machine(&format!("m{index}"), size.0, size.1));
    }
    let start = apis[0].version();
    // Hosts come one by one, so that all four want the same room for the same Machines. Adding one
    // that exists only marks it ready again, since nothing renews its Lease.
    let add_hosts = || (0..48).for_each(|index| add_host(&apis[index % 2], &format!("h{index}"), "1", "1Gi"));
    add_hosts();
    let placed = || {
        let placed = apis[1].items(PLACEMENTS).len();
        if placed < 200 {
            add_hosts();
        }
        placed
    };
    until("every Machine is placed", placed, |placed| *placed == 200);

    let mut loads = HashMap::<String, Load>::new();
    let mut machines = HashSet::new();
    for event in apis[0].history(PLACEMENTS, start) {
        assert_eq!(event["type"], "ADDED");
        let spec = serde_json::from_value::<Placement>(event["object"].clone()).unwrap().spec;
        assert!(machines.insert(spec.machine_uid), "placed twice: {event}");
        let load = loads.entry(spec.host).or_default();
        *load = *load + Load::of(&spec.claim);
        assert!(load.cpu <= 1000 && load.memory <= 1 << 30, "oversubscribed: {event}");
    }
    assert_eq!(machines.len(), 200);
    let subnets: HashSet<String> =
        apis[0].items(HOSTS).iter().map(|host| host["spec"]["subnet"].to_string()).collect();
    assert_eq!(subnets.len(), apis[0].items(HOSTS).len());
    let metrics = apis.map(|api| api.get("/metrics").to_string()).concat();
    assert!(
        metrics.contains(r#"verb=\"create\",resource=\"placements\",result=\"refused\""#),
        "no scheduler ever lost a race"
    );
}

#[test]
fn claims_that_race_through_two_servers_cannot_overfill_a_host() {
    isolated(|| {
        let first = Cluster::server(Store::Etcd);
        let second = first.second_server();
        let apis = [first.api(), second.api()];
        add_host(&apis[0], "small", "1", "1Gi");
        // No scheduler will place these, so the only claims are ours, for different Machines at once.
        let claims = (0..24).map(|index| {
            let mut machine = machine(&format!("m{index}"), "10m", "256Mi");
            machine["spec"]["hostSelector"] = json!({"nowhere": "true"});
            let machine = apis[0].write("POST", MACHINES, machine);
            let spec = json!({
                "host": "small",
            "hostUid": apis[0].get(&format!("{HOSTS}/small"))["metadata"]["uid"],
                "machineUid": machine["metadata"]["uid"],
                "machineGeneration": 1,
                "claim": machine["spec"]["resources"],
                "machine": machine["spec"],
            });
            json!({"metadata": {"name": machine["metadata"]["name"]}, "spec": spec})
        });
        let codes: Vec<u16> = std::thread::scope(|scope| {
            let claims: Vec<Value> = claims.collect();
            let racers: Vec<_> = claims
                .into_iter()
                .zip(apis.iter().cycle())
                .map(|(claim, api)| scope.spawn(|| api.send("POST", PLACEMENTS, claim).0))
                .collect();
            racers.into_iter().map(|racer| racer.join().unwrap()).collect()
        });
        let count = |wanted| codes.iter().filter(|code| **code == wanted).count();
        assert_eq!((count(201), count(409)), (4, 20));
    });
}

#[test]
fn a_machine_that_does_not_fit_says_why_and_starts_when_room_appears() {
    isolated(|| {
        let cluster = Cluster::up_with(Store::Embedded, "--memory 1Gi");
        let sized = |memory| json!({"command": ["sleep", "1000"], "resources": {"memory": memory}});
        cluster.create_machine("huge", sized("64Gi"));
        cluster.wait_for("huge", "Unplaceable");
        assert!(cluster.kubectl("get machine huge").contains("Unplaceable"));
        let told =
            |text: &String| text.contains("Warning  Unplaceable") && text.contains("none has 64Gi memory");
        until("describe says why", || cluster.kubectl("describe machine huge"), told);

        // One that has finished holds no memory.
        cluster.run("finished", json!({"command": ["true"], "resources": {"memory": "1Gi"}}));
        cluster.create_machine("first", sized("768Mi"));
        cluster.wait_for("first", "Running");
        cluster.create_machine("second", sized("768Mi"));
        assert_eq!(cluster.wait_for("second", "Unplaceable")["conditions"][1]["status"], "True");
        cluster.kubectl("delete machine first huge");
        cluster.wait_for("second", "Running");
    });
}

#[test]
fn a_silent_host_gets_no_machines_and_a_live_one_stays_ready() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let api = cluster.api();
        let live = settled_host(&api);
        let host = || api.get(&format!("{HOSTS}/silent"));
        assert_eq!([&live["status"]["os"], &live["spec"]["subnet"]], ["linux", "10.214.0.0/21"]);
        add_host(&api, "silent", "1", "1Gi");
        until("it is marked", host, |host| host["status"]["conditions"][0]["reason"] == "Unreachable");
        assert_eq!(api.get(&format!("{HOSTS}/host-1")), live);

        // The silent one would be the tighter fit.
        cluster.shell("job", "true");
        cluster.create_machine("stayer", json!({"command": ["sleep", "1000"]}));
        cluster.wait_for("stayer", "Running");
        cluster.kubectl("delete host host-1");
        cluster.wait_for("stayer", "HostDeleted");
        until(
            "it is stopped",
            || cluster.kubectl("get events"),
            |events| events.contains("stopped default/stayer"),
        );
        assert!(cluster.disk_of("stayer").join("disk.ext4").exists());
        until(
            "it has registered again",
            || api.get(&format!("{HOSTS}/host-1")),
            |host| host["status"]["conditions"][0]["status"] == "True",
        );
        cluster.shell("next-job", "true");
    });
}
