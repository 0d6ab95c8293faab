//! Which version an App's Machines run, when a new one is broken, has no host, or has a tag that moves.

use std::collections::BTreeSet;

use hearth_testbed::{isolated, run, scratch};
use serde_json::{Value, json};

use crate::apps::MACHINES;
use crate::deploy::assert_says;
use crate::harness::{Cluster, Registry, Store, until};

/// The UIDs of an App's Machines that are not being deleted.
pub fn machines(cluster: &Cluster, app: &str) -> BTreeSet<String> {
    let all = cluster.api().items(&format!("{MACHINES}?labelSelector=hearth.dev/app%3D{app}"));
    let staying = all.iter().filter(|machine| machine["metadata"]["deletionTimestamp"].is_null());
    staying.map(|machine| machine["metadata"]["uid"].to_string()).collect()
}

fn shell(script: &str) -> Value {
    json!({"image": "host", "command": ["sh", "-c", script], "gracePeriod": "1s"})
}

#[test]
fn a_version_that_crashes_soon_after_its_start_replaces_no_good_one() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let apply = |name: &str, template: Value| {
            cluster.create(
                "App",
                name,
                json!({"replicas": 2, "rollout": {"deadline": "2s"}, "template": template}),
            );
        };
        let server = |script: &str| {
            let mut template = shell(script);
            template["port"] = json!(8000);
            template
        };
        apply("worker", shell("exec sleep 999"));
        apply("web", server("exec busybox httpd -f -p 8000"));
        let good = ["worker", "web"].map(|app| {
            cluster.wait_until("apps", app, "Running");
            machines(&cluster, app)
        });

        apply("worker", shell("sleep 0.7; exit 1"));
        apply("web", server("busybox httpd -f -p 8000 & sleep 0.7; kill $!; exit 1"));
        apply("first", shell("sleep 1.5; exit 1"));
        for (app, good) in ["worker", "web"].into_iter().zip(&good) {
            let restarts = || {
                cluster.kubectl(&format!("get machines -l hearth.dev/app={app} -o jsonpath={{..restarts}}"))
            };
            until("the new version has crashed twice", restarts, |counts| {
                counts.split(' ').any(|count| count.parse().is_ok_and(|count: u32| count > 1))
            });
            assert!(machines(&cluster, app).is_superset(good), "{app}");
        }
        for app in ["first", "worker", "web"] {
            let said = cluster.try_hearth(&format!("rollout status {app}")).unwrap_err();
            assert_says(&said, &["has not finished in 2s"]);
        }
        let warnings =
            || cluster.kubectl("get events --field-selector involvedObject.name=worker,type=Warning");
        until("the deadline has its Event", warnings, |events| events.contains("DeadlineExceeded"));
        until(
            "the good worker has lasted, and the bad one has not",
            || cluster.kubectl("get app worker -o jsonpath={.status.history[*].completed}"),
            |completed| completed == "true false",
        );

        let first = cluster.kubectl("get app worker -o jsonpath={.status.history[0].hash}");
        cluster.kubectl(&format!("delete machine worker-{first}-0"));
        let of_first = || {
            cluster.kubectl(&format!("get machines -l hearth.dev/template={first} -o jsonpath={{..phase}}"))
        };
        until("a good Machine that goes comes back good", of_first, |phases| phases == "Running Running");

        assert_eq!(cluster.hearth("rollout undo web"), "web is rolled out at revision 3\n");
        assert_eq!(machines(&cluster, "web"), good[1]);
    });
}

#[test]
fn an_app_with_a_volume_keeps_its_machine_until_another_has_a_host_and_comes_back_from_a_broken_one() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.create("Volume", "data", json!({"size": "16Mi"}));
        let apply = |script: &str, memory: &str| {
            let mut template = shell(script);
            template["port"] = json!(8000);
            template["volumes"] = json!([{"name": "data", "path": "/data"}]);
            template["resources"] = json!({"memory": memory});
            cluster.create("App", "db", json!({"template": template}));
        };
        let serve = "exec busybox httpd -f -p 8000";
        apply(serve, "64Mi");
        cluster.hearth("rollout status db");
        let first = machines(&cluster, "db");

        apply(serve, "1Pi");
        assert_says(
            &cluster.try_hearth("rollout status db").unwrap_err(),
            &["the old Machine stays", "too large"],
        );
        cluster.hearth("drain host-1");
        apply("sleep 0.1; exit 3", "64Mi");
        assert_says(&cluster.wait_until("apps", "db", "Unplaceable").to_string(), &["drained"]);
        assert_eq!(machines(&cluster, "db"), first);

        cluster.hearth("drain host-1 --undo");
        assert_says(
            &cluster.try_hearth("rollout status db").unwrap_err(),
            &["revision 3 has failed", "exited with 3"],
        );
        until(
            "the good version is back",
            || cluster.wait_until("apps", "db", "RolledBack").to_string(),
            |status| status.contains("revision 1 runs in its place"),
        );
        let back = machines(&cluster, "db");
        cluster.hearth("rollout undo db");
        assert_eq!(machines(&cluster, "db"), back);
    });
}

