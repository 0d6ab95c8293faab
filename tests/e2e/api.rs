//! The API server, as Kubernetes clients meet it.

use std::os::unix::fs::PermissionsExt;

use hearth_store::{Embedded, Store as _, Txn};
use hearth_testbed::{isolated, output};
use serde_json::{Value, json};

use crate::apps::MACHINES;
use crate::harness::{Cluster, Store, Watch, http_get};

pub const APPS: &str = "/apis/hearth.dev/v1/namespaces/default/apps";
const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

crate::on_both_stores!(
    bad_input_is_refused_with_its_field_path_and_nothing_is_stored,
    writes_have_kubernetes_meaning,
    pages_of_a_list_show_one_moment,
    a_watch_follows_its_selector_and_resumes,
);

fn app(template: Value) -> Value {
    let mut app = json!({"apiVersion": "hearth.dev/v1", "kind": "App", "metadata": {"name": "web"}});
    app["spec"] = json!({"replicas": 0, "template": {"image": "host", "command": ["true"]}});
    app["spec"]["template"].as_object_mut().unwrap().extend(template.as_object().unwrap().clone());
    app
}

fn labelled(name: &str, tier: &str) -> Value {
    json!({"metadata": {"name": name, "labels": {"tier": tier}}})
}

fn summary(watch: Watch, count: usize) -> Vec<String> {
    let line = |event: Value| {
        format!(
            "{} {}",
            event["type"].as_str().unwrap(),
            event["object"]["metadata"]["name"].as_str().unwrap_or("-")
        )
    };
    watch.take(count).map(line).collect()
}

