//! Secrets stay out of the blob store, statuses and logs, and Hearth keeps to its own part of the host and of etcd.

use std::process::Command;

use hearth_testbed::{Daemon, free_port, isolated, output};
use serde_json::json;

use crate::deploy::assert_says;
use crate::harness::{Cluster, Store, guest_kernel};

#[test]
fn saved_memory_and_disks_are_encrypted_and_qemu_sees_nothing_of_the_host() {
    isolated(|| {
        let cluster = Cluster::up_on(
            "busybox",
            Store::Embedded,
            &format!("--vmm emulated --guest-kernel {}", guest_kernel()),
        );
        // No compression would hide it.
        let secret = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(40));
        for (name, isolation) in [("vm", "MicroVM"), ("box", "Container")] {
            cluster.create_sandbox(
                name,
                json!({"isolation": isolation, "resources": {"memory": "128Mi", "disk": "64Mi"}}),
            );
            cluster.exec(name, &format!("echo {secret} >/secret; cp /secret /dev/shm"));
            cluster.hearth(&format!("snapshot {name} --name {name}"));
            cluster.create("Machine", &format!("{name}-fork"), json!({"snapshotRef": name}));
            cluster.wait_for(&format!("{name}-fork"), "Running");
            assert_eq!(cluster.exec(&format!("{name}-fork"), "cat /secret").trim(), secret);
        }
        let blobs = format!("find '{}/blobs' -path '*/snapshots/*' -type f", cluster.data.display());
        let marks = cluster.on_host(&format!("{blobs} -exec head -qc 16 {{}} +"));
        assert!(marks.len() >= 32 && marks.replace("\0hearth sealed 1", "").is_empty(), "{marks:?}");
        assert_eq!(cluster.on_host(&format!("{blobs} -exec grep -l {secret} {{}} + || test $? = 1")), "");

        let vmm = format!("cd /proc/{}", cluster.vmms()[0]);
        let status = cluster.on_host(&format!(
            "{vmm}; awk '/^(NSpid|CapEff|NoNewPrivs|Seccomp):/ {{print $NF}}' status; wc -l <net/dev"
        ));
        assert_eq!(status, "1\n0000000000000000\n1\n2\n3\n");
        assert_ne!(cluster.on_host(&format!("{vmm}; stat -c %u task")), "0\n");
        let seen = cluster.on_host(&format!(
            "{vmm}/root; ls -d etc/* dev/* proc sys tmp home root var run usr/local/etc 2>&-; true"
        ));
        assert_eq!(seen.replace("dev/kvm\n", ""), "dev/null\ndev/urandom\netc/ld.so.cache\n");
    });
}

/// A registry that sends every request for a manifest or a layer on to a signed URL, where nothing listens.
const REDIRECTOR: &str = r#"
import http.server, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path == "/v2/" else 307)
        self.send_header("Location", "http://127.0.0.1:1/blob?X-Amz-Signature=hush-hush")
        self.send_header("Content-Length", "0")
        self.end_headers()
    do_HEAD = do_GET
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"#;

#[test]
fn no_status_event_or_log_has_a_signed_url_or_a_token() {
    isolated(|| {
        let port = free_port();
        let mut registry =
            Daemon::spawn(Command::new("/usr/bin/python3").args(["-c", REDIRECTOR, &port.to_string()]));
        registry.wait_until("it listens", |_| std::net::TcpStream::connect(("127.0.0.1", port)));
        let mut cluster = Cluster::new(Store::Embedded, 7443, "up --name host-1 --vmm none");
        cluster.start_with(|command| _ = command.env("HEARTH_LOG", "debug"));
        cluster
            .create_machine("job", json!({"image": format!("127.0.0.1:{port}/web:1"), "command": ["true"]}));
        cluster.wait_for("job", "ImagePullFailed");
        cluster.create_sandbox("box", json!({"expose": {"ports": [3000]}}));
        let link = cluster.hearth("url box");
        assert_says(&crate::harness::http_get(link.trim()).unwrap_err(), &["nothing listens"]);
        let join = cluster.hearth("token create");
        let told = [
            cluster.kubectl("get machines,placements,hosts,events -o yaml"),
            cluster.process.as_ref().unwrap().log(),
            json!(cluster.audit_log()).to_string(),
        ]
        .concat();
        assert_says(&told, &["ImagePullFailed"]);
        let last_word = |text: &str| text.trim().rsplit([' ', '=']).next().unwrap().to_owned();
        for secret in ["hush-hush".into(), last_word(&link), last_word(&join), cluster.api().token] {
            assert_eq!(told.lines().find(|line| line.contains(&secret)), None);
        }
    });
}

#[test]
fn an_etcd_that_others_use_is_not_compacted() {
    isolated(|| {
        let etcd = hearth_testbed::EtcdServer::start();
        etcd.control("put /theirs first");
        etcd.control("put /theirs second");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let compact = || {
            runtime.block_on(async {
                let store = hearth_store::Etcd::new(&[etcd.url()], &Default::default());
                hearth_store::Store::compact(&store, hearth_store::Revision(3)).await.unwrap();
            })
        };
        let history = || {
            output(Command::new("etcdctl").args(["--endpoints", &etcd.url(), "get", "/theirs", "--rev", "2"]))
        };
        compact();
        assert_eq!(history().unwrap(), "/theirs\nfirst\n");
        etcd.control("del /theirs");
        compact();
        assert_says(&history().unwrap_err(), &["compacted"]);
    });
}
