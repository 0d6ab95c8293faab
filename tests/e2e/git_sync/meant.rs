//! What a GitSync keeps in force: through a restart, through an overlay's patch, and against an undo.

use std::fs;

use hearth_testbed::isolated;
use serde_json::{Value, json};

use super::{CONFIG_MAPS, SYNCS, config_map, repository};
use crate::deploy::assert_says;
use crate::deploy::git::commit;
use crate::harness::{Cluster, Store, object, until};

#[test]
fn the_last_good_commit_outlasts_a_restart_and_an_edit() {
    isolated(|| {
        let mut cluster = Cluster::server_with(Store::Embedded, "--local-git");
        let folder = repository(&[("deploy/a.yaml", &config_map("a", "one"))]);
        cluster.sync_from(&folder);
        cluster.hearth("sync shop");
        let repairs = |cluster: &Cluster, when: &str| {
            cluster.api().write("DELETE", &format!("{CONFIG_MAPS}/a"), "");
            until(when, || cluster.config_maps(), |maps| maps == "a=one");
        };

        cluster.kill();
        fs::rename(folder.join(".git"), folder.join("away")).unwrap();
        cluster.start();
        repairs(&cluster, "with the remote away");
        cluster.edit_sync("shop", json!({"interval": "2h"}));
        cluster.wait_until("gitsyncs", "shop", "FetchFailed");
        repairs(&cluster, "after an edit");

        cluster.kill();
        fs::rename(folder.join("away"), folder.join(".git")).unwrap();
        commit(&folder, &[("deploy/a.yaml", "a: [")]);
        let copies = cluster.data.join("git-syncs");
        fs::remove_dir_all(&copies).unwrap();
        cluster.start();
        repairs(&cluster, "on a server that has no copy");
        cluster.wait_until("gitsyncs", "shop", "InvalidManifest");

        let count = || fs::read_dir(&copies).map_or(0, Iterator::count);
        let copy = copies.join(cluster.kubectl("get gitsync shop -o jsonpath={.metadata.uid}"));
        until("it has a copy again", || (copy.exists(), count()), |found| *found == (true, 1));
        cluster.kubectl("delete gitsync shop");
        until("the copy goes with the GitSync", count, |count| *count == 0);
    });
}

fn app(spec: Value) -> String {
    object("App", "web", spec).to_string()
}

#[test]
fn a_patch_merges_variables_by_name_except_in_the_commit_that_the_first_release_applied() {
    isolated(|| {
        let mut cluster = Cluster::server_with(Store::Embedded, "--local-git");
        let env = json!([{"name": "LEVEL", "value": "info"}, {"name": "URL", "value": "db"}]);
        let overlay = "resources: [../base]\npatches: [{path: patch.yaml}]\n";
        let folder = repository(&[
            ("base/web.yaml", &app(json!({"replicas": 0, "template": {"image": "shop", "env": env}}))),
            ("base/kustomization.yaml", "resources: [web.yaml]"),
            ("deploy/kustomization.yaml", overlay),
            ("deploy/patch.yaml", &app(json!({"template": {"env": [{"name": "LEVEL", "value": "debug"}]}}))),
        ]);
        cluster.sync_from(&folder);
        let values = |cluster: &Cluster| {
            cluster.hearth("sync shop");
            cluster.kubectl("get app web -o jsonpath={.spec.template.env[*].value}")
        };
        assert_eq!(values(&cluster), "debug db");

        // The status as that release left it.
        let arguments = cluster.arguments.clone();
        cluster.kill();
        cluster.arguments.push("--no-controllers".into());
        cluster.start();
        let unset = json!({"status": {"mergesLists": null, "source": null}});
        cluster.api().write("PATCH", &format!("{SYNCS}/shop/status"), unset);
        cluster.kill();
        cluster.arguments = arguments;
        cluster.start();
        assert_eq!(values(&cluster), "debug");

        let schema = include_str!("../../../manifests/kustomize/schema.json");
        commit(&folder, &[("deploy/schema.json", schema)]);
        assert_eq!(values(&cluster), "debug db");
        fs::write(
            folder.join("deploy/kustomization.yaml"),
            format!("{overlay}openapi: {{path: schema.json}}"),
        )
        .unwrap();
        let built = cluster.kubectl(&format!("kustomize {}", folder.join("deploy").display()));
        assert_says(&built, &["value: debug", "value: db"]);
    });
}

#[test]
fn undo_is_refused_until_it_is_suspended_and_the_count_outlasts_its_line() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let template = |version: &str| json!({"image": "host", "command": ["busybox", "httpd", "-f", "-p", "80"], "port": 80, "labels": {"version": version}});
        let folder =
            repository(&[("deploy/web.yaml", &app(json!({"replicas": 2, "template": template("1")})))]);
        cluster.sync_from(&folder);
        cluster.hearth("sync shop");
        commit(&folder, &[("deploy/web.yaml", &app(json!({"template": template("2")})))]);
        cluster.trust_new_versions("web");
        cluster.hearth("sync shop");
        let shown =
            || cluster.kubectl("get app web -o jsonpath={.spec.replicas}/{.spec.template.labels.version}");
        assert_eq!(shown(), "2/2");

        assert_says(
            &cluster.try_hearth("rollout undo web").unwrap_err(),
            &["GitSync default/shop", "revert", "suspend"],
        );
        cluster.edit_sync("shop", json!({"suspend": true}));
        cluster.wait_until("gitsyncs", "shop", "Suspended");
        cluster.hearth("rollout undo web");
        assert_eq!(shown(), "2/1");
    });
}
