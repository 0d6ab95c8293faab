//! From an edit until the new version answers.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Stdio;
use std::time::{Duration, Instant};

use hearth_testbed::scratch;

use crate::harness::{Cluster, Store};

const EDITS: usize = 20;
/// For the last version to go.
const SETTLING: Duration = Duration::from_millis(250);
const PAUSE: Duration = Duration::from_millis(2);

pub fn measure() {
    for command in ["busybox httpd -f -p 8080", "python3 -m http.server 8080"] {
        let cluster = Cluster::up(Store::Embedded);
        let folder = scratch("project");
        let deploy = |version: usize| {
            let start = Instant::now();
            let page = format!("version {version}.");
            fs::write(folder.join("index.html"), &page).unwrap();
            let mut deploy =
                cluster.hearth_command(&format!("deploy {} --name web -- {command}", folder.display()));
            let mut deploy = deploy.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
            let mut answered = None;
            let mut ended = None;
            while answered.is_none() || ended.is_none() {
                std::thread::sleep(PAUSE);
                answered = answered.or_else(|| get().ends_with(&page).then(|| start.elapsed()));
                ended = ended.or_else(|| {
                    deploy
                        .try_wait()
                        .unwrap()
                        .inspect(|status| assert!(status.success()))
                        .map(|_| start.elapsed())
                });
            }
            assert!(deploy.wait().unwrap().success());
            std::thread::sleep(SETTLING);
            answered.zip(ended).unwrap()
        };
        deploy(0);
        let (answered, ended) = (1..=EDITS).map(deploy).unzip();
        crate::figures::report(&format!("edit to first new response, {command}"), answered);
        crate::figures::report("  and to the end of hearth deploy", ended);
    }
}

fn get() -> String {
    let mut gateway = TcpStream::connect("127.0.0.1:7080").unwrap();
    let mut answer = String::new();
    gateway.write_all(b"GET / HTTP/1.1\r\nHost: web.default.localhost\r\nConnection: close\r\n\r\n").unwrap();
    gateway.read_to_string(&mut answer).unwrap();
    answer
}
