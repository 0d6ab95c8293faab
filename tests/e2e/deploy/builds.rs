//! Builds, and what is cached of them.

use hearth_testbed::{Daemon, isolated, scratch};
use serde_json::json;

use super::{IMAGES, Mirror, SERVE, URL, assert_says, page, project, write};
use crate::apps::MACHINES;
use crate::harness::{Cluster, Store, guest_kernel, http_get, in_microvm, until};

crate::in_both_isolations!(
    core: [what_a_step_deletes_and_links_stays_so],
    slow: [a_python_app_installs_its_packages_once_and_an_unchanged_redeploy_does_nothing],
);

const PYTHON_APP: &str = r#"
import http.server, os
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{open('shout.txt').read()} {os.getuid()} {os.environ['NOTE']} {os.path.exists('.env')}".encode())
http.server.HTTPServer(("", int(os.environ["PORT"])), Handler).serve_forever()
"#;

/// A cluster with this image, and the flag for the test's isolation.
pub fn cluster_on(image: &str) -> (Cluster, &'static str) {
    if in_microvm() {
        (
            Cluster::up_on(
                image,
                Store::Embedded,
                &format!("--vmm emulated --guest-kernel {}", guest_kernel()),
            ),
            "--isolation MicroVM",
        )
    } else {
        (Cluster::up_on(image, Store::Embedded, "--vmm none"), "")
    }
}

fn a_python_app_installs_its_packages_once_and_an_unchanged_redeploy_does_nothing() {
    let mirror = Mirror::start();
    let (cluster, isolation) = cluster_on("debian");
    cluster.create_mirrored_base();
    let build_file = "\u{feff}# Saved on Windows\r\nbase: image/debian\r\n\r\npackages: python3\r\n\
        run: python3 -c \"print(open('word.txt').read().upper(), end='')\" >shout.txt\r\n\
        run: echo kernel $(uname -r)\r\nstart: python3 app.py\r\n";
    let folder = project(&[
        ("tinyaws.build", build_file),
        ("app.py", PYTHON_APP),
        ("word.txt", "one"),
        (".env", ""),
        (".gitignore", ".env\n"),
    ]);
    let said = cluster.deploy(&folder, &format!("--port 3000 --env NOTE=$(PORT)$$ {isolation}"));
    assert_says(&said, &["==> packages: python3", "Setting up python3 ", "==> run 2: echo kernel"]);
    assert_eq!(said.contains(&format!("kernel {}", cluster.on_host("uname -r"))), !in_microvm(), "{said}");
    assert_eq!(page(""), "ONE 33 $(PORT)$$ False");
    let served = mirror.packages_served();
    assert!(served > 5);

    let machines = cluster.settled_machines();
    let version = cluster.api().version();
    let said = cluster.deploy(&folder, "");
    let lines = Vec::from_iter(said.lines().filter(|line| !line.starts_with("Waiting: ")));
    assert_eq!(lines, ["web has not changed, and is serving revision 1"]);
    assert_eq!(
        [cluster.api().history(MACHINES, version), cluster.api().history(IMAGES, version)].concat(),
        Vec::<serde_json::Value>::new()
    );
    assert_eq!(cluster.settled_machines(), machines);

    cluster.trust_new_versions("web");
    write(&folder, &[("word.txt", "two")]);
    let said = cluster.deploy(&folder, "");
    assert!(said.contains("==> run 1") && !said.contains("==> packages"), "{said}");
    assert_eq!((page("").as_str(), mirror.packages_served()), ("TWO 33 $(PORT)$$ False", served));
    assert_says(&cluster.hearth("logs image/web"), &["==> run 2"]);

    write(&folder, &[("word.txt", "one")]);
    let said = cluster.deploy(&folder, "");
    assert!(said.ends_with("web is serving revision 3\n") && !said.contains("==>"), "{said}");
    assert!(page("").starts_with("ONE"));
    cluster.hearth("rollout undo web");
    assert!(page("").starts_with("TWO"));
}

fn what_a_step_deletes_and_links_stays_so() {
    let (cluster, isolation) = cluster_on("busybox");
    let steps = "run: rm /bin/vi; rm -r /etc; mkdir /etc; echo new >/etc/only; mv old new; ln new/a b; ln -s b c; chown 7 b\n";
    let folder = project(&[
        ("hearth.build", &format!("base: {}\n{steps}start: httpd -f -p $PORT\n", cluster.image)),
        ("old/a", "text"),
    ]);
    cluster.deploy(&folder, isolation);
    assert_eq!(page("c"), "text");
    let replica = cluster.settled_machines()[0]["metadata"]["name"].as_str().unwrap().to_owned();
    let seen =
        cluster.exec(&replica, "echo *; test -e /bin/vi || cat /etc/only /etc/hostname; stat -c %u new/a");
    assert_eq!(seen, format!("b c hearth.build new\nnew\n{replica}\n7\n"));
}

