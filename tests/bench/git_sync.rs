//! From a commit until its objects are applied.

use std::fs;
use std::process::Command;
use std::time::Duration;

use hearth_testbed::{output, scratch};
use serde_json::json;

use crate::harness::{Cluster, Store};

const OBJECTS: usize = 1000;
const ROUNDS: usize = 5;
const SETTLING: Duration = Duration::from_secs(1);

pub fn measure() {
    for store in [Store::Embedded, Store::Etcd] {
        let mut created = Vec::new();
        let mut changed = Vec::new();
        let mut pruned = Vec::new();
        let cluster = Cluster::up(store);
        let repository = scratch("repository");
        let commit = |count: usize, value: &str| {
            let _ = fs::remove_dir_all(repository.join("deploy"));
            fs::create_dir(repository.join("deploy")).unwrap();
            for index in 0..count {
                let metadata = format!("metadata: {{name: item-{index}}}");
                let padding = "x".repeat(500);
                let text = match index % 2 {
                    0 => format!(
                        "apiVersion: v1\nkind: ConfigMap\n{metadata}\ndata: {{value: {value}, padding: {padding}}}\n"
                    ),
                    _ => format!(
                        "apiVersion: hearth.dev/v1\nkind: App\n{metadata}\nspec: {{replicas: 0, template: {{image: host, command: [{value}]}}}}\n"
                    ),
                };
                fs::write(repository.join(format!("deploy/{index}.yaml")), text).unwrap();
            }
            let script = "git init -q; git add .; git -c user.name=Ada -c user.email=ada@example.org commit -q --allow-empty -m Change";
            output(Command::new("sh").args(["-ec", script]).current_dir(&repository)).unwrap();
            std::thread::sleep(SETTLING);
        };
        commit(0, "");
        cluster.kubectl("create serviceaccount deployer");
        cluster.kubectl("create rolebinding deployer --clusterrole edit --serviceaccount default:deployer");
        let spec = json!({"url": repository, "interval": "1h", "prune": true, "allowEmpty": true, "serviceAccountName": "deployer"});
        cluster.create("GitSync", "shop", spec);
        cluster.hearth("sync shop");
        for _ in 0..ROUNDS {
            for (times, count, value) in
                [(&mut created, OBJECTS, "one"), (&mut changed, OBJECTS, "two"), (&mut pruned, 0, "")]
            {
                commit(count, value);
                times.push(crate::figures::timed(|| {
                    assert!(cluster.hearth("sync shop --json").contains(&format!("\"objects\":{count},")))
                }));
            }
        }
        for (what, times) in [("created", created), ("changed", changed), ("pruned", pruned)] {
            crate::figures::report(&format!("hearth sync, {OBJECTS} objects {what}, {store:?} store"), times);
        }
    }
}
