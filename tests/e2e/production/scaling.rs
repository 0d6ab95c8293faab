//! Autoscalers that go by the requests in flight.

use hearth_testbed::isolated;
use serde_json::{Value, json};

use super::load::Load;
use super::{SERVER, URL, app, curl};
use crate::deploy::assert_says;
use crate::harness::{Cluster, Store, until};

pub fn autoscaler(api_version: &str, kind: &str, name: &str, least: u32) -> Value {
    let target = json!({"type": "AverageValue", "averageValue": "1"});
    json!({
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": name},
        "spec": {
            "scaleTargetRef": {"apiVersion": api_version, "kind": kind, "name": name},
            "minReplicas": least,
            "maxReplicas": 2,
            "metrics": [{"type": "Pods", "pods": {"metric": {"name": "requests_in_flight"}, "target": target}}],
            "behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}},
        },
    })
}

#[test]
fn requests_scale_an_app_from_zero_and_back_and_a_deployment_behind_an_ingress() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let mut web = app("web", "web", json!({}));
        web["spec"]["replicas"] = 0.into();
        cluster.apply(web);
        cluster.apply(autoscaler("hearth.dev/v1", "App", "web", 0));
        let labels = json!({"app": "pods"});
        let container = json!({"name": "a", "image": "host", "command": ["python3", "-c", SERVER], "env": [{"name": "WORD", "value": "pods"}], "readinessProbe": {"tcpSocket": {"port": 8000}}});
        let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}}});
        cluster.apply(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "pods"}, "spec": spec}));
        cluster.kubectl("expose deployment pods --port 8000");
        cluster.kubectl("create ingress pods --rule pods.test/*=pods:8000");
        until("the Pod serves", || curl("http://pods.test:7080"), |page| page.starts_with("pods"));
        let refusal = cluster.try_apply(autoscaler("apps/v1", "Deployment", "pods", 0)).unwrap_err();
        assert_says(&refusal, &["minReplicas", "unless it scales an App"]);
        cluster.apply(autoscaler("apps/v1", "Deployment", "pods", 1));

        let field =
            |object: &str, path: &str| cluster.kubectl(&format!("get {object} -o jsonpath={{{path}}}"));
        until(
            "it is known to start",
            || field("app web", ".status.startsOnRequest"),
            |starts| starts == "true",
        );
        until("the first request is answered", || curl(URL), |page| page.starts_with("web"));
        let loads = [URL, "http://pods.test:7080"].map(|url| Load::start(5, &format!("{url}/?sleep=0.5")));
        for object in ["app web", "deployment pods"] {
            until("it has grown", || field(object, ".status.readyReplicas"), |count| count == "2");
        }
        assert_says(&cluster.kubectl("get hpa"), &["requests_in_flight: "]);
        assert_eq!(loads.map(|load| Vec::from_iter(load.stop().into_keys())), [["web"], ["pods"]]);
        until("it has shrunk", || field("app web", ".status.replicas"), |count| count == "0");
        assert_eq!(curl(URL), "web http 127.0.0.1");
    });
}
