//! How Pods are reached from outside.

use std::process::Command;

use hearth_testbed::{Daemon, isolated, output};
use serde_json::{Value, json};

use super::{manifest, pod, server};
use crate::deploy::assert_says;
use crate::harness::Certificate;
use crate::harness::{Cluster, Store, http_get, object, until};

fn ingress(name: &str, host: &str, paths: &[(&str, &str, &str)]) -> Value {
    let paths = paths.iter().map(|(kind, path, service)| {
        json!({"path": path, "pathType": kind, "backend": {"service": {"name": service, "port": {"number": 80}}}})
    });
    let rule = json!({"host": host, "http": {"paths": Vec::from_iter(paths)}});
    manifest("networking.k8s.io/v1", "Ingress", name, json!({"rules": [rule]}))
}

fn curl(arguments: &str) -> String {
    let mut command = Command::new("curl");
    command.args(["-s", "--noproxy", "*", "--path-as-is", "--max-time", "10"]).args(arguments.split(' '));
    output(&mut command).unwrap_or_else(|error| error)
}

#[test]
fn an_ingress_leads_by_host_and_path_also_over_tls_and_while_the_server_is_away() {
    isolated(|| {
        let mut cluster = Cluster::up_with(Store::Embedded, "--gateway-tls 127.0.0.1:7444");
        for name in ["web", "api"] {
            cluster.apply(pod(name, json!({"containers": [server("one")]})));
            cluster.kubectl(&format!("expose pod {name} --port 80 --target-port 8080"));
        }
        let folder = Certificate::new("DNS:shop.test").folder;
        let folder = folder.display();
        cluster.kubectl(&format!("create secret tls shop --cert {folder}/crt --key {folder}/key"));
        let mut shop =
            ingress("shop", "shop.test", &[("Prefix", "/", "web"), ("Exact", "/api/old", "absent")]);
        shop["spec"]["tls"] = json!([{"hosts": ["shop.test"], "secretName": "shop"}]);
        shop["metadata"]["annotations"] = json!({"nginx.ingress.kubernetes.io/ssl-redirect": "false"});
        cluster.apply(shop);
        cluster.apply(ingress("api", "shop.test", &[("Prefix", "/api", "api")]));
        cluster.apply(ingress("many", "*.shop.test", &[("Prefix", "/", "api")]));

        let get = |host: &str, path: &str| curl(&format!("-H Host:{host} http://127.0.0.1:7080{path}"));
        let cases = [
            ("shop.test", "/apiary", "web one"),
            ("shop.test", "/api/orders", "api one"),
            ("a.shop.test", "/", "api one"),
            ("shop.test", "/api/old", "has no ready Pod"),
            ("shop.test", "/api/%2e%2e/admin", "`..`"),
            ("a.b.shop.test", "/", "No App is served"),
        ];
        for (host, path, expected) in cases {
            until(expected, || get(host, path), |page| page.contains(expected));
        }
        let secure =
            format!("--cacert {folder}/crt --resolve shop.test:7444:127.0.0.1 https://shop.test:7444/api");
        until("it has the certificate", || curl(&secure), |page| page == "api one");
        cluster.kubectl("annotate ingress shop nginx.ingress.kubernetes.io/ssl-redirect-");
        until("it redirects", || get("shop.test", "/"), |page| page.contains("served over HTTPS"));
        cluster.kill();
        assert_eq!(curl(&secure), "api one");
        cluster.start();
    });
}

#[test]
fn a_host_name_has_one_owner_and_no_guard_is_dropped_in_silence() {
    isolated(|| {
        let cluster = Cluster::server(Store::Embedded);
        cluster.create_namespace("other");
        let of_other = |host| {
            let mut manifest = ingress("theirs", host, &[("Prefix", "/", "web")]);
            manifest["metadata"]["namespace"] = "other".into();
            manifest
        };
        cluster.apply(ingress("shop", "shop.example.test", &[("Prefix", "/", "web")]));
        for host in ["shop.example.test", "*.example.test"] {
            assert_says(
                &cluster.try_apply(of_other(host)).unwrap_err(),
                &["an Ingress in another namespace"],
            );
        }
        assert_says(
            &cluster.try_apply(of_other("web.default.localhost")).unwrap_err(),
            &["gives out itself"],
        );
        let template = json!({"image": "host", "command": ["true"], "port": 80});
        let app =
            object("App", "app", json!({"expose": {"hosts": ["shop.example.test"]}, "template": template}));
        assert_says(&cluster.try_apply(app).unwrap_err(), &["belongs to the Ingress shop"]);

        let mut guarded = of_other("grafana.localhost");
        guarded["metadata"]["annotations"] = json!({"nginx.ingress.kubernetes.io/auth-type": "basic"});
        assert_says(&cluster.try_apply(&guarded).unwrap_err(), &["auth-type", "would not obey it"]);
        guarded["spec"]["ingressClassName"] = "nginx".into();
        cluster.apply(guarded);
        assert_eq!(cluster.field("ingress theirs -n other", ".status.loadBalancer"), "{}");
    });
}

#[test]
fn kubectl_forwards_a_port_of_a_pod_and_of_a_machine() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.apply(pod("web", json!({"containers": [server("one")]})));
        cluster.create_machine("machine", json!({"command": server("")["command"], "port": 8080}));
        cluster.wait_for_pod("web");
        cluster.wait_for("machine", "Running");
        for (name, port, page) in [("web", 9001, "web one"), ("machine", 9002, "machine ")] {
            let forward = Daemon::spawn(
                &mut cluster.kubectl_command(&format!("port-forward {name} {port}:8080 9003:1")),
            );
            until("it listens", || forward.log(), |log| log.contains("127.0.0.1:9003"));
            for _ in 0..3 {
                assert_eq!(
                    http_get(&format!("http://127.0.0.1:{port}")),
                    Ok(page.into()),
                    "{}",
                    forward.log()
                );
            }
            assert!(http_get("http://127.0.0.1:9003").is_err());
            until("it says why", || forward.log(), |log| log.contains("an error occurred forwarding"));
        }
    });
}
