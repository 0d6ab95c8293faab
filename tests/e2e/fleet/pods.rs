//! Pods and Services on several hosts.

use std::process::Command;

use hearth_testbed::{isolated, output, scratch};
use serde_json::json;

use super::rig::Fleet;
use crate::deploy::assert_says;
use crate::harness::{http_get, until};

const WORKLOAD: &str = r#"
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: web
          image: host
          command: [sh, -c, "echo $HOST >/tmp/index.html; exec busybox httpd -f -p 8080 -h /tmp"]
          env: [{name: HOST, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  type: NodePort
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080, nodePort: 30080}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web}
spec:
  defaultBackend: {service: {name: web, port: {number: 80}}}
---
apiVersion: v1
kind: Pod
metadata: {name: client, namespace: other}
spec:
  nodeName: a
  containers: [{name: idle, image: host, command: [sleep, "999"]}]
  terminationGracePeriodSeconds: 0
"#;

const SPREAD: &str = r#"
apiVersion: apps/v1
kind: Deployment
metadata: {name: spread}
spec:
  replicas: 3
  selector: {matchLabels: {app: spread}}
  template:
    metadata: {labels: {app: spread}}
    spec:
      terminationGracePeriodSeconds: 0
      containers: [{name: idle, image: host, command: [sleep, "999"]}]
      topologySpreadConstraints:
        - {topologyKey: kubernetes.io/hostname, maxSkew: 2, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: spread}}}
"#;

const ONLY_NEIGHBOURS: &str = "
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: web}
spec: {podSelector: {}, ingress: [{from: [{podSelector: {}}]}]}
";

/// Prints the hosts whose Pods have answered.
const SURVEY: &str = "for try in $(seq 20); do curl -s --max-time 1 web.default.svc.cluster.local & done | sort -u | tr -d '\\n'";

#[test]
fn a_service_leads_to_every_host_and_a_policy_holds_on_each() {
    isolated(|| {
        let fleet = Fleet::start();
        let folder = scratch("kubectl");
        let kubectl = |arguments: &str, last: &str| {
            let mut command = Command::new("kubectl");
            command.env("KUBECONFIG", &fleet.kubeconfig).env("KUBECACHEDIR", &folder).current_dir(&folder);
            output(command.args(arguments.split(' ')).arg(last))
        };
        let apply = |manifest: &str| {
            std::fs::write(folder.join("manifest.yaml"), manifest).unwrap();
            kubectl("apply -f", "manifest.yaml").unwrap();
        };
        let wait_for_survey = |pod: &str, expected: &str| {
            let survey = || kubectl(&format!("exec {pod} -- sh -c"), SURVEY);
            until(&format!("{pod} reaches {expected:?}"), survey, |hosts| hosts.as_deref() == Ok(expected))
                .unwrap();
        };
        fleet.create_namespace("other");
        apply(WORKLOAD);
        wait_for_survey("client -n other", "abc");
        for port in [30080, 7080] {
            for expected in ["a\n", "b\n"] {
                let ask = || http_get(&format!("http://{}:{port}", fleet.nodes[0].computer.address));
                until(&format!("{expected} answers at {port}"), ask, |page| page.as_deref() == Ok(expected))
                    .unwrap();
            }
        }
        fleet.sandbox("box", "b", json!({}));
        until("a Machine reaches them", || fleet.exec("box", SURVEY), |hosts| hosts.as_deref() == Ok("abc"))
            .unwrap();
        let version = "curl -sS --max-time 30 --cacert /var/run/secrets/kubernetes.io/serviceaccount/ca.crt https://kubernetes.default/livez";
        assert_eq!(kubectl("exec client -n other -- sh -c", version).unwrap().trim(), "ok");

        apply(ONLY_NEIGHBOURS);
        wait_for_survey("client -n other", "");
        wait_for_survey("daemonset/web", "abc");

        apply(SPREAD);
        kubectl("rollout status", "deployment/spread").unwrap();
        let drained = fleet.hearth("drain a");
        assert_says(&drained, &["other/client stays", "1 moved"]);
        kubectl("rollout status", "deployment/spread").unwrap();
        let hosts = kubectl("get pods -l app=spread -o", "jsonpath={.items[*].spec.nodeName}").unwrap();
        assert!(hosts.contains('b') && hosts.contains('c') && !hosts.contains('a'), "{hosts}");
    });
}
