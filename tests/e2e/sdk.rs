//! E2B's SDKs and MCP's client. The tests themselves are in `tests/sdk`.

use hearth_testbed::{Daemon, isolated, output};

use crate::harness::{Certificate, Cluster, Store, guest_kernel, resolve_all_to};

const ROOM: &str = "--cpu 16 --memory 32Gi --disk 500Gi";

impl Cluster {
    fn pytest(&self, tool: &str, file: &str) {
        let mut pytest = self.sdk(tool, "pytest");
        pytest.args(["--quiet", "--tb=short", "-p", "no:cacheprovider", &format!("tests/sdk/{file}.py")]);
        output(&mut pytest).unwrap_or_else(|said| panic!("{said}"));
    }
}

fn cluster() -> Cluster {
    Cluster::up_with(Store::Embedded, ROOM)
}

#[test]
fn the_python_sdk_works_straight_after_the_start() {
    isolated(|| cluster().pytest("current", "test_basics"));
}

#[test]
fn the_older_python_sdk_works() {
    isolated(|| cluster().pytest("older", "test_basics"));
}

#[test]
fn templates_snapshots_volumes_ports_and_limits_work() {
    isolated(|| {
        Cluster::up_on("tools", Store::Embedded, &format!("--vmm none {ROOM}"))
            .pytest("current", "test_control")
    });
}

#[test]
fn the_javascript_sdk_and_the_cli_work() {
    isolated(|| {
        let cluster = cluster();
        let said = output(cluster.sdk("node", "node").args([
            "--test",
            "--test-reporter=tap",
            "tests/sdk/sdk.test.js",
        ]));
        assert!(said.unwrap_or_else(|said| panic!("{said}")).contains("# pass 2"));
    });
}

#[test]
fn an_agent_of_openais_sdk_works() {
    isolated(|| cluster().pytest("current", "test_agent"));
}

#[test]
fn mcp_serves_sandboxes() {
    isolated(|| cluster().pytest("current", "test_mcp"));
}

#[test]
fn a_stream_goes_on_across_a_restart() {
    isolated(|| {
        let mut cluster = cluster();
        let mut client = Daemon::spawn(cluster.sdk("current", "python").arg("tests/sdk/restart.py"));
        let id = client.wait_until("it follows", |client| {
            client.log().lines().find_map(|line| line.strip_prefix("following ").map(String::from)).ok_or(())
        });
        cluster.kill();
        cluster.start();
        cluster.exec(&id, "touch /tmp/enough");
        assert!(client.wait().success(), "{}", client.log());
    });
}

#[test]
fn with_a_domain_and_its_certificate_the_sdk_needs_no_url() {
    isolated(|| {
        let cluster =
            Cluster::up_with(Store::Embedded, "--domain sandboxes.test --gateway-tls 127.0.0.1:7444");
        let certificate = Certificate::new("DNS:*.sandboxes.test");
        cluster.kubectl(&format!("create secret tls domain-tls -n hearth-hosts {}", certificate.flags()));
        let _names = resolve_all_to("127.0.0.1");
        let script = "import os, e2b; assert 'E2B_API_URL' not in os.environ; print(e2b.Sandbox.create().commands.run('echo hi').stdout)";
        let said = output(
            cluster.sdk("current", "python").args(["-c", script]).env("SSL_CERT_FILE", certificate.path()),
        );
        assert_eq!(said.unwrap().trim(), "hi");
    });
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn the_code_interpreter_works_and_a_microvms_fork_keeps_its_variables() {
    isolated(|| {
        let mut cluster = Cluster::up_on("interpreter-base", Store::Embedded, &format!("{ROOM} --vmm none"));
        cluster.pytest("current", "test_interpreter");
        cluster.kill();
        let vmm = cluster.arguments.iter().position(|argument| argument == "none").unwrap();
        cluster.arguments.splice(vmm..=vmm, ["emulated".into(), "--guest-kernel".into(), guest_kernel()]);
        cluster.start();
        cluster.kubectl("wait host/host-1 --for jsonpath={.status.vmm.platform} --timeout 300s");
        cluster.pytest("current", "test_interpreter_fork");
    });
}
