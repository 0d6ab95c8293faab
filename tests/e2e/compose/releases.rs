//! A project from its first start, through a failed and a good migration, to its end.

use std::collections::BTreeSet;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hearth_testbed::{Daemon, isolated};

use super::{SHOP, project};
use crate::deploy::{assert_says, write};
use crate::harness::{Cluster, Store, http_get, until};

const PAGE: &str = "http://127.0.0.1:8080";

/// Every answer, or error, that the published port gives during `work`.
fn answers_during(work: impl FnOnce() + Send) -> BTreeSet<String> {
    let is_over = AtomicBool::new(false);
    let mut answers = BTreeSet::new();
    std::thread::scope(|scope| {
        let working = scope.spawn(work);
        while !is_over.swap(working.is_finished(), Relaxed) {
            answers.insert(http_get(PAGE).unwrap_or_else(|error| error));
        }
    });
    answers
}

#[test]
fn a_failed_migration_leaves_the_old_version_and_a_good_one_fails_no_request() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.create_namespace("shop");
        let folder = project(&[("compose.yaml", SHOP), (".env", "VERSION=one")]);
        assert_says(
            &cluster.compose(&folder, "up -d"),
            &["db is healthy", "migrate has completed", "web is running"],
        );
        assert_says(&cluster.compose(&folder, "ps"), &["Up (healthy)", "0.0.0.0:8080->8000/tcp"]);
        assert_says(&cluster.compose(&folder, "ps -a migrate"), &["Exited (0)"]);
        assert_says(&cluster.compose(&folder, "logs"), &["| migrating to one\n", "| serving one\n"]);
        assert_eq!(
            cluster.kubectl("-n shop get ingress web -o jsonpath={.spec.tls[0].hosts[0]}"),
            "shop.test"
        );
        let database = cluster.compose(&folder, "ps -q db");
        until("its port is open", || http_get(PAGE), Result::is_ok).unwrap();

        let answers = answers_during(|| {
            write(&folder, &[(".env", "VERSION=broken")]);
            let said = cluster.failed_compose(&folder, "up -d");
            assert_says(
                &said,
                &[
                    "migrate | migrating to broken",
                    "migrate has failed: it ended with 1; left as they were: web",
                ],
            );
            assert_eq!(http_get(PAGE), Ok("one".into()));
            write(&folder, &[(".env", "VERSION=two")]);
            cluster.compose(&folder, "up -d");
            until(
                "the port leads to the new version",
                || http_get(PAGE),
                |page| page.as_deref() == Ok("two"),
            )
            .unwrap();
        });
        assert_eq!(Vec::from_iter(answers), ["one", "two"]);
        assert_eq!(cluster.compose(&folder, "ps -q db"), database);
        assert_eq!(
            cluster.kubectl("-n shop get secrets,jobs -o name").lines().count(),
            5,
            "earlier versions are gone"
        );

        let script = "echo $VERSION $MORE $PWD; curl -sS db:5432/data/rows; echo apart >&2; exit 3";
        let (code, printed, said) =
            cluster.run_compose(&folder, "run --rm --no-deps -e MORE=x -w /tmp web sh -c", &[script]);
        assert_eq!((code, &*printed), (3, "two x /tmp\none\ntwo\n"), "{said}");
        assert_says(&said, &["apart"]);
        assert_eq!(cluster.run_compose(&folder, "exec web sh -c", &["exit 4"]).0, 4);

        // A file that is broken does not stand in the way.
        write(&folder, &[(".env", "VERSION=three"), ("compose.yaml", "services: {web: {imgae: x}}")]);
        assert_says(&cluster.compose(&folder, "down"), &["Kept: rows"]);
        assert_eq!(
            cluster.kubectl("-n shop get pods,services,secrets,ingresses,networkpolicies -o name"),
            ""
        );
        write(&folder, &[("compose.yaml", SHOP)]);
        cluster.compose(&folder, "up -d migrate");
        assert_eq!(cluster.in_service(&folder, "db", "cat /data/rows"), "one\ntwo\nthree\n");
        cluster.compose(&folder, "down -v");
        assert_eq!(cluster.kubectl("-n shop get pvc -o name"), "");
    });
}

