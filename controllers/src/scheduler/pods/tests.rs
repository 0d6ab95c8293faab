use std::sync::Arc;

use hearth_client::watch::Change;
use hearth_types::kubernetes::Pod;
use hearth_types::{Host, Outcome, Placement, PlacementSpec, Reason};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::fit;
use crate::framework::Key;
use crate::scheduler::view::View;

/// The hosts a1 and a2 are in the zone a, and b1 is in b.
struct Fleet {
    view: View,
    pods: Vec<Arc<Pod>>,
}

fn host(name: &str) -> Arc<Host> {
    let conditions = Outcome::ready(Reason::Ready, "").conditions(&[], 1, Timestamp::UNIX_EPOCH);
    let capacity = json!({"cpu": 8, "memory": "8Gi", "disk": "1Ti"});
    let host = json!({
        "metadata": {"name": name, "labels": {"host": name, "zone": &name[..1]}},
        "spec": {"subnet": "10.214.0.0/21"},
        "status": {"capacity": capacity, "isolations": ["Container"], "runsPods": true, "conditions": conditions},
    });
    Arc::new(serde_json::from_value(host).unwrap())
}

fn term(app: &str, topology_key: &str) -> Value {
    json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": topology_key})
}

fn required(affinity: &str, term: Value) -> Value {
    json!({"affinity": {affinity: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

fn spread(topology_key: &str, when: &str) -> Value {
    let mut rule = term("web", topology_key);
    rule["maxSkew"] = 1.into();
    rule["whenUnsatisfiable"] = when.into();
    json!({"topologySpreadConstraints": [rule]})
}

impl Fleet {
    fn new() -> Self {
        let mut view = View::default();
        view.see_host(Change::Reset(["a1", "a2", "b1"].map(host).into()));
        Self { view, pods: Vec::new() }
    }

    /// A Pod whose label and controller are both `app`.
    fn pod(&self, namespace: &str, app: &str, mut spec: Value) -> Pod {
        spec["containers"] = json!([{"name": "main", "resources": {"requests": {"memory": "1Gi"}}}]);
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app, "controller": true});
        let name = format!("pod-{}", self.pods.len());
        let metadata =
            json!({"name": name, "namespace": namespace, "labels": {"app": app}, "ownerReferences": [owner]});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    /// Gives the name of its Host, or why it has none.
    fn place_in(&mut self, namespace: &str, app: &str, spec: Value) -> String {
        let pod = Arc::new(self.pod(namespace, app, spec));
        self.view.see_pod(&Change::Put(pod.clone()));
        self.pods.push(pod.clone());
        let mut exclusive = self.pods.clone();
        exclusive.retain(|pod| self.view.exclusive_pods.contains(&Key::of(&pod.metadata)));
        let host = match fit::choose(&self.view, &pod, &[], &exclusive) {
            Ok(host) => host.name_any(),
            Err(why) => return why,
        };
        let spec =
            PlacementSpec { pod: true, host: host.clone(), claim: pod.spec.requests(), ..Default::default() };
        self.view.assume(&Placement { metadata: pod.metadata.clone(), spec });
        host
    }

    fn place<const COUNT: usize>(&mut self, app: &str, spec: &Value) -> [String; COUNT] {
        std::array::from_fn(|_| self.place_in("default", app, spec.clone()))
    }
}

#[test]
fn siblings_spread_and_strangers_pack() {
    let mut fleet = Fleet::new();
    assert_eq!(fleet.place("web", &json!({})), ["a1", "a2", "b1", "a1"]);
    assert_eq!(fleet.place("api", &json!({})), ["a1", "a2"]);
}

#[test]
fn a_pod_counts_until_it_has_gone_or_lost_its_placement() {
    let mut fleet = Fleet::new();
    assert_eq!(fleet.place("web", &json!({})), ["a1", "a2", "b1"]);
    fleet.view.see_pod(&Change::Gone(fleet.pods[2].clone()));
    assert_eq!(fleet.place("web", &json!({})), ["b1"]);
    fleet.view.withdraw_proposal(&Key::of(&fleet.pods[1].metadata));
    assert_eq!(fleet.place("web", &json!({})), ["a2"]);

    fleet.view.see_pod(&Change::Reset(vec![fleet.pods[0].clone()]));
    let counts = fleet.view.census.siblings(&fleet.pods[0]).unwrap();
    assert_eq!(*counts, [("a1".into(), 1)].into());
    fleet.view.see_placement(Change::Reset(Vec::new()));
    assert_eq!(fleet.view.census.sorts().count(), 0);
}

#[test]
fn a_spread_goes_by_domains_and_a_firm_one_refuses() {
    for when in ["DoNotSchedule", "ScheduleAnyway"] {
        assert_eq!(Fleet::new().place("web", &spread("zone", when)), ["a1", "b1", "a2", "b1"], "{when}");
    }
    let refusal = "0/3 nodes are available: 3 node(s) didn't match pod topology spread constraints";
    assert_eq!(Fleet::new().place("web", &spread("rack", "DoNotSchedule")), [refusal]);
    let mut three_zones = spread("zone", "DoNotSchedule");
    three_zones["topologySpreadConstraints"][0]["minDomains"] = 3.into();
    assert_eq!(Fleet::new().place("web", &three_zones), ["a1", "b1", refusal]);
}

#[test]
fn anti_affinity_holds_both_ways_but_not_against_another_namespace() {
    let mut fleet = Fleet::new();
    let refusal = "0/3 nodes are available: 3 node(s) didn't match pod anti-affinity rules";
    assert_eq!(fleet.place("db", &required("podAntiAffinity", term("db", "zone"))), ["a1", "b1", refusal]);

    let mut fleet = Fleet::new();
    let mut everywhere = term("web", "zone");
    everywhere["namespaceSelector"] = json!({});
    assert_eq!(fleet.place("db", &required("podAntiAffinity", everywhere)), ["a1"]);
    assert_eq!(fleet.place("web", &json!({})), ["b1", "b1"]);
    assert_eq!(fleet.place_in("other", "web", json!({})), "b1");
    assert_eq!(fleet.place_in("other", "web", json!({})), "a1");
}

#[test]
fn affinity_waits_for_the_other_and_the_first_of_a_group_goes_anywhere() {
    let mut fleet = Fleet::new();
    let near_db = required("podAffinity", term("db", "host"));
    assert_eq!(
        fleet.place("web", &near_db),
        ["0/3 nodes are available: 3 node(s) didn't match pod affinity rules"]
    );
    assert_eq!(fleet.place("db", &json!({"nodeSelector": {"zone": "b"}})), ["b1"]);
    assert_eq!(fleet.place("web", &near_db), ["b1", "b1"]);

    assert_eq!(Fleet::new().place("db", &near_db), ["a1", "a1"]);
}

#[test]
fn a_preference_goes_before_spreading_and_packing() {
    let preferred = |affinity: &str| {
        let wish = json!({"weight": 10, "podAffinityTerm": term("db", "zone")});
        json!({"affinity": {affinity: {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}}})
    };
    let mut fleet = Fleet::new();
    assert_eq!(fleet.place("db", &json!({})), ["a1"]);
    assert_eq!(fleet.place("web", &preferred("podAffinity")), ["a1", "a2", "a1"]);
    assert_eq!(fleet.place("api", &preferred("podAntiAffinity")), ["b1", "b1"]);
}
