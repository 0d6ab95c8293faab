//! Reaching a repository: credentials, refs, and where the server will not go.

use std::fs;
use std::process::Command;

use hearth_testbed::{Daemon, free_port, isolated, run, scratch};
use serde_json::{Value, json};

use super::{config_map, git, repository};
use crate::deploy::git::commit;
use crate::deploy::{Mirror, assert_says};
use crate::harness::{Cluster, Store};
use crate::network::{OUTSIDE, OUTSIDE_LINK_LOCAL};

/// Git's own server for a folder, behind TLS.
const SMART_SERVER: &str = r#"
import http.server, os, ssl, subprocess, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        if ".git/" not in path or path.startswith("/moved"):
            return self.wfile.write(b"HTTP/1.0 301 Moved\r\nLocation: /elsewhere\r\nContent-Length: 0\r\n\r\n")
        variables = dict(os.environ, GIT_PROJECT_ROOT=sys.argv[2], GIT_HTTP_EXPORT_ALL="1", PATH_INFO=path, QUERY_STRING=query,
            REQUEST_METHOD=self.command, GIT_PROTOCOL=self.headers.get("Git-Protocol", ""), CONTENT_TYPE=self.headers.get("Content-Type", ""))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = subprocess.run(["git", "http-backend"], input=body, env=variables, stdout=-1).stdout
        if b"refs/pull/" in answer:
            print("sent the refs of pull requests", flush=True)
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n" % len(answer.partition(b"\r\n\r\n")[2]) + answer)
    do_POST = do_GET
server, tls = http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("tls.crt", "tls.key")
server.socket = tls.wrap_socket(server.socket, server_side=True)
print("listening", flush=True)
server.serve_forever()
"#;

fn started(command: &mut Command, sign: &str) -> Daemon {
    let mut server = Daemon::spawn(command);
    server.wait_until("it listens", |server| server.log().contains(sign).then_some(()).ok_or(()));
    server
}

impl Cluster {
    fn give_credentials(&self, keys: Value) {
        self.apply(
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "git"}, "stringData": keys}),
        );
        self.edit_sync("shop", json!({"secretRef": {"name": "git"}}));
    }
}

#[test]
fn a_private_repository_is_followed_by_branch_tag_or_commit() {
    isolated(|| {
        let mirror = Mirror::start();
        let cluster = Cluster::server(Store::Embedded);
        let folder = mirror.folder.join("private");
        let first = commit(&folder, &[("deploy/a.yaml", &config_map("a", "one"))]);
        commit(&folder, &[("deploy/a.yaml", &config_map("a", "two"))]);
        git(&folder, "git tag -am Release v2; git checkout -qb next");
        commit(&folder, &[("deploy/a.yaml", &config_map("a", "three"))]);
        git(&folder, "git checkout -q main");
        cluster.sync_from(format!("http://{OUTSIDE}/private/.git"));
        assert_says(&cluster.failed_sync(), &["could not read Username"]);
        cluster.give_credentials(json!({"username": "ada", "password": "wrong"}));
        assert_says(&cluster.failed_sync(), &["Authentication failed"]);
        cluster.give_credentials(json!({"username": "ada", "password": "p $'w\n"}));
        for (reference, value) in [("next", "a=three"), (&first, "a=one"), ("v2", "a=two")] {
            cluster.edit_sync("shop", json!({"ref": reference}));
            cluster.hearth("sync shop");
            assert_eq!(cluster.config_maps(), value);
        }
        cluster.edit_sync("shop", json!({"ref": "absent"}));
        assert_says(&cluster.failed_sync(), &["no branch or tag absent"]);

        // The mirror answers at the first of these too.
        for (host, why) in [
            (OUTSIDE_LINK_LOCAL, "link-local"),
            ("localhost", "--local-git"),
            ("0x7f.1", "--local-git"),
            ("10.214.0.2", "of a Machine"),
        ] {
            cluster.edit_sync("shop", json!({"url": format!("http://{host}/private/.git"), "ref": null}));
            assert_says(&cluster.failed_sync(), &[why]);
        }
        assert_eq!(fs::read_dir(cluster.data.join("git")).unwrap().count(), 0);
    });
}

