//! The front door of three hosts.

use std::process::Command;

use hearth_testbed::{isolated, output, run, scratch};

use super::pebble::Pebble;
use crate::compose::SERVER;
use crate::deploy::write;
use crate::fleet::{Fleet, TESTER};
use crate::harness::until;

const PROJECT: &str = r#"
x-server: &server
  image: host
  environment: {VERSION: one}
  volumes: [./server.py:/server.py:ro]
services:
  cache:
    <<: *server
    command: python3 /server.py 6379
    expose: [6379]
  web:
    <<: *server
    command: sh -ec 'curl -fsS --retry 5 cache:6379; exec python3 /server.py 8000'
    depends_on: [cache]
    deploy: {replicas: 3}
    x-hearth: {hosts: [shop.test], port: 8000}
"#;

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn every_gateway_serves_a_compose_project_with_one_certificate_also_without_a_host() {
    isolated(|| {
        // Pebble starts before the fleet's switch has this address.
        run(&["ip", "address", "add", TESTER, "dev", "lo"]);
        let pebble = Pebble::start(TESTER, "198.51.100.12", 3600);
        let fleet = Fleet::start_with(&format!("--gateway-tls 0.0.0.0:443 {}", pebble.flags()), "--vmm none");
        fleet.create_namespace("shop");
        let folder = scratch("project").join("shop");
        write(&folder, &[("compose.yaml", PROJECT), ("server.py", SERVER)]);
        output(fleet.hearth_command("compose up -d").current_dir(&folder)).unwrap();
        let pods = fleet.items("/api/v1/namespaces/shop/pods");
        assert!(pods.iter().any(|pod| pod["spec"]["nodeName"] != pods[0]["spec"]["nodeName"]));

        let root = pebble.root();
        let ask = |address: &str| {
            let mut curl = Command::new("curl");
            curl.args(["-fsS", "--max-time", "20", "--connect-to", &format!("::{address}:443"), "--cacert"]);
            output(curl.arg(&root).arg("https://shop.test"))
        };
        for node in &fleet.nodes {
            until("it is served", || ask(&node.computer.address), |page| page.as_deref() == Ok("one"))
                .unwrap();
            let inside = format!(
                "compose exec -T cache curl -fsSk --connect-to ::{}:443 https://shop.test",
                node.computer.address
            );
            assert_eq!(output(fleet.hearth_command(&inside).current_dir(&folder)).unwrap(), "one");
        }
        assert_eq!(pebble.server.log().matches("Issued certificate").count(), 1);

        fleet.nodes[2].computer.cut_off();
        for _ in 0..10 {
            assert_eq!(ask(&fleet.nodes[0].computer.address).unwrap(), "one");
        }
        fleet.nodes[2].computer.reconnect();
        run(&["ip", "address", "del", &format!("{TESTER}/32"), "dev", "lo"]);
    });
}