fn bad_input_is_refused_with_its_field_path_and_nothing_is_stored(store: Store) {
    let cluster = Cluster::server_with(store, "--no-controllers");
    let before = cluster.api().version();
    let cases = [
        (json!({"comand": ["x"]}), r#"unknown field "spec.template.comand""#),
        (json!({"env": [{"name": "A", "vaule": "1"}]}), r#"unknown field "spec.template.env[0].vaule""#),
        (
            json!({"port": "http"}),
            r#"spec.template.port: Invalid value: string "http": must be a whole number from 0 to 65535"#,
        ),
        (json!({"port": 70000}), "spec.template.port: Invalid value: integer `70000`"),
        (
            json!({"command": "sleep 1"}),
            r#"spec.template.command: Invalid value: string "sleep 1": must be a list"#,
        ),
        (
            json!({"env": [{"name": "A", "value": 1}]}),
            "spec.template.env[0].value: Invalid value: integer `1`: must be a string; put it in quotes",
        ),
        (json!({"env": [{"value": "1"}]}), "spec.template.env[0].name: Required value"),
        (
            json!({"resources": {"memory": "1GB"}}),
            r#"spec.template.resources.memory: Invalid value: "1GB" is not a quantity"#,
        ),
        (json!({"resources": {"cpu": 0}}), "spec.template.resources.cpu: Invalid value"),
        (
            json!({"isolation": "VM"}),
            "spec.template.isolation: Invalid value: `VM`: must be `Container` or `MicroVM`",
        ),
        (json!({"restart": "Never"}), "spec.template.restart: Invalid value"),
        (json!({"labels": {"a b": "c"}}), "spec.template.labels: Invalid value"),
    ];
    for (template, words) in cases {
        let said = cluster.try_apply(app(template)).unwrap_err();
        assert!(said.contains(words), "{said}");
    }
    let mut huge = app(json!({}));
    huge["spec"]["replicas"] = json!(10_001);
    assert!(cluster.try_apply(huge).unwrap_err().contains("spec.replicas: Invalid value"));
    assert_eq!(cluster.api().version(), before);
}

fn writes_have_kubernetes_meaning(store: Store) {
    let cluster = Cluster::server(store);
    let api = cluster.api();
    let path = format!("{APPS}/web");
    let mut wanted = app(json!({"resources": {"cpu": 0.5}}));
    wanted["status"] = json!({"readyReplicas": 9});
    let (code, created) = api.send("POST", APPS, &wanted);
    assert_eq!(
        json!([
            code,
            created["metadata"]["generation"],
            created["status"]["observedGeneration"],
            created["status"]["readyReplicas"]
        ]),
        json!([201, 1, 0, 0])
    );
    assert_eq!(api.send("POST", APPS, &wanted).1["reason"], "AlreadyExists");
    assert_eq!(
        api.send("POST", &APPS.replace("default", "absent"), &wanted).1["details"]["kind"],
        "namespaces"
    );
    assert_eq!(api.send("PUT", &path, &wanted).0, 422);
    cluster.kubectl("wait --for=condition=Ready app/web");
    assert_eq!(api.send("PUT", &path, &created).1["reason"], "Conflict");

    let settled = api.get(&path);
    for nothing in
        [json!({}), json!({"status": {"replicas": 5}}), json!({"metadata": {"generation": 7, "labels": {}}})]
    {
        assert_eq!(api.write("PATCH", &path, nothing), settled);
    }
    assert_eq!(api.write("PATCH", &format!("{path}/status"), json!({"spec": {"replicas": 5}})), settled);
    assert_eq!(
        api.write("PATCH", &format!("{path}?dryRun=All"), json!({"spec": {"replicas": 5}}))["spec"]["replicas"],
        5
    );
    assert_eq!(api.get(&path), settled);

    cluster.kubectl("label app web tier=web");
    assert_eq!(api.get(&path)["metadata"]["generation"], 1);
    assert!(cluster.try_kubectl("scale app/web --current-replicas=3 --replicas=1").is_err());
    cluster.kubectl("scale app/web --current-replicas=0 --replicas=1");
    cluster.kubectl(r#"patch app web --type=json -p [{"op":"add","path":"/spec/template/port","value":80}]"#);
    assert_eq!(
        cluster
            .kubectl("get app web -o jsonpath={.metadata.generation},{.spec.replicas},{.spec.template.port}"),
        "3,1,80"
    );

    cluster.create_machine("box", json!({"command": ["true"]}));
    let refused = api.send("PATCH", &format!("{MACHINES}/box"), json!({"spec": {"image": "other"}})).1;
    assert_eq!(refused["details"]["causes"][0]["field"], "spec.image");
    assert_eq!(api.send("DELETE", &path, json!({"preconditions": {"uid": "another"}})).0, 409);
    assert_eq!(api.write("DELETE", &path, "")["details"]["uid"], created["metadata"]["uid"]);
}

fn pages_of_a_list_show_one_moment(store: Store) {
    let cluster = Cluster::server_with(store, "--no-controllers");
    let api = cluster.api();
    cluster.kubectl("create namespace default-2");
    api.write("POST", &CONFIG_MAPS.replace("default", "default-2"), labelled("elsewhere", "web"));
    for (name, tier) in [("a", "web"), ("b", "db"), ("c", "web"), ("d", "web"), ("e", "web"), ("f", "web")] {
        api.write("POST", CONFIG_MAPS, labelled(name, tier));
    }
    let list = format!("{CONFIG_MAPS}?labelSelector=tier%20in%20(web)");
    let whole = api.items(&list);
    let mut page = api.get(&format!("{list}&limit=2"));
    api.write("DELETE", &format!("{CONFIG_MAPS}/d"), "");
    api.write("PATCH", &format!("{CONFIG_MAPS}/e"), labelled("e", "db"));
    api.write("POST", CONFIG_MAPS, labelled("dd", "web"));

    let mut paged = page["items"].as_array().unwrap().clone();
    while let Some(token) = page["metadata"]["continue"].as_str() {
        page = api.get(&format!("{list}&limit=2&continue={token}"));
        paged.extend(page["items"].as_array().unwrap().clone());
    }
    assert_eq!((paged.len(), &paged), (5, &whole));
    // A token from another namespace's list leads out of none.
    let token = api.get(&format!("{list}&limit=1"))["metadata"]["continue"].take();
    let elsewhere = |namespace: &str| {
        let list = list.replace("default", namespace);
        api.items(&format!("{list}&continue={}", token.as_str().unwrap())).len()
    };
    assert_eq!([elsewhere("default-2"), elsewhere("kube-system")], [0, 0]);
    let table = cluster.kubectl(
        "get configmaps -A --chunk-size=2 -l tier!=db --field-selector metadata.name!=a,metadata.name!=servers --no-headers",
    );
    assert_eq!(
        table.lines().map(|row| row.split_whitespace().nth(1).unwrap()).collect::<Vec<_>>(),
        ["elsewhere", "c", "dd", "f"]
    );
    assert!(
        cluster
            .try_kubectl("get apps --field-selector spec.x=1")
            .unwrap_err()
            .contains("field label not supported: spec.x")
    );
}

fn a_watch_follows_its_selector_and_resumes(store: Store) {
    let mut cluster = Cluster::server(store);
    let api = cluster.api();
    api.write("POST", CONFIG_MAPS, labelled("old", "web"));
    let start = api.version();
    api.write("POST", CONFIG_MAPS, labelled("a", "db"));
    for change in [labelled("a", "web"), json!({"data": {"k": "v"}}), labelled("a", "db")] {
        api.write("PATCH", &format!("{CONFIG_MAPS}/a"), change);
    }
    api.write("DELETE", &format!("{CONFIG_MAPS}/old"), "");

    let from =
        |version: &str| api.watch(CONFIG_MAPS, &format!("labelSelector=tier=web&resourceVersion={version}"));
    assert_eq!(summary(from(&start.to_string()), 4), ["ADDED a", "MODIFIED a", "DELETED a", "DELETED old"]);
    let left = from(&start.to_string()).nth(2).unwrap()["object"]["metadata"].take();
    assert_eq!(left["labels"]["tier"], "web");
    assert_eq!(summary(from(left["resourceVersion"].as_str().unwrap()), 1), ["DELETED old"]);
    let streamed = api.watch(
        CONFIG_MAPS,
        "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true",
    );
    assert_eq!(summary(streamed, 2), ["ADDED a", "BOOKMARK -"]);

    cluster.kill();
    cluster.start();
    let expired: Vec<Value> = from(&start.to_string()).collect();
    assert_eq!(
        json!([expired.len(), expired[0]["type"], expired[0]["object"]["code"]]),
        json!([1, "ERROR", 410])
    );
}

#[test]
fn a_read_through_one_server_sees_every_write_through_another() {
    isolated(|| {
        let first = Cluster::server(Store::Etcd);
        let second = first.second_server();
        let apis = [first.api(), second.api()];
        for index in 0..30 {
            let secrets = "/api/v1/namespaces/default/secrets";
            let written = apis[index % 2].write(
                "POST",
                secrets,
                json!({"metadata": {"name": format!("s{index}")}, "stringData": {"k": "v"}}),
            );
            assert_eq!(apis[(index + 1) % 2].get(&format!("{secrets}/s{index}")), written);
        }
        let stranger = format!(
            "server --listen 127.0.0.1:0 --etcd {} --data-dir {}",
            first.etcd.as_ref().unwrap().url(),
            hearth_testbed::scratch("x").display()
        );
        assert!(first.try_hearth(&stranger).unwrap_err().contains("a cluster with other keys"));
    });
}

#[test]
fn only_health_and_version_are_open_and_only_over_tls() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let mut api = cluster.api();
        for (token, open) in [("", 200), ("wrong", 401)] {
            api.token = token.into();
            for path in ["/healthz", "/readyz", "/version"] {
                assert_eq!(api.send("GET", path, "").0, open, "{path}");
            }
            for path in [
                "/api",
                "/apis/hearth.dev/v1",
                "/openapi/v3",
                "/metrics",
                CONFIG_MAPS,
                &format!("{MACHINES}/a/log"),
                "/nothing",
            ] {
                assert_eq!(
                    [api.send("GET", path, "").0, api.send("POST", path, "{}").0],
                    [401, 401],
                    "{path}"
                );
            }
        }
        assert!(http_get("http://127.0.0.1:7443/version").unwrap_err().contains("takes HTTPS only"));
        for file in ["admin.token", "kubeconfig", "store.redb", "audit.log", "pki/ca.key", "pki/secrets.key"]
        {
            assert_eq!(
                cluster.data.join(file).metadata().unwrap().permissions().mode() & 0o777,
                0o600,
                "{file}"
            );
        }
    });
}

