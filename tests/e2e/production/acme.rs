//! Certificates come and are renewed by themselves.

use hearth_testbed::isolated;
use serde_json::json;

use super::pebble::Pebble;
use super::{app, curl};
use crate::deploy::assert_says;
use crate::harness::{Certificate, Cluster, Store, until};

#[test]
fn apps_and_ingresses_get_one_certificate_for_each_name_and_keep_it_when_a_renewal_fails() {
    isolated(|| {
        let mut pebble = Pebble::start("127.0.0.1", "127.0.0.1", 30);
        let cluster =
            Cluster::up_with(Store::Embedded, &format!("--gateway-tls 127.0.0.1:7444 {}", pebble.flags()));
        let own = Certificate::new("DNS:own.test");
        cluster.kubectl(&format!("create secret tls own {}", own.flags()));
        cluster.apply(app("own", "own", json!({"hosts": ["own.test"], "tlsSecret": "own"})));
        cluster.apply(app("web", "web", json!({"hosts": ["shop.test", "*.shop.test"]})));
        cluster.apply(app("api", "api", json!({"hosts": ["shop.test"], "paths": ["/api"]})));
        cluster.kubectl(
            "create ingress blog --rule blog.test/*=absent:80,tls=blog --rule plain.test/*=absent:80",
        );

        let ask = |url: &str| curl(&format!("--cacert {} {url}", pebble.root().display()));
        until(
            "it has a certificate",
            || ask("https://shop.test:7444/api"),
            |page| page.starts_with("api https"),
        );
        until(
            "so has the Ingress",
            || ask("https://blog.test:7444"),
            |page| page.contains("has no ready Pod"),
        );
        until(
            "plain requests are led there",
            || ask("-L http://shop.test:7080"),
            |page| page == "web https 127.0.0.1",
        );
        assert_eq!(cluster.hearth("url api").trim(), "https://shop.test:7444/api");
        let hosts = cluster.kubectl("get secrets -n hearth-hosts -o yaml");
        assert_eq!(hosts.matches("hearth.dev/acme-host: ").count(), 2, "{hosts}");
        assert_eq!(pebble.server.log().matches("Issued certificate").count(), 2);

        let serial = |root: &str| {
            let script = format!(
                "openssl s_client -connect 127.0.0.1:7444 -servername shop.test -CAfile {root} -verify_return_error </dev/null 2>&1 | openssl x509 -noout -serial"
            );
            cluster.on_host(&script)
        };
        let root = pebble.root().display().to_string();
        let first = serial(&root);
        let second = until("it is renewed", || serial(&root), |serial| *serial != first);
        pebble.server.interrupt();
        let events = until(
            "a renewal fails",
            || cluster.kubectl("get events"),
            |events| events.contains("no certificate for shop.test"),
        );
        assert_says(&events, &["CertificateIssued", "CertificateFailed", "the last one stays in use"]);
        assert_eq!(serial(&root), second);
    });
}
