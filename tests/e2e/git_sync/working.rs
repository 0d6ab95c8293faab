//! What a GitSync does when all goes well.

use hearth_testbed::isolated;
use serde_json::{Value, json};

use super::{CONFIG_MAPS, SYNCS, config_map, git, repository};
use crate::deploy::git::commit;
use crate::deploy::{Mirror, URL, assert_says};
use crate::harness::{Cluster, Store, http_get, object, until};
use crate::network::OUTSIDE;

#[test]
fn a_push_is_built_and_rolled_out_and_a_revert_brings_the_old_version_back() {
    isolated(|| {
        let mirror = Mirror::start();
        let cluster = Cluster::up(Store::Embedded);
        let folder = mirror.folder.join("shop");
        let url = format!("http://{OUTSIDE}/shop/.git");
        let image = json!({"from": "host", "source": {"git": {"url": url, "path": "site"}}, "run": ["tr a-z A-Z <text >index.html"]});
        let app = json!({"expose": {}, "template": {"imageRef": "web", "port": 80, "command": ["busybox", "httpd", "-f"]}});
        let manifests = format!("{}\n{}", object("App", "web", app), object("Image", "web", image));
        let first = commit(
            &folder,
            &[("deploy/web.json", &manifests), ("deploy/README.md", "notes"), ("site/text", "one")],
        );
        cluster.sync_from(&url);
        assert_eq!(cluster.hearth("sync shop"), format!("{} is applied: Change\n", &first[..8]));
        assert_eq!(http_get(URL).unwrap(), "ONE");
        let status = cluster.wait_until("gitsyncs", "shop", "Ready");
        assert_eq!(
            json!([status["revision"], status["commit"]["author"]]),
            json!([first, "Ada <ada@example.org>"])
        );

        commit(&folder, &[("site/text", "two"), ("deploy/extra.yaml", &config_map("extra", "x"))]);
        cluster.hearth("sync shop");
        assert_eq!([http_get(URL).unwrap(), cluster.config_maps()], ["TWO", "extra=x"]);

        cluster.edit_sync("shop", json!({"interval": "1s"}));
        cluster.wait_until("gitsyncs", "shop", "Ready");
        git(&folder, "git revert --no-edit HEAD");
        until(
            "the first version is back",
            || (http_get(URL).unwrap(), cluster.config_maps()),
            |seen| *seen == ("ONE".into(), String::new()),
        );
    });
}

fn drift_is_repaired_and_nothing_else_is_written(store: Store) {
    let mut cluster = Cluster::server(store);
    let secret = |keys: &str| {
        format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: keys}}\nstringData: {{{keys}}}")
    };
    let folder = repository(&[
        ("deploy/a.yaml", &config_map("a", "one")),
        ("deploy/more/keys.yml", &secret("old: x, kept: y2")),
    ]);
    cluster.apply(config_map("a", "by-hand") + "  dropped: x\n");
    cluster.sync_from(&folder);
    assert_says(&cluster.failed_sync(), &["--local-git"]);
    cluster.kill();
    cluster.arguments.push("--local-git".into());
    cluster.start();
    cluster.hearth("sync shop");
    let api = cluster.api();
    let path = format!("{CONFIG_MAPS}/a");
    assert_eq!(api.get(&path)["data"], json!({"value": "one"}));

    api.write("PATCH", &path, json!({"metadata": {"labels": {"theirs": "x"}}, "data": {"value": "edited"}}));
    until("the edit is undone", || cluster.config_maps(), |maps| maps == "a=one");
    assert_eq!(api.get(&path)["metadata"]["labels"]["theirs"], "x");
    let uid = api.write("DELETE", &path, "")["details"]["uid"].take();
    let listed = || {
        (
            api.get(&format!("{SYNCS}/shop"))["status"]["inventory"][0]["uid"].take(),
            api.get(&path)["metadata"]["uid"].take(),
        )
    };
    until("it is made again", listed, |(listed, live)| listed == live && *live != uid);
    until(
        "that is told",
        || cluster.kubectl("get events"),
        |events| events.contains("put back ConfigMap default/a"),
    );

    commit(&folder, &[("deploy/more/keys.yml", &secret("kept: y2"))]);
    cluster.hearth("sync shop");
    assert_eq!(cluster.kubectl("get secret keys -o jsonpath={.data}"), r#"{"kept":"eTI="}"#);

    let version = api.version();
    let before = api.get(&format!("{SYNCS}/shop"))["status"].take();
    cluster.kill();
    cluster.start();
    cluster.hearth("sync shop");
    let written =
        |object: Value| object["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap();
    assert!(
        written(api.get(&path)) <= version
            && written(api.get("/api/v1/namespaces/default/secrets/keys")) <= version
    );
    let mut after = api.get(&format!("{SYNCS}/shop"))["status"].take();
    after["handledRequest"] = before["handledRequest"].clone();
    assert_eq!(after, before);

    cluster.edit_sync("shop", json!({"suspend": true}));
    cluster.wait_until("gitsyncs", "shop", "Suspended");
    api.write("PATCH", &path, json!({"data": {"value": "edited"}}));
    let edited = api.version();
    assert_says(&cluster.failed_sync(), &["`suspend`"]);
    assert_eq!(api.history(CONFIG_MAPS, edited), [Value::Null; 0]);
    cluster.edit_sync("shop", json!({"suspend": false}));
    until("it is undone again", || cluster.config_maps(), |maps| maps == "a=one");
}

crate::on_both_stores!(drift_is_repaired_and_nothing_else_is_written);

#[test]
fn it_takes_an_app_over_from_kubectl_and_a_commit_that_mends_it_succeeds() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let app = |image: &str| {
            let template = json!({"image": image, "command": ["sleep", "1000"]});
            object("App", "web", json!({"rollout": {"deadline": "1s"}, "template": template}))
        };
        // It cannot have `image` beside this field, which only kubectl has set.
        let by_hand = json!({"template": {"imageRef": "web", "command": ["sleep", "1000"]}});
        cluster.create("App", "web", by_hand);
        let folder = repository(&[("deploy/web.json", &app("localhost:1/missing").to_string())]);
        cluster.sync_from(&folder);
        assert_says(&cluster.failed_sync(), &["App default/web is Stalled"]);

        let mut mended = app("host");
        mended["spec"]["rollout"]["deadline"] = json!("1m");
        commit(&folder, &[("deploy/web.json", &mended.to_string())]);
        cluster.hearth("sync shop");
        assert_eq!(cluster.kubectl("get app web -o jsonpath={.status.readyReplicas}"), "1");
    });
}