#[test]
fn an_agent_answers_only_the_api_servers_certificate() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let endpoint = cluster.kubectl("get host host-1 -o jsonpath={.status.endpoint}");
        let authority = hearth_server::Keys::open(&cluster.data).unwrap().authority;
        let call = |name: Option<&str>| {
            let mut curl = std::process::Command::new("curl");
            curl.args(["-sS", "--insecure", "--include", "-XPOST", "-H", "content-type: application/grpc"]);
            if let Some(credentials) =
                name.map(|name| authority.for_client(name, std::time::Duration::from_secs(600)).unwrap()())
            {
                curl.arg("--cert").arg(cluster.file(credentials.certificate + &credentials.key));
            }
            output(curl.arg(format!("https://{endpoint}/hearth.agent.v1.Agent/Logs")))
        };
        assert!(call(None).is_err());
        assert!(call(Some("other.node.hearth")).unwrap().contains("grpc-status: 7"));
        // It gets as far as the missing message.
        assert!(call(Some("api.hearth")).unwrap().contains("grpc-status: 13"));
    });
}

#[test]
fn input_past_a_limit_is_refused_with_that_limit() {
    isolated(|| {
        let cluster = Cluster::server(Store::Embedded);
        let api = cluster.api();
        let cases = [
            (
                CONFIG_MAPS,
                json!({"metadata": {"name": "a"}, "data": {"k": "x".repeat(3 << 20)}}).to_string(),
                413,
                "3 MiB",
            ),
            (
                CONFIG_MAPS,
                json!({"metadata": {"name": "a"}, "data": {"k": "x".repeat(2 << 20)}}).to_string(),
                422,
                "1 MiB",
            ),
            (APPS, app(json!({"args": ["x".repeat(2 << 20)]})).to_string(), 413, "1.25 MiB"),
            (APPS, "[".repeat(100_000), 400, "limit of 100"),
            (APPS, "[]".into(), 400, "not an object"),
            (APPS, json!({"metadata": "x"}).to_string(), 400, "must be a map"),
        ];
        for (path, body, code, words) in cases {
            let (answered, status) = api.send("POST", path, body);
            assert!(
                answered == code && status["message"].as_str().unwrap().contains(words),
                "{answered} {status}"
            );
        }
    });
}