#[test]
fn a_volume_stays_writable_as_its_user_changes() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.create("Volume", "data", json!({"size": "16Mi"}));
        let run_as = |name: &str, user: &str, script: &str| {
            let mut spec = shell(&format!("set -e; cd /data; {script}"));
            spec["user"] = json!(user);
            spec["volumes"] = json!([{"name": "data", "path": "/data"}]);
            cluster.run(name, spec)
        };
        run_as(
            "root",
            "root",
            "mkdir -m 700 a; echo 1 >a/log; ln -s /etc/passwd link; touch other; chown 7 other",
        );
        let owners = "stat -c %u . a/log other /etc/passwd | xargs";
        assert_eq!(run_as("nobody", "nobody", &format!("echo 2 >>a/log; {owners}")), "65534 65534 7 0\n");
        assert_eq!(run_as("root-again", "root", &format!("echo 3 >new; {owners}")), "65534 65534 7 0\n");
        assert_eq!(run_as("nobody-again", "nobody", "echo 4 >>new; cat a/log new | xargs"), "1 2 3 4\n");
    });
}

/// Pushes `shop:main` as a list of builds, whose program prints `word`. Gives the list's digest.
fn push(registry: &Registry, word: &str) -> String {
    let folder = scratch("image");
    let script =
        "cd $0; mkdir root; cp $(command -v busybox) root/; echo $1 >root/word; tar -C root -cf layer.tar .";
    run(&["sh", "-ec", script, folder.to_str().unwrap(), word]);
    let layer = std::fs::read(folder.join("layer.tar")).unwrap();
    let builds = ["amd64", "arm64"].map(|arch| registry.push_layers("shop", arch, arch, &[(&layer, "cat")]));
    let index = json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": builds});
    registry.push_manifest("shop", "main", &index)["digest"].as_str().unwrap().into()
}

#[test]
fn all_replicas_of_a_revision_run_one_digest_and_a_restart_looks_the_tag_up() {
    isolated(|| {
        let registry = Registry::start(None);
        let cluster = Cluster::up(Store::Embedded);
        let old = push(&registry, "old");
        let image = format!("{}/shop:main", registry.address);
        let template =
            json!({"image": image, "command": ["/busybox", "httpd", "-f", "-p", "80"], "port": 80});
        cluster.create("App", "shop", json!({"replicas": 2, "template": template}));
        cluster.hearth("rollout status shop");
        let words = || {
            let names = cluster.kubectl("get machines -o jsonpath={.items[*].metadata.name}");
            let word =
                |name| cluster.try_hearth(&format!("exec {name} -- /busybox cat /word")).unwrap_or_default();
            String::from_iter(names.split(' ').map(word))
        };

        let new = push(&registry, "new");
        // As on a host that has never had the image.
        for record in std::fs::read_dir(cluster.data.join("node/images")).unwrap() {
            std::fs::remove_file(record.unwrap().path()).unwrap();
        }
        cluster.kubectl("scale app/shop --replicas=3");
        cluster.hearth("rollout status shop");
        assert_eq!(words(), "old\nold\nold\n");

        cluster.trust_new_versions("shop");
        cluster.hearth("rollout restart shop");
        until("all run the new push", words, |words| words == "new\nnew\nnew\n");
        let digests = cluster.kubectl("get app shop -o jsonpath={.status.history[*].imageDigest}");
        assert_eq!(digests, format!("{old} {new}"));
        cluster.hearth("rollout undo shop");
        until("all run the old push", words, |words| words == "old\nold\nold\n");
    });
}
