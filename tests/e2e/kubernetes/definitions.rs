//! CustomResourceDefinitions, as people use them.

use hearth_testbed::isolated;
use serde_json::{Value, json};

use super::reference::{Reference, WIDGETS};
use crate::deploy::assert_says;
use crate::harness::{Caller, Cluster, Store, until};

const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

fn widget(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "example.test/v1", "kind": "Widget", "metadata": {"name": name}, "spec": spec})
}

fn definition(kind: &str, spec_schema: Value) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec_schema}}});
    let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.example.test")},
        "spec": {"group": "example.test", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions},
    })
}

fn open() -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

#[test]
fn kubectl_defines_a_kind_and_works_with_it() {
    isolated(|| {
        let cluster = Cluster::server(Store::Embedded);
        cluster.kubectl(&format!("apply -f {WIDGETS}"));
        cluster.kubectl("wait --for condition=Established crd/widgets.example.test");
        assert_says(&cluster.kubectl(&format!("apply -f {WIDGETS}")), &["unchanged"]);
        cluster.apply(widget("one", json!({"color": "red", "serial": "1"})));
        cluster.kubectl("scale widget one --replicas 3");
        cluster.kubectl(r#"patch wd one --subresource status --type merge -p {"status":{"conditions":[{"type":"Ready","status":"True"}]}}"#);

        let works = [
            ("get toys", "red     True"),
            ("get widgets --field-selector spec.color=red -o jsonpath={..spec.replicas}", "3"),
            ("get widgets.v2beta1.example.test one -o yaml", "apiVersion: example.test/v2beta1"),
            ("explain widget.spec.color", "What it is painted."),
            ("api-resources --api-group example.test", "wd"),
        ];
        for (command, words) in works {
            assert_says(&cluster.kubectl(command), &[words]);
        }
        assert_says(&cluster.hearth("get widgets"), &["one", "red"]);
        let refused = [
            (json!({"color": "green"}), r#"spec.color: Unsupported value: "green""#),
            (json!({"color": "red", "serial": "2"}), "spec.serial: Invalid value: \"2\": it cannot change"),
            (json!({"color": "red", "size": 99}), "it is too large for its replicas"),
            (json!({"color": "red", "sise": 9}), r#"(did you mean "spec.size"?)"#),
        ];
        for (spec, words) in refused {
            assert_says(&cluster.try_apply(widget("one", spec)).unwrap_err(), &[words]);
        }

        let described = std::fs::read_to_string(WIDGETS).unwrap().replace("What it is painted.", "Its hue.");
        cluster.apply(described);
        assert_says(&cluster.kubectl("explain widget.spec.color"), &["Its hue."]);

        cluster.kubectl("delete crd widgets.example.test");
        assert_eq!(cluster.api().send("GET", "/apis/example.test/v1/widgets", "").0, 404);
        // One apply takes a definition and objects of its kind.
        let both = format!(
            "{}\n---\n{}",
            widget("two", json!({"color": "blue"})),
            std::fs::read_to_string(WIDGETS).unwrap()
        );
        cluster.hearth(&format!("apply -f {}", cluster.file(both).display()));
        assert_eq!(cluster.kubectl("get widgets -o name").trim(), "widget.example.test/two");
    });
}

#[test]
fn a_change_of_schema_or_of_storage_version_loses_nothing() {
    isolated(|| {
        let cluster = Cluster::server(Store::Embedded);
        let api = cluster.api();
        let path = "/apis/example.test/v1/namespaces/default/widgets";
        let with =
            |properties: Value| definition("Widget", json!({"type": "object", "properties": properties}));
        cluster.apply(with(json!({"size": {"type": "integer"}, "note": {"type": "string"}})));
        api.write("POST", path, widget("one", json!({"size": 5, "note": "kept"})));
        let mut watch = api.watch(path, "");
        assert_eq!(watch.next().unwrap()["type"], "ADDED");

        cluster.apply(with(json!({"size": {"type": "integer", "maximum": 1}, "shape": {"type": "string", "default": "round"}})));
        assert_eq!(watch.count(), 0, "a watch ends when its kind is defined anew");
        let labelled =
            api.write("PATCH", &format!("{path}/one"), json!({"metadata": {"labels": {"a": "b"}}}));
        assert_eq!(labelled["spec"], json!({"size": 5, "shape": "round"}));
        assert_eq!(api.send("PATCH", &format!("{path}/one"), json!({"spec": {"size": 4}})).0, 422);

        let mut next = definition("Widget", open());
        next["spec"]["versions"][0]["name"] = "v2".into();
        assert_says(&cluster.try_apply(&next).unwrap_err(), &["status.storedVersions[0]"]);
        let mut retired = definition("Widget", open())["spec"]["versions"][0].take();
        retired["storage"] = false.into();
        retired["served"] = false.into();
        next["spec"]["versions"].as_array_mut().unwrap().push(retired);
        cluster.apply(next);
        assert_eq!(
            api.get("/apis/example.test/v2/namespaces/default/widgets/one")["spec"],
            json!({"size": 5, "note": "kept"})
        );
    });
}

#[test]
fn a_kind_with_the_name_of_a_built_in_one_gains_nothing() {
    isolated(|| {
        let cluster = Cluster::server(Store::Embedded);
        let api = cluster.api();
        let path = |plural: &str| format!("/apis/example.test/v1/namespaces/default/{plural}");
        for kind in ["Secret", "Host", "Machine", "Event", "Namespace"] {
            api.write("POST", DEFINITIONS, definition(kind, open()));
            let created = api.write(
                "POST",
                &path(&format!("{}s", kind.to_lowercase())),
                json!({"metadata": {"name": "default"}, "spec": {}}),
            );
            assert_eq!(created["spec"], json!({}), "{kind}");
            assert!(created["status"].is_null() && created["metadata"]["finalizers"].is_null(), "{created}");
        }
        cluster.kubectl("create rolebinding editors --clusterrole admin --user eve");
        for who in ["--as eve", "--as system:node:default --as-group system:nodes"] {
            for plural in ["secrets", "hosts", "machines", "events", "namespaces"] {
                let refusal =
                    cluster.try_kubectl(&format!("get {plural}.example.test default {who}")).unwrap_err();
                assert_says(&refusal, &["forbidden"]);
            }
        }
        assert_eq!(api.items("/apis/hearth.dev/v1/placements"), [] as [Value; 0]);
        assert!(!cluster.hearth("get secrets").contains("default   "), "the built-in kind comes first");

        // Unlike the built-in Events, these are collected.
        let owner = api.get(&format!("{}/default", path("secrets")));
        let reference = json!({"apiVersion": "example.test/v1", "kind": "Secret", "name": "default", "uid": owner["metadata"]["uid"]});
        api.write(
            "PATCH",
            &format!("{}/default", path("events")),
            json!({"metadata": {"ownerReferences": [reference]}}),
        );
        api.write("DELETE", &format!("{}/default", path("secrets")), "");
        until("the dependent has gone", || api.items(&path("events")), Vec::is_empty);
        api.write("DELETE", &format!("{}/default", path("namespaces")), "");
    });
}

#[test]
fn hearth_and_kubernetes_refuse_the_same_definitions() {
    isolated(|| {
        let reference = Reference::start();
        let cluster = Cluster::server_with(Store::Embedded, "--no-controllers");
        let hearth = Caller::new(&cluster.kubeconfig());
        let text = json!({"type": "string"});
        let ruled = |rule: &str| json!({"type": "object", "properties": {"a": text}, "x-kubernetes-validations": [{"rule": rule}]});
        let schemas = [
            open(),
            ruled("has(self.a)"),
            json!({"x-kubernetes-int-or-string": true, "anyOf": [{"type": "integer"}, {"type": "string"}]}),
            json!({"type": "number", "minimum": 0.5, "maximum": 2, "default": 1}),
            json!({}),
            json!({"type": "text"}),
            json!({"type": "array"}),
            json!({"type": "array", "items": text, "uniqueItems": true}),
            json!({"type": "array", "items": {"type": "object"}, "x-kubernetes-list-type": "map"}),
            json!({"type": "string", "pattern": "("}),
            json!({"type": "string", "default": 1}),
            json!({"type": "string", "oneOf": [text]}),
            json!({"type": "object", "properties": {"a": text}, "additionalProperties": text}),
            json!({"$ref": "#/other"}),
            ruled("self.a =="),
            ruled("self.b == 'x'"),
        ];
        let mut definitions = Vec::from(schemas.map(|schema| definition("Gadget", schema)));
        let changes = [
            ("/metadata/name", json!("other.example.test")),
            ("/spec/scope", json!("Global")),
            ("/spec/names/kind", json!("Not a kind")),
            ("/spec/versions/0/storage", json!(false)),
            ("/spec/versions/0/schema", json!(null)),
        ];
        for (pointer, value) in changes {
            let mut changed = definition("Gadget", open());
            *changed.pointer_mut(pointer).unwrap() = value;
            definitions.push(changed);
        }
        for definition in definitions {
            let [(code, found), (wanted_code, wanted)] = [&hearth, &reference.caller]
                .map(|caller| caller.send("POST", &format!("{DEFINITIONS}?dryRun=All"), "json", &definition));
            assert_eq!(
                (code, &found["spec"]),
                (wanted_code, &wanted["spec"]),
                "{definition}\n{found}\n{wanted}"
            );
            assert!(code == 201 || found["details"]["causes"][0]["field"].is_string(), "{found}");
        }
    });
}