#[test]
fn kubectl_discovers_explains_and_edits() {
    isolated(|| {
        let cluster = Cluster::server(Store::Embedded);
        let resources = "apps configmaps controllerrevisions cronjobs daemonsets deletedvolumes deployments endpointslices events gitsyncs \
            horizontalpodautoscalers images ingresses jobs leases limitranges machines networkpolicies persistentvolumeclaims placements poddisruptionbudgets \
            pods pods replicasets resourcequotas rolebindings roles secrets serviceaccounts servicenames services snapshots statefulsets \
            tasks volumes";
        let listed = cluster.kubectl("api-resources --namespaced -o name --sort-by=name");
        assert_eq!(
            Vec::from_iter(listed.lines().filter_map(|name| name.split('.').next())).join(" "),
            resources
        );
        assert!(cluster.kubectl("explain app.spec.template.resources.memory").contains("256Mi"));
        assert!(cluster.kubectl("explain secret.metadata.labels").contains("map[string]string"));

        let map = |data: Value| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": data});
        cluster.apply(
            json!({"apiVersion": "v1", "kind": "List", "items": [map(json!({"old": "1", "kept": "2"}))]}),
        );
        cluster.apply(map(json!({"kept": "2", "new": "3"})));
        assert_eq!(cluster.api().get(&format!("{CONFIG_MAPS}/a"))["data"], json!({"kept": "2", "new": "3"}));
        assert!(cluster.kubectl("get cm").starts_with("NAME   DATA   AGE\na      2      "));
    });
}

#[test]
fn a_stored_object_that_no_longer_decodes_stops_nothing_and_can_be_deleted() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Embedded);
        cluster.kill();
        let misfit = json!({"metadata": {"name": "misfit", "namespace": "default", "finalizers": ["hearth.dev/placement"]}, "spec": {"port": "x"}});
        let damage = Txn::default()
            .put("objects/machines.hearth.dev/default/garbage", "{not json")
            .put("objects/machines.hearth.dev/default/misfit", json!({"apiVersion": "hearth.dev/v1", "kind": "Machine", "metadata": misfit["metadata"], "spec": misfit["spec"]}).to_string());
        let store = Embedded::open(&cluster.data.join("store.redb")).unwrap();
        tokio::runtime::Runtime::new().unwrap().block_on(store.commit(damage)).unwrap();
        drop(store);

        cluster.start();
        assert_eq!(cluster.shell("fine", "echo ran"), "ran\n");
        cluster.kubectl("delete machine garbage misfit");
        assert_eq!(cluster.kubectl("get machines -o jsonpath={..metadata.name}"), "fine");
    });
}
