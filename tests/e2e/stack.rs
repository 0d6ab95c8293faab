//! The example stack, with real PostgreSQL and Redis.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hearth_testbed::{eventually, isolated, output, run};

use crate::apps::MACHINES;
use crate::deploy::{Mirror, URL, assert_says};
use crate::harness::{Cluster, Store, http_get, until};

/// The PID namespaces in which some process has the database's folder as its own.
fn database_writers() -> BTreeSet<std::path::PathBuf> {
    let processes = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    processes
        .filter(|process| process.join("cwd/PG_VERSION").exists())
        .filter_map(|process| process.join("ns/pid").read_link().ok())
        .collect()
}

#[test]
fn the_stack_comes_up_in_any_order_and_loses_no_row() {
    isolated(|| {
        let _mirror = Mirror::start();
        let mut cluster = Cluster::up_on("debian", Store::Embedded, "--vmm none");
        cluster.create_mirrored_base();
        let example = std::fs::read_to_string("manifests/stack/stack.yaml")
            .unwrap()
            .replace("from: debian:12-slim", "fromRef: debian");
        // Backwards, everything comes before what it needs. The base's own user is not root.
        let stack = Vec::from_iter(example.rsplit("---\n")).join("---\n");
        cluster.apply(&stack);
        cluster.kubectl("wait --for=condition=Ready image/stack --timeout=10m");
        let settle =
            |cluster: &Cluster| cluster.kubectl("wait --for=condition=Ready apps,tasks --all --timeout=2m");
        settle(&cluster);
        for hidden in ["db", "redis", "worker"] {
            assert_says(&http_get(&URL.replace("web", hidden)).unwrap_err(), &["No App is served"]);
        }

        let version = cluster.api().version();
        let settled = cluster.apply(&stack);
        assert!(
            settled.lines().all(|line| line.ends_with("unchanged") || line.starts_with("secret/")),
            "{settled}"
        );
        assert_eq!(cluster.api().history(MACHINES, version), Vec::<serde_json::Value>::new());

        let is_over = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let watch = || {
                std::iter::repeat_with(|| database_writers().len())
                    .take_while(|_| !is_over.load(Relaxed))
                    .inspect(|_| std::thread::sleep(std::time::Duration::from_millis(5)))
                    .max()
            };
            let most_writers = scope.spawn(watch);
            let outcome =
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| survive(&mut cluster, &stack)));
            is_over.store(true, Relaxed);
            outcome.unwrap_or_else(|failure| std::panic::resume_unwind(failure));
            assert_eq!(most_writers.join().unwrap(), Some(1));
        });

        settle(&cluster);
        assert_eq!(
            cluster.kubectl("get task migrate -o jsonpath={.status.runs[*].machines[*]}").split(' ').count(),
            1
        );
        let backup = cluster.hearth_command("task run backup").output().unwrap();
        assert_says(&String::from_utf8(backup.stderr).unwrap(), &[".sql\n", "has succeeded"]);
    });
}

fn survive(cluster: &mut Cluster, stack: &str) {
    let mut rows = String::new();
    let mut order = |item: &str| {
        let has = |rows: &str| {
            until("every row is there", || http_get(URL).ok(), |page| page.as_deref() == Some(rows))
        };
        has(&rows);
        eventually("it takes an order", || {
            output(Command::new("curl").args(["-fsS", "--max-time", "10", "--data", item, URL]))
        });
        rows += &format!("{item}\n");
        has(&rows);
    };
    order("1 first");
    for app in ["db", "web", "worker"] {
        cluster.trust_new_versions(app);
    }
    cluster.hearth("rollout restart db");
    order("2 after a rollout");
    cluster.kill();
    cluster.start();
    order("3 after Hearth was killed");
    run(&["pkill", "-KILL", "--oldest", "--exact", "postgres"]);
    until(
        "it has restarted",
        || cluster.kubectl("get machines -l hearth.dev/app=db -o jsonpath={..restarts}"),
        |restarts| restarts == "1",
    );
    order("4 after PostgreSQL was killed");
    cluster.down();
    cluster.start();
    order("5 after down and up");

    let revisions =
        |cluster: &Cluster| cluster.kubectl("get apps -o jsonpath={.items[*].status.history[-1].number}");
    assert_eq!(revisions(cluster), "2 1 1 1");
    cluster.apply(stack.replace("change-me", "\"it's new\""));
    until("db, web and worker roll", || revisions(cluster), |numbers| numbers == "3 1 2 2");
    for app in ["db", "web", "worker"] {
        cluster.hearth(&format!("rollout status {app}"));
    }
    order("6 with a new password");
    cluster.hearth("delete app db");
    cluster.apply(stack.replace("change-me", "\"it's new\""));
    order("7 after its App was deleted");
    assert_eq!(revisions(cluster), "1 1 2 2");
}
