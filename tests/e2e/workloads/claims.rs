//! Data that outlives a Pod.

use hearth_testbed::isolated;
use serde_json::json;

use super::{idle, workload};
use crate::deploy::assert_says;
use crate::harness::{Cluster, Store, until};

#[test]
fn a_stateful_set_keeps_each_pods_data_and_a_deleted_claim_can_be_restored() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let mut spec = idle();
        spec["securityContext"] = json!({"runAsUser": 1001, "fsGroup": 1001});
        spec["containers"][0]["volumeMounts"] =
            json!([{"name": "data", "mountPath": "/data", "subPath": "inner"}]);
        let mut set = workload("StatefulSet", "db", spec);
        set["spec"]["replicas"] = 2.into();
        set["spec"]["serviceName"] = "db".into();
        set["spec"]["volumeClaimTemplates"] = json!([{
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": "data"},
            "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "64Mi"}}},
        }]);
        let roll_out = || cluster.kubectl("rollout status statefulset/db --timeout 60s");
        let assert_that_data_is_kept = || {
            roll_out();
            assert_eq!(
                ["db-0", "db-1"].map(|pod| cluster.in_pod(pod, "cat /data/owner")),
                ["db-0\n", "db-1\n"]
            );
        };
        cluster.apply(&set);
        roll_out();
        for pod in ["db-0", "db-1"] {
            cluster.in_pod(pod, "hostname > /data/owner");
        }
        assert_says(&cluster.kubectl("get pvc"), &["data-db-0", "Bound", "64Mi", "local-path"]);
        let overflow =
            cluster.try_in_pod("db-0", "trap 'rm /data/big' EXIT; head -c 99M /dev/zero > /data/big");
        assert_says(&overflow.unwrap_err(), &["No space left"]);

        cluster.kubectl("rollout restart statefulset/db");
        assert_that_data_is_kept();

        cluster.kubectl("delete statefulset db");
        cluster.kubectl("delete pvc data-db-1");
        until(
            "its Volume is deleted",
            || cluster.kubectl("get volumes -o name"),
            |names| !names.contains("db-1"),
        );
        until("it is restored", || cluster.try_hearth("volume restore pvc-data-db-1"), Result::is_ok)
            .unwrap();
        cluster.apply(&set);
        assert_that_data_is_kept();
    });
}