#[test]
fn apply_and_diff_take_a_compose_file_and_bad_input_changes_nothing() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.create_namespace("shop");
        let folder = project(&[("compose.yaml", SHOP), (".env", "VERSION=broken")]);
        let file = folder.join("compose.yaml");
        let run = |verb: &str| cluster.try_hearth(&format!("{verb} -f {}", file.display()));
        assert_says(&run("apply --dry-run").unwrap(), &["deployment.apps/web created (dry run)"]);
        assert_says(&run("apply").unwrap_err(), &["migrate | migrating to broken"]);
        assert_eq!(cluster.kubectl("-n shop get deployments -o name"), "deployment.apps/db\n");
        write(&folder, &[(".env", "VERSION=one")]);
        assert_says(&run("diff").unwrap_err(), &["+++ deployment.apps/web (compose.yaml:"]);
        assert_says(&run("apply").unwrap(), &["deployment.apps/db unchanged", "deployment.apps/web created"]);
        assert_eq!(run("diff"), Ok(String::new()));
        assert!(run("apply").unwrap().lines().all(|line| line.ends_with(" unchanged")));
        let converted = cluster.file(cluster.run_compose(&folder, "convert", &[]).1);
        assert_eq!(cluster.hearth(&format!("diff -n shop -f {}", converted.display())), "");

        let versions = || {
            cluster.kubectl("get namespaces,deployments,secrets,jobs -A -o custom-columns=:.metadata.name,:.metadata.generation")
        };
        let before = versions();
        let changed = SHOP.replace("[VERSION]", "[VERSION=two]");
        let cases = [
            (
                "up -d",
                changed.replace("    ports:", "    pid: host\n    ports:"),
                "services.web.pid: it needs access to the host",
            ),
            (
                "up -d",
                changed.replace("    ports:", "    dns_search: [a..b]\n    ports:"),
                "compose.yaml:18: Deployment",
            ),
            (
                "up -d",
                changed.replace("  rows:\n", "  rows: {external: true, name: absent}\n"),
                "volumes.rows.external: the namespace has no",
            ),
            (
                "-p other up -d",
                changed.clone(),
                "services.web.ports: 8080 is taken by the Service shop/web-published",
            ),
            ("-p other up -d -n shop", changed.replace("8080", "8081"), "is not this project's"),
        ];
        for (arguments, text, expected) in cases {
            fs::write(&file, text).unwrap();
            assert_says(&cluster.failed_compose(&folder, arguments), &[expected]);
        }
        assert_eq!(versions(), before);
    });
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn up_says_why_a_service_does_not_start_and_stops_the_others_at_ctrl_c() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.create_namespace("shop");
        let server = "image: host, volumes: [./server.py:/server.py:ro], command: python3 /server.py 80";
        let _taken = std::net::TcpListener::bind("0.0.0.0:8099").unwrap();
        let cases = [
            ("image: host, restart: always, command: sh -c 'echo oops; exit 3'".into(), "web | oops"),
            (
                format!("{server}, healthcheck: {{test: exit 1, interval: 1s, timeout: 1s, retries: 1}}"),
                "its healthcheck does not pass",
            ),
            ("image: 127.0.0.1:1/absent, restart: always".into(), "cannot get the image"),
            (format!("{server}, ports: [8099:80]"), "services.web.ports: host-1: cannot have port 8099"),
        ];
        for (keys, expected) in cases {
            let folder = project(&[("compose.yaml", &format!("services: {{web: {{{keys}}}}}"))]);
            assert_says(&cluster.failed_compose(&folder, "up -d"), &[expected]);
        }

        let folder = project(&[("compose.yaml", &format!("services: {{site: {{{server}, expose: [80]}}}}"))]);
        let mut up =
            Daemon::spawn(cluster.hearth_command("compose up --remove-orphans").current_dir(&folder));
        up.wait_until("it shows the log", |up| up.log().contains("| serving").then_some(()).ok_or(up.log()));
        assert!(up.interrupt().success());
        assert_eq!(cluster.kubectl("-n shop get deployments -o name"), "");

        write(&folder, &[("compose.yaml", "services: {once: {image: host, command: echo done}}")]);
        assert_says(&cluster.compose(&folder, "up"), &["| done\n"]);
    });
}
