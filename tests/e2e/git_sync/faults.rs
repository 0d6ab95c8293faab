//! Remotes that are away, and commits that are bad.

use std::fs;

use hearth_testbed::{isolated, scratch};
use serde_json::json;

use super::{CONFIG_MAPS, SYNCS, config_map, git, repository};
use crate::deploy::assert_says;
use crate::deploy::git::commit;
use crate::harness::{Cluster, Store, object, until};

#[test]
fn a_failed_fetch_or_a_bad_commit_changes_nothing_and_the_last_good_one_stays_in_force() {
    isolated(|| {
        let cluster = Cluster::server_with(Store::Embedded, "--local-git");
        let folder = repository(&[
            ("deploy/a.yaml", &config_map("a", "one")),
            ("deploy/more/b.yaml", &config_map("b", "one")),
        ]);
        cluster.sync_from(&folder);
        cluster.hearth("sync shop");
        let good = cluster.kubectl("get gitsync shop -o jsonpath={.status.revision}");
        let is_refused = |parts: &[&str]| {
            assert_says(&cluster.failed_sync(), parts);
            assert_eq!(cluster.config_maps(), "a=one b=one");
            assert_eq!(cluster.kubectl("get gitsync shop -o jsonpath={.status.revision}"), good);
        };

        fs::rename(folder.join(".git"), folder.join("away")).unwrap();
        is_refused(&["cannot fetch", "does not appear to be a git repository"]);
        cluster.api().write("DELETE", &format!("{CONFIG_MAPS}/a"), "");
        until("drift is still repaired", || cluster.config_maps(), |maps| maps == "a=one b=one");
        fs::rename(folder.join("away"), folder.join(".git")).unwrap();

        // Each commit also changes one object and removes another.
        let misspelt = format!(
            "# first\n---\n{}",
            object("App", "web", json!({"replica": 1, "template": {"image": "host", "command": ["true"]}}))
        );
        fs::remove_dir_all(folder.join("deploy/more")).unwrap();
        for (text, parts) in [
            ("a: 1\nb: [", &["deploy/c.yaml:"][..]),
            (&misspelt, &["deploy/c.yaml:3:", "replicas"]),
            (
                "apiVersion: apps/v1\nkind: Gadget\nmetadata: {name: web}",
                &["deploy/c.yaml:1: there is no kind \"Gadget\""],
            ),
            (&config_map("a", "again"), &["ConfigMap default/a is also declared at deploy/a.yaml:1"]),
        ] {
            commit(&folder, &[("deploy/a.yaml", &config_map("a", "two")), ("deploy/c.yaml", text)]);
            is_refused(parts);
        }
        commit(
            &folder,
            &[(
                "deploy/c.yaml",
                "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\nstringData: {pin: 48291736}",
            )],
        );
        is_refused(&["stringData.pin must be a string"]);
        assert!(!cluster.kubectl("get gitsyncs,events -o yaml").contains("48291736"));
        let failure = cluster.api().get(&format!("{SYNCS}/shop"))["status"]["failures"][0].take();
        assert_eq!(json!([failure["file"], failure["line"]]), json!(["deploy/c.yaml", 1]));

        let outside = scratch("outside").join("c.yaml");
        fs::write(&outside, config_map("outside", "x")).unwrap();
        git(&folder, &format!("ln -sf {} deploy/c.yaml; git commit -qam Link", outside.display()));
        is_refused(&["deploy/c.yaml:1: it leads out of the repository"]);
        git(&folder, "git rm -q deploy/c.yaml; ln -s .. deploy/more; git add .; git commit -qm Fold");
        is_refused(&["deploy/more/b.yaml:1: deploy/more has become a link"]);
        git(&folder, "git rm -q deploy/more");
        commit(&folder, &[("deploy/more/b.yaml", "oops")]);
        is_refused(&["deploy/more/b.yaml:1: expected an object"]);
        git(&folder, "git rm -qr deploy; git commit -qm Remove");
        is_refused(&["has no objects", "`allowEmpty`"]);
        cluster.wait_until("gitsyncs", "shop", "EmptySource");

        cluster.edit_sync("shop", json!({"allowEmpty": true}));
        cluster.hearth("sync shop");
        assert_eq!(cluster.config_maps(), "");
    });
}

#[test]
fn a_server_that_is_killed_in_the_middle_of_a_commit_loses_track_of_nothing() {
    isolated(|| {
        let mut cluster = Cluster::server_with(Store::Embedded, "--local-git");
        let many =
            Vec::from_iter((0..400).map(|index| config_map(&format!("item-{index}"), "x"))).join("---\n");
        let folder = repository(&[("deploy/many.yaml", &many)]);
        let mut creations =
            cluster.api().watch(CONFIG_MAPS, &format!("resourceVersion={}", cluster.api().version()));
        cluster.sync_from(&folder);
        creations.next().unwrap();
        cluster.kill();
        commit(&folder, &[("deploy/many.yaml", &config_map("last", "x"))]);
        cluster.start();
        cluster.hearth("sync shop");
        assert_eq!(cluster.config_maps(), "last=x");
    });
}
