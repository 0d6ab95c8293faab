//! The command that an Image's `start` becomes.

use hearth_testbed::isolated;
use hearth_types::Digest;
use hearth_types::image::contents::Contents;
use serde_json::json;

use super::IMAGES;
use crate::harness::{Cluster, Store, until};

#[test]
fn the_last_command_of_a_list_is_the_main_process_and_an_image_that_is_built_keeps_its_digest() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let start = "echo $$ && readlink /proc/self";
        cluster.create_image("list", json!({"from": "host", "start": start}));
        cluster.wait_for_image("list", "Ready");
        let log = cluster.run("once", json!({"image": null, "imageRef": "list"}));
        let (shell, last) = log.trim().split_once('\n').unwrap();
        assert_eq!(shell, last);

        let mut as_typed = Contents::on("host", None);
        as_typed.config.entrypoint = Some(Vec::new());
        as_typed.config.cmd = Some(["/bin/sh", "-c", start].map(String::from).into());
        let digest = Digest::of(&as_typed.to_bytes());
        let path = format!("{IMAGES}/list");
        cluster.api().write("PATCH", &format!("{path}/status"), json!({"status": {"digest": digest}}));
        cluster.api().write("PATCH", &path, json!({"spec": {"attempt": 1}}));
        let image = until(
            "it is looked at again",
            || cluster.api().get(&path),
            |image| image["status"]["observedGeneration"] == 2,
        );
        assert_eq!(image["status"]["digest"], json!(digest));
    });
}
