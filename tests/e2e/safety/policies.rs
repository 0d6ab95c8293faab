//! What an administrator lets a namespace do.

use hearth_testbed::isolated;
use serde_json::{Value, json};

use super::egress::{PRIVATE, lan_and_internet, probe};
use super::kubectl_as;
use crate::deploy::assert_says;
use crate::harness::{Cluster, Store, object, until};
use crate::network::OUTSIDE;

fn try_create(cluster: &Cluster, kind: &str, name: &str, spec: Value) -> Result<String, String> {
    let mut object = object(kind, name, spec);
    object["metadata"]["namespace"] = json!("team");
    cluster.try_apply(object)
}

#[test]
fn only_default_has_the_hosts_image_unasked_and_a_tenant_cannot_change_its_policy() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let tenant = cluster.create_tenant("team");
        assert_eq!(
            kubectl_as(&cluster, &tenant, "get namespacepolicy team -o jsonpath={.spec.hostImage}").unwrap(),
            "true"
        );
        for change in
            ["delete namespacepolicy team", "label namespacepolicy team a=b", "get namespacepolicy default"]
        {
            assert_says(&kubectl_as(&cluster, &tenant, change).unwrap_err(), &["Forbidden"]);
        }
        let template = json!({"image": "host", "isolation": "Container", "command": ["sleep", "1000"]});
        cluster.create_sandbox("team/box", json!({}));
        cluster.hearth("snapshot box -n team --name saved");
        try_create(&cluster, "Image", "built", json!({"from": "host", "run": ["true"]})).unwrap();
        cluster.kubectl("wait -n team --for=condition=Ready image/built --timeout=60s");

        cluster.kubectl("delete namespacepolicy team");
        let refused = [
            ("Machine", template.clone(), "spec.image"),
            ("App", json!({"template": template}), "spec.template.image"),
            ("Task", json!({"template": template}), "spec.template.image"),
            ("Image", json!({"from": "host"}), "spec.from"),
        ];
        for (kind, spec, path) in refused {
            assert_says(&try_create(&cluster, kind, "new", spec).unwrap_err(), &[path, "hostImage: true"]);
        }
        // Nor is there a way round through what was built on it, or saved from it.
        try_create(&cluster, "Machine", "fork", json!({"snapshotRef": "saved"})).unwrap();
        try_create(
            &cluster,
            "Machine",
            "built",
            json!({"imageRef": "built", "isolation": "Container", "command": ["true"]}),
        )
        .unwrap();
        for name in ["team/fork", "team/built"] {
            cluster.wait_for(name, "ForbiddenByPolicy");
        }
        assert_eq!(cluster.exec("box -n team", "echo goes on"), "goes on\n");
        cluster.kubectl("label -n team machine box a=b");
        cluster.create("NamespacePolicy", "team", json!({"hostImage": true}));
        cluster.wait_for("team/fork", "Running");
    });
}

#[test]
fn a_policy_limits_isolations_lifetimes_and_egress() {
    isolated(|| {
        let _outside = lan_and_internet();
        let cluster = Cluster::up(Store::Embedded);
        cluster.create_namespace("team");
        let set = |mut policy: Value| {
            policy["hostImage"] = json!(true);
            cluster.create("NamespacePolicy", "team", policy);
        };
        let machine = |max: Value| json!({"image": "host", "isolation": "Container", "sandbox": true, "lifetime": {"max": max}});
        set(json!({"isolations": ["MicroVM"]}));
        assert_says(
            &try_create(&cluster, "Machine", "a", machine(json!(null))).unwrap_err(),
            &["spec.isolation", "[MicroVM]"],
        );

        set(json!({"maxLifetime": "1h"}));
        assert_says(
            &try_create(&cluster, "Machine", "a", machine(json!("2h"))).unwrap_err(),
            &["spec.lifetime.max", "at most 1h"],
        );
        try_create(&cluster, "Machine", "a", machine(json!(null))).unwrap();
        let patch = |max: &str| {
            cluster.try_kubectl(&format!(
                r#"patch -n team machine a --type merge -p {{"spec":{{"lifetime":{{"max":{max}}}}}}}"#
            ))
        };
        assert_says(&patch("\"3h\"").unwrap_err(), &["at most 1h"]);
        patch("null").unwrap();
        assert_eq!(cluster.kubectl("get -n team machine a -o jsonpath={.spec.lifetime.max}"), "1h");

        let own = json!({"allow": [{"cidr": "192.168.0.0/16"}, {"cidr": "10.0.0.0/8"}]});
        cluster.create_sandbox("team/box", json!({"network": {"egress": own}}));
        let reached = || probe(&cluster, "box -n team", &[OUTSIDE, PRIVATE[0], PRIVATE[1]]);
        assert_eq!(reached(), "+++");
        for (egress, expected) in
            [(json!({}), "+--"), (json!({"default": "Deny", "allow": [{"cidr": "10.7.0.0/16"}]}), "--+")]
        {
            set(json!({"egress": egress}));
            until("the policy is in force", reached, |reached| reached == expected);
        }
    });
}
