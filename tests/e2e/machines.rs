//! A Machine's life: its writes, its inputs, its ends, and how each kind of trouble shows.

use hearth_testbed::{Daemon, isolated};
use serde_json::{Value, json};

use crate::apps::{MACHINES, deploy_hello};
use crate::harness::{Api, Cluster, Store, until};
use crate::scheduling::settled_host;

crate::in_both_isolations!(
    core: [],
    slow: [
        a_missing_secret_shows_and_the_machine_starts_once_it_is_there,
        each_way_of_ending_is_named,
        on_failure_restarts_until_the_command_succeeds,
        a_server_on_localhost_alone_is_told_so,
        deletion_signals_first_and_kills_after_the_grace_period,
        the_log_keeps_its_end_within_a_bound,
    ],
);

const EVENTS: &str = "/api/v1/events";
const LEASES: &str = "/apis/coordination.k8s.io/v1/leases";

crate::on_both_stores!(a_machine_is_ready_after_three_writes);

pub fn version(event: &Value) -> u64 {
    event["object"]["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

/// The revisions of the store after `start`, up to now, that wrote neither an Event nor a Lease.
pub fn other_writes(api: &Api, start: u64) -> Vec<u64> {
    let end = api.version();
    let aside: Vec<u64> = [EVENTS, LEASES]
        .iter()
        .flat_map(|path| api.history(path, start))
        .map(|event| version(&event))
        .collect();
    (start + 1..=end).filter(|revision| !aside.contains(revision)).collect()
}

fn a_machine_is_ready_after_three_writes(store: Store) {
    let cluster = Cluster::up(store);
    let api = cluster.api();
    // The agent and the controllers make their own first writes after Hearth is ready.
    settled_host(&api);
    cluster.create_sandbox("first", json!({}));
    // A start that takes a second is also reported as Starting, so on a busy computer it can take another try.
    let attempt = || {
        let start = api.version();
        let spec = json!({"image": "host", "command": ["sleep", "1000"]});
        let created =
            api.write("POST", MACHINES, json!({"metadata": {"generateName": "box-"}, "spec": spec}));
        let name = created["metadata"]["name"].as_str().unwrap();
        cluster.kubectl(&format!("wait --for=condition=Ready machine/{name} --timeout=60s"));
        let steps = [MACHINES, "/apis/hearth.dev/v1/placements"].map(|path| api.history(path, start));
        (other_writes(&api, start), steps)
    };
    let (writes, [machine, placement]) = until("a start is quick", attempt, |(_, [machine, _])| {
        machine.iter().all(|event| event["object"]["status"]["phase"] != "Starting")
    });
    assert_eq!(writes, [&machine[0], &placement[0], &machine[1]].map(version));
    assert_eq!(machine[1]["object"]["status"]["phase"], "Running");
}

#[test]
fn a_settled_cluster_writes_only_leases() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        deploy_hello(&cluster);
        cluster.create_machine("huge", json!({"command": ["true"], "resources": {"memory": "1Pi"}}));
        cluster.create_machine("stuck", json!({"image": "127.0.0.1:1/nothing:1"}));
        cluster.wait_for("stuck", "ImagePullFailed");
        // The scheduler and the agent each write theirs in their own time.
        until(
            "its Events are in",
            || cluster.kubectl("get events --field-selector involvedObject.name=stuck"),
            |events| events.contains("Placed") && events.contains("FailedToStart"),
        );

        let api = cluster.api();
        let start = api.version();
        let renewals: Vec<u64> = api
            .watch(LEASES, &format!("resourceVersion={start}"))
            .take(3)
            .map(|event| version(&event))
            .collect();
        assert_eq!(renewals, [start + 1, start + 2, start + 3]);
    });
}

fn a_missing_secret_shows_and_the_machine_starts_once_it_is_there() {
    let cluster = Cluster::up(Store::Embedded);
    let mut spec = json!({
        "command": ["sh", "-c", "echo $KEY $APP_mode $WHO $(cat /etc/keys/api) | tr a-z A-Z; stat -f -c %T /etc/keys; stat -c '%a %U' /etc/keys/api"],
        "user": "nobody",
        "envFrom": [{"prefix": "APP_", "configMapRef": {"name": "settings"}}, {"secretRef": {"name": "absent", "optional": true}}],
        "files": [{"path": "/etc/keys", "secret": "keys", "mode": 0o400}],
    });
    spec["env"] = json!([
        {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "api"}}},
        {"name": "WHO", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
    ]);
    cluster.create_machine("job", spec);
    cluster.wait_for("job", "SecretNotFound");
    assert!(cluster.kubectl("get machine job").contains("SecretNotFound"));
    let told =
        |text: &String| text.contains("FailedToStart") && text.contains("the Secret keys does not exist");
    until("describe says why", || cluster.kubectl("describe machine job"), told);

    cluster.kubectl("create secret generic keys --from-literal=other=x");
    until(
        "the key is missed",
        || cluster.kubectl("get machine job -o wide"),
        |row| row.contains("has no key api"),
    );
    cluster.kubectl(r#"patch secret keys -p {"stringData":{"api":"hunter2"}}"#);
    cluster.wait_for("job", "ConfigMapNotFound");
    cluster.kubectl("create configmap settings --from-literal=mode=test");
    cluster.wait_for("job", "Succeeded");
    assert_eq!(cluster.hearth("logs job"), "HUNTER2 TEST JOB HUNTER2\ntmpfs\n400 nobody\n");

    until(
        "its host has cleared its run away",
        || cluster.disks()[0].join("run").exists(),
        |is_there| !is_there,
    );
    // No file may hold the value, in the clear or in base64.
    let search = ["grep", "-rlE", "hunter2|aHVudGVyMg", "--devices=skip", cluster.data.to_str().unwrap()];
    assert_eq!(
        hearth_testbed::output(std::process::Command::new(search[0]).args(&search[1..])),
        Err(String::new())
    );
}

