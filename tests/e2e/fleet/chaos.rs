//! Seeded faults under seeded work. `HEARTH_TEST_CHAOS=SEED,SECONDS` runs another or a longer one.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::net::TcpListener;
use std::path::Path;
use std::sync::mpsc;
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use fastrand::Rng;
use hearth_testbed::isolated;
use serde_json::{Value, json};

use super::computer::TESTER;
use super::rig::{Fleet, OURS, web};
use crate::harness::{Caller, machine_folders, object, until};

/// Each host has 1 CPU, and each Machine takes a tenth of that. The work asks for more than there is.
const ROOM: usize = 10;
const MOST_MACHINES: usize = 26;

/// What the cluster has acknowledged, and what is in doubt because it gave no answer.
#[derive(Default)]
struct Promises {
    alive: BTreeSet<String>,
    in_doubt: BTreeSet<String>,
    writes: usize,
}

fn work(kubeconfig: &Path, mut random: Rng, end: Instant) -> Promises {
    let api = Caller::new(kubeconfig);
    let mut promises = Promises::default();
    let send = |method, path: &str, body: Value| {
        api.try_send(
            method,
            &format!("{OURS}/{path}"),
            if method == "PATCH" { "merge-patch+json" } else { "json" },
            body,
        )
        .filter(|(code, _)| *code < 300)
    };
    for name in (0..).map(|number| format!("m{number}")).take_while(|_| Instant::now() < end) {
        let answer = match random
            .choice(promises.alive.clone())
            .filter(|_| random.usize(..MOST_MACHINES) < promises.alive.len())
        {
            _ if random.u8(..5) == 0 => {
                send("PATCH", "apps/web", json!({"spec": {"replicas": random.u8(1..14)}}))
            }
            Some(name) => {
                promises.alive.remove(&name);
                send("DELETE", &format!("machines/{name}"), json!({}))
                    .or_else(|| (promises.in_doubt.insert(name), None).1)
            }
            None => {
                let script =
                    format!("timeout 5 bash -c 'echo {name} >/dev/tcp/{TESTER}/9999' & exec sleep 9999");
                let spec = json!({"image": "host", "command": ["sh", "-c", script], "gracePeriod": "1s", "resources": {"memory": "32Mi", "disk": "16Mi"}});
                let created = send("POST", "machines", object("Machine", &name, spec));
                if created.is_some() { &mut promises.alive } else { &mut promises.in_doubt }.insert(name);
                created
            }
        };
        promises.writes += usize::from(answer.is_some());
        if let Some((200, list)) = api.try_send("GET", &format!("{OURS}/placements"), "json", "") {
            let mut load = BTreeMap::new();
            for placement in list["items"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|placement| placement["spec"]["claim"]["cpu"] != "0")
            {
                *load.entry(placement["spec"]["host"].to_string()).or_insert(0) += 1;
            }
            assert!(load.values().all(|count| *count <= ROOM), "a host is oversubscribed: {load:?}");
        }
        sleep(Duration::from_millis(random.u64(..200)));
    }
    promises
}

/// One fault, and its mending.
fn strike(fleet: &mut Fleet, random: &mut Rng, end: Instant) {
    let index = random.usize(..3);
    let fault = random.u8(..9);
    // Some last long enough for a host to be taken for lost.
    let length = Duration::from_millis(if random.u8(..6) == 0 { 22_000 } else { random.u64(..4000) })
        .min(end.saturating_duration_since(Instant::now()));
    println!("fault {fault} on {index} for {length:?}");
    match fault {
        0 => fleet.etcd[index].kill(),
        1 => fleet.servers[index].kill(),
        2 | 3 => fleet.nodes[index].agent.kill(),
        4 => fleet.nodes[index].gateway.kill(),
        5 => fleet.control[index].cut_off(),
        6 => fleet.nodes[index].computer.cut_off(),
        7 => fleet.servers.iter_mut().for_each(|server| (server.restart(), sleep(length / 6)).1),
        _ => fleet.nodes.iter_mut().for_each(|node| (node.agent.restart(), sleep(length / 6)).1),
    }
    sleep(if fault < 7 { length } else { length / 2 });
    heal(fleet);
}

