//! Real software, from a chart and from manifests such as its makers publish.

use std::path::{Path, PathBuf};
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hearth_testbed::{Daemon, isolated, output, scratch};
use serde_json::json;

use super::{manifest, pod, server, workload};
use crate::deploy::assert_says;
use crate::fleet::load::{Load, ask};
use crate::fleet::{Fleet, TESTER};
use crate::harness::Certificate;
use crate::harness::{Cluster, Registry, Store, guest_kernel, http_get, until};

const CHART: &str = "tests/e2e/workloads/shop";

/// The chart `shop`, in one cluster.
struct Release {
    kubeconfig: PathBuf,
    gateway: String,
    settings: String,
}

impl Release {
    fn on(kubeconfig: &Path, gateway: &str, image: &str, runtime_class: &str) -> Self {
        let settings = format!("--set image={image} --set runtimeClass={runtime_class}");
        Self { kubeconfig: kubeconfig.into(), gateway: gateway.into(), settings }
    }

    #[track_caller]
    fn helm(&self, arguments: &str) -> String {
        let mut helm = Command::new("helm");
        helm.env("HOME", scratch("helm")).env("KUBECONFIG", &self.kubeconfig);
        output(helm.args(arguments.split(' ')).args(["--timeout", "10m"])).unwrap()
    }

    fn install(&self, version: &str) {
        self.helm(&format!(
            "upgrade --install shop {CHART} {} --set version={version} --wait",
            self.settings
        ));
    }

    fn orders(&self) -> Result<String, String> {
        let url = format!("http://{}:7080/count", self.gateway);
        output(Command::new("curl").args(["-fsS", "-H", "Host: web.default.localhost", &url]))
    }

    fn wait_for_version(&self, version: &str) {
        until(
            version,
            || ask(&self.gateway),
            |answer| answer.as_ref().is_ok_and(|page| page.starts_with(version)),
        )
        .unwrap();
    }

    fn install_upgrade_and_roll_back(&self) {
        self.install("one");
        let load = Load::at([self.gateway.clone()]);
        self.install("two");
        self.wait_for_version("two");
        self.helm("rollback shop --wait");
        self.wait_for_version("one");
        load.assert_none_failed();
        assert_says(&self.helm("test shop --logs"), &["id one two"]);
    }
}

