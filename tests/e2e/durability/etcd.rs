//! An etcd that lags, goes back, fills up, or holds Hearth to its prefix.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use hearth_testbed::{EtcdServer, eventually, free_port, isolated, run, scratch};
use serde_json::json;

use crate::deploy::assert_says;
use crate::harness::{Cluster, Store, until};

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

/// Copies from one connection to another in the background, and shows `see` each piece first.
fn pump(from: &TcpStream, to: &TcpStream, see: impl Fn(&[u8]) + Send + 'static) {
    let [mut from, mut to] = [from, to].map(|stream| stream.try_clone().unwrap());
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            see(&buffer[..count]);
            let _ = to.write_all(&buffer[..count]);
        }
    });
}

/// Passes connections on to etcd, and holds its answers back while `gate` is locked. Gives its URL, and what is sent to etcd.
fn relay(etcd: &str, gate: Arc<Mutex<()>>) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind(("127.0.0.1", free_port())).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let etcd = etcd.trim_start_matches("http://").to_owned();
    let (sent, requests) = mpsc::channel();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(&etcd).unwrap();
            let sent = sent.clone();
            let gate = gate.clone();
            pump(&client, &server, move |bytes| drop(sent.send(String::from_utf8_lossy(bytes).into())));
            pump(&server, &client, move |_| drop(gate.lock()));
        }
    });
    (url, requests)
}

#[test]
fn a_server_that_lags_cannot_delete_a_volume_that_has_just_got_a_user() {
    isolated(|| {
        let first = Cluster::server(Store::Etcd);
        first.create("Volume", "data", json!({"size": "1Gi"}));
        first.kubectl("wait --for=condition=Ready volume/data");
        let gate = Arc::new(Mutex::new(()));
        let (url, requests) = relay(&first.etcd.as_ref().unwrap().url(), gate.clone());
        let mut lagging =
            Cluster::new(Store::Embedded, free_port(), &format!("server --no-controllers --etcd {url}"));
        run(&["cp", "-r", first.data.join("pki").to_str().unwrap(), lagging.data.to_str().unwrap()]);
        lagging.start();

        let held = gate.lock().unwrap();
        let template =
            json!({"image": "host", "command": ["true"], "volumes": [{"name": "data", "path": "/data"}]});
        first.api().write(
            "POST",
            crate::api::APPS,
            crate::harness::object("App", "db", json!({"replicas": 0, "template": template})),
        );
        let api = lagging.api();
        let deletion = thread::spawn(move || {
            api.send("DELETE", "/apis/hearth.dev/v1/namespaces/default/volumes/data", "")
        });
        requests.iter().find(|request| request.contains("volumes.hearth.dev/default/data")).unwrap();
        drop(held);
        assert_says(&deletion.join().unwrap().1.to_string(), &["the App db uses it"]);
        assert!(first.read("volumes", "data")["metadata"]["deletionTimestamp"].is_null());
    });
}

