//! What a fleet stands on: an S3 server, and etcd with TLS.

use std::path::PathBuf;
use std::process::Command;

use hearth_testbed::{Daemon, output, run, scratch};

use super::computer::{Computer, Program};
use crate::harness::http_get;

pub const SECRET: &str = "only-for-this-test";

pub struct Bucket {
    pub endpoint: String,
    pub folder: PathBuf,
    _server: Daemon,
}

impl Bucket {
    pub fn start(address: &str) -> Self {
        let home = scratch("minio");
        let endpoint = format!("http://{address}:9000");
        std::fs::create_dir_all(home.join("data/blobs")).unwrap();
        let mut minio = Command::new("minio");
        minio.envs([
            ("MINIO_ROOT_USER", "hearth"),
            ("MINIO_ROOT_PASSWORD", SECRET),
            ("MINIO_UPDATE", "off"),
            ("MINIO_BROWSER", "off"),
            ("MINIO_CI_CD", "on"),
        ]);
        let mut server = Daemon::spawn(
            minio
                .env("HOME", &home)
                .args(["server", "--quiet", "--address", &format!("{address}:9000")])
                .arg(home.join("data")),
        );
        server.wait_until("it is ready", |_| http_get(&format!("{endpoint}/minio/health/cluster")));
        Self { endpoint, folder: home.join("data/blobs/fleet"), _server: server }
    }

    pub fn for_blobs<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let variables = [
            ("AWS_ENDPOINT", &*self.endpoint),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_ACCESS_KEY_ID", "hearth"),
            ("AWS_SECRET_ACCESS_KEY", SECRET),
        ];
        for (name, _) in std::env::vars()
            .filter(|(name, _)| name.starts_with("AWS_") || name.to_lowercase().ends_with("_proxy"))
        {
            command.env_remove(name);
        }
        command.envs(variables).args(["--blobs", "s3://blobs/fleet"])
    }
}

/// One member on each computer, and the flags with which Hearth reaches them.
pub fn etcd(computers: &[Computer]) -> (Vec<Program>, String) {
    let folder = scratch("etcd");
    let addresses = Vec::from_iter(computers.iter().map(|computer| &computer.address));
    let listed = |each: &dyn Fn(&String) -> String| {
        Vec::from_iter(addresses.iter().map(|address| each(address))).join(",")
    };
    let at = folder.display();
    let key = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    let names = listed(&|address| format!("IP:{address}"));
    let script = format!(
        "cd {at}; {key} -subj /CN=etcd-ca -keyout ca.key -out ca.crt
         {key} -subj /CN=etcd -keyout key -out crt -CA ca.crt -CAkey ca.key -addext subjectAltName={names} -addext basicConstraints=CA:FALSE"
    );
    run(&["sh", "-ec", &script]);
    let member = |computer: &Computer| {
        let all = listed(&|address| format!("{address}=http://{address}:2380"));
        let address = &computer.address;
        let flags = format!(
            "--name {address} --data-dir {at}/{address} --initial-cluster {all} --logger=zap --log-level=error \
             --listen-peer-urls http://{address}:2380 --initial-advertise-peer-urls http://{address}:2380 \
             --listen-client-urls https://{address}:2379 --advertise-client-urls https://{address}:2379 \
             --cert-file {at}/crt --key-file {at}/key --trusted-ca-file {at}/ca.crt --client-cert-auth --pre-vote"
        );
        Program::start(computer.here(Command::new("etcd").args(flags.split_whitespace())))
    };
    let members = computers.iter().map(member).collect();
    let health = format!(
        "-fsS --max-time 2 --cacert {at}/ca.crt --cert {at}/crt --key {at}/key https://{}:2379/health",
        addresses[0]
    );
    hearth_testbed::eventually("etcd has a leader", || output(Command::new("curl").args(health.split(' '))));
    (
        members,
        format!(
            "--etcd {} --etcd-ca {at}/ca.crt --etcd-cert {at}/crt --etcd-key {at}/key",
            listed(&|address| format!("https://{address}:2379"))
        ),
    )
}
