//! GitSyncs against real repositories.

mod causes;
mod charts;
mod compose;
mod faults;
mod kustomize;
mod meant;
mod remotes;
mod rights;
mod sops;
mod working;

use std::path::{Path, PathBuf};

use hearth_testbed::scratch;
use serde_json::{Value, json};

use crate::deploy::git::{commit, git};
use crate::harness::Cluster;

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
const SYNCS: &str = "/apis/hearth.dev/v1/namespaces/default/gitsyncs";

fn config_map(name: &str, value: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n  value: {value}\n")
}

/// With one commit.
fn repository(files: &[(&str, &str)]) -> PathBuf {
    let folder = scratch("repository");
    commit(&folder, files);
    folder
}

impl Cluster {
    /// The example: the GitSync `shop`, and the ServiceAccount `deployer`, which may edit its namespace.
    fn sync_from(&self, url: impl AsRef<Path>) {
        let example = include_str!("../../../manifests/gitops/gitsync.yaml");
        self.apply(
            example.replace("https://git.example/shop.git", url.as_ref().to_str().unwrap())
                + "  interval: 1h\n",
        );
    }

    fn edit_sync(&self, name: &str, spec: Value) {
        self.api().write("PATCH", &format!("{SYNCS}/{name}"), json!({"spec": spec}));
    }

    /// What `hearth sync shop` says as it fails.
    #[track_caller]
    fn failed_sync(&self) -> String {
        self.try_hearth("sync shop").unwrap_err()
    }

    /// Each as `NAME=VALUE`.
    fn config_maps(&self) -> String {
        let shown =
            |map: &Value| format!("{}={}", map["metadata"]["name"], map["data"]["value"]).replace('"', "");
        Vec::from_iter(self.api().items(CONFIG_MAPS).iter().map(shown)).join(" ")
    }
}
