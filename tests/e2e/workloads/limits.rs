//! ResourceQuotas and LimitRanges.

use hearth_testbed::isolated;
use serde_json::json;

use super::{idle, manifest, pod};
use crate::deploy::assert_says;
use crate::harness::{Cluster, Store, object};

#[test]
fn racing_creates_through_two_servers_never_pass_a_quota() {
    isolated(|| {
        let cluster = Cluster::server(Store::Etcd);
        let second = cluster.second_server();
        cluster.kubectl("create quota few --hard pods=5");
        let codes: Vec<u16> = std::thread::scope(|scope| {
            let create = |number: usize| {
                let api = [&cluster, &second][number % 2].api();
                let name = format!("racer-{number}");
                scope.spawn(move || match number % 4 {
                    0 | 1 => api.send("POST", "/api/v1/namespaces/default/pods", pod(&name, idle())).0,
                    _ => {
                        let machine = object("Machine", &name, json!({"image": "host", "command": ["true"]}));
                        api.send("POST", "/apis/hearth.dev/v1/namespaces/default/machines", machine).0
                    }
                })
            };
            Vec::from_iter((0..20).map(create)).into_iter().map(|racer| racer.join().unwrap()).collect()
        });
        assert_eq!([201, 403].map(|code| codes.iter().filter(|each| **each == code).count()), [5, 15]);
    });
}

#[test]
fn a_limit_range_gives_the_defaults_that_a_quota_asks_for() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.kubectl("create quota memory --hard limits.memory=256Mi,requests.storage=1Gi");
        assert_says(
            &cluster.try_apply(pod("first", idle())).unwrap_err(),
            &["must specify limits.memory for: idle"],
        );
        let limit = json!({"type": "Container", "default": {"memory": "100Mi"}, "max": {"memory": "200Mi"}});
        cluster.apply(manifest("v1", "LimitRange", "memory", json!({"limits": [limit]})));
        cluster.apply(pod("first", idle()));
        assert_eq!(cluster.field("pod first", ".spec.containers[0].resources.requests.memory"), "100Mi");

        let machine = |memory| {
            object(
                "Machine",
                "machine",
                json!({"image": "host", "command": ["sleep", "999"], "resources": {"memory": memory}}),
            )
        };
        assert_says(
            &cluster.try_apply(machine("1Gi")).unwrap_err(),
            &["maximum memory usage per Container is 200Mi"],
        );
        assert_says(
            &cluster.try_apply(machine("200Mi")).unwrap_err(),
            &["exceeded quota: memory", "used: limits.memory=100Mi"],
        );
        cluster.apply(machine("156Mi"));
        cluster.wait_for_field("quota memory", r".status.used.limits\.memory", "256Mi");
        assert_says(
            &cluster.try_apply(object("Volume", "big", json!({"size": "2Gi"}))).unwrap_err(),
            &["exceeded quota"],
        );
        cluster.kubectl("delete pod first");
        cluster.apply(pod("second", idle()));
    });
}
