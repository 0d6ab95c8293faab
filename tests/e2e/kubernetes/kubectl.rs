//! kubectl's commands on objects.

use std::fs;

use hearth_testbed::{Daemon, isolated, output, scratch};
use serde_json::{Value, json};

use crate::api::APPS;
use crate::deploy::assert_says;
use crate::harness::{Caller, Cluster, Store, object, until};

fn app(replicas: u32, extra: &str) -> String {
    format!(
        "apiVersion: hearth.dev/v1\nkind: App\nmetadata: {{name: web, labels: {{set: a}}}}\nspec:\n  replicas: {replicas}\n  template: {{image: host, command: [sleep, '9']{extra}}}\n"
    )
}

impl Cluster {
    /// kubectl, with a file that holds `manifest` as its last argument.
    fn with_file(&self, arguments: &str, manifest: impl ToString) -> Result<String, String> {
        output(
            self.kubectl_command(arguments)
                .env("KUBECTL_APPLYSET", "true")
                .arg(self.file(manifest.to_string())),
        )
    }
}

#[test]
fn kubectl_applies_on_either_side_and_shows_the_difference() {
    isolated(|| {
        let cluster = Cluster::server_with(Store::Embedded, "--no-controllers");
        let spec = || cluster.api().get(&format!("{APPS}/web"))["spec"].take();
        assert_says(
            &cluster.with_file("apply --dry-run=server -f", app(1, "")).unwrap(),
            &["created (server dry run)"],
        );
        assert_says(&cluster.with_file("diff -f", app(1, "")).unwrap_err(), &["+  replicas: 1"]);
        cluster.apply(app(1, ", port: 80"));
        assert_eq!(cluster.with_file("diff -f", app(1, ", port: 80")), Ok(String::new()));
        assert_says(
            &cluster.try_apply(app(1, ", prot: 80")).unwrap_err(),
            &[r#"unknown field "spec.template.prot" (did you mean "spec.template.port"?)"#],
        );

        // What was applied from the client's side is taken over with no conflict, and can then be dropped.
        cluster.with_file("apply --server-side -f", app(2, ", port: 80")).unwrap();
        cluster.with_file("apply --server-side -f", app(2, "")).unwrap();
        assert_eq!(spec(), json!({"replicas": 2, "template": {"image": "host", "command": ["sleep", "9"]}}));
        let emptied = cluster.with_file(
            "apply --server-side --field-manager other -f",
            app(2, "").replace("[sleep, '9']", "[], args: [sleep]"),
        );
        assert_says(&emptied.unwrap_err(), &[".spec.template.command"]);
        let entry = json!({"manager": "x", "operation": "Update", "fieldsType": "FieldsV1", "time": "-000001-01-01T00:00:00Z", "fieldsV1": {"f:z": {}}});
        let dated = cluster.api().write(
            "POST",
            "/api/v1/namespaces/default/configmaps",
            json!({"metadata": {"name": "dated", "managedFields": [entry]}}),
        );
        assert_eq!(dated["metadata"]["managedFields"][0]["time"], Value::Null);
        let early =
            json!({"metadata": {"name": "early"}, "involvedObject": {}, "lastTimestamp": entry["time"]});
        assert_eq!(cluster.api().send("POST", "/api/v1/namespaces/default/events", early).0, 422);
        cluster.kubectl("scale app web --replicas 3");
        assert_says(
            &cluster.with_file("apply --server-side -f", app(2, "")).unwrap_err(),
            &[r#"conflict with "kubectl" with subresource "scale" using hearth.dev/v1: .spec.replicas"#],
        );
        cluster.with_file("apply --server-side --force-conflicts -f", app(2, "")).unwrap();
        assert!(cluster.try_kubectl("scale app web --current-replicas 9 --replicas 4").is_err());
        cluster.kubectl("scale app web --current-replicas 2 --replicas 4");
        assert_eq!(spec()["replicas"], 4);

        let map = |name: &str, finalizers: &[&str]| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": {"set": "a"}, "finalizers": finalizers}});
        cluster.apply(map("held", &["a.test/a", "a.test/b"]));
        cluster.kubectl(r#"patch cm held -p {"metadata":{"finalizers":["a.test/other"]}}"#);
        cluster.apply(map("held", &["a.test/b"]));
        assert_eq!(
            cluster.kubectl("get cm held -o jsonpath={.metadata.finalizers}"),
            r#"["a.test/other","a.test/b"]"#
        );
        cluster.kubectl(r#"patch cm held --type json -p [{"op":"remove","path":"/metadata/finalizers"}]"#);
        assert_says(
            &cluster
                .with_file("apply --prune -l set=a --prune-allowlist core/v1/ConfigMap -f", map("next", &[]))
                .unwrap(),
            &["configmap/held pruned"],
        );
        cluster.with_file("apply -n default --prune --applyset things -f", map("first", &[])).unwrap();
        assert_says(
            &cluster.with_file("apply -n default --prune --applyset things -f", map("second", &[])).unwrap(),
            &["configmap/first pruned"],
        );

        let folder = scratch("kustomize");
        fs::write(folder.join("app.yaml"), app(1, "")).unwrap();
        fs::write(folder.join("kustomization.yaml"), "namePrefix: dev-\nresources: [app.yaml]\n").unwrap();
        assert_says(&cluster.kubectl(&format!("apply -k {}", folder.display())), &["dev-web created"]);
    });
}

#[test]
fn kubectl_reads_edits_waits_and_deletes() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let watch = Daemon::spawn(&mut cluster.kubectl_command("get apps -w"));
        cluster.apply(app(1, "").replace("'9'", "'999'"));
        cluster.kubectl("wait app/web --for condition=Ready --timeout 60s");
        until(
            "the watch shows it",
            || watch.log(),
            |log| log.contains("Running") && log.matches("NAME").count() == 1,
        );
        let editor = cluster.file("sed -i 's/replicas: 1$/replicas: 2/' \"$1\"");
        output(
            cluster.kubectl_command("edit app web").env("KUBE_EDITOR", format!("sh {}", editor.display())),
        )
        .unwrap();
        cluster.kubectl("wait app/web --for jsonpath={.status.readyReplicas}=2 --timeout 60s");
        let replaced = until(
            "no change of its status comes between",
            || cluster.with_file("replace --dry-run=server -f", cluster.kubectl("get cm,apps -o yaml")),
            |said| !said.as_ref().is_err_and(|error| error.contains("(Conflict)")),
        );
        assert_says(&replaced.unwrap(), &["replaced"]);
        until(
            "it has Events",
            || cluster.kubectl("events --for app/web"),
            |events| events.contains("App/web"),
        );

        let works = [
            ("cluster-info", "is running at"),
            ("version", "Server Version: v1.34"),
            ("create namespace team", "created"),
            ("create secret generic s --from-literal a=b", "created"),
            ("create configmap c --from-literal a=b", "created"),
            ("create serviceaccount robot", "created"),
            ("create role r --verb get --resource apps", "created"),
            ("create rolebinding r --role r --serviceaccount default:robot", "created"),
            ("create clusterrole system:r --verb get --non-resource-url /metrics", "created"),
            ("create clusterrolebinding r --clusterrole system:r --group g", "created"),
            ("create token robot", "eyJ"),
            ("auth whoami", "system:masters"),
            ("auth can-i get apps --as system:serviceaccount:default:robot", "yes"),
            ("auth can-i get /metrics --as u --as-group g", "yes"),
            ("auth can-i --list --as system:serviceaccount:default:robot", "apps.hearth.dev"),
            ("label app web tier=front", "labeled"),
            (r#"patch app web --type merge -p {"metadata":{"annotations":{"a":"b"}}}"#, "patched"),
            (
                r#"patch app web --type merge --subresource status --dry-run=server -p {"status":{"replicas":9}}"#,
                "patched",
            ),
            ("get all -o wide", "machine.hearth.dev/web-"),
            ("get machines --sort-by .status.address --chunk-size 1", "web-"),
            ("get machines --field-selector status.phase=Running", "web-"),
            ("get crd apps.hearth.dev -o jsonpath={.spec.names.kind}", "App"),
            ("wait crd/apps.hearth.dev --for condition=Established", "condition met"),
            ("describe app web", "Events:"),
            ("describe ns team", "Active"),
            ("describe sa robot", "robot"),
            ("describe clusterrole view", "machines.hearth.dev/log"),
            ("explain pod.spec.containers", "livenessProbe"),
            ("explain rolebinding.roleRef", "RoleRef"),
        ];
        for (command, words) in works {
            assert_says(&cluster.kubectl(command), &[words]);
        }
        let refused = [
            ("auth can-i delete apps --as system:serviceaccount:default:robot", "no"),
            ("get apps --field-selector spec.replicas=1", "field label not supported"),
            (r#"patch app web -p {"spec":{}}"#, "--type=merge"),
            ("rollout status app/web", "no kind"),
            ("create -f manifests/crds/apps.hearth.dev.yaml", "kept for kinds that are built in"),
            ("delete crd apps.hearth.dev", "cannot be changed or deleted"),
        ];
        for (command, words) in refused {
            assert_says(&cluster.try_kubectl(command).unwrap_err(), &[words]);
        }

        cluster.kubectl("delete app web --cascade=orphan");
        assert_eq!(cluster.kubectl("get machines -o name").lines().count(), 2);
        cluster.kubectl("delete machines --all");
        cluster.apply(app(1, ""));
        cluster.kubectl("delete app web --cascade=foreground");
        assert_eq!(cluster.kubectl("get machines -o name"), "");
    });
}

#[test]
fn every_field_of_hearths_kinds_is_explained_and_both_discoveries_agree() {
    fn unexplained(schema: &Value, path: &str) -> Vec<String> {
        let fields = schema.get("items").unwrap_or(schema)["properties"].as_object().into_iter().flatten();
        let check = |(name, field): (&String, &Value)| {
            let path = format!("{path}.{name}");
            let is_bare = field["description"]
                .as_str()
                .is_none_or(|text| text.len() < 8 || text.starts_with("Auto-generated"));
            unexplained(field, &path).into_iter().chain(is_bare.then_some(path))
        };
        fields.flat_map(check).collect()
    }
    isolated(|| {
        let cluster = Cluster::server(Store::Embedded);
        let caller = Caller::new(&cluster.kubeconfig());
        let schemas = caller.get("/openapi/v3/apis/hearth.dev/v1").1["components"]["schemas"].take();
        let ours = Vec::from_iter(
            schemas.as_object().unwrap().iter().filter(|(name, _)| name.starts_with("dev.hearth")),
        );
        assert_eq!(
            (ours.len(), Vec::from_iter(ours.iter().flat_map(|(name, schema)| unexplained(schema, name)))),
            (13, Vec::new())
        );

        let asked = cluster.kubectl_command("get apps -v 6").output().unwrap().stderr;
        assert_eq!(
            String::from_utf8(asked).unwrap().matches("verb=\"GET\"").count(),
            3,
            "two for discovery, and the list"
        );
        let listed = caller.get("/apis/hearth.dev/v1").1["resources"].take();
        let plain = listed
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|entry| entry["name"].as_str().filter(|name| !name.contains('/')));
        assert_eq!(
            cluster.kubectl("api-resources --api-group hearth.dev -o name"),
            String::from_iter(plain.map(|name| format!("{name}.hearth.dev\n")))
        );
    });
}

#[test]
fn hearth_diff_shows_what_an_apply_would_change_and_no_secret() {
    isolated(|| {
        let cluster = Cluster::server(Store::Embedded);
        let secret = |text: &str| {
            format!(
                "---\napiVersion: v1\nkind: Secret\nmetadata: {{name: s}}\nstringData: {{same: hunter2, key: {text}}}\n"
            )
        };
        let run = |verb: &str, manifest: String| {
            let ran = cluster.hearth_command(verb).arg("-f").arg(cluster.file(manifest)).output().unwrap();
            (ran.status.code().unwrap(), String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap())
        };
        let (code, new) = run("diff", app(1, "") + &secret("hunter2"));
        assert_says(&new, &["+kind: App", "+  key: \"***\""]);
        assert_eq!((code, cluster.kubectl("get apps,secrets -o name")), (1, String::new()));
        run("apply", app(1, "") + &secret("hunter2"));
        assert_eq!(run("diff", app(1, "") + &secret("hunter2")), (0, String::new()));
        let (_, changed) = run("diff", app(2, "") + &secret("hunter3"));
        assert_says(&changed, &["-  replicas: 1\n+  replicas: 2\n", "*** (before)", "*** (after)"]);
        assert!(
            ["hunter", "aHVudGVy"].iter().all(|value| !(new.clone() + &changed).contains(value)),
            "{new}{changed}"
        );
        let (code, refusal) = run(
            "diff",
            format!("{}\n---\n{}", object("Volume", "v", json!({"size": "1Gi"})), app(1, ", comand: [a]")),
        );
        assert_eq!(code, 125);
        assert_says(&refusal, &["manifest.yaml:", r#"did you mean "spec.template.command""#]);
    });
}
