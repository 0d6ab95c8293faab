//! Volumes that go from one host of a fleet to another.

use hearth_testbed::{isolated, output};
use serde_json::json;

use super::{IDLE, app};
use crate::deploy::assert_says;
use crate::fleet::rig::Fleet;
use crate::harness::until;

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn volumes_move_together_follow_a_drain_and_are_restored_away_from_a_lost_host() {
    isolated(|| {
        let mut fleet = Fleet::start();
        for name in ["data", "journal"] {
            fleet.create("Volume", name, json!({"size": "32Mi"}));
        }
        let mut database = app("data", IDLE);
        database["template"]["volumes"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": "journal", "path": "/journal"}));
        fleet.create("App", "db", database);
        // Gives its host, and what the script has printed.
        let in_replica = |fleet: &Fleet, script: &str| {
            let attempt = || {
                let [host, name, _] = fleet.replicas("db").pop().ok_or("none is ready")?;
                fleet.exec(&name, script).map(|said| (host, said))
            };
            until("a replica answers", attempt, Result::is_ok).unwrap()
        };
        let read = |fleet: &Fleet| in_replica(fleet, "cat /data/rows /journal/rows");
        let (first, _) = in_replica(&fleet, "echo one >/data/rows; echo two >/journal/rows");
        let second = if first == "a" { "b" } else { "a" };
        let refusal = output(&mut fleet.hearth_command("volume move data --to nowhere")).unwrap_err();
        assert_says(&refusal, &["there is no Host nowhere"]);
        assert_says(
            &fleet.hearth(&format!("volume move data --to {second}")),
            &["data is on", "journal is on"],
        );
        assert_eq!(read(&fleet), (second.into(), "one\ntwo\n".into()));

        assert_says(
            &fleet.hearth(&format!("drain {second}")),
            &["default/data, default/journal", "--move-volumes"],
        );
        fleet.hearth(&format!("drain {second} --move-volumes"));
        let (third, rows) = read(&fleet);
        assert!(third != second && rows == "one\ntwo\n", "{third} {rows}");

        for name in ["data", "journal"] {
            fleet.hearth(&format!("volume backup {name}"));
        }
        let index = ["a", "b", "c"].iter().position(|name| *name == third).unwrap();
        fleet.nodes[index].down().unwrap();
        fleet.hearth(&format!("delete host {third}"));
        for name in ["data", "journal"] {
            fleet.hearth(&format!("volume restore {name} --backup latest"));
        }
        let (last, rows) = read(&fleet);
        assert!(last != third && last != second && rows == "one\ntwo\n", "{last} {rows}");
    });
}
