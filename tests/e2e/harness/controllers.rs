//! Hearth's controllers in the test's own process, beside those of a server or instead of them.

use std::path::Path;

use hearth_controllers::GitSettings;
use hearth_types::Site;
use kube::config::Kubeconfig;
use tempfile::TempDir;
use tokio::runtime::Runtime;

/// They stop when it is dropped.
pub struct Controllers {
    runtime: Option<Runtime>,
    _folder: TempDir,
}

impl Controllers {
    pub fn start(kubeconfig: &Path) -> Self {
        hearth_proto::tls::install_provider();
        let kubeconfig = Kubeconfig::read_from(kubeconfig).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let git = GitSettings {
            allows_local: false,
            cluster_ranges: Vec::new(),
            scratch: folder.path().join("scratch"),
            memory: folder.path().join("memory"),
        };
        let runtime = Runtime::new().unwrap();
        runtime.spawn(async move {
            let config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
            let client = hearth_client::Client::new(config).unwrap();
            let site = Site { domain: "localhost".into(), port: 7080, tls_port: None, has_acme: false };
            hearth_controllers::run(move |_| client.clone(), site, git, None).await;
        });
        Self { runtime: Some(runtime), _folder: folder }
    }
}

impl Drop for Controllers {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}
