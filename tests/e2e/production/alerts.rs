//! The shipped alerts, in real Prometheus and Alertmanager under Hearth, and logs that are forwarded.

use std::fs;
use std::process::Command;

use hearth_testbed::{Daemon, isolated, run, scratch};
use hearth_types::Quantity;
use regex::Regex;
use serde_json::{Value, json};

use super::load::Load;
use super::{URL, app};
use crate::harness::{Certificate, Cluster, Store, object, until};
use crate::scheduling::add_host;

/// Prints the body of each POST on a line.
const RECEIVER: &str = r#"
import http.server
class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_): pass
    def do_POST(self):
        print(self.rfile.read(int(self.headers["Content-Length"])).decode().strip(), flush=True)
        self.send_response(200 if self.path in ("/page", "/v1/logs") and self.headers["Key"] in (None, "a b") else 404)
        self.end_headers()
http.server.HTTPServer(("", 4318), Handler).serve_forever()
"#;
const ROUTE: &str = "
route: {receiver: pager, group_by: ['...'], group_wait: 0s}
receivers: [{name: pager, webhook_configs: [{url: 'http://pager:4318/page'}]}]
";

/// As they are shipped, but with Debian's programs for the images, and with no waiting.
fn install_monitoring(cluster: &Cluster) {
    let folder = scratch("monitoring");
    for file in ["kustomization.yaml", "prometheus.yaml", "rules.yaml", "workloads.yaml"] {
        let mut text = fs::read_to_string(format!("manifests/monitoring/{file}")).unwrap();
        for (shipped, here) in [
            ("image: prom/prometheus:.*", "image: host\n          command: [prometheus]"),
            ("image: prom/alertmanager:.*", "image: host\n          command: [prometheus-alertmanager]"),
            ("for: .*", "for: 1s"),
            ("interval: 30s", "interval: 1s"),
        ] {
            text = Regex::new(shipped).unwrap().replace_all(&text, here).into_owned();
        }
        fs::write(folder.join(file), text).unwrap();
    }
    cluster.create_namespace("monitoring");
    let route = cluster.file(ROUTE);
    cluster.kubectl(&format!(
        "create secret generic alertmanager -n monitoring --from-file alertmanager.yaml={}",
        route.display()
    ));
    cluster.kubectl(&format!("apply -k {}", folder.display()));
    let mut pager = cluster
        .kubectl_command("run pager -n monitoring --image host --port 4318 --expose --command -- python3 -c");
    hearth_testbed::output(pager.arg(RECEIVER)).unwrap();
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn each_kind_of_trouble_pages_somebody_and_what_is_well_does_not() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        install_monitoring(&cluster);
        let shell = |script: &str| json!({"image": "host", "command": ["sh", "-c", script], "resources": {"cpu": "10m", "memory": "64Mi"}});
        cluster.apply(app("well", "well", json!({})));
        cluster.apply(app("web", "web", json!({})));
        let mut filler = shell("head -c 30M /dev/urandom >/data/full; exec sleep 999");
        filler["volumes"] = json!([{"name": "data", "path": "/data"}]);
        cluster.create("Volume", "data", json!({"size": "32Mi", "backup": {"before": ["false"]}}));
        cluster.create("Machine", "filler", filler);
        cluster.create("Machine", "greedy", shell("exec python3 -c 'b\"x\" * 2**28'"));
        cluster.create("Task", "failing", json!({"retries": 0, "template": shell("false")}));
        cluster.create(
            "Task",
            "late",
            json!({"schedule": "* * * * * *", "template": shell("exec sleep 999")}),
        );
        cluster.create(
            "GitSync",
            "lost",
            json!({"url": "http://127.0.0.1:1/none.git", "serviceAccountName": "default"}),
        );
        let ending = Certificate::new("DNS:shop.test");
        let folder = ending.folder.display();
        run(&[
            "sh",
            "-c",
            &format!("cd {folder}; openssl x509 -in crt -signkey key -days 3 -out short && mv short crt"),
        ]);
        cluster.kubectl(&format!("create secret tls ending {}", ending.flags()));
        cluster.kubectl("rollout status -n monitoring deployment/prometheus --timeout 60s");
        cluster.try_hearth("volume backup data").unwrap_err();
        let script = "sleep 2; python3 -c 'b\"x\" * 2**28'; exec sleep 999";
        let limits = json!({"limits": {"memory": "64Mi"}});
        let container =
            json!({"name": "a", "image": "host", "command": ["sh", "-c", script], "resources": limits});
        let spec = json!({"containers": [container], "terminationGracePeriodSeconds": 1});
        cluster
            .apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "worker"}, "spec": spec}));
        let mut crashing = shell("sleep 1; exit 1");
        crashing["port"] = 80.into();
        cluster.apply(object(
            "App",
            "crashing",
            json!({"rollout": {"deadline": "1s"}, "template": crashing}),
        ));
        let _load = Load::start(1, &format!("{URL}/?status=500&sleep=2.1"));

        let pages = || {
            let log = cluster.try_kubectl("logs -n monitoring pager").unwrap_or_default();
            let labels = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            let page = |page: Value| {
                format!("{} {}", page["commonLabels"]["alertname"], page["commonLabels"]["name"])
            };
            Vec::from_iter(labels.map(|labels| page(labels).replace('"', "")))
        };
        for expected in [
            "NoReplicaReady crashing",
            "RolloutStalled crashing",
            "KeepsRestarting crashing-",
            "KilledForMemory greedy",
            "KilledForMemory worker",
            "BackupFailed data",
            "RunFailed failing",
            "RunLate late",
            "GitSyncNotReady lost",
            "CertificateEnding ending",
            "RequestsFail web",
            "RequestsSlow web",
            "VolumeNearlyFull data",
        ] {
            until(expected, pages, |pages| pages.iter().any(|page| page.starts_with(expected)));
        }
        let is_false_alarm = |page: &&String| page.ends_with(" well") || page.starts_with('H');
        assert_eq!(pages().iter().find(is_false_alarm), None);

        // A host that no agent speaks for, with a Volume on it. The other has room for one replica of two.
        add_host(&cluster.api(), "gone", "1", "1Gi");
        cluster.kubectl("label host gone place=away");
        cluster.create("Volume", "far", json!({"size": "32Mi", "backup": {"schedule": "* * * * * *"}}));
        let mut keeper = shell("exec sleep 999");
        keeper["volumes"] = json!([{"name": "far", "path": "/data"}]);
        keeper["hostSelector"] = json!({"place": "away"});
        cluster.create("Machine", "keeper", keeper);
        cluster.kubectl("wait volume/far --for=jsonpath={.status.host}=gone");
        cluster.kubectl(r#"patch volume far --subresource=status --type=merge -p {"status":{"used":"1Mi"}}"#);
        let mut large = shell("exec sleep 999");
        let cpu = cluster.kubectl("get host host-1 -o jsonpath={.status.capacity.cpu}");
        large["resources"]["cpu"] = format!("{}m", cpu.parse::<Quantity>().unwrap().millis() / 2).into();
        cluster.create("App", "short", json!({"replicas": 2, "template": large}));
        for expected in ["HostDown gone", "ReplicasMissing short", "VolumeUnusable far", "BackupLate far"] {
            until(expected, pages, |pages| pages.iter().any(|page| page == expected));
        }
    });
}

