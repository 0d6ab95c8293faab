//! Certificates and names for the servers that tests set up.

use std::path::PathBuf;
use std::process::Command;

use hearth_testbed::{Daemon, output, run, scratch};

use super::Mounted;

/// One that has signed itself. It is `crt` in its folder, beside `key`.
pub struct Certificate {
    pub folder: PathBuf,
}

impl Certificate {
    /// `names` is as in `DNS:shop.test,IP:127.0.0.1`.
    pub fn new(names: &str) -> Self {
        let folder = scratch("tls");
        let request = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out crt -subj /CN=test \
             -addext subjectAltName={names} -addext basicConstraints=CA:FALSE"
        );
        output(Command::new("openssl").args(request.split(' ')).current_dir(&folder)).expect("a certificate");
        Self { folder }
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join("crt")
    }

    /// For `kubectl create secret tls`.
    pub fn flags(&self) -> String {
        format!("--cert {0}/crt --key {0}/key", self.folder.display())
    }
}

/// Prints each name that it is asked for, and gives the same address for all.
const NAME_SERVER: &str = r#"
import socket, sys
server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
server.bind(("127.0.0.9", 53))
print("listening", flush=True)
while True:
    question, asker = server.recvfrom(999)
    end = question.index(0, 12)
    print(bytes(byte if byte > 44 else 46 for byte in question[13:end]).decode(), flush=True)
    record = b"\xc0\x0c\0\1\0\1\0\0\0\1\0\4" + socket.inet_aton(sys.argv[1]) if question[end + 2] == 1 else b""
    counts = bytes([0, 1, 0, len(record) > 0, 0, 0, 0, 0])
    server.sendto(question[:2] + b"\x85\x80" + counts + question[12 : end + 5] + record, asker)
"#;

pub struct Names {
    /// Its log has the names that were asked for.
    pub server: Daemon,
    _settings: Mounted,
}

/// Makes every name stand for `address` on this test's computer, until the result is dropped.
pub fn resolve_all_to(address: &str) -> Names {
    let mut server = Daemon::spawn(Command::new("python3").args(["-c", NAME_SERVER, address]));
    server.wait_until("the name server listens", |server| {
        server.log().contains("listening").then_some(()).ok_or(())
    });
    let settings = scratch("resolver").join("resolv.conf");
    std::fs::write(&settings, "nameserver 127.0.0.9\n").expect("a scratch file");
    run(&["mount", "--bind", &settings.to_string_lossy(), "/etc/resolv.conf"]);
    Names { server, _settings: Mounted("/etc/resolv.conf".into()) }
}
