//! Seeded requests, good and bad, for a few objects of one kind.

use fastrand::Rng;
use serde_json::{Value, json};

/// In a request, these stand for what the server that gets it last said of the object.
pub const VERSION: &str = "@version";
pub const UID: &str = "@uid";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    /// All but its metadata.
    content: fn(&mut Rng) -> Value,
}

pub const KINDS: [Kind; 9] = [
    Kind {
        api_version: "v1",
        name: "ConfigMap",
        content: |random| json!({"data": map(random, &["1", "2"])}),
    },
    Kind {
        api_version: "v1",
        name: "Secret",
        content: |random| json!({"data": map(random, &["MQ==", "Mg=="])}),
    },
    Kind {
        api_version: "v1",
        name: "ServiceAccount",
        content: |random| json!({"secrets": items(random, |name, _| json!({"name": name})), "imagePullSecrets": [{"name": pick(random, &["p", "q"])}]}),
    },
    Kind {
        api_version: "coordination.k8s.io/v1",
        name: "Lease",
        content: |random| json!({"spec": {"holderIdentity": pick(random, &["p", "q"]), "leaseDurationSeconds": pick(random, &[5, 5, 5, 9, 9, -1])}}),
    },
    Kind {
        api_version: RBAC,
        name: "Role",
        content: |random| json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": pick(random, &[&["get"][..], &["get"], &["get", "list"], &[]])}]}),
    },
    Kind {
        api_version: RBAC,
        name: "RoleBinding",
        content: |random| {
            let subject = json!({"kind": pick(random, &["User", "User", "Group", "Robot"]), "apiGroup": "rbac.authorization.k8s.io", "name": "p"});
            let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": pick(random, &["view", "view", "view", "edit"])});
            json!({"subjects": [subject], "roleRef": role})
        },
    },
    Kind {
        api_version: "hearth.dev/v1",
        name: "App",
        content: |random| {
            let env = items(random, |name, random| json!({"name": name, "value": pick(random, &["1", "2"])}));
            let mut template = json!({"image": "busybox", "command": [pick(random, &["true", "true", "false"])], "env": env});
            // Never absent: Kubernetes fails an apply that empties a struct which another manager made.
            template["resources"] = json!({pick(random, &["memory", "disk"]): pick(random, &["1Gi", "2Gi"])});
            json!({"spec": {"replicas": pick(random, &[2, 2, 3]), "template": template}})
        },
    },
    Kind { api_version: "example.test/v1", name: "Widget", content: widget },
    Kind { api_version: "example.test/v2beta1", name: "Widget", content: widget },
];

fn widget(random: &mut Rng) -> Value {
    let mut spec =
        json!({"color": pick(random, &["red", "red", "red", "blue", "blue", "blue", "blue", "green"])});
    let port = |name: &str, random: &mut Rng| {
        if random.bool() {
            json!({"name": name, "port": random.u8(..2)})
        } else {
            json!({"name": name, "protocol": "UDP"})
        }
    };
    let optional = [
        ("replicas", pick(random, &[json!(2), json!(2), json!(3), json!(-1)])),
        ("size", pick(random, &[json!(5), json!(5), json!(15), json!(101)])),
        ("serial", pick(random, &["1", "1", "1", "2", "x"]).into()),
        ("tags", items(random, |name, _| name.into())),
        ("limits", map(random, &["1", "2"])),
        ("selector", map(random, &["1", "2"])),
        ("extra", json!({"nested": map(random, &["1", "2"]), "list": [random.u8(..2)]})),
        ("ports", items(random, port)),
    ];
    for (field, value) in optional {
        if random.u8(..3) == 0 {
            spec[field] = value;
        }
    }
    json!({"spec": spec})
}

#[derive(Debug)]
pub struct Request {
    pub method: &'static str,
    /// The object that it is about.
    pub name: &'static str,
    /// What follows the collection's path.
    pub rest: String,
    pub media_type: &'static str,
    pub body: String,
}

fn pick<T: Clone>(random: &mut Rng, from: &[T]) -> T {
    from[random.usize(..from.len())].clone()
}

/// At least one of a few names, in any order.
fn items(random: &mut Rng, mut item: impl FnMut(&str, &mut Rng) -> Value) -> Value {
    let mut names = ["x", "y", "z"];
    random.shuffle(&mut names);
    names[random.usize(..3)..].iter().map(|name| item(name, random)).collect()
}

fn map(random: &mut Rng, values: &[&str]) -> Value {
    let pairs = items(random, |name, random| json!([name, pick(random, values)]));
    pairs.as_array().unwrap().iter().map(|pair| (pair[0].as_str().unwrap(), pair[1].clone())).collect()
}

impl Kind {
    pub fn path(&self, namespace: &str) -> String {
        let root = if self.api_version == "v1" { "api" } else { "apis" };
        format!("/{root}/{}/namespaces/{namespace}/{}s", self.api_version, self.name.to_lowercase())
    }