#[test]
fn an_etcd_that_went_back_is_named_and_refused_until_a_restart_takes_it_as_a_restore() {
    isolated(|| {
        let mut cluster = Cluster::server(Store::Etcd);
        let api = cluster.api();
        let data = cluster.etcd.as_ref().unwrap().data().to_str().unwrap().to_owned();
        cluster.create(
            "Task",
            "nightly",
            json!({"schedule": "0 3 1 1 *", "template": {"image": "host", "command": ["true"]}}),
        );
        // The second time, others write until it is past where it was.
        for others_writes in [0, 60] {
            cluster.etcd.as_mut().unwrap().kill();
            run(&["cp", "-a", &data, &format!("{data}.old")]);
            cluster.etcd.as_mut().unwrap().restart();
            for index in 0..20 {
                eventually("it takes writes", || {
                    cluster.try_kubectl(&format!("create configmap newer-{index}"))
                });
            }
            let seen = api.version();
            let watermark = || fs::read_to_string(cluster.data.join("store-revision")).unwrap_or_default();
            until("it has noted that", watermark, |text| {
                text.split_whitespace().nth(1).is_some_and(|noted| noted.parse::<u64>().unwrap() >= seen)
            });

            cluster.signal("STOP");
            let etcd = cluster.etcd.as_mut().unwrap();
            etcd.kill();
            run(&["sh", "-ec", "rm -r $0; mv $0.old $0", &data]);
            etcd.restart();
            for _ in 0..others_writes {
                etcd.control("put other value");
            }
            cluster.signal("CONT");
            until(
                "it is not ready",
                || api.get("/readyz").to_string(),
                |said| said.contains("etcd went back"),
            );
            until(
                "it serves nothing",
                || api.send("GET", &format!("{CONFIG_MAPS}?resourceVersion=0"), "").0,
                |code| *code == 503,
            );
            assert_says(
                &api.send("POST", CONFIG_MAPS, json!({"metadata": {"name": "after"}})).1.to_string(),
                &["etcd went back"],
            );
            until(
                "the log says so",
                || cluster.process.as_ref().unwrap().log(),
                |log| log.contains("etcd went back"),
            );

            cluster.kill();
            cluster.start();
            assert!(api.version() > seen);
            assert_eq!(api.history(CONFIG_MAPS, seen)[0]["object"]["code"], 410);
            assert!(!cluster.kubectl("get configmaps").contains("newer"));
            assert!(
                cluster.read("tasks", "nightly")["metadata"]["annotations"]["hearth.dev/restored-at"]
                    .is_string()
            );
        }
    });
}

#[test]
fn an_etcd_over_its_quota_is_named_in_answers_readyz_and_the_log() {
    isolated(|| {
        let etcd = EtcdServer::start_with(&["--quota-backend-bytes=2000000"]);
        let mut cluster = Cluster::server_with(Store::Embedded, &format!("--etcd {}", etcd.url()));
        let api = cluster.api();
        let large = json!({"metadata": {"generateName": "large-"}, "data": {"text": "x".repeat(500_000)}});
        let (_, refusal) =
            until("it is full", || api.send("POST", CONFIG_MAPS, &large), |(code, _)| *code != 201);
        assert_says(&refusal.to_string(), &["over its space quota", "alarm disarm"]);
        until(
            "it is not ready",
            || api.get("/readyz").to_string(),
            |said| said.contains("over its space quota"),
        );
        until(
            "the log says so",
            || cluster.process.as_ref().unwrap().log(),
            |log| log.contains("over its space quota"),
        );

        cluster.kubectl("delete configmaps --all");
        etcd.control(&format!("compact --physical {}", api.version()));
        etcd.control("defrag");
        etcd.control("alarm disarm");
        until("it is ready", || api.send("GET", "/readyz", "").0, |code| *code == 200);
        cluster.kill();
    });
}

#[test]
fn a_user_with_a_password_who_is_held_to_the_prefix_is_enough() {
    isolated(|| {
        let mut etcd = EtcdServer::start();
        for command in [
            "user add root:root",
            "user add hearth:s3cret",
            "role add hearth",
            "role grant-permission hearth --prefix readwrite /hearth/",
            "user grant-role hearth hearth",
            "auth enable",
        ] {
            etcd.control(command);
        }
        let password = scratch("etcd").join("password");
        fs::write(&password, "s3cret\r\n").unwrap();
        let flags =
            format!("--etcd {} --etcd-user hearth --etcd-password-file {}", etcd.url(), password.display());
        let cluster = Cluster::up_with(Store::Embedded, &flags);
        etcd.control("--user root:root put /registry/other 1");
        assert_eq!(cluster.shell("job", "echo ran"), "ran\n");

        // It forgets every login.
        etcd.restart();
        etcd.control("--user root:root put /registry/other 2");
        eventually("it logs in again", || cluster.try_kubectl("label machine job a=b --overwrite"));
        assert_eq!(cluster.shell("later", "echo ran"), "ran\n");
    });
}
