//! What a deploy gives its App beside an image, and what the cluster then says of it.

use hearth_testbed::{isolated, output, run};
use serde_json::json;

use super::builds::cluster_on;
use super::{Mirror, assert_says, page, project, write};
use crate::harness::{Cluster, Store, until};
use crate::network::OUTSIDE;

crate::in_both_isolations!(core: [], slow: [one_file_is_mounted_among_the_images_own]);

const START: &str = "start: printenv TITLE PASSWORD LIMIT TOKEN >seen; cat /etc/token >>seen; echo x >>/data/starts; \
    cp /data/starts .; exec python3 -m http.server $PORT\n";

#[test]
fn an_env_file_secrets_a_volume_and_a_host_name_stay_until_they_are_taken_away() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let env = "\u{feff}TITLE=\"Corner shop\"\r\nexport PASSWORD='a $b'\r\nLIMIT=25 # per page\r\n";
        let folder = project(&[("hearth.build", START), (".env", env), ("bad.env", "A=1\nB=pa$word\n")]);
        let flags = "--env-file .env --secret api --secret api/TOKEN:/etc/token --volume data:/data:64Mi \
            --health-path /seen --host shop.test";
        assert_says(&cluster.try_deploy(&folder, flags).unwrap_err(), &["the Secret api does not exist"]);
        assert_says(
            &cluster.try_deploy(&folder, "--env-file bad.env").unwrap_err(),
            &["bad.env:2", "single quotes"],
        );
        assert_eq!(cluster.kubectl("get apps,images,secrets,volumes -o name"), "");
        cluster.kubectl("create secret generic api --from-literal TOKEN=t");
        let deploy = |flags: &str| {
            output(cluster.hearth_command(&format!("--json deploy {flags}")).current_dir(&folder)).unwrap()
        };
        deploy(flags);
        cluster.trust_new_versions("web");
        assert_eq!(page("seen"), "Corner shop\na $b\n25\nt\nt");
        assert_eq!(run(&["curl", "-fsS", "-H", "Host: shop.test", "http://127.0.0.1:7080/starts"]), "x\n");
        assert!(!cluster.kubectl("get app web -o yaml").contains("Corner"));
        assert_says(&deploy(""), &["\"changed\":false"]);
        assert_says(&deploy(flags), &["\"changed\":false"]);

        write(&folder, &[(".env", "TITLE=Mall\n")]);
        assert_says(&deploy("--env-file .env"), &["\"revision\":2"]);
        assert_eq!([page("seen"), page("starts")], ["Mall\nt\nt", "x\nx\n"]);
        cluster.hearth("rollout undo web");
        assert!(page("seen").starts_with("Corner shop"));

        assert_says(
            &deploy("--worker --no-env-file --secret api- --volume data- -- sleep 1000"),
            &["\"url\":null"],
        );
        assert_says(&deploy("-- sleep 1000"), &["\"changed\":false"]);
        let template = cluster.kubectl("get app web -o jsonpath={.spec.template}");
        assert!(
            ["PORT", "port", "envFrom", "files", "volumes", "readiness"]
                .iter()
                .all(|field| !template.contains(field)),
            "{template}"
        );
        cluster.kubectl("delete app web");
        let left = || cluster.kubectl("get secrets,volumes -o name");
        until("the App's own Secrets have gone", left, |left| left == "secret/api\nvolume.hearth.dev/data\n");
    });
}

fn one_file_is_mounted_among_the_images_own() {
    let (cluster, _) = cluster_on("debian");
    cluster.kubectl("create secret generic site --from-literal page=mine --from-literal other=x");
    let file = |path: &str| json!({"path": path, "secret": "site", "key": "page", "mode": 0o600});
    let files = [file("/etc/debian_version"), file("/etc/os-release"), file("/new/page")];
    let script = "cat /etc/debian_version /etc/os-release /new/page; echo; grep -c ^root: /etc/passwd; grep -c ^ID= /usr/lib/os-release; \
        ls /new; stat -c '%U %a' /new/page; stat -f -c %T /etc/debian_version";
    let printed = cluster.run("reader", json!({"command": ["sh", "-c", script], "files": files}));
    assert_eq!(printed, "mineminemine\n1\n1\npage\nwww-data 600\ntmpfs\n");

    cluster.create_machine("keyless", json!({"files": [{"path": "/a", "secret": "site", "key": "absent"}]}));
    assert_says(&cluster.wait_for("keyless", "SecretNotFound").to_string(), &["has no key absent"]);
}

#[test]
fn a_killed_worker_a_task_that_never_ran_and_a_plain_registry_are_named() {
    isolated(|| {
        let _mirror = Mirror::start();
        let cluster = Cluster::up(Store::Embedded);
        let script = "python3 -c 'b\"x\" * (200 << 20)'; exec sleep 1000";
        cluster.create_machine(
            "parent",
            json!({"command": ["sh", "-c", script], "resources": {"memory": "64Mi"}}),
        );
        cluster.create_machine("plain", json!({"image": format!("{OUTSIDE}:80/shop:1")}));
        cluster.create(
            "Task",
            "yearly",
            json!({"schedule": "0 0 29 2 *", "template": {"image": "host", "command": ["true"]}}),
        );
        let tasks = cluster.kubectl("get tasks");
        assert!(tasks.contains("<none>") && !tasks.contains("<unknown>"), "{tasks}");
        assert_says(&cluster.wait_for("plain", "ImagePullFailed").to_string(), &["--insecure-registry"]);
        let events = || cluster.kubectl("get events");
        until("the kill is told", events, |events| {
            events.contains("killed 1 of its processes at the limit of 64Mi")
        });
        assert_eq!(cluster.wait_for("parent", "Running")["restarts"], 0);
    });
}
