//! A real kube-apiserver, with Hearth's kinds and Widgets installed.

use std::fs;
use std::process::Command;

use hearth_testbed::{Daemon, EtcdServer, eventually, free_port, output, run, scratch};
use serde_json::json;

use crate::harness::Caller;

pub const WIDGETS: &str = "tests/e2e/kubernetes/widgets.yaml";
const TOKEN: &str = "only-for-this-test";

pub struct Reference {
    pub caller: Caller,
    _server: Daemon,
    _etcd: EtcdServer,
}

impl Reference {
    pub fn start() -> Self {
        let etcd = EtcdServer::start();
        let folder = scratch("reference");
        let port = free_port();
        let [key, tokens, kubeconfig] =
            ["key", "tokens", "kubeconfig"].map(|name| folder.join(name).display().to_string());
        run(&["openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", &key]);
        fs::write(&tokens, format!("{TOKEN},admin,admin,system:masters")).unwrap();
        // Its watch cache needs a newer etcd than distributions have.
        let flags = format!(
            "--bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port} --endpoint-reconciler-type=none --watch-cache=false \
             --etcd-servers={} --cert-dir={} --token-auth-file={tokens} --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/24 \
             --service-account-issuer=https://127.0.0.1 --service-account-key-file={key} --service-account-signing-key-file={key}",
            etcd.url(),
            folder.display()
        );
        let mut server = Daemon::spawn(Command::new("kube-apiserver").args(flags.split_whitespace()));
        let config = json!({
            "current-context": "it",
            "clusters": [{"name": "it", "cluster": {"server": format!("https://127.0.0.1:{port}"), "insecure-skip-tls-verify": true}}],
            "users": [{"name": "it", "user": {"token": TOKEN}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        });
        fs::write(&kubeconfig, config.to_string()).unwrap();
        let caller = Caller::new(kubeconfig.as_ref());
        server.wait_until("it is ready", |_| {
            caller.try_send("GET", "/readyz", "json", "").filter(|answer| answer.0 == 200).ok_or(())
        });
        let mut kubectl = Command::new("kubectl");
        output(kubectl.env("KUBECACHEDIR", &folder).args([
            "--kubeconfig",
            &kubeconfig,
            "create",
            "-f",
            "manifests/crds",
            "-f",
            WIDGETS,
        ]))
        .unwrap();
        eventually("it serves them", || {
            Some(caller.get("/apis/example.test/v2beta1/widgets")).filter(|answer| answer.0 == 200).ok_or(())
        });
        Self { caller, _server: server, _etcd: etcd }
    }
}
