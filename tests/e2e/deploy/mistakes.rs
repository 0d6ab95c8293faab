//! Deploys that cannot work say why, and leave the running version alone.

use std::fs::File;

use hearth_testbed::isolated;
use serde_json::json;

use super::{IMAGES, SERVE, assert_says, page, project, write};
use crate::harness::{Cluster, Store};

#[test]
fn what_can_be_seen_beforehand_is_refused_before_the_upload() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.create_image("taken", json!({"fromRef": "egg"}));
        cluster.create_image("egg", json!({"fromRef": "taken"}));
        assert_says(
            &cluster.wait_for_image("egg", "Invalid").to_string(),
            &["it is on taken, which is on egg"],
        );
        cluster.kubectl("delete image egg");
        cluster.create_image("taken", json!({"from": "host"}));
        cluster.wait_for_image("taken", "Ready");
        let stored = cluster.stored_blobs();
        for (build_file, flags, cause) in [
            ("base: host\r\n\r\npakages: git\r\n", "", "hearth.build, line 3: unknown key \"pakages\""),
            ("packages: git\nstart: x", "", "the base `host` has what its host has"),
            ("run: make", "", "nothing says how to start the app"),
            (SERVE, "--image Debian", "must be [REGISTRY/]NAME"),
            (SERVE, "--image image/absent", "cannot use the base"),
            (SERVE, "--image debian --isolation MicroVM", "no host offers the isolation MicroVM"),
            (SERVE, "--memory 5", "must be at least 8Mi"),
            (SERVE, "--name taken", "was not made by `hearth deploy`"),
            (SERVE, "-n absent", "\"absent\" not found"),
            (SERVE, "--git /srv/repository", "must be an HTTP, HTTPS, SSH or Git URL"),
        ] {
            assert_says(
                &cluster.try_deploy(&project(&[("hearth.build", build_file)]), flags).unwrap_err(),
                &[cause],
            );
        }
        let folder = project(&[("hearth.build", SERVE), ("data/.keep", "")]);
        for (name, mib) in [("data/small", 200), ("film.mp4", 900)] {
            File::create(folder.join(name)).unwrap().set_len(mib << 20).unwrap();
        }
        assert_says(
            &cluster.try_deploy(&folder, "").unwrap_err(),
            &["the limit is 1 GiB", "film.mp4 (900.00 MiB), data/small"],
        );
        assert_eq!((cluster.stored_blobs(), cluster.api().items(IMAGES).len()), (stored, 1));
    });
}

#[test]
fn a_version_that_does_not_build_or_start_is_explained_and_the_old_one_serves_on() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let folder = project(&[("hearth.build", SERVE), ("index.html", "old")]);
        cluster.deploy(&folder, "");
        let machines = cluster.settled_machines();
        let fails = |build_file: &str, flags: &str, causes: &[&str]| {
            write(&folder, &[("hearth.build", build_file), ("index.html", "new")]);
            assert_says(&cluster.try_deploy(&folder, flags).unwrap_err(), causes);
            assert_eq!(page(""), "old");
        };
        let steps =
            format!("run: true\nrun: seq 30; printf 'no such thing' >&2; exit 7\nrun: echo never\n{SERVE}");
        let named = [
            "\n30\nno such thing\n",
            "the step run 2 (seq 30;",
            "exited with 7; its last line was: no such thing",
        ];
        fails(&steps, "", &named);
        let failure = cluster.wait_for_image("web", "BuildFailed")["failure"].take();
        assert_eq!((&failure["exitCode"], &failure["lastLines"][18]), (&json!(7), &json!("30")));
        // It may have been the network, so the same source is tried again.
        fails(&steps, "", &named);
        fails(
            &format!("run: sleep 999\n{SERVE}"),
            "--build-deadline 5s",
            &["has not finished in 5s: the step run 1 (sleep 999) was still"],
        );
        cluster.api().write(
            "PATCH",
            &format!("{IMAGES}/web"),
            json!({"spec": {"resources": {"memory": "9Ti"}}}),
        );
        fails(&steps, "--build-deadline 5m", &["the build cannot start: it is too large for any host"]);
        cluster.api().write("PATCH", &format!("{IMAGES}/web"), json!({"spec": {"resources": null}}));
        cluster.wait_for_image("web", "BuildFailed");
        assert_eq!(cluster.kubectl("get app web -o jsonpath={.metadata.generation}"), "1");
        assert!(cluster.api().items(crate::apps::MACHINES).contains(&machines[0]));

        fails(
            "start: python3 -c \"raise SystemExit('no database')\"",
            "",
            &["  no database", "keeps ending", "the old version keeps serving"],
        );
        fails(
            "start: python3 -m http.server 5000",
            "--deadline 10s",
            &["nothing listens on port 8080, but something does on 5000"],
        );
        fails("start: pyhton3", "", &["pyhton3"]);
    });
}
