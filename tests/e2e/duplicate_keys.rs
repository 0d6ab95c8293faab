//! A key that a manifest has twice is named, and neither of its values is dropped without a word.

use hearth_testbed::{isolated, output};

use crate::deploy::assert_says;
use crate::harness::{Cluster, Store};

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
const YAML: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: twice}\ndata:\n  a: one\n  a: two\n";
const JSON: &str = r#"{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "twice"}, "data": {"a": "one", "a": "two"}}"#;

#[test]
fn a_duplicate_key_is_refused_or_warned_of() {
    isolated(|| {
        let cluster = Cluster::server(Store::Embedded);
        for command in ["apply", "diff"] {
            let said =
                cluster.try_hearth(&format!("{command} -f {}", cluster.file(YAML).display())).unwrap_err();
            assert_says(&said, &[r#":6: duplicate field "data.a""#]);
        }
        assert_eq!(cluster.api().items(CONFIG_MAPS).len(), 0);

        cluster.kubectl("create configmap twice");
        for (method, name, media_type, body) in [
            ("POST", "", "json", &*JSON.replace("twice", "json")),
            ("POST", "", "yaml", &YAML.replace("twice", "yaml")),
            ("PUT", "/twice", "json", JSON),
            ("PATCH", "/twice", "merge-patch+json", JSON),
            ("PATCH", "/twice", "apply-patch+yaml", YAML),
        ] {
            let send = |query: &str| {
                let mut curl =
                    cluster.api().curl(method, &format!("{CONFIG_MAPS}{name}?fieldManager=test&{query}"));
                let header = format!("Content-Type: application/{media_type}");
                output(curl.args(["--include", "--header", &header, "--data-binary", body])).unwrap()
            };
            let named = r#"duplicate field \"data.a\""#;
            assert_says(&send("fieldValidation=Strict"), &["\"code\":400", "strict decoding error", named]);
            assert!(!send("fieldValidation=Ignore&dryRun=All").contains("duplicate"));
            assert_says(&send(""), &[&format!("warning: 299 - \"{named}\""), r#""a":"two""#]);
        }
    });
}
