//! One tenant does its worst, while another works.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use hearth_testbed::{eventually, isolated, output};
use serde_json::json;

use super::disks::{assert_filled, fill, on_small_disk};
use super::egress::{PRIVATE, lan_and_internet, probe};
use super::hearth_as;
use crate::deploy::{assert_says, project};
use crate::harness::{Cluster, http_get, object, until};
use crate::network::{OUR_SIDE, OUTSIDE, OUTSIDE_LINK_LOCAL};

const SHOP: &str = "http://web.shop.localhost:7080/index.html";

/// Forks until it cannot, and holds what it has got.
const FORK_BOMB: &str = r#"
import os, time
try:
    while os.posix_spawn("/usr/bin/sleep", ["sleep", "1000"], {}): pass
except OSError as error:
    print(error.strerror, flush=True)
time.sleep(1000)
"#;

fn deploy(user: &Path, page: &str) -> Result<String, String> {
    let folder = project(&[
        ("tinyaws.build", "base: host\nstart: exec busybox httpd -f -p $PORT\n"),
        ("index.html", page),
    ]);
    output(hearth_as(user, "deploy --port 8080").current_dir(folder))
}

/// Something that the good tenant does over and over.
#[derive(Default)]
struct Routine {
    rounds: AtomicUsize,
    is_over: AtomicBool,
}

impl Routine {
    /// Gives the failures.
    fn repeat(&self, work: impl Fn(usize) -> Result<String, String>) -> Vec<String> {
        let mut failures = Vec::new();
        while !self.is_over.load(Relaxed) {
            failures.extend(work(self.rounds.load(Relaxed)).err());
            self.rounds.fetch_add(1, Relaxed);
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        failures
    }

    /// Waits until one whole round has run after now.
    fn go_on(&self) {
        for _ in 0..2 {
            let before = self.rounds.load(Relaxed);
            until("the other tenant gets on", || self.rounds.load(Relaxed), |rounds| *rounds > before);
        }
    }
}

/// Ends the routines, also when the test fails.
struct Ending<'a>(&'a [Routine]);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        for routine in self.0 {
            routine.is_over.store(true, Relaxed);
        }
    }
}

#[test]
fn a_tenant_that_uses_up_all_it_can_causes_another_not_one_failure() {
    isolated(|| {
        let _outside = lan_and_internet();
        let (_disk, cluster) = on_small_disk("2G", "--max-requests 16 --disk 100Gi");
        let shop = cluster.create_tenant("shop");
        cluster.create_tenant("evil");
        deploy(&shop, "version 0").unwrap();
        eventually("it serves", || http_get(SHOP));
        cluster.create_sandbox("shop/box", json!({"network": {"ingress": "Namespace"}}));

        let routines: [Routine; 3] = Default::default();
        let [requests, execs, deploys] = &routines;
        let failures = std::thread::scope(|scope| {
            let workers = [
                scope.spawn(|| requests.repeat(|_| http_get(SHOP))),
                scope.spawn(|| {
                    execs.repeat(|_| {
                        output(
                            hearth_as(&shop, "exec box -- sh -ec")
                                .arg("head -c 1M /dev/zero >/file; sync /file"),
                        )
                    })
                }),
                scope.spawn(|| deploys.repeat(|round| deploy(&shop, &format!("version {}", round + 1)))),
            ];
            let ending = Ending(&routines);
            let flood = attack(&cluster);
            routines.iter().for_each(Routine::go_on);
            drop(ending);
            let failures = workers.map(|worker| worker.join().unwrap()).concat();
            for mut request in flood {
                request.kill().unwrap();
                request.wait().unwrap();
            }
            failures
        });
        assert_eq!(failures, [""; 0]);
        assert_eq!(http_get(SHOP).unwrap(), format!("version {}", deploys.rounds.load(Relaxed)));
        assert_eq!(
            cluster.kubectl("get machines -n shop -o jsonpath={..restarts}").replace(['0', ' '], ""),
            ""
        );
    });
}

