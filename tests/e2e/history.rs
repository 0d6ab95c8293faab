//! Records what writers and watchers saw while the server was killed and its history compacted, and checks each promise against that.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{scope, sleep};
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Caller, Cluster, Store, until};

crate::on_both_stores!(no_acknowledged_write_is_lost_and_no_watch_skips_or_repeats);

const MAPS: &str = "/api/v1/namespaces/default/configmaps";
const SHARED: [&str; 3] = ["a", "b", "c"];
const KILLS: usize = 3;

/// One version of one object. Each write of a shared object raises its count by one, and leaves its own mark.
#[derive(Clone, Debug, PartialEq)]
struct Version {
    revision: u64,
    name: String,
    count: u64,
    mark: String,
}

impl Version {
    fn of(object: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let metadata = &object["metadata"];
        let data = &object["data"];
        Self {
            revision: text(&metadata["resourceVersion"]).parse().unwrap(),
            name: text(&metadata["name"]),
            count: text(&data["count"]).parse().unwrap(),
            mark: text(&data["mark"]),
        }
    }
}

#[derive(Default)]
struct Run {
    is_over: AtomicBool,
    writes: AtomicUsize,
    /// Watches that were told to list again although their server had lived on.
    compacted: AtomicUsize,
}

#[derive(Default)]
struct Written {
    acknowledged: Vec<Version>,
    /// Whether the deletion was acknowledged.
    deleted: BTreeMap<String, bool>,
}

/// A list, and the events that followed it through any number of connections.
struct Stretch {
    revision: u64,
    listed: Vec<Version>,
    events: Vec<(String, Version)>,
}

fn object(name: &str, count: u64, mark: &str) -> Value {
    json!({"metadata": {"name": name}, "data": {"count": count.to_string(), "mark": mark}})
}

/// `None` if there was no answer, or a refusal.
fn attempt(caller: &Caller, method: &str, path: &str, body: impl ToString) -> Option<Value> {
    let answer = caller.try_send(method, path, "json", body);
    if answer.is_none() {
        sleep(Duration::from_millis(10));
    }
    answer.filter(|(code, _)| *code < 300).map(|(_, answer)| answer)
}

fn write(kubeconfig: &Path, seed: u64, run: &Run) -> Written {
    let caller = Caller::new(kubeconfig);
    let mut random = fastrand::Rng::with_seed(seed);
    let mut written = Written::default();
    for mark in (0..).map(|number| format!("w{seed}-{number}")).take_while(|_| !run.is_over.load(Relaxed)) {
        let stored = if random.u8(..4) == 0 {
            attempt(&caller, "POST", MAPS, object(&mark, 0, &mark)).inspect(|_| {
                if random.bool() {
                    written.deleted.insert(
                        mark.clone(),
                        attempt(&caller, "DELETE", &format!("{MAPS}/{mark}"), "").is_some(),
                    );
                }
            })
        } else {
            let path = format!("{MAPS}/{}", SHARED[random.usize(..SHARED.len())]);
            let Some(read) = attempt(&caller, "GET", &path, "").as_ref().map(Version::of) else { continue };
            assert!(
                written
                    .acknowledged
                    .iter()
                    .rfind(|own| own.name == read.name)
                    .is_none_or(|own| own.revision <= read.revision),
                "a stale read"
            );
            let mut next = object(&read.name, read.count + 1, &mark);
            next["metadata"]["resourceVersion"] = read.revision.to_string().into();
            attempt(&caller, "PUT", &path, next)
        };
        run.writes.fetch_add(stored.iter().len(), Relaxed);
        written.acknowledged.extend(stored.as_ref().map(Version::of));
    }
    written
}

/// With a `pause` after each list, it falls behind the history that is kept.
fn watch(kubeconfig: &Path, pause: Duration, run: &Run) -> Vec<Stretch> {
    let caller = Caller::new(kubeconfig);
    let mut stretches = Vec::new();
    while !run.is_over.load(Relaxed) {
        let Some(list) = attempt(&caller, "GET", MAPS, "") else { continue };
        let revision = list["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap();
        let mut stretch = Stretch {
            revision,
            listed: list["items"].as_array().unwrap().iter().map(Version::of).collect(),
            events: Vec::new(),
        };
        sleep(pause);
        'stretch: while !run.is_over.load(Relaxed) {
            let cursor = stretch.events.last().map_or(revision, |(_, last)| last.revision);
            for event in caller.watch(&format!("{MAPS}?watch=true&timeoutSeconds=1&resourceVersion={cursor}"))
            {
                if event["type"] == "ERROR" {
                    assert_eq!(event["object"]["code"], 410);
                    run.compacted.fetch_add(usize::from(!pause.is_zero()), Relaxed);
                    break 'stretch;
                }
                stretch.events.push((event["type"].as_str().unwrap().into(), Version::of(&event["object"])));
            }
            sleep(Duration::from_millis(10));
        }
        stretches.push(stretch);
    }
    stretches
}

