//! The same scenarios on Hearth, and on kube-controller-manager with a real kubelet. The objects that result must be the same.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use hearth_testbed::{isolated, output};
use regex::Regex;
use serde_json::{Value, json};

use super::{manifest, pod, workload};
use crate::harness::kubelet::{IMAGE, Node, mirror_flag};
use crate::harness::{Cluster, Registry, Store};

const KINDS: &str = "pods,deployments,replicasets,statefulsets,daemonsets,controllerrevisions,jobs,cronjobs,poddisruptionbudgets,services,endpointslices";
const PATIENCE: Duration = Duration::from_secs(40);

/// Fields whose values differ between any two clusters. Each must be on both sides or on neither.
const MASKED: &str = "uid creationTimestamp lastTransitionTime lastUpdateTime lastProbeTime startTime startedAt finishedAt completionTime \
    podIP podIPs hostIP hostIPs addresses clusterIP clusterIPs nodeName containerID imageID";
/// By kind: the fields that only one side has. docs/from-k3s.md names those that users can notice.
const LEFT_OUT: [(&str, &str); 9] = [
    ("", "managedFields resourceVersion kubectl.kubernetes.io/last-applied-configuration"),
    (
        "Pod",
        "affinity pod-template-generation tolerations priority preemptionPolicy observedGeneration allocatedResources volumeMounts user",
    ),
    ("DaemonSet", "deprecated.daemonset.template.generation"),
    (
        "ReplicaSet",
        "generation observedGeneration deployment.kubernetes.io/desired-replicas deployment.kubernetes.io/max-replicas deployment.kubernetes.io/revision-history",
    ),
    ("StatefulSet", "collisionCount"),
    ("Job", "lastProbeTime"),
    ("EndpointSlice", "generateName generation annotations"),
    ("ControllerRevision", "annotations"),
    ("PodDisruptionBudget", "conditions"),
];

fn container(name: &str, script: &str) -> Value {
    json!({"name": name, "image": IMAGE, "command": ["sh", "-c", script]})
}

fn pod_spec(containers: Value) -> Value {
    json!({"automountServiceAccountToken": false, "terminationGracePeriodSeconds": 1, "containers": containers})
}

fn serving(version: &str) -> Value {
    let mut web = container("web", "exec httpd -f -p 8080");
    web["env"] = json!([{"name": "VERSION", "value": version}]);
    web["readinessProbe"] = json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1});
    pod_spec(json!([web]))
}

fn once(script: &str) -> Value {
    let mut spec = pod_spec(json!([container("main", script)]));
    spec["restartPolicy"] = "Never".into();
    spec
}

fn with(mut object: Value, spec: Value) -> Value {
    for (field, value) in spec.as_object().unwrap() {
        object["spec"][field] = value.clone();
    }
    object
}

fn tidy(value: &mut Value, left_out: &[&str]) {
    match value {
        Value::Object(fields) => {
            fields.retain(|name, field| !left_out.contains(&name.as_str()) && !field.is_null());
            for (name, field) in fields.iter_mut() {
                if MASKED.split_whitespace().any(|masked| masked == name) {
                    *field = "*".into();
                }
                tidy(field, left_out);
                if let (Some(items), "conditions" | "endpoints") = (field.as_array_mut(), name.as_str()) {
                    items.sort_by_key(|item| (item["type"].to_string(), item.to_string()));
                }
            }
            fields.retain(|_, field| *field != json!({}));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| tidy(item, left_out)),
        _ => {}
    }
}

fn flatten(path: String, value: &Value, lines: &mut BTreeSet<String>) {
    match value {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, field)| flatten(format!("{path}.{name}"), field, lines))
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                flatten(
                    format!("{path}[{}]", item["type"].as_str().map_or(index.to_string(), String::from)),
                    item,
                    lines,
                );
            }
        }
        _ => drop(lines.insert(format!("{path} = {value}"))),
    }
}