fn each_way_of_ending_is_named() {
    let cluster = Cluster::up(Store::Embedded);
    let shell = |script: &str| json!({"command": ["sh", "-c", script]});
    let hung = json!({"exec": {"command": ["false"]}, "failureThreshold": 1});
    let cases = [
        ("three", shell("exit 3"), "Failed", 3, "exited with 3"),
        ("signalled", shell("kill -SEGV $$$$"), "Failed", 139, "ended by SIGSEGV"),
        ("typo", json!({"command": ["pyhton3"]}), "CommandNotFound", 127, r#"no command "pyhton3""#),
        (
            "one-word",
            json!({"command": ["sleep 10"]}),
            "CommandNotFound",
            127,
            "each argument as its own item",
        ),
        ("folder", json!({"command": ["/etc"]}), "CannotStart", 126, "Permission denied"),
        ("stranger", json!({"command": ["true"], "user": "ada"}), "CannotStart", 126, r#"no user "ada""#),
        (
            "hung",
            json!({"command": ["sleep", "1000"], "liveness": hung}),
            "Unhealthy",
            143,
            "liveness probe failed",
        ),
    ];
    for (name, spec, reason, code, words) in cases {
        cluster.create_machine(name, spec);
        let status = cluster.wait_for(name, reason);
        assert_eq!((&status["phase"], &status["exitCode"]), (&json!("Failed"), &json!(code)), "{name}");
        assert!(cluster.kubectl(&format!("get machine {name}")).contains(reason));
        assert!(cluster.kubectl(&format!("describe machine {name}")).contains(words), "{status:#}");
    }
    assert_eq!(cluster.wait_for("signalled", "Failed")["signal"], "SIGSEGV");
}

fn on_failure_restarts_until_the_command_succeeds() {
    let cluster = Cluster::up(Store::Embedded);
    let script = "sleep 1000 & echo try >> /tries; pgrep -cx sleep >/dev/null; test $(wc -l < /tries) = 3 && pgrep -xc 'sleep|sh'";
    let log = cluster.run("flaky", json!({"command": ["sh", "-c", script], "restart": "OnFailure"}));
    assert_eq!(log, "2\n", "what earlier runs left behind must be gone");
    assert_eq!(cluster.wait_for("flaky", "Succeeded")["restarts"], 2);
}

fn a_server_on_localhost_alone_is_told_so() {
    let cluster = Cluster::up(Store::Embedded);
    cluster.create_machine(
        "shy",
        json!({"command": ["python3", "-m", "http.server", "--bind", "127.0.0.1"], "port": 8000}),
    );
    until(
        "it is told",
        || cluster.kubectl("get machine shy -o wide"),
        |row| row.contains("open on localhost only"),
    );
}

fn deletion_signals_first_and_kills_after_the_grace_period() {
    let cluster = Cluster::up(Store::Embedded);
    let stubborn = "trap 'echo told to stop' TERM; echo started; while :; do sleep 0.1; done";
    cluster.create_machine("stubborn", json!({"command": ["sh", "-c", stubborn], "gracePeriod": "2s"}));
    cluster.wait_for("stubborn", "Running");
    let mut follower = Daemon::spawn(&mut cluster.hearth_command("logs --follow stubborn"));
    follower
        .wait_until("it follows", |follower| follower.printed().contains("started").then_some(()).ok_or(()));
    cluster.kubectl("delete machine stubborn");
    assert!(follower.wait().success());
    assert_eq!(follower.printed(), "started\ntold to stop\n");
}

fn the_log_keeps_its_end_within_a_bound() {
    let cluster = Cluster::up(Store::Embedded);
    let log = cluster.shell("chatty", "seq 3000000; echo last >&2");
    assert!((4 << 20..=8 << 20).contains(&(log.len() + (8 << 10))), "{}", log.len());
    let numbers: Vec<u32> = log.lines().skip(1).map_while(|line| line.parse().ok()).collect();
    assert!(numbers.windows(2).all(|pair| pair[0] + 1 == pair[1]));
    assert_eq!(cluster.hearth("logs chatty --tail 2"), "3000000\nlast\n");
}