/// Each attack meets its limit, and is then kept up. Gives the requests that are held open.
fn attack(cluster: &Cluster) -> Vec<Child> {
    let mut volume = object("Volume", "data", json!({"size": "100Mi"}));
    volume["metadata"]["namespace"] = json!("evil");
    cluster.apply(volume);
    let resources = json!({"cpu": "250m", "memory": "128Mi", "disk": "200Mi"});
    cluster.create_sandbox(
        "evil/box",
        json!({"resources": resources, "volumes": [{"name": "data", "path": "/data"}]}),
    );
    let evil = "box -n evil";
    assert_filled(&cluster.exec(evil, &fill("/data/big")), 100);

    let neighbour = cluster.kubectl("get machine box -n shop -o jsonpath={.status.address}");
    let ours = [format!("{OUR_SIDE}:7443"), "10.214.0.1:7443".into(), "10.214.0.1:7080".into(), neighbour];
    let closed = Vec::from_iter(ours.iter().map(String::as_str).chain(PRIVATE).chain([OUTSIDE_LINK_LOCAL]));
    assert_eq!([probe(cluster, evil, &[OUTSIDE]), probe(cluster, evil, &closed)], ["+", "---------"]);

    assert!(cluster.try_exec(evil, "python3 -c 'b\"x\" * (1 << 30)'").is_err());
    assert_filled(&cluster.exec(evil, &fill("/big")), 200);
    let keep_up = "while :; do cat /dev/zero >>/big; python3 -c 'b\"x\" * (1 << 30)'; done 2>&-";
    cluster.create_machine(
        "evil/hog",
        json!({"command": ["sh", "-c", keep_up], "resources": resources, "restart": "Always"}),
    );
    cluster.create_machine(
        "evil/bomb",
        json!({"command": ["python3", "-c", FORK_BOMB], "resources": {"cpu": "500m"}}),
    );
    let bomb = until(
        "it can fork no more",
        || cluster.try_hearth("logs bomb -n evil").unwrap_or_default(),
        |log| !log.is_empty(),
    );
    assert_says(&bomb, &["temporarily unavailable"]);
    flood(cluster)
}

/// With several accounts, which have one share between them.
fn flood(cluster: &Cluster) -> Vec<Child> {
    let accounts = ["a", "b"].map(|name| {
        cluster.kubectl(&format!("create serviceaccount {name} -n evil"));
        cluster.kubectl(&format!(
            "create rolebinding {name} -n evil --clusterrole edit --serviceaccount evil:{name}"
        ));
        let mut api = cluster.api();
        api.token = cluster.kubectl(&format!("create token {name} -n evil")).trim().into();
        api
    });
    let maps = "/api/v1/namespaces/evil/configmaps";
    let ours = "/apis/hearth.dev/v1/namespaces/evil";
    let kinds = [
        ("POST", maps.to_owned(), 10),
        ("PUT", format!("{ours}/images/a/blobs/sha256:{}", "0".repeat(64)), 4),
        ("GET", format!("{maps}?watch=true"), 85),
        ("GET", format!("{ours}/machines/bomb/log?follow=true"), 85),
    ];
    let mut held = Vec::new();
    for (method, path, count) in kinds {
        let start = |index: usize| -> Command {
            let mut curl = accounts[index % 2].curl(method, &path);
            curl.args(["--max-time", "1000"]).args(if method == "GET" {
                &[][..]
            } else {
                &["--upload-file", "-"]
            });
            curl
        };
        let hold = |index| {
            start(index).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
        };
        held.extend((0..count).map(hold));
        let one_more = || {
            // The last try may have had a place when the others asked for it.
            held.push(hold(0));
            output(accounts[0].curl(method, &path).args(["--max-time", "2"])).unwrap_or_else(|said| said)
        };
        until(&format!("its share of {path} is used up"), one_more, |answer| {
            answer.contains("TooManyRequests")
        });
    }
    held
}