/// One line for each field of each object, with `*` for what is random.
fn comparable(listed: &str, host: &str) -> BTreeSet<String> {
    let mut text = listed.replace(&format!("\"{host}\""), "\"*\"");
    let mut random = Vec::new();
    for object in serde_json::from_str::<Value>(listed).unwrap()["items"].as_array().unwrap() {
        let metadata = &object["metadata"];
        let name = metadata["name"].as_str().unwrap();
        let has_random_name = metadata["generateName"].is_string() || object["kind"] == "EndpointSlice";
        if let Some((start, end)) = name.rsplit_once('-').filter(|(_, end)| has_random_name && end.len() > 2)
        {
            random.push((format!("{start}-{end}"), format!("{start}-*")));
        }
        for label in [
            "pod-template-hash",
            "controller-revision-hash",
            "controller.kubernetes.io/hash",
            "controller-uid",
        ] {
            let hash = metadata["labels"][label].as_str().filter(|hash| !hash.starts_with("db-"));
            random.extend(hash.map(|hash| (hash.to_owned(), "*".into())));
        }
    }
    random.sort_by_key(|(from, _)| std::cmp::Reverse(from.len()));
    for (from, to) in random {
        text = text.replace(&from, &to);
    }
    let text = Regex::new(r"\d{4}-\d\d-\d\dT[\d:]{8}Z").unwrap().replace_all(&text, "*");

    let mut objects = serde_json::from_str::<Value>(&text).unwrap()["items"].as_array().unwrap().clone();
    objects.retain(|object| {
        object["metadata"]["name"] != "kubernetes"
            && object["metadata"]["labels"]["kubernetes.io/service-name"] != "kubernetes"
    });
    for object in &mut objects {
        let lists = LEFT_OUT.iter().filter(|(kind, _)| kind.is_empty() || object["kind"] == *kind);
        let left_out = Vec::from_iter(lists.flat_map(|(_, fields)| fields.split_whitespace()));
        tidy(object, &left_out);
    }
    let name = |object: &Value| {
        format!("{}/{}", object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap())
    };
    objects.sort_by_key(|object| {
        let revision =
            [&object["metadata"]["annotations"]["deployment.kubernetes.io/revision"], &object["revision"]];
        (name(object), json!(revision).to_string(), object["metadata"]["labels"].to_string())
    });
    let mut lines = BTreeSet::new();
    for alike in objects.chunk_by(|one, other| name(one) == name(other)) {
        for (index, object) in alike.iter().enumerate() {
            flatten(format!("{}#{index}", name(object)), object, &mut lines);
        }
    }
    lines
}

struct Both {
    ours: Cluster,
    theirs: Node,
    differences: BTreeSet<String>,
}

impl Both {
    #[track_caller]
    fn kubectl(&self, arguments: &str) -> [String; 2] {
        [self.ours.kubectl(arguments), output(&mut self.theirs.kubectl(arguments)).unwrap()]
    }

    fn apply(&self, object: Value) {
        self.kubectl(&format!("apply -f {}", self.ours.file(object.to_string()).display()));
    }

    /// Gives both a while to settle, once `wait` has passed on each.
    fn compare_after(&mut self, wait: &str) {
        self.kubectl(&format!("{wait} --timeout=120s"));
        let start = Instant::now();
        loop {
            let [ours, theirs] = self.kubectl(&format!("get {KINDS} -o json"));
            let ours = comparable(&ours, "host-1");
            let theirs = comparable(&theirs, "reference");
            if ours == theirs || start.elapsed() > PATIENCE {
                self.differences.extend(ours.difference(&theirs).map(|line| format!("{line} (only Hearth)")));
                self.differences
                    .extend(theirs.difference(&ours).map(|line| format!("{line} (only Kubernetes)")));
                return;
            }
            std::thread::sleep(Duration::from_secs(1));
        }
    }
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn workloads_end_as_they_do_in_kubernetes() {
    isolated(|| {
        let registry = Registry::start(None);
        let ours = Cluster::up_with(Store::Embedded, &mirror_flag(&registry));
        let mut both = Both { ours, theirs: Node::up(), differences: BTreeSet::new() };

        let workloads = |both: &Both, version: &str| {
            both.apply(with(workload("Deployment", "web", serving(version)), json!({"replicas": 2})));
            both.apply(with(
                workload("StatefulSet", "db", serving(version)),
                json!({"replicas": 2, "serviceName": "db"}),
            ));
            both.apply(workload("DaemonSet", "agent", serving(version)));
        };
        workloads(&both, "one");
        both.apply(manifest(
            "v1",
            "Service",
            "web",
            json!({"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]}),
        ));
        both.apply(manifest(
            "policy/v1",
            "PodDisruptionBudget",
            "web",
            json!({"selector": {"matchLabels": {"app": "web"}}, "minAvailable": 1}),
        ));
        let mut ordered = once("echo -n done > /dev/termination-log");
        ordered["initContainers"] = json!([container("first", "true")]);
        both.apply(pod("ordered", ordered));
        both.apply(pod("failing", once("exit 3")));
        both.apply(manifest(
            "batch/v1",
            "Job",
            "indexed",
            json!({"completions": 2, "completionMode": "Indexed", "template": {"spec": once("true")}}),
        ));
        both.apply(manifest(
            "batch/v1",
            "Job",
            "hopeless",
            json!({"backoffLimit": 0, "template": {"spec": once("exit 1")}}),
        ));
        let nightly = json!({"schedule": "0 0 * * *", "suspend": true, "jobTemplate": {"spec": {"template": {"spec": once("true")}}}});
        both.apply(manifest("batch/v1", "CronJob", "nightly", nightly));
        both.kubectl("wait --for=condition=Complete job/indexed --timeout=120s");
        let rolled_out = "rollout status deployment/web statefulset/db daemonset/agent";
        both.compare_after(rolled_out);

        workloads(&both, "two");
        both.compare_after(rolled_out);

        both.kubectl("rollout undo deployment/web statefulset/db daemonset/agent");
        both.kubectl("scale deployment/web statefulset/db --replicas 1");
        both.kubectl("delete job indexed");
        both.compare_after(rolled_out);
        assert!(both.differences.is_empty(), "{}", Vec::from_iter(both.differences).join("\n"));
    });
}