fn no_acknowledged_write_is_lost_and_no_watch_skips_or_repeats(store: Store) {
    let mut cluster = Cluster::server_with(store, "--keep-history 1s");
    let run = &Run::default();
    let api = cluster.api();
    let kubeconfig = &cluster.file(std::fs::read(cluster.kubeconfig()).unwrap());
    for name in SHARED.iter() {
        api.write("POST", MAPS, object(name, 0, ""));
    }
    let (written, stretches): (Vec<Written>, Vec<Stretch>) = scope(|scope| {
        let writers = [1, 2, 3, 4].map(|seed| scope.spawn(move || write(kubeconfig, seed, run)));
        let watchers = [0, 0, 2500]
            .map(|pause| scope.spawn(move || watch(kubeconfig, Duration::from_millis(pause), run)));
        let faults = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            until("a watcher has been compacted away", || run.compacted.load(Relaxed), |count| *count > 0);
            for kill in 0..=KILLS {
                let before = run.writes.load(Relaxed);
                until("writes flow", || run.writes.load(Relaxed), |count| *count > before + 100);
                if kill < KILLS {
                    cluster.kill();
                    for etcd in cluster.etcd.iter_mut().filter(|_| kill == 1) {
                        etcd.restart();
                    }
                    cluster.start();
                }
            }
        }));
        run.is_over.store(true, Relaxed);
        faults.unwrap();
        (
            writers.map(|writer| writer.join().unwrap()).into(),
            watchers.into_iter().flat_map(|watcher| watcher.join().unwrap()).collect(),
        )
    });

    let last = BTreeMap::from_iter(
        api.items(MAPS).iter().map(Version::of).map(|version| (version.name.clone(), version)),
    );
    let acknowledged = Vec::from_iter(written.iter().flat_map(|written| &written.acknowledged));
    let mut counts = BTreeSet::new();
    for version in &acknowledged {
        assert!(
            counts.insert((&version.name, version.count)),
            "two writes replaced the same version: {version:?}"
        );
        match (written.iter().find_map(|written| written.deleted.get(&version.name)), last.get(&version.name))
        {
            (Some(is_acknowledged), left) => {
                assert!(!is_acknowledged || left.is_none(), "{version:?} came back")
            }
            (None, left) => assert!(
                left.is_some_and(|left| left == *version || left.count > version.count),
                "{version:?} was lost"
            ),
        }
    }
    for Stretch { revision, listed, events } in &stretches {
        let mut known = BTreeMap::from_iter(listed.iter().map(|version| (&version.name, version.count)));
        let mut cursor = *revision;
        for (sort, version) in events {
            assert!(
                std::mem::replace(&mut cursor, version.revision) < version.revision,
                "{version:?} is out of order"
            );
            match sort.as_str() {
                "DELETED" => assert_eq!(known.remove(&version.name), Some(version.count)),
                _ => assert_eq!(
                    known.insert(&version.name, version.count),
                    version.count.checked_sub(1),
                    "{sort} {version:?}"
                ),
            }
        }
        for version in
            acknowledged.iter().filter(|version| (revision + 1..=cursor).contains(&version.revision))
        {
            assert!(events.iter().any(|(_, seen)| seen == *version), "a watch missed {version:?}");
        }
    }
    assert!(stretches.iter().map(|stretch| stretch.events.len()).sum::<usize>() > acknowledged.len());
}

#[test]
fn a_watch_of_one_name_misses_nothing_and_outlasts_the_history_of_others() {
    hearth_testbed::isolated(|| {
        let cluster = Cluster::server_with(Store::Embedded, "--keep-history 1s");
        let api = cluster.api();
        api.write("POST", MAPS, object("ours", 0, ""));
        let start = api.version();
        let mut ours = api.watch(MAPS, "fieldSelector=metadata.name%3Dours");
        assert_eq!(ours.next().unwrap()["type"], "ADDED");
        api.write("POST", MAPS, object("other", 0, ""));
        let replay = || api.history(MAPS, start);
        until("that write is forgotten", replay, |events| events[0]["type"] == "ERROR");

        let paths = ["ours", "other"].map(|name| format!("{MAPS}/{name}"));
        let change = |step: usize| {
            let written = api.write("PATCH", &paths[step % 2], json!({"data": {"step": step.to_string()}}));
            written["metadata"]["resourceVersion"].clone()
        };
        let written = Vec::from_iter((0..20).map(change));
        for version in written.iter().step_by(2) {
            assert_eq!(ours.next().unwrap()["object"]["metadata"]["resourceVersion"], *version);
        }
        api.write("DELETE", &paths[0], "");
        assert_eq!(ours.next().unwrap()["type"], "DELETED");
    });
}
