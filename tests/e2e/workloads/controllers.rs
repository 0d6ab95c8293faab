//! The kinds that make Pods.

use hearth_testbed::isolated;
use serde_json::json;

use super::{idle, manifest, server, shell, workload};
use crate::deploy::assert_says;
use crate::harness::{Cluster, Store, until};

crate::on_both_stores!(a_deployment_rolls_out_and_back);

fn a_deployment_rolls_out_and_back(store: Store) {
    let cluster = Cluster::up(store);
    let versions = || {
        cluster.kubectl("rollout status deployment/web --timeout 60s");
        let read = || cluster.field("pods", ".items[*].spec.containers[0].env[0].value");
        until("the old Pods have gone", read, |versions| versions.split(' ').count() == 2)
    };
    cluster.apply(workload("Deployment", "web", json!({"containers": [server("one")]})));
    cluster.kubectl("scale deployment/web --replicas 2");
    assert_eq!(versions(), "one one");
    cluster.kubectl("set env deployment/web VERSION=two");
    assert_eq!(versions(), "two two");
    assert_says(&cluster.kubectl("rollout history deployment/web"), &["1 ", "2 "]);
    cluster.kubectl("rollout undo deployment/web");
    assert_eq!(versions(), "one one");
    assert_says(&cluster.kubectl("get deployments"), &["2/2"]);
    let described = until(
        "it has Events",
        || cluster.kubectl("describe deployment web"),
        |text| text.contains("ScalingReplicaSet"),
    );
    assert_says(&described, &["NewReplicaSetAvailable"]);
    assert_eq!(cluster.kubectl("get replicasets -o name").lines().count(), 2);
    cluster.kubectl("delete deployment web");
    until("all of it goes", || cluster.kubectl("get replicasets,pods,placements -o name"), String::is_empty);
}

#[test]
fn a_job_retries_and_a_cron_job_can_be_run_by_hand() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let template =
            |script| json!({"spec": {"restartPolicy": "Never", "containers": [shell("main", script)]}});
        cluster.apply(manifest(
            "batch/v1",
            "Job",
            "bad",
            json!({"backoffLimit": 0, "template": template("exit 1")}),
        ));
        let indexed = json!({
            "completions": 2, "parallelism": 2, "completionMode": "Indexed", "template": template("echo part $JOB_COMPLETION_INDEX"),
        });
        cluster.apply(manifest(
            "batch/v1",
            "CronJob",
            "yearly",
            json!({"schedule": "0 0 1 7 *", "jobTemplate": {"spec": indexed}}),
        ));
        cluster.kubectl("create job good --from cronjob/yearly");
        cluster.kubectl("wait job/good --for condition=Complete --timeout 60s");
        assert_says(&cluster.kubectl("logs -l job-name=good"), &["part 0", "part 1"]);
        cluster.kubectl("wait job/bad --for condition=Failed --timeout 60s");
        assert_eq!(cluster.field("job bad", ".status.failed"), "1");
    });
}

#[test]
fn a_drain_honours_budgets_and_leaves_daemon_sets() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.apply(workload("DaemonSet", "daemon", idle()));
        cluster.apply(workload("Deployment", "web", idle()));
        cluster.kubectl("create poddisruptionbudget web --selector app=web --min-available 1");
        cluster.kubectl("rollout status daemonset/daemon --timeout 60s");
        cluster.wait_for_field("pdb web", ".status.currentHealthy", "1");
        let drain = "drain host-1 --ignore-daemonsets --timeout";
        assert_says(&cluster.try_kubectl(&format!("{drain} 2s")).unwrap_err(), &["disruption budget"]);
        cluster.kubectl("delete pdb web");
        cluster.kubectl(&format!("{drain} 60s"));
        cluster.wait_for_field("pods -l app=web", ".items[*].status.phase", "Pending");
        assert_eq!(cluster.field("pods -l app=daemon", ".items[*].status.phase"), "Running");
        cluster.kubectl("uncordon host-1");
        cluster.wait_for_field("pods -l app=web", ".items[*].status.phase", "Running");
    });
}
