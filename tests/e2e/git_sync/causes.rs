//! The commit and the cause that a GitSync writes on an App.

use hearth_testbed::isolated;
use serde_json::{Value, json};

use super::{config_map, repository};
use crate::deploy::git::{commit, git};
use crate::deploy::write;
use crate::harness::{Cluster, Store, until};

fn app(name: &str, image: &str) -> String {
    format!(
        "apiVersion: hearth.dev/v1\nkind: App\nmetadata: {{name: {name}}}\nspec: {{replicas: 0, template: {{image: {image}}}}}\n"
    )
}

#[test]
fn an_app_names_the_last_commit_that_changed_it_and_no_other_writes_to_it() {
    isolated(|| {
        let mut cluster = Cluster::server_with(Store::Embedded, "--local-git");
        let folder = repository(&[("deploy/web.yaml", &app("web", "one"))]);
        let first = commit(&folder, &[("deploy/api.yaml", &app("api", "one"))]);
        cluster.sync_from(&folder);
        cluster.hearth("sync shop");
        let read = |cluster: &Cluster, name: &str| {
            cluster.api().get(&format!("/apis/hearth.dev/v1/namespaces/default/apps/{name}"))
        };
        let cause = |app: &Value| {
            json!(
                ["hearth.dev/commit", "kubernetes.io/change-cause"]
                    .map(|key| &app["metadata"]["annotations"][key])
            )
        };
        let api = read(&cluster, "api");
        assert_eq!(cause(&api), json!([first, "Change"]));

        write(&folder, &[("deploy/web.yaml", &app("web", "two"))]);
        git(&folder, "git commit -am 'Release two'");
        cluster.hearth("sync shop");
        let web = read(&cluster, "web");
        let revision = cluster.kubectl("get gitsync shop -o jsonpath={.status.revision}");
        assert_eq!(cause(&web), json!([revision, "Release two"]));

        cluster.kill();
        cluster.start();
        commit(
            &folder,
            &[
                ("deploy/other.yaml", &config_map("other", "x")),
                ("deploy/web.yaml", &format!("# Only a comment.\n{}", app("web", "two"))),
            ],
        );
        cluster.hearth("sync shop");
        assert_eq!([read(&cluster, "api"), read(&cluster, "web")], [api, web.clone()]);

        cluster.kubectl(r#"patch app web --type merge -p {"spec":{"template":{"image":"drift"}}}"#);
        let repaired = until(
            "it is put back",
            || read(&cluster, "web"),
            |app| app["spec"]["template"]["image"] == "two",
        );
        assert_eq!(cause(&repaired), cause(&web));
    });
}
