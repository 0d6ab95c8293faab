//! RBAC, and the audit log.

use hearth_testbed::{isolated, output, scratch};
use serde_json::json;

use crate::deploy::assert_says;
use crate::harness::{Cluster, Store, until};

#[test]
fn nobody_grants_more_than_they_hold() {
    isolated(|| {
        let cluster = Cluster::server(Store::Embedded);
        cluster.kubectl("create rolebinding leads --clusterrole admin --group leads");
        let ada = cluster.kubeconfig_of("ada --group staff,leads");
        let as_ada =
            |command: &str| cluster.try_kubectl(&format!("--kubeconfig {} {command}", ada.display()));
        for command in [
            "create rolebinding bo --clusterrole edit --user bo",
            "create role reader --verb get,list --resource secrets --resource-name one",
            "create rolebinding cy --role reader --user cy",
        ] {
            as_ada(command).unwrap();
        }
        let refused = [
            ("create rolebinding me --clusterrole cluster-admin --user ada", "not currently held"),
            ("create role all --verb * --resource secrets", r#"* resource "secrets""#),
            ("create role forge --verb patch --resource machines/status", "machines/status"),
            (
                r#"patch role reader --type json -p [{"op":"add","path":"/rules/0/apiGroups/-","value":"*"}]"#,
                "not currently held",
            ),
            ("create rolebinding later --role absent --user ada", "does not exist"),
            ("create clusterrolebinding me --clusterrole view --user ada", "at the cluster scope"),
            ("get secrets --as bo", "cannot impersonate"),
            (
                "get secrets --as system:serviceaccount:default:a --as-group system:masters",
                r#"cannot impersonate resource "groups""#,
            ),
            ("delete namespace default", "cannot delete"),
        ];
        for (command, words) in refused {
            assert_says(&as_ada(command).unwrap_err(), &[words]);
        }
        let binding = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": "a:b"}, "roleRef": {"kind": "Role", "name": "a:b"}});
        let role = |verb: &str| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "a:b"}, "rules": [{"verbs": [verb], "apiGroups": [""], "resources": ["pods"]}]});
        assert_says(
            &as_ada(&format!("apply --server-side -f {}", cluster.file(role("*").to_string()).display()))
                .unwrap_err(),
            &["not currently held"],
        );
        cluster.hearth(&format!(
            "apply --kubeconfig {} -f {}",
            ada.display(),
            cluster.file(format!("{binding}{}", role("get"))).display()
        ));

        cluster.kubectl("create secret generic one");
        assert_eq!(
            ["secret one", "secret two", "secrets"].map(|what| cluster
                .try_kubectl(&format!("get {what} --as cy"))
                .is_err_and(|said| said.contains("Forbidden"))),
            [false, true, true]
        );
        // An apply that creates needs the right to create.
        cluster.kubectl("create role patcher --verb get,patch --resource configmaps");
        cluster.kubectl("create rolebinding patcher --role patcher --user cy");
        let map = cluster
            .file(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}).to_string());
        assert_says(
            &cluster.try_kubectl(&format!("apply --server-side --as cy -f {}", map.display())).unwrap_err(),
            &["cannot create"],
        );
        cluster.kubectl("delete rolebinding leads");
        assert_says(
            &as_ada("get apps").unwrap_err(),
            &[
                r#"User "ada" cannot list resource "apps" in API group "hearth.dev" in the namespace "default""#,
            ],
        );
    });
}

#[test]
fn exec_files_and_logs_are_rights_of_their_own_and_the_audit_log_says_who_used_them() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.create_sandbox("box", json!({"command": ["echo", "logged"]}));
        let bo = cluster.kubeconfig_of("bo");
        let folder = scratch("project");
        let by_hearth = |command: &str| output(cluster.hearth_command(command).env("KUBECONFIG", &bo));
        let by_kubectl = |command: &str| output(cluster.kubectl_command(command).env("KUBECONFIG", &bo));
        let copy = format!("cp box:/etc/passwd {}/", folder.display());
        let works = || {
            [
                by_hearth("logs box"),
                by_hearth(&copy),
                by_hearth("exec box -- true"),
                by_kubectl("exec box -- echo hunter2"),
            ]
            .map(|result| result.is_ok())
        };
        cluster.kubectl("create rolebinding bo --role bo --user bo");
        let table = [
            ("get", "machines/log", [true, false, false, false]),
            ("get", "machines/files", [false, true, false, false]),
            ("create", "machines/exec", [false, false, true, false]),
            ("create", "pods/exec", [false, false, false, true]),
            ("get", "*/exec", [false; 4]),
        ];
        for (verb, resource, wanted) in table {
            let rule = |verbs: &[&str], resources: &[&str]| json!({"apiGroups": ["*"], "verbs": verbs, "resources": resources});
            let rules = [rule(&["get", "list", "watch"], &["machines", "pods"]), rule(&[verb], &[resource])];
            cluster.apply(json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "bo"}, "rules": rules}));
            assert_eq!(works(), wanted, "with {verb} {resource}");
        }

        // An editor can do all of a day's work.
        cluster.kubectl("create rolebinding editor --clusterrole edit --user bo");
        assert_eq!(works(), [true; 4]);
        by_kubectl("create secret generic key --from-literal a=hunter2").unwrap();
        let deploy = format!(
            "deploy {} --name web --image host --port 3000 -- python3 -m http.server 3000",
            folder.display()
        );
        for command in [
            &deploy,
            "rollout restart web",
            "logs app/web",
            "url app/web",
            "fork box",
            "suspend box",
            "run -- true",
            "cost -n default",
            "delete app web",
        ] {
            by_hearth(command).unwrap();
        }
        assert_says(&by_hearth("e2b env").unwrap_err(), &["an admin can"]);
        cluster.hearth("e2b env");
        by_hearth("e2b env").unwrap();
        cluster.kubectl("get secret key --as bo");

        let log = until(
            "it has the lines",
            || cluster.audit_log(),
            |log| log.iter().any(|line| line["impersonator"] == "admin"),
        );
        let wanted = [
            json!({"user": "bo", "verb": "create", "resource": "secrets", "namespace": "default", "name": "key", "code": 201, "source": "127.0.0.1"}),
            json!({"user": "bo", "resource": "pods", "subresource": "exec", "name": "box", "code": 101}),
            json!({"user": "bo", "resource": "pods", "subresource": "exec", "name": "box", "code": 403}),
            json!({"user": "bo", "resource": "machines.hearth.dev", "subresource": "exec", "route": "v1/exec/start", "code": 200}),
            json!({"user": "bo", "impersonator": "admin", "verb": "get", "resource": "secrets", "name": "key"}),
            json!({"user": "hearth:app", "verb": "create", "resource": "machines.hearth.dev"}),
        ];
        for wanted in wanted {
            assert!(
                log.iter().any(|line| wanted
                    .as_object()
                    .unwrap()
                    .iter()
                    .all(|(field, value)| line[field] == *value)),
                "no {wanted}"
            );
        }
        assert!(!json!(log).to_string().contains("hunter2"));
    });
}
