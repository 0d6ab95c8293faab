//! The gateway beside nginx, each in front of the same Machine.

use std::process::Command;

use hearth_testbed::{Daemon, eventually, output, scratch};
use serde_json::json;

use crate::figures::{median, with_spread};
use crate::harness::{Certificate, Cluster, Store, resolve_all_to};
use crate::wrk;

const ROUNDS: usize = 5;
const NAME: &str = "shop.test";
/// Each scheme, with the gateway's port and nginx's.
const PORTS: [(&str, [u16; 2]); 2] = [("http", [7080, 7081]), ("https", [7444, 7445])];
const BACKEND: &str = "daemon off; user root; error_log stderr; pid /tmp/pid; events {} \
    http { access_log off; keepalive_requests 100000000; server { listen 80; return 200 hello; } }";

pub fn measure() {
    let _names = resolve_all_to("127.0.0.1");
    let cluster = Cluster::up_with(Store::Embedded, "--gateway-tls 127.0.0.1:7444");
    let certificate = Certificate::new(&format!("DNS:{NAME}"));
    cluster.kubectl(&format!("create secret tls shop {}", certificate.flags()));
    let script =
        format!("mkdir -p /var/lib/nginx /var/log/nginx; echo '{BACKEND}' > /conf; exec nginx -c /conf");
    let expose = json!({"hosts": [NAME], "tlsSecret": "shop", "redirect": false});
    let spec = json!({"expose": expose, "template": {"image": "host", "command": ["sh", "-c", script], "port": 80, "resources": {"cpu": 1}}});
    cluster.apply(
        json!({"apiVersion": "hearth.dev/v1", "kind": "App", "metadata": {"name": "web"}, "spec": spec}),
    );
    cluster.hearth("rollout status web");

    let folder = scratch("nginx").display().to_string();
    let address = cluster.kubectl("get machines -o jsonpath={..status.address}");
    let headers = "proxy_set_header Connection ''; proxy_set_header Host $http_host; proxy_set_header X-Forwarded-Host $http_host; \
                   proxy_set_header X-Forwarded-For $remote_addr; proxy_set_header X-Forwarded-Proto $scheme;";
    let keys = certificate.folder.display();
    let config = format!(
        "daemon off; worker_processes auto; error_log stderr; pid {folder}/pid; events {{}} http {{ access_log off; keepalive_requests 100000000; \
         upstream web {{ server {address}; keepalive 128; keepalive_requests 100000000; }} \
         server {{ listen 127.0.0.1:7081 reuseport; listen 127.0.0.1:7445 ssl reuseport; \
         ssl_protocols TLSv1.3; ssl_certificate {keys}/crt; ssl_certificate_key {keys}/key; \
         location / {{ proxy_pass http://web; proxy_http_version 1.1; {headers} }} }} }}"
    );
    std::fs::write(format!("{folder}/conf"), config).unwrap();
    let mut nginx = Daemon::spawn(Command::new("nginx").args(["-c", &format!("{folder}/conf")]));

    println!("\n| Proxy | Requests a second | 99th percentile, ms | Ratio |\n|---|---|---|---|");
    for (scheme, ports) in PORTS {
        let urls = ports.map(|port| format!("{scheme}://{NAME}:{port}"));
        for url in &urls {
            let mut curl = Command::new("curl");
            curl.args(["-fsS", url, "--cacert"]).arg(certificate.path());
            assert_eq!(eventually("it serves", || output(&mut curl)), "hello");
            wrk::load(&["-c64", "-d1s", url]);
        }
        let mut loads = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            for (url, loads) in urls.iter().zip(&mut loads) {
                loads.push(wrk::load(&["-c64", "-d4s", url]));
            }
        }
        let rates = |loads: &[wrk::Load]| Vec::from_iter(loads.iter().map(|load| load.rate));
        for (name, own) in ["the gateway", "nginx"].iter().zip(&loads) {
            let tails = Vec::from_iter(own.iter().map(|load| load.tail));
            let ratio = median(rates(own)) / median(rates(&loads[1]));
            println!(
                "| {name}, {scheme} | {} | {} | {ratio:.2} |",
                with_spread(&rates(own)),
                with_spread(&tails)
            );
        }
    }
    nginx.interrupt();
}
