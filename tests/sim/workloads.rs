//! Kubernetes' workloads, each under a crash after any write.

use std::time::Duration;

use kube::api::DeleteParams;
use tokio::time::sleep;

use crate::sim::survives_any_crash;

fn template(command: &str, more: &str) -> String {
    format!(
        "template: {{metadata: {{labels: {{app: web}}}}, spec: {{containers: [{{name: main, image: host, command: [{command}]}}]{more}}}}}"
    )
}

fn manifest(api_version: &str, kind: &str, name: &str, spec: &str) -> String {
    format!("---\napiVersion: {api_version}\nkind: {kind}\nmetadata: {{name: {name}}}\nspec: {{{spec}}}\n")
}

fn workload(kind: &str, version: &str, more: &str) -> String {
    let spec = format!("selector: {{matchLabels: {{app: web}}}}, {}{more}", template(version, ""));
    manifest("apps/v1", kind, "web", &spec)
}

#[test]
fn a_deployment_rolls_out_behind_its_service() {
    let end = survives_any_crash(&["workloads", "services", "scheduler"], async |sim| {
        sim.add_host("a").await;
        sim.apply(&manifest("v1", "Service", "web", "selector: {app: web}, ports: [{port: 80}]")).await;
        sim.apply(&workload("Deployment", "one", "")).await;
        sim.apply(&workload("Deployment", "two", "")).await;
    });
    assert_eq!(end.phases("Pod"), ["Running"]);
    assert_eq!(end.reasons("ReplicaSet").len(), 2);
    assert_eq!(end.summary("Deployment/web")["ready"], 1);
    assert_eq!(end.started, 2);
}

#[test]
fn a_replica_set_grows_and_shrinks() {
    let end = survives_any_crash(&["workloads"], async |sim| {
        sim.add_host("a").await;
        sim.apply(&workload("ReplicaSet", "one", ", replicas: 3")).await;
        sim.apply(&workload("ReplicaSet", "one", ", replicas: 1")).await;
    });
    assert_eq!(end.phases("Pod"), ["Running"]);
    assert_eq!(end.started, 3);
}

#[test]
fn a_stateful_set_rolls_out_and_leaves_its_claims() {
    let end = survives_any_crash(&["workloads", "claims"], async |sim| {
        let claims = ", serviceName: web, volumeClaimTemplates: [{metadata: {name: data}, \
            spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]";
        sim.add_host("a").await;
        sim.apply(&workload("StatefulSet", "one", claims)).await;
        sim.apply(&workload("StatefulSet", "two", claims)).await;
        sim.delete("statefulset/web", DeleteParams::default()).await;
    });
    assert_eq!(end.phases("Pod"), [""; 0]);
    assert_eq!(end.phases("PersistentVolumeClaim"), ["Bound"]);
    assert_eq!(end.started, 2);
}

#[test]
fn a_daemon_set_follows_the_hosts() {
    let end = survives_any_crash(&["workloads"], async |sim| {
        sim.add_host("a").await;
        sim.apply(&workload("DaemonSet", "one", "")).await;
        sim.apply(&workload("DaemonSet", "two", "")).await;
        sim.add_host("b").await;
    });
    assert_eq!(end.phases("Pod"), ["Running"; 2]);
    assert_eq!(end.started, 3);
}

#[test]
fn a_job_runs_as_often_as_it_must_and_may() {
    let end = survives_any_crash(&["jobs"], async |sim| {
        let job = |name, more, command| {
            manifest(
                "batch/v1",
                "Job",
                name,
                &format!("{more}, {}", template(command, ", restartPolicy: Never")),
            )
        };
        sim.add_host("a").await;
        sim.apply(&job("good", "completions: 2", "'true'")).await;
        sim.apply(&job("bad", "backoffLimit: 1", "'false'")).await;
    });
    assert_eq!(end.summary("Job/good")["succeeded"], 2);
    assert_eq!(end.reason("Job/bad"), "BackoffLimitExceeded");
    assert_eq!(end.started, 2 + 2);
}

#[test]
fn a_cron_job_runs_once_for_each_time() {
    let end = survives_any_crash(&["jobs"], async |sim| {
        let job = template("'true'", ", restartPolicy: Never");
        let spec = format!(
            "schedule: '2,4 0 1 1 *', successfulJobsHistoryLimit: 1, jobTemplate: {{spec: {{{job}}}}}"
        );
        sim.add_host("a").await;
        sim.apply(&manifest("batch/v1", "CronJob", "twice", &spec)).await;
        sleep(Duration::from_secs(300)).await;
    });
    assert_eq!(end.reasons("Job").len(), 1);
    assert_eq!(end.started, 2);
}
