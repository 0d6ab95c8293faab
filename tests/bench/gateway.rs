//! The gateway beside nginx, each in front of the same Machine.

use std::process::Command;

use hearth_testbed::{Daemon, eventually, run, scratch};
use serde_json::json;

use crate::harness::{Cluster, Store, http_get};

const ROUNDS: usize = 5;
const BACKEND: &str = "daemon off; user root; error_log stderr; pid /tmp/pid; events {} \
    http { access_log off; keepalive_requests 100000000; server { listen 80; return 200 hello; } }";

pub fn measure() {
    let cluster = Cluster::up(Store::Embedded);
    let script =
        format!("mkdir -p /var/lib/nginx /var/log/nginx; echo '{BACKEND}' > /conf; exec nginx -c /conf");
    let spec = json!({"expose": {}, "template": {"image": "host", "command": ["sh", "-c", script], "port": 80, "resources": {"cpu": 1}}});
    cluster.apply(
        json!({"apiVersion": "hearth.dev/v1", "kind": "App", "metadata": {"name": "web"}, "spec": spec}),
    );
    cluster.hearth("rollout status web");

    let folder = scratch("nginx").display().to_string();
    let address = cluster.kubectl("get machines -o jsonpath={..status.address}");
    let headers = "proxy_set_header Connection ''; proxy_set_header Host $http_host; proxy_set_header X-Forwarded-Host $http_host; \
                   proxy_set_header X-Forwarded-For $remote_addr; proxy_set_header X-Forwarded-Proto $scheme;";
    let config = format!(
        "daemon off; worker_processes auto; error_log stderr; pid {folder}/pid; events {{}} http {{ access_log off; keepalive_requests 100000000; \
         upstream web {{ server {address}; keepalive 128; keepalive_requests 100000000; }} \
         server {{ listen 127.0.0.1:7081 reuseport; location / {{ proxy_pass http://web; proxy_http_version 1.1; {headers} }} }} }}"
    );
    std::fs::write(format!("{folder}/conf"), config).unwrap();
    let mut nginx = Daemon::spawn(Command::new("nginx").args(["-c", &format!("{folder}/conf")]));

    let proxies = [("the gateway", 7080), ("nginx", 7081)];
    let mut results = proxies.map(|_| (Vec::new(), Vec::new()));
    for _ in 0..ROUNDS {
        for ((_, port), (rates, tails)) in proxies.iter().zip(&mut results) {
            eventually("it serves", || http_get(&format!("http://web.default.localhost:{port}")));
            let said = run(&[
                "wrk",
                "-t1",
                "-c64",
                "-d5s",
                "--latency",
                "-H",
                "Host: web.default.localhost",
                &format!("http://127.0.0.1:{port}"),
            ]);
            assert!(!said.contains("Non-2xx") && !said.contains("Socket errors"), "{said}");
            let after =
                |label: &str| said.split_whitespace().skip_while(|word| *word != label).nth(1).unwrap();
            let (number, unit) = after("99%").split_at(after("99%").find(char::is_alphabetic).unwrap());
            rates.push(after("Requests/sec:").parse::<f64>().unwrap());
            tails.push(
                number.parse::<f64>().unwrap()
                    * [("us", 0.001), ("ms", 1.0), ("s", 1000.0)]
                        .iter()
                        .find(|(name, _)| *name == unit)
                        .unwrap()
                        .1,
            );
        }
    }
    for ((name, _), (rates, tails)) in proxies.iter().zip(results) {
        println!(
            "{name}: {:.0} requests a second, p99 {:.1} ms, the medians of {ROUNDS}",
            crate::figures::median(rates),
            crate::figures::median(tails)
        );
    }
    nginx.interrupt();
}
