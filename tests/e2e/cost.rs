//! `hearth cost`.

use hearth_testbed::isolated;
use serde_json::json;

use crate::apps::worker;
use crate::deploy::assert_says;
use crate::harness::{Cluster, Store, guest_kernel};

#[test]
fn what_is_reserved_is_priced_and_what_has_no_rate_is_not_free() {
    isolated(|| {
        let cluster = Cluster::up_on(
            "busybox",
            Store::Embedded,
            &format!("--vmm emulated --guest-kernel {}", guest_kernel()),
        );
        let resources = json!({"cpu": "250m", "memory": "512Mi", "disk": "2Gi"});
        cluster.apply(worker(
            "web",
            2,
            json!({"image": "host", "command": ["sleep", "999"], "resources": resources}),
        ));
        cluster.create_namespace("lab");
        cluster.create_sandbox("lab/vm", json!({"isolation": "MicroVM", "resources": resources}));
        cluster.hearth("rollout status web");
        let unpriced = cluster.hearth("cost");
        assert!(unpriced.matches("unpriced").count() > 6 && !unpriced.contains("0.00"), "{unpriced}");

        std::fs::write(
            cluster.data.join("rates.yaml"),
            "currency: EUR\ncpu: 4\nmemory: 2\ndisk: 365/month\n",
        )
        .unwrap();
        let report = || cluster.json_lines("cost").0[0]["data"].take();
        let running = report();
        assert_eq!(
            running["rows"][0],
            json!({
                "namespace": "default", "app": "web", "state": "running", "count": 2, "cpu_millis": 500, "memory_bytes": 1u64 << 30,
                "disk_bytes": 4u64 << 30, "snapshot_bytes": 0, "per_hour": 6.0, "per_month": 4380.0, "unpriced": [],
            })
        );
        assert_eq!(
            (&running["total"]["per_hour"], &running["suspending_saves"]["per_hour"]),
            (&json!(9.0), &json!(2.0))
        );

        cluster.hearth("suspend -n lab vm");
        cluster.hearth("snapshot -n lab vm");
        let suspended = report();
        assert_eq!(
            (&suspended["total"]["per_hour"], &suspended["total"]["unpriced"]),
            (&json!(7.0), &json!(["snapshots"]))
        );
        assert_eq!(
            (&suspended["rows"][1]["per_hour"], &suspended["rows"][2]["state"]),
            (&json!(null), &json!("suspended"))
        );
        assert_says(
            &cluster.hearth("cost -n lab"),
            &["EUR/MONTH", "730.00 + unpriced", "There is no rate for snapshots"],
        );
    });
}