#[test]
fn logs_reach_a_collector_once_each_also_after_it_was_away_and_from_what_is_deleted_at_once() {
    isolated(|| {
        let mut cluster = Cluster::new(
            Store::Embedded,
            7443,
            "up --name host-1 --vmm none --otlp-logs http://127.0.0.1:4318",
        );
        let start = |cluster: &mut Cluster| {
            cluster.start_with(|command| _ = command.env("OTEL_EXPORTER_OTLP_HEADERS", "Key=a%20b"));
        };
        start(&mut cluster);
        cluster.shell("early", "printf 'one\\ntw'; sleep 0.2; printf o");
        let collector = Daemon::spawn(Command::new("python3").args(["-c", RECEIVER]));
        let lines = || {
            let mut lines = Vec::new();
            for request in collector.log().lines().filter_map(|line| serde_json::from_str::<Value>(line).ok())
            {
                let logs = &request["resourceLogs"][0];
                let attributes = logs["resource"]["attributes"].as_array().unwrap();
                let pod = attributes.iter().find(|attribute| attribute["key"] == "k8s.pod.name").unwrap();
                for record in logs["scopeLogs"][0]["logRecords"].as_array().unwrap() {
                    lines.push(
                        format!("{} {}", pod["value"]["stringValue"], record["body"]["stringValue"])
                            .replace('"', ""),
                    );
                }
            }
            lines
        };
        until("the first lines have come", lines, |lines| lines.len() == 2);
        cluster.kubectl("run brief --image host --restart Never --rm --attach --command -- echo three");
        until("the Pod's has come", lines, |lines| lines.len() >= 3);
        // A crash before its host has noted that they were taken may send them again.
        until("its host is done", || cluster.kubectl("get placements -o name"), |all| !all.contains("brief"));
        cluster.kill();
        start(&mut cluster);
        cluster.shell("late", "echo four");
        cluster.kubectl("delete machine late");
        assert_eq!(lines(), ["early one", "early two", "brief three", "late four"]);
    });
}
