//! A key or a store that is missing beside what depends on it.

use std::fs;

use hearth_testbed::{isolated, run};
use serde_json::json;

use crate::deploy::assert_says;
use crate::harness::{Cluster, Store};

#[test]
fn a_missing_or_empty_key_or_store_is_refused_by_name_and_not_made_anew() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Embedded);
        cluster.create_sandbox("box", json!({"restart": "Always"}));
        cluster.down();
        for file in ["pki/ca.key", "pki/secrets.key", "store.redb", "node/name", "node/cluster-id"] {
            let path = cluster.data.join(file);
            let aside = path.with_extension("aside");
            fs::rename(&path, &aside).unwrap();
            assert_says(&cluster.refusal(), &[file, "missing"]);
            assert!(!path.exists(), "{file}");
            fs::write(&path, "").unwrap();
            assert_says(&cluster.refusal(), &[file]);
            assert_eq!(fs::read(&path).unwrap(), b"", "{file}");
            fs::rename(&aside, &path).unwrap();
        }

        let key = cluster.data.join("pki/ca.key");
        let ours = fs::read(&key).unwrap();
        let another = run(&["openssl", "genpkey", "-algorithm", "EC", "-pkeyopt", "ec_paramgen_curve:P-256"]);
        fs::write(&key, another).unwrap();
        assert_says(
            &cluster.try_hearth("up --detach").unwrap_err(),
            &["ca.key is not the key of pki/ca.crt"],
        );
        fs::write(&key, ours).unwrap();

        let before = cluster.arguments.clone();
        let etcd = hearth_testbed::EtcdServer::start();
        cluster.arguments.extend(["--etcd".into(), etcd.url()]);
        assert_says(&cluster.refusal(), &["holds no cluster", "hearth restore"]);
        assert_eq!(etcd.control("get --prefix /hearth"), "");

        cluster.arguments = before;
        cluster.start();
        cluster.wait_for("box", "Running");
    });
}
