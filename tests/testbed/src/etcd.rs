//! A real etcd with one member.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Daemon, free_port, output, run, scratch};

pub struct EtcdServer {
    data: PathBuf,
    url: String,
    peer_url: String,
    flags: Vec<String>,
    daemon: Option<Daemon>,
}

impl EtcdServer {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    pub fn start_with(flags: &[&str]) -> Self {
        let flags = flags.iter().map(|flag| (*flag).into()).collect();
        let [url, peer_url] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let mut server = Self { data: scratch("etcd").join("data"), url, peer_url, flags, daemon: None };
        server.restart();
        server
    }

    pub fn url(&self) -> String {
        self.url.clone()
    }

    pub fn data(&self) -> &Path {
        &self.data
    }

    /// Runs etcdctl against it. The arguments are split at spaces.
    #[track_caller]
    pub fn control(&self, arguments: &str) -> String {
        run(&Vec::from_iter(["etcdctl", "--endpoints", &self.url].into_iter().chain(arguments.split(' '))))
    }

    /// Ends it with SIGKILL.
    pub fn kill(&mut self) {
        self.daemon = None;
    }

    /// Starts it again on the same data and ports.
    pub fn restart(&mut self) {
        self.kill();
        self.daemon = Some(launch(&self.data, &self.url, &self.peer_url, &self.flags));
    }
}

fn launch(data: &Path, url: &str, peer_url: &str, flags: &[String]) -> Daemon {
    let mut daemon = Daemon::spawn(
        Command::new("etcd")
            .arg("--data-dir")
            .arg(data)
            .args(flags)
            .args(["--listen-client-urls", url, "--advertise-client-urls", url])
            .args(["--listen-peer-urls", peer_url, "--initial-advertise-peer-urls", peer_url])
            .args(["--initial-cluster", &format!("default={peer_url}")])
            .args(["--heartbeat-interval=20", "--election-timeout=200", "--logger=zap", "--log-level=error"]),
    );
    daemon.wait_until("etcd is healthy", |_| {
        output(Command::new("curl").args(["-fsS", &format!("{url}/health")]))
    });
    daemon
}
