//! Previews in Chromium: over HTTPS, in another site's frame, and from one port to another.

use std::process::Command;

use hearth_testbed::{Daemon, isolated, output, scratch};
use serde_json::json;

use crate::harness::{Certificate, Cluster, Store, until};

/// Serves the page in its second argument on the port in its first. A PUT gets `put`, and the cookies that came with it.
const SERVER: &str = r#"
import http.server, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self, text):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Access-Control-Allow-Origin", "*")
        self.end_headers()
        self.wfile.write(text.encode())
    def do_GET(self):
        self.answer(sys.argv[2])
    def do_PUT(self):
        self.answer(f"put {self.headers['Cookie']}")
http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"#;

/// Opens each URL in turn, and prints what the last frame in it has to say.
const VISIT: &str = r##"
import { chromium } from "playwright-core";
const args = ["--disable-gpu", "--host-resolver-rules=MAP * 127.0.0.1", "--ignore-certificate-errors", "--test-third-party-cookie-phaseout"];
const browser = await chromium.launch({ executablePath: "/usr/bin/chromium", args });
const page = await browser.newPage();
for (const url of process.argv.slice(1)) {
  await page.goto(url);
  const place = (await page.locator("iframe").count()) ? page.frameLocator("iframe") : page;
  console.log(await place.locator("#said").textContent({ timeout: 60_000 }));
}
await browser.close();
"##;

fn page_that_calls(url: &str) -> String {
    format!(
        "<body><script>fetch('{url}', {{ method: 'PUT', credentials: 'include' }}).then((answer) => answer.text(), () => 'failed')
         .then((text) => document.body.innerHTML = `<p id=said>${{text}}</p>`)</script>"
    )
}

#[test]
fn a_preview_works_over_https_in_a_frame_and_calls_its_other_port_and_no_other_sandbox_can() {
    isolated(|| {
        let cluster =
            Cluster::up_with(Store::Embedded, "--domain previews.test --gateway-tls 127.0.0.1:7444");
        let certificate = Certificate::new("DNS:*.previews.test");
        cluster.kubectl(&format!("create secret tls domain-tls -n hearth-hosts {}", certificate.flags()));
        cluster.create_namespace("tenant");
        cluster.create_sandbox("box", json!({"expose": {"anyPort": true}}));
        cluster.create_sandbox("tenant/other", json!({}));
        let link = |arguments: &str| cluster.hearth(&format!("url {arguments}")).trim().to_owned();
        let api = link("box --port 8000");
        let calling = page_that_calls(api.split('?').next().unwrap());
        for (machine, port) in [("box", "3000"), ("box", "8000"), ("other -n tenant", "3000")] {
            let mut exec = cluster.hearth_command(&format!("exec {machine} --detach -- python3 -c"));
            output(exec.args([SERVER, port, &calling])).unwrap();
        }
        until("both listen", || cluster.hearth("ports box"), |ports| ports == "3000\n8000\n");
        let (own, others) = (link("box --port 3000"), link("other -n tenant --port 3000"));
        for link in [&own, &others] {
            let curl = || {
                output(
                    Command::new("curl")
                        .args(["-fsS", "--connect-to", "::127.0.0.1:", link, "--cacert"])
                        .arg(certificate.path()),
                )
            };
            until("it is served under the one certificate", curl, Result::is_ok).unwrap();
            assert!(link.starts_with("https://3000-"), "{link}");
        }

        let folder = scratch("product");
        std::fs::write(folder.join("index.html"), format!("<iframe src='{own}'></iframe>")).unwrap();
        let mut product =
            Daemon::spawn(Command::new("python3").args(["-m", "http.server", "8080"]).current_dir(folder));
        product.wait_until("it listens", |_| std::net::TcpStream::connect("127.0.0.1:8080"));
        let mut node = Command::new("node");
        node.current_dir("api/dashboard").args(["--input-type=module", "--eval", VISIT]);
        let said = output(node.args(["http://localhost:8080", &own, &others])).unwrap();
        assert_eq!(said, "put None\nput None\nfailed\n");
    });
}
