//! What a repository, and those who can name one, may do.

use std::process::Command;

use hearth_testbed::{isolated, output, run};
use serde_json::json;

use super::{SYNCS, config_map, repository};
use crate::deploy::assert_says;
use crate::deploy::git::commit;
use crate::harness::{Cluster, Store, object, until};

#[test]
fn it_cannot_write_where_its_service_account_cannot() {
    isolated(|| {
        let cluster = Cluster::server_with(Store::Embedded, "--local-git");
        cluster.kubectl("create namespace other");
        let folder = repository(&[
            ("deploy/a.yaml", &config_map("a", "one")),
            ("deploy/b.yaml", &config_map("b\n  namespace: other", "one")),
        ]);
        cluster.sync_from(&folder);
        let user = "User \"system:serviceaccount:default:deployer\" cannot";
        assert_says(&cluster.failed_sync(), &["deploy/b.yaml:1:", user, "list"]);
        cluster.kubectl(
            "create rolebinding reader -n other --clusterrole view --serviceaccount default:deployer",
        );
        assert_says(&cluster.failed_sync(), &["deploy/b.yaml:1:", user, "patch"]);
        assert_eq!(cluster.kubectl("get configmaps -A -o name"), "");

        cluster.kubectl(
            "create rolebinding writer -n other --clusterrole edit --serviceaccount default:deployer",
        );
        cluster.wait_until("gitsyncs", "shop", "Ready");
        let written = cluster.audit_log().into_iter().rfind(|line| line["resource"] == "configmaps").unwrap();
        assert_eq!(
            [&written["user"], &written["impersonator"]],
            ["system:serviceaccount:default:deployer", "hearth:git-sync"]
        );

        cluster.kubectl("delete rolebinding writer -n other");
        commit(&folder, &[("deploy/b.yaml", "")]);
        assert_says(&cluster.failed_sync(), &[user, "delete"]);
        cluster.kubectl("get configmap b -n other");

        cluster.kubectl("create rolebinding admin --clusterrole admin --serviceaccount default:deployer");
        let binding = cluster.kubectl("create rolebinding more --clusterrole cluster-admin --serviceaccount default:deployer --dry-run=client -o yaml");
        commit(&folder, &[("deploy/b.yaml", &binding)]);
        assert_says(&cluster.failed_sync(), &["deploy/b.yaml:1:", "is forbidden"]);
        cluster.kubectl("delete serviceaccount deployer");
        assert_says(&cluster.failed_sync(), &["the ServiceAccount deployer does not exist"]);

        cluster.kubectl("create role syncer --verb get,create,patch --resource gitsyncs");
        cluster.kubectl("create rolebinding syncer --role syncer --user bob");
        let as_bob = format!("--kubeconfig {}", cluster.kubeconfig_of("bob").display());
        cluster.hearth(&format!("sync shop --detach {as_bob}"));
        let own = cluster.file(
            object("GitSync", "bobs", json!({"url": folder, "serviceAccountName": "deployer"})).to_string(),
        );
        assert_says(
            &cluster.try_hearth(&format!("apply -f {} {as_bob}", own.display())).unwrap_err(),
            &["may impersonate the ServiceAccount deployer"],
        );
    });
}

#[test]
fn only_a_signed_webhook_causes_a_fetch() {
    isolated(|| {
        let cluster = Cluster::server_with(Store::Embedded, "--local-git");
        let folder = repository(&[("deploy/a.yaml", &config_map("a", "one"))]);
        cluster.sync_from(&folder);
        // As after a push of many commits.
        let body = cluster.file(json!({"ref": "main", "commits": "x".repeat(4 << 20)}).to_string());
        let mut anonymous = cluster.api();
        anonymous.token.clear();
        let call = |name: &str, header: &str| {
            let mut curl: Command = anonymous.curl("POST", &format!("/webhooks/default/{name}"));
            output(curl.args([
                "-o",
                "/dev/null",
                "-w",
                "%{http_code}",
                "-H",
                header,
                "--data-binary",
                &format!("@{}", body.display()),
            ]))
            .unwrap()
        };
        let signed = |key: &str| {
            format!(
                "X-Hub-Signature-256: sha256={}",
                &run(&["openssl", "sha256", "-r", "-hmac", key, body.to_str().unwrap()])[..64]
            )
        };
        assert_eq!(call("shop", &signed("")), "401");
        cluster.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hook"}, "stringData": {"token": "s3cret\n"}}));
        cluster.edit_sync("shop", json!({"webhookSecretRef": {"name": "hook"}}));
        cluster.wait_until("gitsyncs", "shop", "Ready");

        for (name, header) in [
            ("shop", &*signed("wrong")),
            ("shop", "X-Gitlab-Token: wrong"),
            ("shop", "A: b"),
            ("absent", &signed("s3cret")),
        ] {
            assert_eq!(call(name, header), "401", "{name} {header}");
        }
        assert!(
            cluster.api().get(&format!("{SYNCS}/shop"))["metadata"]["annotations"]["hearth.dev/sync-request"]
                .is_null()
        );
        for (value, header) in [("two", &*signed("s3cret")), ("three", "X-Gitlab-Token: s3cret")] {
            commit(&folder, &[("deploy/a.yaml", &config_map("a", value))]);
            assert_eq!(call("shop", header), "202");
            until("it is applied", || cluster.config_maps(), |maps| *maps == format!("a={value}"));
        }
    });
}
