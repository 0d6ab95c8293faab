//! Nothing is lost, run twice or misreported when files are damaged, disks fill up, or time and stores go wrong.

mod bucket;
mod disk;
mod etcd;
mod host;
mod ledger;
mod leftovers;
mod objects;
mod restore;

use serde_json::Value;

use crate::harness::Cluster;

fn reason(status: &Value) -> &str {
    status["conditions"][0]["reason"].as_str().unwrap_or_default()
}

fn message(status: &Value) -> &str {
    status["conditions"][0]["message"].as_str().unwrap_or_default()
}

impl Cluster {
    /// An object of one of Hearth's kinds, in the namespace `default`.
    pub fn read(&self, plural: &str, name: &str) -> Value {
        self.api().get(&format!("/apis/hearth.dev/v1/namespaces/default/{plural}/{name}"))
    }
}
