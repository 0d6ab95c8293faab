//! helm 4.

use std::fs;
use std::process::Command;

use hearth_testbed::{isolated, output, scratch};

use crate::deploy::assert_says;
use crate::harness::{Cluster, Store, http_get};

const TEMPLATE: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: page}
data: {index.html: {{ .Values.text }}}
---
apiVersion: hearth.dev/v1
kind: App
metadata: {name: web}
spec:
  expose: {}
  template:
    image: host
    command: [{{ .Values.program }}, -m, http.server, "3000", --directory, /www]
    env: [{name: TEXT, value: {{ .Values.text }}}]
    files: [{path: /www, configMap: page}]
    port: 3000
"#;

#[test]
fn helm_installs_upgrades_rolls_back_and_uninstalls() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let home = scratch("helm");
        cluster.create("NamespacePolicy", "shop", serde_json::json!({"hostImage": true}));
        fs::create_dir_all(home.join("chart/templates")).unwrap();
        fs::write(home.join("chart/Chart.yaml"), "apiVersion: v2\nname: web\nversion: 1.0.0\n").unwrap();
        fs::write(home.join("chart/values.yaml"), "program: python3\n").unwrap();
        fs::write(home.join("chart/templates/all.yaml"), TEMPLATE).unwrap();
        let helm = |arguments: &str| {
            let mut helm = Command::new("helm");
            helm.current_dir(&home).env("HOME", &home).env("KUBECONFIG", cluster.kubeconfig());
            output(helm.args(arguments.split(' ')).args(["-n", "shop"]))
        };
        // With no pause: `--wait` has seen the rollout through.
        let serves_after = |arguments: &str| {
            helm(&format!("{arguments} --wait --timeout 60s")).unwrap();
            crate::harness::until(
                "it has a route",
                || http_get("http://web.shop.localhost:7080/"),
                Result::is_ok,
            )
            .unwrap()
        };
        assert_eq!(serves_after("install web chart --create-namespace --set text=one"), "one");
        assert_eq!(serves_after("upgrade web chart --set text=two"), "two");
        assert_eq!(serves_after("rollback web 1"), "one");
        assert_says(&helm("list").unwrap(), &["deployed", "web-1.0.0"]);
        assert_says(
            &cluster.kubectl("get app web -n shop -o jsonpath={.metadata.managedFields}"),
            &[r#""manager":"helm","operation":"Apply""#],
        );
        assert_says(
            &helm("upgrade web chart --set text=two,program=absent --wait --timeout 60s").unwrap_err(),
            &["absent"],
        );
        helm("uninstall web --wait --cascade foreground --timeout 60s").unwrap();
        assert_eq!(cluster.kubectl("get apps,machines,configmaps,secrets -n shop -o name"), "");

        assert_eq!(serves_after("install web chart --server-side=false --set text=three"), "three");
        assert_eq!(serves_after("upgrade web chart --set text=four"), "four");
    });
}