fn heal(fleet: &mut Fleet) {
    for computer in fleet.control.iter().chain(fleet.nodes.iter().map(|node| &node.computer)) {
        computer.reconnect();
    }
    let on_nodes = fleet.nodes.iter_mut().flat_map(|node| [&mut node.agent, &mut node.gateway]);
    for program in on_nodes.chain(&mut fleet.etcd).chain(&mut fleet.servers) {
        program.revive();
    }
}

#[test]
fn after_kills_partitions_and_restarts_the_fleet_has_lost_and_doubled_and_leaked_nothing() {
    isolated(|| {
        let asked = std::env::var("HEARTH_TEST_CHAOS").unwrap_or("1,25".into());
        let [seed, seconds] =
            asked.split(',').map(|number| number.parse().unwrap()).collect::<Vec<u64>>()[..]
        else {
            panic!("SEED,SECONDS")
        };
        let mut fleet = Fleet::start_with("", "--vmm none --cpu 1");
        let mut random = Rng::with_seed(seed);
        let listener = TcpListener::bind((TESTER, 9999)).unwrap();
        let (started, starts) = mpsc::channel();
        spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let started = started.clone();
                let mut name = String::new();
                spawn(move || stream.read_to_string(&mut name).map(|_| started.send(name)));
            }
        });
        fleet.create("App", "web", web(3));

        let kubeconfig = fleet.kubeconfig.clone();
        let end = Instant::now() + Duration::from_secs(seconds);
        let work_seed = random.fork();
        let worker = spawn(move || work(&kubeconfig, work_seed, end));
        while Instant::now() < end {
            strike(&mut fleet, &mut random, end);
            sleep(Duration::from_millis(random.u64(..1500)));
        }
        let Promises { alive, in_doubt, writes } = worker.join().unwrap();
        until(
            "every server is up",
            || {
                (
                    heal(&mut fleet),
                    fleet.servers.iter().all(|server| server.log().contains("API server is at")),
                )
                    .1
            },
            |are_up| *are_up,
        );
        for name in &in_doubt {
            fleet.hearth(&format!("delete machine {name} --ignore-not-found --wait=false"));
        }
        fleet.patch("apps/web", json!({"spec": {"replicas": 3 * ROOM - MOST_MACHINES}}));
        fleet.wait_for("apps", "web", "Running");
        let phases = || {
            let bare = fleet.items(&format!("{OURS}/machines?labelSelector=!hearth.dev/app"));
            BTreeMap::from_iter(bare.iter().map(|machine| {
                (
                    machine["metadata"]["name"].as_str().unwrap().to_owned(),
                    machine["status"]["conditions"][0]["reason"].to_string(),
                )
            }))
        };
        until("just what was promised runs", phases, |phases| {
            phases.keys().eq(&alive) && phases.values().all(|reason| reason == "\"Running\"")
        });
        let links = || fleet.nodes.iter().map(|node| node.machine_links()).sum::<usize>();
        until("the hosts run nothing else", links, |links| *links == alive.len() + 3 * ROOM - MOST_MACHINES);

        let starts = Vec::from_iter(starts.try_iter().filter(|name| !name.is_empty()));
        println!("{writes} writes, {} starts, {} in doubt", starts.len(), in_doubt.len());
        assert!(
            starts.len() > 5 && starts.len() == BTreeSet::from_iter(&starts).len(),
            "one was started twice: {starts:?}"
        );
        fleet.hearth("delete app web");
        fleet.hearth("delete machines --all");
        until(
            "nothing is left on any host",
            || Vec::from_iter(fleet.nodes.iter().flat_map(|node| machine_folders(&node.data))),
            Vec::is_empty,
        );
        assert_eq!(links(), 0);
    });
}