#[test]
fn over_https_and_ssh_the_server_must_be_the_one_that_the_secret_names() {
    isolated(|| {
        let cluster = Cluster::server_with(Store::Embedded, "--local-git");
        let keys = scratch("keys");
        let folder = repository(&[("deploy/a.yaml", &config_map("a", "one"))]);
        let script = "cd $0; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost \
            -addext subjectAltName=DNS:localhost -keyout tls.key -out tls.crt; dropbearkey -t ed25519 -f host | grep ^ssh- >host.pub
            ssh-keygen -qN '' -t ed25519 -f user; mkdir -m 700 .ssh; cp user.pub .ssh/authorized_keys
            echo root:x:0:0::$0:/bin/sh >passwd; mount --bind passwd /etc/passwd";
        run(&["sh", "-ec", script, keys.to_str().unwrap()]);
        let read = |name: &str| fs::read_to_string(keys.join(name)).unwrap();
        let port = free_port().to_string();
        let _https = started(
            Command::new("/usr/bin/python3")
                .args(["-c", SMART_SERVER, &port])
                .arg(&folder)
                .current_dir(&keys),
            "listening",
        );
        cluster.sync_from(format!("https://localhost:{port}/.git"));
        assert_says(&cluster.failed_sync(), &["certificate"]);
        cluster.give_credentials(json!({"ca.crt": read("tls.crt")}));
        cluster.hearth("sync shop");
        assert_eq!(cluster.config_maps(), "a=one");

        commit(&folder, &[("deploy/a.yaml", &config_map("a", "two"))]);
        let port = free_port();
        let _ssh = started(
            Command::new("dropbear")
                .args(["-FEs", "-r", "host", "-P", "pid", "-p", &format!("127.0.0.1:{port}")])
                .current_dir(&keys),
            "Not backgrounding",
        );
        cluster.edit_sync("shop", json!({"url": format!("ssh://root@localhost:{port}{}", folder.display())}));
        assert_says(&cluster.failed_sync(), &["SSH needs a secretRef whose Secret has `ssh-privatekey`"]);
        let key = read("user").trim_end().replace('\n', "\r\n");
        cluster.give_credentials(
            json!({"ssh-privatekey": key, "known_hosts": format!("[localhost]:{port} {}", read("user.pub"))}),
        );
        assert_says(&cluster.failed_sync(), &["Host key verification failed"]);
        cluster.give_credentials(
            json!({"ssh-privatekey": key, "known_hosts": format!("[localhost]:{port} {}", read("host.pub"))}),
        );
        cluster.hearth("sync shop");
        assert_eq!(cluster.config_maps(), "a=two");
        run(&["umount", "/etc/passwd"]);
    });
}

#[test]
fn a_forge_that_redirects_has_pull_requests_and_uses_sha_256_and_lfs() {
    isolated(|| {
        let cluster = Cluster::server_with(Store::Embedded, "--local-git");
        let forge = scratch("forge");
        let folder = forge.join("shop.git");
        let script = "cd $0; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost \
            -addext subjectAltName=DNS:localhost -keyout tls.key -out tls.crt; git init -q -b main --object-format=sha256 shop.git";
        run(&["sh", "-ec", script, forge.to_str().unwrap()]);
        commit(&folder, &[("deploy/a.yaml", &config_map("a", "one"))]);
        git(&folder, "git update-ref refs/pull/1/head HEAD");
        commit(&folder, &[("deploy/a.yaml", &config_map("a", "two"))]);
        let port = free_port().to_string();
        let mut server = Command::new("/usr/bin/python3");
        let server =
            started(server.args(["-c", SMART_SERVER, &port]).arg(&forge).current_dir(&forge), "listening");
        cluster.sync_from(format!("https://localhost:{port}/moved"));
        cluster.give_credentials(json!({"ca.crt": fs::read_to_string(forge.join("tls.crt")).unwrap()}));
        assert_says(&cluster.failed_sync(), &["redirects to another address"]);

        cluster.edit_sync("shop", json!({"url": format!("https://localhost:{port}/shop"), "ref": "main"}));
        cluster.hearth("sync shop");
        assert_eq!(cluster.config_maps(), "a=two");
        assert!(!server.log().contains("pull requests"));

        let pointer = format!("version https://git-lfs.github.com/spec/v1\noid sha256:{:064}\nsize 5\n", 0);
        commit(&folder, &[("deploy/b.yaml", &pointer)]);
        assert_says(&cluster.failed_sync(), &["deploy/b.yaml is kept in Git LFS"]);
        commit(&folder, &[("deploy/b.yaml", &(config_map("b", "one") + "  value: two\n"))]);
        assert_says(&cluster.failed_sync(), &["deploy/b.yaml:7", "duplicate field \"data.value\""]);

        cluster.edit_sync("shop", json!({"ref": "pull/1/head"}));
        cluster.hearth("sync shop");
        assert_eq!(cluster.config_maps(), "a=one");
        assert!(server.log().contains("pull requests"));
    });
}