#[test]
fn only_its_own_objects_are_pruned_and_never_data() {
    isolated(|| {
        let cluster = Cluster::server_with(Store::Embedded, "--local-git");
        let named =
            |kind: &str, name: &str| format!("apiVersion: v1\nkind: {kind}\nmetadata: {{name: {name}}}\n");
        let doomed = [
            named("ConfigMap", "inside, namespace: emptied"),
            named("Namespace", "emptied"),
            named("Namespace", "shared"),
            named("ConfigMap", "pinned, annotations: {hearth.dev/prune: 'false'}"),
            config_map("gone", "x"),
            config_map("replaced", "x"),
            object("Volume", "data", json!({"size": "1Gi"})).to_string(),
        ];
        let folder = repository(&[
            ("deploy/old.yaml", &doomed.join("\n---\n")),
            ("deploy/a.yaml", &config_map("a", "x")),
        ]);
        cluster.kubectl("create clusterrolebinding deployer --clusterrole cluster-admin --serviceaccount default:deployer");
        cluster.sync_from(&folder);
        cluster.hearth("sync shop");
        cluster.kubectl("create configmap theirs -n shared");

        cluster.edit_sync("shop", json!({"suspend": true}));
        cluster.wait_until("gitsyncs", "shop", "Suspended");
        cluster.kubectl("delete configmap replaced");
        cluster.apply(config_map("replaced", "theirs"));
        git(&folder, "git rm -q deploy/old.yaml; git commit -qm Remove");
        cluster.edit_sync("shop", json!({"suspend": false}));
        cluster.hearth("sync shop");
        assert_eq!(cluster.config_maps(), "a=x pinned=null replaced=theirs");
        until(
            "only one namespace goes",
            || cluster.kubectl("get namespaces -o name"),
            |all| all.contains("shared") && !all.contains("emptied"),
        );
        assert_eq!(cluster.kubectl("get volumes -o jsonpath={..name}{..deletionTimestamp}"), "data");
        assert_eq!(cluster.kubectl("get gitsync shop -o jsonpath={.status.inventory[*].name}"), "a");

        cluster.kubectl("delete gitsync shop");
        assert_eq!(cluster.config_maps(), "a=x pinned=null replaced=theirs");
        cluster.sync_from(&folder);
        cluster.edit_sync("shop", json!({"deletionPolicy": "Delete"}));
        cluster.hearth("sync shop");
        cluster.kubectl("delete gitsync shop");
        assert_eq!(cluster.config_maps(), "pinned=null replaced=theirs");
    });
}

#[test]
fn it_is_ready_when_its_objects_are_and_others_wait_for_that() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let task = |script: &str| {
            object(
                "Task",
                "migrate",
                json!({"retries": 0, "template": {"image": "host", "command": ["sh", "-c", script]}}),
            )
            .to_string()
        };
        let folder =
            repository(&[("deploy/task.json", &task("exit 3")), ("web/a.yaml", &config_map("a", "one"))]);
        let spec = json!({"url": folder, "path": "web", "interval": "1h", "serviceAccountName": "deployer", "dependsOn": [{"name": "shop"}]});
        cluster.create("GitSync", "web", spec);
        cluster.wait_until("gitsyncs", "web", "DependencyNotFound");
        cluster.sync_from(&folder);
        assert_says(&cluster.failed_sync(), &["Task default/migrate is Stalled"]);
        assert_says(&cluster.try_hearth("sync web").unwrap_err(), &["the GitSync shop is Stalled"]);
        assert_eq!(cluster.config_maps(), "");

        // Only one of them is told of the commit.
        commit(&folder, &[("deploy/task.json", &task("true")), ("web/a.yaml", &config_map("a", "two"))]);
        cluster.hearth("sync shop");
        cluster.wait_until("gitsyncs", "web", "Ready");
        assert_eq!(cluster.config_maps(), "a=two");

        cluster.edit_sync("shop", json!({"path": "web"}));
        assert_says(
            &cluster.failed_sync(),
            &["web/a.yaml:1: ConfigMap default/a belongs to the GitSync default/web"],
        );
        cluster.edit_sync("shop", json!({"dependsOn": [{"name": "web"}]}));
        cluster.wait_until("gitsyncs", "shop", "DependencyCycle");
    });
}
