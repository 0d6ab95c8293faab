//! Folders that have a kustomization.

use hearth_testbed::{isolated, scratch};
use serde_json::json;

use super::{config_map, repository};
use crate::deploy::git::commit;
use crate::deploy::{Mirror, assert_says, write};
use crate::harness::{Cluster, Store};
use crate::network::OUTSIDE;

const BASE: &str = "\
apiVersion: hearth.dev/v1
kind: Volume
metadata: {name: data}
spec: {size: 1Gi}
---
apiVersion: hearth.dev/v1
kind: App
metadata: {name: web}
spec:
  template:
    image: shop
    envFrom: [{configMapRef: {name: settings}}]
    volumes: [{name: data, path: /data}]
";
const OVERLAY: &str = "\
resources: [../base]
configurations: [hearth.yaml]
namePrefix: live-
images: [{name: shop, newTag: v2}]
replicas: [{name: web, count: 0}]
labels: [{pairs: {tier: front}, includeTemplates: true}]
configMapGenerator: [{name: settings, envs: [settings.env]}]
";

#[test]
fn its_transformers_find_our_fields_and_it_reads_only_the_repository() {
    isolated(|| {
        let mirror = Mirror::start();
        let cluster = Cluster::server_with(Store::Embedded, "--local-git");
        let folder = repository(&[
            ("base/web.yaml", BASE),
            ("base/kustomization.yaml", "resources: [web.yaml]"),
            ("deploy/kustomization.yaml", OVERLAY),
            ("deploy/hearth.yaml", include_str!("../../../manifests/kustomize/hearth.yaml")),
            ("deploy/settings.env", "value=one\n"),
            ("deploy/unlisted.yaml", &config_map("unlisted", "x")),
        ]);
        cluster.sync_from(&folder);
        cluster.hearth("sync shop");
        let app = cluster.api().get("/apis/hearth.dev/v1/namespaces/default/apps/live-web");
        let maps = cluster.config_maps();
        let template = &app["spec"]["template"];
        assert_eq!(
            json!([
                app["spec"]["replicas"],
                template["image"],
                template["volumes"][0]["name"],
                template["labels"],
                app["metadata"]["annotations"]["hearth.dev/git-sync"]
            ]),
            json!([0, "shop:v2", "live-data", {"tier": "front"}, "default/shop"])
        );
        assert!(maps.starts_with("live-settings-"));
        assert_eq!(maps, format!("{}=one", template["envFrom"][0]["configMapRef"]["name"].as_str().unwrap()));

        commit(&folder, &[("base/web.yaml", &format!("{BASE}    port: 0\n"))]);
        assert_says(&cluster.failed_sync(), &["base/web.yaml:6:", "spec.template.port"]);

        let outside = scratch("outside");
        write(
            &outside,
            &[("a.yaml", &config_map("outside", "x")), ("kustomization.yaml", "resources: [a.yaml]")],
        );
        write(&mirror.folder, &[("a.yaml", &config_map("outside", "x"))]);
        let above = format!("{}{}", "../".repeat(20), outside.display());
        let url = format!("http://{OUTSIDE}/a.yaml");
        for (text, why) in [
            (format!("\nResources: [{above}]"), ":2: "),
            (format!("components: [{above}]"), "leads out of the repository"),
            (format!("resources: [{url}]"), "it is not in the repository"),
            (format!("configMapGenerator: [{{name: a, files: [{url}]}}]"), "operation not permitted"),
            (
                format!("configMapGenerator: [{{name: a, files: [{}/a.yaml]}}]", outside.display()),
                "is not in or below",
            ),
        ] {
            commit(&folder, &[("deploy/kustomization.yaml", &text)]);
            assert_says(&cluster.failed_sync(), &["deploy/kustomization.yaml", why]);
        }
        assert_eq!(cluster.config_maps(), maps);
    });
}

#[test]
fn apply_builds_a_kustomization_as_a_git_sync_would() {
    isolated(|| {
        let cluster = Cluster::server(Store::Embedded);
        let folder = scratch("folder");
        let app = |env: &str| {
            format!(
                "{{apiVersion: hearth.dev/v1, kind: App, metadata: {{name: web}}, spec: {{template: {{image: shop, env: [{env}]}}}}}}"
            )
        };
        write(
            &folder,
            &[
                ("base/web.yaml", &app("{name: A, value: a}, {name: B, value: b}")),
                ("base/kustomization.yaml", "resources: [web.yaml]"),
                ("live/patch.yaml", &app("{name: A, value: live}")),
                ("live/kustomization.yaml", "resources: [../base]\npatches: [{path: patch.yaml}]"),
                ("broken/kustomization.yaml", "resources: [absent.yaml]"),
            ],
        );
        let run = |verb: &str, name: &str| {
            cluster.try_hearth(&format!("{verb} -k {}", folder.join(name).display()))
        };
        assert_eq!(run("apply", "live"), Ok("app.hearth.dev/web created\n".into()));
        assert_eq!(cluster.kubectl("get app web -o jsonpath={.spec.template.env[*].value}"), "live b");
        assert_eq!(run("diff", "live"), Ok(String::new()));
        assert_says(&run("apply", "broken").unwrap_err(), &["broken/kustomization.yaml", "absent.yaml"]);
    });
}
