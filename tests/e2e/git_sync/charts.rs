//! Folders that have a chart, and Kubernetes' workloads in a GitSync.

use std::process::Command;

use hearth_testbed::{Daemon, free_port, isolated, output, scratch};

use super::repository;
use crate::deploy::git::commit;
use crate::deploy::{assert_says, write};
use crate::harness::{Cluster, Registry, Store, until};

const SETTINGS: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: '{{ .Release.Name }}-{{ .Chart.Name }}'}, data: {colour: '{{ .Values.colour }}'}}";
const WEB: &str = r#"
apiVersion: batch/v1
kind: Job
metadata: {name: migrate, annotations: {helm.sh/hook: "pre-install,pre-upgrade"}}
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 0
  template: {spec: {restartPolicy: Never, containers: [{name: a, image: host, command: [test, "{{ .Values.version }}", "!=", broken]}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: check, annotations: {helm.sh/hook: test}}
spec: {containers: [{name: a, image: host}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web, version: "{{ .Values.version }}"}}
    spec: {containers: [{name: a, image: host, command: [sh, -c, "trap exit TERM; sleep 999 & wait"]}]}
"#;

fn chart(name: &str) -> String {
    format!("apiVersion: v2\nname: {name}\nversion: 1.2.3\n")
}

#[test]
fn charts_come_from_a_repository_a_registry_and_a_folder() {
    isolated(|| {
        let published = scratch("charts");
        let helm = |arguments: &str| {
            output(
                Command::new("helm")
                    .args(arguments.split(' '))
                    .env("HOME", &published)
                    .current_dir(&published),
            )
            .unwrap()
        };
        for name in ["listed", "pushed"] {
            write(
                &published.join(name),
                &[("Chart.yaml", &chart(name)), ("templates/settings.yaml", SETTINGS)],
            );
            helm(&format!("package {name}"));
        }
        helm("repo index .");
        let registry = Registry::start(None);
        helm(&format!("push pushed-1.2.3.tgz oci://{}/charts --plain-http", registry.address));
        let port = free_port();
        let mut server = Daemon::spawn(
            Command::new("python3")
                .args(["-m", "http.server", "-b", "127.0.0.1", &port.to_string()])
                .current_dir(&published),
        );
        server.wait_until("it listens", |_| std::net::TcpStream::connect(("127.0.0.1", port)));

        let umbrella = |version: &str| {
            chart("all")
                + &format!(
                    "dependencies:\n- {{name: listed, version: '{version}', repository: 'http://127.0.0.1:{port}'}}\n\
                     - {{name: pushed, version: 1.2.3, repository: 'oci://{}/charts'}}\n\
                     - {{name: near, version: 1.2.3, repository: 'file://../near'}}\n",
                    registry.address
                )
        };
        let folder = repository(&[
            ("deploy/Chart.yaml", &umbrella("1.2.3")),
            ("deploy/values.yaml", "{listed: {colour: red}, pushed: {colour: green}, near: {colour: blue}}"),
            ("near/Chart.yaml", &chart("near")),
            ("near/templates/settings.yaml", SETTINGS),
        ]);
        let cluster = Cluster::server_with(Store::Embedded, "--local-git");
        cluster.sync_from(&folder);
        cluster.hearth("sync shop");
        let colours = "get configmap shop-listed shop-pushed shop-near -o jsonpath={.items[*].data.colour}";
        assert_eq!(cluster.kubectl(colours), "red green blue");

        for (text, words) in [
            (umbrella("^1.0"), "is a range"),
            (umbrella("9.9.9"), "does not list it"),
            (umbrella("1.2.3").replace("http://127.0.0.1", "http://10.214.0.9"), "address of a Machine"),
        ] {
            commit(&folder, &[("deploy/Chart.yaml", &text)]);
            assert_says(&cluster.failed_sync(), &["deploy/Chart.yaml", words]);
        }
        commit(
            &folder,
            &[
                ("deploy/Chart.yaml", &umbrella("1.2.3")),
                ("near/templates/settings.yaml", &SETTINGS.replace(".Values.colour", "randAlpha 20")),
            ],
        );
        assert_says(&cluster.failed_sync(), &["shop-near", "differently each time"]);
        assert_eq!(cluster.kubectl(colours), "red green blue");
    });
}

#[test]
fn a_hook_runs_once_and_first_and_holds_back_the_rest_when_it_fails() {
    isolated(|| {
        let cluster = Cluster::up_with(Store::Embedded, "--local-git");
        let folder = repository(&[
            ("deploy/Chart.yaml", &chart("web")),
            ("deploy/values.yaml", "version: one"),
            ("deploy/templates/web.yaml", WEB),
        ]);
        cluster.sync_from(&folder);
        cluster.hearth("sync shop");
        let version = || {
            cluster.kubectl("get deployment web -o jsonpath={.spec.template.metadata.labels.version},{.status.readyReplicas}")
        };
        assert_eq!(version(), "one,1");
        assert!(cluster.try_kubectl("get pod check").is_err());

        commit(&folder, &[("deploy/values.yaml", "version: broken")]);
        assert_says(&cluster.failed_sync(), &["held back", "migrate-"]);
        assert_eq!(version(), "one,1");

        commit(&folder, &[("deploy/values.yaml", "version: two")]);
        cluster.hearth("sync shop");
        assert_eq!(version(), "two,1");
        until(
            "only the last hook is left",
            || cluster.kubectl("get jobs -o jsonpath={.items[*].status.succeeded}"),
            |counts| counts == "1",
        );
    });
}

#[test]
fn a_patch_of_kustomize_adds_to_a_deployments_containers() {
    isolated(|| {
        let cluster = Cluster::server_with(Store::Embedded, "--local-git");
        let head = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\n";
        let base = "spec: {replicas: 0, selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: shop, env: [{name: A}]}]}}}";
        let folder = repository(&[
            ("deploy/web.yaml", &format!("{head}{base}")),
            (
                "deploy/patch.yaml",
                &format!(
                    "{head}spec: {{template: {{spec: {{containers: [{{name: a, env: [{{name: B}}]}}]}}}}}}"
                ),
            ),
            ("deploy/kustomization.yaml", "{resources: [web.yaml], patches: [{path: patch.yaml}]}"),
        ]);
        cluster.sync_from(&folder);
        cluster.hearth("sync shop");
        assert_eq!(cluster.kubectl("get deployment web -o jsonpath={..image},{..env[*].name}"), "shop,B A");
    });
}

#[test]
fn pruning_leaves_a_claim() {
    isolated(|| {
        let cluster = Cluster::server_with(Store::Embedded, "--local-git");
        let claim = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}";
        let folder = repository(&[
            ("deploy/claim.yaml", claim),
            ("deploy/other.yaml", &super::config_map("other", "a")),
        ]);
        cluster.sync_from(&folder);
        cluster.hearth("sync shop");
        commit(&folder, &[("deploy/claim.yaml", "")]);
        cluster.hearth("sync shop");
        until(
            "it is bound, and stays",
            || cluster.kubectl("get pvc data -o jsonpath={.status.phase}{.metadata.deletionTimestamp}"),
            |state| state == "Bound",
        );
    });
}
