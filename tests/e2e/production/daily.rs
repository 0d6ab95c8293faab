//! The commands that take a Machine take an App.

use hearth_testbed::{Daemon, isolated};
use serde_json::json;

use super::{app, curl};
use crate::deploy::assert_says;
use crate::harness::{Cluster, Store, until};

#[test]
fn an_apps_name_stands_for_its_machines_and_a_forwarded_port_outlasts_a_rollout() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let watch = Daemon::spawn(&mut cluster.hearth_command("get apps -w"));
        cluster.apply(app("web", "one", json!({})));
        cluster.hearth("rollout status web");
        until("the watch shows it", || watch.log(), |log| log.contains("NAME") && log.contains("Running"));
        cluster.hearth(&format!("cp {} web:/note", cluster.file("kept").display()));
        assert_eq!(cluster.hearth("exec app/web -- cat /note"), "kept");
        assert_eq!(cluster.hearth("ports web"), "8000\n");
        assert_says(&cluster.try_hearth("exec machine/web -- true").unwrap_err(), &["not found"]);
        assert_says(&cluster.hearth("stop web"), &["is stopped"]);
        cluster.hearth("start web");
        assert_eq!(cluster.hearth("cp web:/note -"), "kept");

        let _forward = Daemon::spawn(&mut cluster.hearth_command("port-forward web 9000:8000"));
        until("it forwards", || curl("http://localhost:9000"), |page| page.starts_with("one"));
        cluster.apply(app("web", "two", json!({})));
        cluster.hearth("rollout status web");
        assert_eq!(curl("http://localhost:9000"), "two None None");

        cluster.hearth("resize web --memory 128Mi");
        assert_eq!(cluster.kubectl("get app web -o jsonpath={.spec.template.resources.memory}"), "128Mi");
        cluster.hearth("scale web --replicas 0");
        cluster.wait_until("apps", "web", "ScaledToZero");
        assert_says(&cluster.try_hearth("exec web -- true").unwrap_err(), &["the App web has no Machine"]);
    });
}
