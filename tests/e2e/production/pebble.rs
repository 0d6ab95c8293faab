//! Let's Encrypt's small ACME server for tests, which checks its challenges at the gateway's default port.

use std::path::PathBuf;
use std::process::Command;

use hearth_testbed::{Daemon, output};
use serde_json::json;

use crate::harness::{Certificate, Names, resolve_all_to};

pub struct Pebble {
    pub server: Daemon,
    own: Certificate,
    _names: Names,
}

impl Pebble {
    /// It listens at `address`, and takes every name to stand for `gateway`. Its certificates last for so many `seconds`.
    pub fn start(address: &str, gateway: &str, seconds: u32) -> Self {
        let names = resolve_all_to(gateway);
        let own = Certificate::new(&format!("IP:{address}"));
        let settings = json!({"pebble": {
            "listenAddress": format!("{address}:14000"),
            "managementListenAddress": format!("{address}:15000"),
            "certificate": own.path(),
            "privateKey": own.folder.join("key"),
            "httpPort": 7080,
            "certificateValidityPeriod": seconds,
        }});
        std::fs::write(own.folder.join("settings"), settings.to_string()).unwrap();
        let mut command = Command::new("pebble");
        command.args(["-config", "settings"]).current_dir(&own.folder);
        // Each order has to pass its challenge, and no time goes on chance.
        command.envs([
            ("PEBBLE_VA_NOSLEEP", "1"),
            ("PEBBLE_AUTHZREUSE", "0"),
            ("PEBBLE_WFE_NONCEREJECT", "0"),
        ]);
        let mut server = Daemon::spawn(&mut command);
        let fetch_root = |_: &Daemon| {
            let url = format!("https://{address}:15000/roots/0");
            output(
                Command::new("curl")
                    .args(["-fsS", "--cacert", "crt", "-o", "root", &url])
                    .current_dir(&own.folder),
            )
        };
        server.wait_until("Pebble listens", fetch_root);
        std::fs::write(own.folder.join("directory"), format!("https://{address}:14000/dir")).unwrap();
        Self { server, own, _names: names }
    }

    /// For `hearth up` and `hearth server`.
    pub fn flags(&self) -> String {
        let directory = std::fs::read_to_string(self.own.folder.join("directory")).unwrap();
        format!("--acme {directory} --acme-root {} --acme-email ops@shop.test", self.own.path().display())
    }

    /// What it signs with.
    pub fn root(&self) -> PathBuf {
        self.own.folder.join("root")
    }
}