fn run_the_chart_over_a_reboot(flags: &str, runtime_class: &str) {
    let mut cluster = Cluster::up_on("software", Store::Embedded, flags);
    let release = Release::on(&cluster.kubeconfig(), "127.0.0.1", &cluster.image, runtime_class);
    release.install_upgrade_and_roll_back();
    let orders = release.orders().unwrap();
    assert!(orders.parse::<u32>().unwrap() > 20);

    cluster.down();
    cluster.start();
    cluster
        .kubectl("wait pod/db-0 --for=jsonpath={.status.containerStatuses[0].restartCount}=1 --timeout=10m");
    cluster.kubectl("wait --for=condition=Ready pods -l app --timeout=10m");
    assert_eq!(until("it serves again", || release.orders(), Result::is_ok).unwrap(), orders);
    release.helm("uninstall shop --wait");
    assert_eq!(
        cluster.kubectl("get deployments,statefulsets,persistentvolumeclaims -o name"),
        "persistentvolumeclaim/data-db-0\n"
    );
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn a_chart_with_a_database_loses_no_request_and_no_data() {
    isolated(|| run_the_chart_over_a_reboot("--vmm none", ""));
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn the_chart_runs_in_microvms() {
    isolated(|| {
        run_the_chart_over_a_reboot(&format!("--vmm emulated --guest-kernel {}", guest_kernel()), "microvm")
    });
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn the_chart_runs_on_several_hosts() {
    isolated(|| {
        let fleet = Fleet::start_with("", &format!("--vmm none --insecure-registry {TESTER}:5000"));
        let registry = Registry::start(None);
        let image = registry.push_built("software").replace(&registry.address, &format!("{TESTER}:5000"));
        let relay = format!("nc -ll -p 5000 -e busybox nc {}", registry.address.replace(':', " "));
        let _relay = Daemon::spawn(Command::new("busybox").args(relay.split(' ')));
        Release::on(&fleet.kubeconfig, &fleet.nodes[0].computer.address, &image, "")
            .install_upgrade_and_roll_back();
        let pods = fleet.items("/api/v1/namespaces/default/pods");
        assert!(pods.iter().any(|pod| pod["spec"]["nodeName"] != pods[0]["spec"]["nodeName"]));
    });
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn traefik_serves_the_ingresses_of_its_class_and_debians_ping_works() {
    isolated(|| {
        let cluster = Cluster::up_on("software", Store::Embedded, "--vmm none");
        let watched = "services,secrets,nodes,endpointslices,ingresses,ingressclasses";
        cluster.kubectl("create serviceaccount traefik");
        cluster.kubectl(&format!("create clusterrole traefik --verb=get,list,watch --resource={watched}"));
        cluster.kubectl(
            "create clusterrolebinding traefik --clusterrole=traefik --serviceaccount=default:traefik",
        );
        let container = json!({
            "name": "traefik", "image": cluster.image, "command": ["traefik", "--entrypoints.web.address=:80", "--providers.kubernetesingress", "--ping"],
            "readinessProbe": {"httpGet": {"path": "/ping", "port": 8080}, "periodSeconds": 1},
        });
        cluster.apply(workload(
            "Deployment",
            "traefik",
            json!({"serviceAccountName": "traefik", "containers": [container]}),
        ));
        cluster.apply(manifest(
            "networking.k8s.io/v1",
            "IngressClass",
            "traefik",
            json!({"controller": "traefik.io/ingress-controller"}),
        ));
        cluster.kubectl("expose deployment traefik --type LoadBalancer --port 8088 --target-port 80");
        cluster.apply(pod("web", json!({"containers": [server("one")]})));
        cluster.kubectl("expose pod web --port 80 --target-port http");
        cluster.kubectl("create ingress web --class traefik --rule /shop*=web:80");
        cluster.kubectl("rollout status deployment/traefik --timeout=5m");

        let address = until(
            "it has an address",
            || cluster.field("service traefik", ".status.loadBalancer.ingress[0].ip"),
            |address| !address.is_empty(),
        );
        let page = |path: &str| http_get(&format!("http://{address}:8088{path}"));
        until("Traefik leads to the Pod", || page("/shop"), |page| page.as_deref() == Ok("web one")).unwrap();
        assert!(page("/other").is_err());
        let target = cluster.field("pod web", ".status.podIP");
        assert_says(&cluster.in_pod("deployment/traefik", &format!("ping -c 1 {target}")), &["1 received"]);
    });
}

const OPERATOR: &str = r#"
import kopf
@kopf.on.startup()
def configure(settings, **_):
    settings.admission.server = kopf.WebhookServer(addr="0.0.0.0", port=9443, certfile="/tls/tls.crt", pkeyfile="/tls/tls.key")
@kopf.on.validate("widgets", id="check")
def check(meta, **_):
    if meta.get("name") == "bad":
        raise kopf.AdmissionError("that name is taken")
@kopf.on.create("widgets")
def created(patch, **_):
    patch.metadata.labels["seen"] = "yes"
"#;

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn a_kopf_operator_with_a_webhook_runs_in_a_pod() {
    isolated(|| {
        let cluster = Cluster::up_on("software", Store::Embedded, "--vmm none");
        let folder = Certificate::new("DNS:operator.default.svc").folder;
        let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}});
        let kind = json!({"group": "example.test", "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}, "versions": [version]});
        cluster.apply(manifest(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            "widgets.example.test",
            kind,
        ));
        cluster
            .kubectl(&format!("create secret tls operator --cert {0}/crt --key {0}/key", folder.display()));
        cluster.kubectl(&format!(
            "create configmap operator --from-file=main.py={}",
            cluster.file(OPERATOR).display()
        ));
        cluster.kubectl("create clusterrole operator --verb=get,list,watch,patch,create --resource=widgets,events,namespaces,customresourcedefinitions");
        cluster.kubectl(
            "create clusterrolebinding operator --clusterrole=operator --serviceaccount=default:default",
        );
        let container = json!({
            "name": "kopf", "image": cluster.image, "command": ["python3", "-m", "kopf", "run", "--standalone", "--all-namespaces", "/app/main.py"],
            "volumeMounts": [{"name": "tls", "mountPath": "/tls"}, {"name": "code", "mountPath": "/app"}],
            "readinessProbe": {"tcpSocket": {"port": 9443}, "periodSeconds": 1},
        });
        let volumes = json!([{"name": "tls", "secret": {"secretName": "operator"}}, {"name": "code", "configMap": {"name": "operator"}}]);
        cluster.apply(pod("operator", json!({"containers": [container], "volumes": volumes})));
        cluster.kubectl("expose pod operator --port 443 --target-port 9443");
        cluster.kubectl("wait --for=condition=Ready pod/operator --timeout=5m");
        let bundle = BASE64_STANDARD.encode(std::fs::read(folder.join("crt")).unwrap());
        let webhook = json!({
            "name": "check.example.test", "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "clientConfig": {"service": {"namespace": "default", "name": "operator", "path": "/check"}, "caBundle": bundle},
            "rules": [{"operations": ["CREATE"], "apiGroups": ["example.test"], "apiVersions": ["v1"], "resources": ["widgets"]}],
        });
        cluster.apply(json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "operator"}, "webhooks": [webhook]}));

        let create = |name: &str| cluster.try_apply(manifest("example.test/v1", "Widget", name, json!({})));
        until("the webhook answers", || create("good"), Result::is_ok).unwrap();
        assert_says(&create("bad").unwrap_err(), &["that name is taken"]);
        cluster.wait_for_field("widget good", ".metadata.labels.seen", "yes");
    });
}