    fn object(&self, name: &str, random: &mut Rng) -> Value {
        let mut object = (self.content)(random);
        object["apiVersion"] = self.api_version.into();
        object["kind"] = self.name.into();
        object["metadata"] = json!({"name": name});
        if random.bool() {
            object["metadata"]["labels"] = map(random, &["1", "2"]);
        }
        match random.u8(..24) {
            0..3 => {
                object["metadata"]["finalizers"] =
                    items(random, |name, _| format!("example.test/{name}").into())
            }
            3..6 => {
                object["metadata"]["ownerReferences"] = items(
                    random,
                    |uid, random| json!({"apiVersion": "v1", "kind": "Node", "name": pick(random, &["p", "q"]), "uid": uid}),
                );
            }
            6 => object["metadata"]["annotations"] = json!({"not a key": ""}),
            _ => {}
        }
        object
    }

    pub fn request(&self, random: &mut Rng) -> Request {
        let name = pick(random, &["a", "a", "b", "c"]);
        let mut object = self.object(name, random);
        let manager = pick(random, &["one", "two", "three"]);
        let options =
            format!("?fieldManager={manager}{}", if random.u8(..10) == 0 { "&dryRun=All" } else { "" });
        let one = format!("/{name}{options}");
        let version = pick(random, &[VERSION, VERSION, VERSION, "1"]);
        let (method, rest, media_type, body) = match random.u8(..32) {
            0..3 => ("POST", options, "json", object),
            3 => {
                object["surplus"] = 1.into();
                (
                    "POST",
                    format!("{options}&fieldValidation={}", pick(random, &["Strict", "Warn"])),
                    "json",
                    object,
                )
            }
            4 => {
                let (field, value) =
                    pick(random, &[("name", "No/name"), ("name", ""), ("namespace", "elsewhere")]);
                object["metadata"][field] = value.into();
                ("POST", options, "json", object)
            }
            5..8 => {
                object["metadata"]["resourceVersion"] = version.into();
                ("PUT", one, "json", object)
            }
            8..16 => ("PATCH", format!("{one}&force={}", random.u8(..3) == 0), "apply-patch+yaml", object),
            16 | 17 => ("PATCH", one, "merge-patch+json", object),
            18 => (
                "PATCH",
                one,
                "merge-patch+json",
                json!({"metadata": {"resourceVersion": version, "labels": {"x": null}, "finalizers": null}}),
            ),
            19 | 20 => ("PATCH", one, "strategic-merge-patch+json", object),
            21 => {
                let metadata = json!({"$deleteFromPrimitiveList/finalizers": ["example.test/x", "example.test/y"], "labels": {"$patch": "replace", "y": "1"}});
                ("PATCH", one, "strategic-merge-patch+json", json!({"metadata": metadata}))
            }
            22 | 23 => {
                let operation = json!({"op": pick(random, &["add", "remove", "test"]), "path": "/metadata/labels/x", "value": "1"});
                ("PATCH", one, "json-patch+json", json!([operation]))
            }
            24 => ("DELETE", format!("/{name}"), "json", json!({})),
            25 => (
                "DELETE",
                format!("/{name}"),
                "json",
                json!({"preconditions": {"uid": pick(random, &[UID, "other"]), "resourceVersion": version}}),
            ),
            26 => ("DELETE", "?labelSelector=x%3D2,y%3D2".into(), "json", json!({})),
            27 => ("GET", format!("/{name}"), "json", Value::Null),
            28 => {
                let queries = [
                    "labelSelector=x+in+(1,2),!z",
                    "labelSelector=x+is",
                    "fieldSelector=metadata.name!%3Da",
                    "fieldSelector=no%3D1",
                    "limit=1",
                    "fieldSelector=spec.color%3Dred",
                ];
                ("GET", format!("?{}", pick(random, &queries)), "json", Value::Null)
            }
            29 => pick(
                random,
                &[
                    ("PATCH", format!("/{name}"), "apply-patch+yaml", object.clone()),
                    ("PATCH", one.clone(), "xml", object.clone()),
                    ("PUT", format!("/other{options}"), "json", object),
                    ("POST", options, "json", "{".into()),
                ],
            ),
            30 if self.name == "Widget" => {
                let change =
                    json!({"spec": {"color": "red"}, "status": {"replicas": random.u8(..3), "any": "thing"}});
                ("PATCH", format!("/{name}/status{options}"), "merge-patch+json", change)
            }
            _ if ["App", "Widget"].contains(&self.name) => (
                "PATCH",
                format!("/{name}/scale{options}"),
                "merge-patch+json",
                json!({"spec": {"replicas": random.u32(4..10_000)}}),
            ),
            _ => ("GET", String::new(), "json", Value::Null),
        };
        let body = if body.is_null() {
            String::new()
        } else {
            body.as_str().map_or_else(|| body.to_string(), String::from)
        };
        Request { method, name, rest, media_type, body }
    }
}
