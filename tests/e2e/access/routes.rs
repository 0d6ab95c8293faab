//! Every route that discovery lists, and every route of a Machine's daemon, as four who should not get far.

use std::collections::BTreeSet;

use hearth_testbed::isolated;
use serde_json::{Value, json};

use crate::harness::{Caller, Cluster, Store};

const GUEST: &str = "GET health, GET schema, GET main, GET main/log, POST exec/start, GET exec, GET exec/a, GET exec/a/stream, POST exec/a/stdin, \
    POST exec/a/kill, GET fs/file, PUT fs/file, DELETE fs/file, GET fs/tar, PUT fs/tar, GET fs/stat, GET fs/list, POST tcp, GET unknown";
const PATHS: &str = "/api /apis /apis/hearth.dev/v1 /openapi/v2 /openapi/v3 /metrics /traffic /healthz /livez /readyz /version";

const OPEN: &[(&str, &str)] = &[("GET", "/healthz /livez /readyz /version")];
const SIGNED_IN: &[(&str, &str)] = &[
    ("GET", "/api /apis /apis/hearth.dev/v1 /openapi/v2 /openapi/v3"),
    ("get list watch", "customresourcedefinitions"),
    ("create", "selfsubjectaccessreviews selfsubjectrulesreviews selfsubjectreviews"),
];
const VIEWER: &[(&str, &str)] = &[
    (
        "get list watch",
        "apps machines tasks images volumes deletedvolumes snapshots gitsyncs placements servicenames pods services configmaps events serviceaccounts",
    ),
    (
        "get",
        "apps/status machines/status tasks/status images/status volumes/status snapshots/status namespaces namespaces/status",
    ),
    ("get", "apps/scale apps/logs machines/log pods/log"),
    ("get", "machines/usage volumes/backups gitsyncs/status namespacepolicies"),
    (
        "get list watch",
        "deployments replicasets statefulsets daemonsets controllerrevisions jobs cronjobs poddisruptionbudgets",
    ),
    (
        "get list watch",
        "endpointslices horizontalpodautoscalers ingresses networkpolicies persistentvolumeclaims resourcequotas limitranges",
    ),
    (
        "get",
        "deployments/status replicasets/status statefulsets/status daemonsets/status jobs/status cronjobs/status",
    ),
    (
        "get",
        "pods/status services/status ingresses/status persistentvolumeclaims/status poddisruptionbudgets/status",
    ),
    (
        "get",
        "horizontalpodautoscalers/status resourcequotas/status deployments/scale replicasets/scale statefulsets/scale",
    ),
];
/// What it creates is judged by its content too, which `nodes` tests.
const NODE: &[(&str, &str)] = &[
    ("list watch list-all", "servicenames services endpointslices"),
    ("create", "hosts events"),
    ("patch", "events"),
];

/// A name for it, its method, and its path.
type Route = (String, &'static str, String);

fn routes(admin: &Caller) -> Vec<Route> {
    let groups = admin.get("/apis").1["groups"].take();
    let roots = groups
        .as_array()
        .unwrap()
        .iter()
        .map(|group| format!("/apis/{}", group["preferredVersion"]["groupVersion"].as_str().unwrap()))
        .chain(["/api/v1".into()]);
    let mut routes = Vec::new();
    for root in roots {
        for entry in admin.get(&root).1["resources"].as_array().unwrap() {
            let name = entry["name"].as_str().unwrap();
            let (plural, part) = name.split_once('/').unwrap_or((name, ""));
            let all = format!(
                "{root}/{}{plural}",
                if entry["namespaced"] == true { "namespaces/default/" } else { "" }
            );
            let object = match plural {
                "namespaces" | "namespacepolicies" => "default",
                "hosts" => "host-1",
                _ => "box",
            };
            let tail = match part {
                "blobs" => format!("/sha256:{}", "0".repeat(64)),
                "containers" => "/main/guest/v1/health".into(),
                _ => String::new(),
            };
            let one = format!("{all}/{object}/{part}{tail}");
            for verb in entry["verbs"]
                .as_array()
                .unwrap()
                .iter()
                .filter_map(Value::as_str)
                .filter(|_| part != "guest")
            {
                let (method, path) = match verb {
                    "get" => ("GET", one.clone()),
                    "list" => ("GET", all.clone()),
                    "watch" => ("GET", format!("{all}?watch=true&resourceVersion=bad")),
                    "create" => ("POST", if part.is_empty() { all.clone() } else { one.clone() }),
                    "update" => ("PUT", one.clone()),
                    "patch" => ("PATCH", one.clone()),
                    "delete" => ("DELETE", one.clone()),
                    _ => ("DELETE", all.clone()),
                };
                routes.push((format!("{verb} {name}"), method, path));
                if verb == "list" && entry["namespaced"] == true {
                    routes.push((format!("list-all {name}"), "GET", format!("{root}/{plural}")));
                }
            }
        }
    }
    let guest = GUEST.split(", ").filter_map(|route| route.split_once(' '));
    routes.extend(guest.map(|(method, tail)| {
        (format!("{method} guest/{tail}"), method, format!("{}/box/guest/v1/{tail}", crate::apps::MACHINES))
    }));
    routes.extend(PATHS.split(' ').map(|path| (format!("GET {path}"), "GET", path.into())));
    routes
}

#[test]
fn every_route_is_closed_but_to_those_with_a_right_to_it() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        // These exist, so a node that is told they do not is being refused.
        cluster.create("Volume", "box", json!({"size": "1Gi"}));
        cluster.create_sandbox("box", json!({"volumes": [{"name": "box", "path": "/data"}]}));
        cluster.create("Snapshot", "box", json!({"machine": "box"}));
        cluster.create_namespace("other");
        cluster.kubectl("create rolebinding viewer --clusterrole view --user viewer");
        cluster.kubectl("create rolebinding editor --clusterrole edit --user editor -n other");
        let admin = Caller::new(&cluster.kubeconfig());
        let routes = routes(&admin);
        assert!(routes.len() > 220, "{}", routes.len());

        let table = [
            ("", &[401][..], vec![OPEN]),
            ("viewer", &[403], vec![OPEN, SIGNED_IN, VIEWER]),
            ("editor", &[403], vec![OPEN, SIGNED_IN]),
            ("hearth:node:host-2 --group hearth:nodes", &[403, 404], vec![OPEN, SIGNED_IN, NODE]),
        ];
        for (who, refusals, rights) in table {
            let caller = if who.is_empty() {
                Caller::with_token(&cluster.kubeconfig(), None)
            } else {
                Caller::new(&cluster.kubeconfig_of(who))
            };
            let passes = |(name, method, path): &&Route| {
                // The body is no JSON, so what is let through fails and changes nothing.
                let code =
                    caller.send(method, path, "merge-patch+json", if *method == "GET" { "" } else { "?" }).0;
                !refusals.contains(&code) || (code == 404 && name == "get customresourcedefinitions")
            };
            let found = BTreeSet::from_iter(routes.iter().filter(passes).map(|route| route.0.clone()));
            let spelt_out = |(verbs, things): (&'static str, &'static str)| {
                verbs
                    .split(' ')
                    .flat_map(move |verb| things.split(' ').map(move |thing| format!("{verb} {thing}")))
            };
            let wanted = BTreeSet::from_iter(rights.concat().into_iter().flat_map(spelt_out));
            assert_eq!(
                Vec::from_iter(found.symmetric_difference(&wanted)),
                Vec::<&String>::new(),
                "as {who:?}"
            );
        }
    });
}
