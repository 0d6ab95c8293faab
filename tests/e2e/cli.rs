//! The `hearth` commands, as someone without kubectl uses them.

use std::net::TcpListener;

use hearth_testbed::{eventually, isolated, output, scratch};
use serde_json::{Value, json};

use crate::apps::{HELLO_PAGE, HELLO_URL, deploy_hello, servers};
use crate::harness::{Cluster, Store, binary, http_get, until};

fn apply(cluster: &Cluster, manifest: &str) -> Result<String, String> {
    output(cluster.hearth_command("apply -f").arg(cluster.file(manifest)))
}

#[test]
fn the_daily_verbs_work_without_kubectl() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        assert_eq!(
            cluster.hearth("apply -f manifests/hello.yaml"),
            "configmap/hello created\napp.hearth.dev/hello created\n"
        );
        let table = until("it is ready", || cluster.hearth("get apps"), |table| table.contains("Running"));
        assert_eq!(table.lines().next(), cluster.kubectl("get apps").lines().next());
        assert!(table.contains(HELLO_URL));
        assert_eq!(
            cluster.hearth("apply -f manifests/hello.yaml"),
            "configmap/hello unchanged\napp.hearth.dev/hello unchanged\n"
        );
        let all = cluster.hearth("get all -o name");
        let kinds = Vec::from_iter(all.lines().filter_map(|name| name.split(['.', '/']).next()));
        assert_eq!(kinds, ["pod", "pod", "service", "app", "machine", "machine"]);

        let from_kubectl: Value = serde_json::from_str(&cluster.kubectl("get app hello -o json")).unwrap();
        assert_eq!(
            serde_json::from_str::<Value>(&cluster.hearth("get app/hello -o json")).unwrap(),
            from_kubectl
        );
        let printed = cluster.file(cluster.hearth("get app hello -o yaml"));
        let read_back = output(
            cluster
                .kubectl_command("label --local -o json x- -f")
                .arg(printed)
                .stderr(std::process::Stdio::null()),
        )
        .unwrap();
        assert_eq!(
            serde_json::from_str::<Value>(&read_back[read_back.find('{').unwrap()..]).unwrap()["spec"],
            from_kubectl["spec"]
        );

        let described = until(
            "it has Events",
            || cluster.hearth("describe app hello"),
            |text| text.contains("Requested"),
        );
        assert!(described.contains("Running: 2 of 2 Machines are ready"), "{described}");
        eventually("it serves", || http_get(HELLO_URL));
        until("the request is logged", || cluster.hearth("logs app/hello"), |log| log.starts_with("[hello-"));

        assert!(cluster.try_hearth("delete apps").unwrap_err().contains("say which apps"));
        assert!(cluster.try_hearth("delete app hello helo").unwrap_err().contains(r#""helo" not found"#));
        assert_eq!(
            cluster.hearth("delete -f manifests/hello.yaml"),
            "configmap/hello deleted\napp.hearth.dev/hello deleted\n"
        );
        assert_eq!((servers().len(), cluster.hearth("get all -o name")), (0, "service/kubernetes\n".into()));
    });
}

#[test]
fn apply_keeps_what_others_set_and_removes_what_it_no_longer_says() {
    isolated(|| {
        let cluster = Cluster::server(Store::Embedded);
        let app = |extra: &str| {
            format!(
                "apiVersion: hearth.dev/v1\nkind: App\nmetadata: {{name: web}}\nspec:\n  template: {{image: host, command: [x], {extra}}}\n"
            )
        };
        cluster.apply(app("port: 80, resources: {cpu: 0.5, memory: 1000M}"));
        cluster.kubectl("scale app/web --replicas=3");
        assert_eq!(
            apply(&cluster, &app("port: 80, resources: {cpu: 0.5, memory: 1000M}")).unwrap(),
            "app.hearth.dev/web unchanged\n"
        );
        assert_eq!(apply(&cluster, &app("")).unwrap(), "app.hearth.dev/web configured\n");
        let spec = cluster.api().get("/apis/hearth.dev/v1/namespaces/default/apps/web")["spec"].take();
        assert_eq!(spec, json!({"replicas": 3, "template": {"image": "host", "command": ["x"]}}));
    });
}