#[test]
fn a_node_app_runs_on_the_host_with_what_its_steps_put_in_usr() {
    isolated(|| {
        let cluster = Cluster::up(Store::Etcd);
        let server = "require('http').createServer((_, out) => out.end(require('/usr/lib/word.js') + process.cwd())).listen(process.env.PORT)";
        let folder = project(&[("server.js", server), ("word.js", "module.exports = 'built in '")]);
        cluster.hearth(&format!("init {}", folder.display()));
        let written = std::fs::read_to_string(folder.join("hearth.build")).unwrap();
        write(&folder, &[("hearth.build", &(written + "run: cp word.js /usr/lib/; rm /usr/bin/tac\n"))]);
        cluster.deploy(&folder, "--image host --replicas 2");
        assert_eq!(page(""), "built in /app");
        assert_eq!(
            cluster
                .hearth("run --image image/web -- ls /usr/bin")
                .lines()
                .filter(|name| ["cat", "tac"].contains(name))
                .count(),
            1
        );
        cluster.on_host("test -e /usr/bin/tac && ! test -e /usr/lib/word.js");

        cluster.hearth("delete app web");
        until("its Image has gone too", || cluster.api().items(IMAGES), Vec::is_empty);
    });
}

#[test]
fn without_a_build_file_no_machine_builds_and_the_printed_manifests_follow_the_image() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let folder = project(&[("index.html", "one")]);
        let version = cluster.api().version();
        let flags = "--port 3000 -- python3 -m http.server 3000";
        let manifests = cluster.hearth(&format!("deploy {} --dry-run -o yaml {flags}", folder.display()));
        assert_eq!(cluster.api().items(IMAGES).len(), 0);
        cluster.apply(&manifests);
        cluster.wait_for_image("web", "BlobNotFound");
        until(
            "the App says why it waits",
            || cluster.kubectl("get app web"),
            |row| row.contains("ImageFailed"),
        );

        cluster.deploy(&folder, flags);
        assert_eq!(page(""), "one");
        let made = cluster.api().history(MACHINES, version);
        assert_eq!(made.iter().filter(|event| event["type"] == "ADDED").count(), 1);
        cluster.apply(&manifests);
        assert_says(&cluster.hearth("rollout status web"), &["revision 1"]);

        cluster.trust_new_versions("web");
        // The App now follows its Image, and keeps the last build while a later one fails.
        cluster.api().write(
            "PATCH",
            &format!("{IMAGES}/web"),
            json!({"spec": {"run": ["echo two >index.html"]}}),
        );
        until("it has rolled", || http_get(URL).unwrap_or_default(), |page| page == "two\n");
        cluster.api().write("PATCH", &format!("{IMAGES}/web"), json!({"spec": {"run": ["false"]}}));
        cluster.wait_for_image("web", "BuildFailed");
        cluster.kubectl("scale app web --replicas 2");
        until(
            "it scales all the same",
            || cluster.kubectl("get app web -o jsonpath={.status.readyReplicas}"),
            |ready| ready == "2",
        );
        assert_says(
            &cluster.try_hearth("rollout status web").unwrap_err(),
            &["the step run 1 (false) exited with 1"],
        );
        assert_eq!(page(""), "two\n");
    });
}

#[test]
fn a_build_that_is_killed_halfway_is_never_used() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Embedded);
        let step = "run: echo half >>index.html; echo waiting; until test -e /tmp/go; do sleep 0.05; done; echo whole >>index.html\n";
        let folder = project(&[("hearth.build", &[step, SERVE].concat())]);
        let mut deploy =
            Daemon::spawn(cluster.hearth_command("deploy").arg(&folder).env("TMPDIR", scratch("deploy")));
        let mut halfway = |cluster: &Cluster, times: usize| {
            deploy.wait_until("it is halfway", |deploy| {
                (deploy.log().matches("\nwaiting\n").count() == times).then_some(()).ok_or(())
            });
            let status = cluster.api().get(&format!("{IMAGES}/web"))["status"].take();
            assert_eq!((&status["digest"], &status["cache"]), (&json!(null), &json!(null)));
            status["machines"][times - 1].as_str().unwrap().to_owned()
        };
        cluster.hearth(&format!("delete machine {}", halfway(&cluster, 1)));
        halfway(&cluster, 2);
        cluster.down();
        cluster.start();
        let third = halfway(&cluster, 3);
        // Only Hearth is killed now, and the build goes on.
        cluster.kill();
        cluster.start();
        let _ = cluster.try_exec(&third, "touch /tmp/go");
        assert!(deploy.wait().success());
        assert_eq!((page("").as_str(), deploy.log().matches("\nwaiting\n").count()), ("half\nwhole\n", 3));
    });
}