#[test]
fn one_bad_document_stores_none_and_is_named_by_its_line() {
    isolated(|| {
        // Controllers write by themselves, which would move the store's version.
        let cluster = Cluster::server_with(Store::Embedded, "--no-controllers");
        let good = "apiVersion: v1\nkind: Secret\nmetadata: {name: a, namespace: shop}\nstringData: {key: hunter2}\n--- # its home\napiVersion: v1\nkind: Namespace\nmetadata: {name: shop}\n---\n";
        let cases = [
            (
                "apiVersion: hearth.dev/v1\nkind: Machine\nmetadata: {name: m, namespace: shop}\nspec: {imgae: host}",
                r#"unknown field "spec.imgae""#,
            ),
            ("apiVersion: apps/v1\nkind: App\nmetadata: {name: m}", "write `apiVersion: hearth.dev/v1`"),
            ("apiVersion: v1\nkind: Pod\nmetadata: {name: m}", "spec.containers"),
            ("apiVersion: apps/v1\nkind: Gadget\nmetadata: {name: m}", "there are App, "),
            ("apiVersion: v1\nkind: Secret\nmetadata: {name: ../x}", "metadata.name"),
            ("apiVersion: v1\nkind: Namespace\nmetadata: {name: shop}", "declared twice"),
            ("a: b: c", "mapping values are not allowed"),
        ];
        let before = cluster.api().version();
        for (bad, words) in cases {
            let said = apply(&cluster, &format!("{good}{bad}\n")).unwrap_err();
            assert!(
                said.contains("manifest.yaml:10: ") && said.contains(words) && said.lines().count() == 1,
                "{said}"
            );
        }
        assert_eq!(cluster.api().version(), before);

        assert_eq!(apply(&cluster, good).unwrap(), "namespace/shop created\nsecret/a created\n");
        let described = cluster.hearth("describe secret a -n shop");
        assert!(described.contains("key: 7 bytes") && !described.contains("hunter2"), "{described}");
    });
}

#[test]
fn up_says_where_it_is_and_on_ctrl_c_leaves_machines_running() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Embedded);
        deploy_hello(&cluster);
        let processes = servers();
        let mut up = cluster.process.take().unwrap();
        assert!(up.interrupt().success());
        for words in [
            "https://127.0.0.1:7443",
            "http://127.0.0.1:7080",
            "hearth apply -f",
            "machines keep running",
            "`hearth down --data-dir '",
        ] {
            assert!(up.log().contains(words), "{}", up.log());
        }
        assert!(cluster.try_hearth("get apps").unwrap_err().contains("is `hearth up` running?"));

        assert!(cluster.hearth("up --detach").contains("Hearth is up"));
        assert_eq!((http_get(HELLO_URL).unwrap(), servers()), (HELLO_PAGE.into(), processes));
    });
}

#[test]
fn a_taken_port_or_folder_gets_one_line() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Embedded);
        let _squatter = TcpListener::bind("127.0.0.1:9000").unwrap();
        let other = scratch("other");
        let up = |flags: &str| {
            output(binary().arg("up").args(flags.split_whitespace()).arg("--data-dir").arg(&other))
                .unwrap_err()
        };
        let free = "--listen 127.0.0.1:0 --gateway 127.0.0.1:0";
        let mut refusals = vec![
            (cluster.try_hearth("up").unwrap_err(), "Hearth is already running on"),
            (cluster.try_hearth("up --detach").unwrap_err(), "Hearth is already running on"),
            (up(""), "127.0.0.1:7443 is already in use; give the API server another address with --listen"),
            (
                up("--detach --listen 127.0.0.1:0 --gateway 127.0.0.1:9000"),
                "127.0.0.1:9000 is already in use; give the gateway",
            ),
            (up(&format!("{free} --etcd http://127.0.0.1:1")), "etcd"),
            (up(free), "another Hearth is running machines on this host"),
        ];
        deploy_hello(&cluster);
        cluster.kill();
        refusals.push((up(free), "machines of another data folder are still running"));
        for (said, words) in refusals {
            let said: String =
                said.split_inclusive('\n').filter(|line| !line.starts_with("Waiting: ")).collect();
            assert!(
                said.starts_with("error: ") && said.contains(words) && said.lines().count() == 1,
                "{said}"
            );
        }

        // Taking the other folder down must leave these machines their rules.
        output(binary().args(["down", "--data-dir"]).arg(&other)).unwrap();
        assert!(hearth_testbed::run(&["nft", "list", "ruleset"]).contains("@zones"));
    });
}
