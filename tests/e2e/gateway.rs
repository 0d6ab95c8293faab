//! What the gateway speaks, whom it asks, and what it says when nobody answers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;

use hearth_testbed::{eventually, isolated, output, run, scratch};
use serde_json::{Value, json};

use crate::apps::{MACHINES, app};
use crate::harness::{Cluster, Store, http_get, until};

crate::in_both_isolations!(core: [], slow: [an_idle_app_answers_fifty_first_requests_with_one_resume]);

pub const URL: &str = "http://web.default.localhost:7080";

/// It exits at once on SIGTERM, and keeps connections alive.
const SERVER: &str = r#"
import http.server, json, os, socket, time
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    def log_message(self, *_): pass
    def do_GET(self):
        if self.headers.get("upgrade"):
            self.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
            while data := self.connection.recv(99):
                self.wfile.write(data.upper())
            return
        if self.path == "/stream":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nfirst\n\r\n")
            time.sleep(1000)
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.path == "/drop":
            print("dropped", self.command, flush=True)
            self.close_connection = True
            return
        time.sleep(float(self.path.partition("?sleep=")[2] or 0))
        headers = {name.lower(): value for name, value in self.headers.items()}
        answer = dict(name=socket.gethostname(), version=os.environ["VERSION"], bytes=len(body), port=self.client_address[1], headers=headers)
        answer = json.dumps(answer).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(answer), answer))
    do_POST = do_GET
http.server.ThreadingHTTPServer.request_queue_size = 128
http.server.ThreadingHTTPServer(("", 8000), Handler).serve_forever()
"#;

pub fn web(cluster: &Cluster, replicas: u32, version: &str) -> Value {
    let env = [json!({"name": "VERSION", "value": version})];
    app(
        "web",
        replicas,
        cluster.filled(json!({"command": ["python3", "-c", SERVER], "env": env, "port": 8000})),
    )
}

pub fn deploy(cluster: &Cluster, app: &Value) {
    cluster.apply(app);
    cluster.hearth("rollout status web");
}

pub fn try_ask(arguments: &[&str]) -> Result<Value, String> {
    let said =
        output(Command::new("curl").args(["-sS", "--fail-with-body", "--max-time", "60"]).args(arguments))?;
    serde_json::from_str(&said).map_err(|_| said)
}

#[track_caller]
pub fn ask(arguments: &[&str]) -> Value {
    try_ask(arguments).unwrap()
}

fn open(request: &str) -> BufReader<TcpStream> {
    let mut stream = TcpStream::connect("127.0.0.1:7080").unwrap();
    write!(stream, "{request}\r\nHost: web.default.localhost\r\n\r\n").unwrap();
    BufReader::new(stream)
}

fn read_past(stream: &mut BufReader<TcpStream>, wanted: &str) {
    assert!(stream.lines().map(Result::unwrap).any(|line| line == wanted));
}

#[test]
fn it_speaks_http2_and_websockets_streams_and_keeps_connections() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        deploy(&cluster, &web(&cluster, 1, "1"));
        eventually("it serves", || try_ask(&[URL]));
        // An idle connection is kept for only 1.5 s, which a busy computer can let pass between two requests.
        let ports = || [(); 2].map(|()| ask(&[URL])["port"].take());
        until("the connection to the Machine is used again", ports, |[first, second]| first == second);

        let large = format!("@{}", cluster.file(vec![b'x'; 20 << 20]).display());
        let seen = ask(&[
            "--http2-prior-knowledge",
            "-H",
            "Cookie: a=1",
            "-H",
            "Cookie: b=2",
            "--data-binary",
            &large,
            URL,
        ]);
        assert_eq!(
            json!([seen["bytes"], seen["headers"]["cookie"], seen["headers"]["host"]]),
            json!([20 << 20, "a=1; b=2", "web.default.localhost:7080"])
        );
        assert_eq!(ask(&["--http2", URL])["headers"].get("upgrade"), None);

        read_past(&mut open("GET /stream HTTP/1.1"), "first");
        let mut socket = open("GET / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket");
        let mut echo = [0; 4];
        read_past(&mut socket, "");
        socket.get_mut().write_all(b"ping").and_then(|()| socket.read_exact(&mut echo)).unwrap();
        assert_eq!(&echo, b"PING");
    });
}

#[test]
fn it_prefers_the_least_loaded_and_repeats_only_what_is_safe() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let mut app = web(&cluster, 2, "1");
        app["spec"]["expose"]["timeout"] = json!("2s");
        deploy(&cluster, &app);
        eventually("it serves", || try_ask(&[URL]));
        let names =
            || (0..6).map(|_| ask(&[URL])["name"].to_string()).collect::<std::collections::BTreeSet<_>>();
        until("both answer", names, |names| names.len() == 2);
        let mut stream = open("GET /stream HTTP/1.1");
        read_past(&mut stream, "first");
        assert_eq!(names().len(), 1);
        drop(stream);

        for arguments in [&["--data", "x"][..], &["-X", "POST"], &[]] {
            assert!(try_ask(&[arguments, &[&format!("{URL}/drop")]].concat()).unwrap_err().contains("502"));
        }
        until(
            "only the GET has been repeated",
            || cluster.hearth("logs web"),
            |log| log.matches("dropped POST").count() == 2 && log.matches("dropped GET").count() >= 2,
        );
        let said = try_ask(&[&format!("{URL}/?sleep=1000")]).unwrap_err();
        assert!(said.contains("504") && said.contains("did not answer within 2 s"), "{said}");
    });
}

#[test]
fn a_host_name_belongs_to_the_first_app_and_gets_its_certificate() {
    isolated(|| {
        let cluster = Cluster::up_with(Store::Embedded, "--gateway-tls 127.0.0.1:7444");
        let mut app = web(&cluster, 1, "1");
        app["spec"]["expose"] = json!({"hosts": ["shop.test"], "tlsSecret": "shop"});
        deploy(&cluster, &app);
        assert_eq!(eventually("it serves", || try_ask(&["-H", "Host: Shop.Test.", URL]))["version"], "1");

        cluster.create_namespace("other");
        let mut rival = web(&cluster, 1, "rival");
        rival["metadata"]["namespace"] = json!("other");
        for (name, words) in [
            ("shop.test", "belongs to an App in another namespace"),
            ("web.default.localhost", "is under localhost"),
            ("https://a.test", "no scheme"),
        ] {
            rival["spec"]["expose"]["hosts"] = json!([name]);
            assert!(cluster.try_apply(&rival).unwrap_err().contains(words), "{name}");
        }

        let over_tls = |certificate: &str, version: &str| {
            try_ask(&[
                version,
                "--cacert",
                certificate,
                "--resolve",
                "shop.test:7444:127.0.0.1",
                "https://shop.test:7444",
            ])
        };
        for mark in ["", r"\357\273\277"] {
            let folder = scratch("tls").display().to_string();
            let script = "cd $0; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out crt -subj /CN=shop \
                          -addext subjectAltName=DNS:shop.test 2>&1; { printf \"$1\"; sed 's/$/\\r/' crt; } > saved";
            run(&["sh", "-ec", script, &folder, mark]);
            let files = format!("--from-file=tls.crt={folder}/saved --from-file=tls.key={folder}/key");
            cluster.apply(cluster.kubectl(&format!(
                "create secret generic shop --type=kubernetes.io/tls {files} --dry-run=client -o json"
            )));
            for version in ["--http1.1", "--http2"] {
                let seen =
                    eventually("it has the new certificate", || over_tls(&format!("{folder}/crt"), version));
                assert_eq!(seen["headers"]["x-forwarded-proto"], "https");
            }
            let handshake = "openssl s_client -connect 127.0.0.1:7444 -servername shop.test -groups X25519:P-384 </dev/null 2>&1";
            assert!(run(&["sh", "-c", handshake]).contains("Temp Key: X25519"));
        }
        cluster.kubectl(r#"patch secret shop -p {"stringData":{"tls.key":"torn"}}"#);
        until(
            "it says why",
            || cluster.kubectl("get events"),
            |events| events.contains("tls.key holds no PEM private key"),
        );
        assert_eq!(
            ask(&["--insecure", "--resolve", "shop.test:7444:127.0.0.1", "https://shop.test:7444"])["version"],
            "1"
        );

        cluster.kubectl("delete app web");
        rival["spec"]["expose"]["hosts"] = json!(["shop.test"]);
        cluster.apply(&rival);
        until(
            "it has passed on",
            || try_ask(&["-H", "Host: shop.test", URL]),
            |answer| answer.as_ref().is_ok_and(|answer| answer["version"] == "rival"),
        )
        .unwrap();
    });
}

#[test]
fn its_pages_tell_unknown_from_starting_and_down() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let says = |words: &str| {
            until(words, || http_get(URL).err().unwrap_or_default(), |page| page.contains(words))
        };
        says("No App is served");
        let mut app = web(&cluster, 1, "1");
        app["spec"]["template"]["port"] = json!(9);
        cluster.apply(&app);
        says("is starting");
        app["spec"]["rollout"] = json!({"deadline": "1s"});
        cluster.apply(&app);
        says("is down");
        let told = |said: &String| {
            said.contains("has not finished in 1s") && said.contains("nothing listens on port 9")
        };
        until("its user is told", || cluster.try_hearth("rollout status web").unwrap_err(), told);
    });
}

fn an_idle_app_answers_fifty_first_requests_with_one_resume() {
    let cluster = Cluster::up(Store::Embedded);
    let mut app = web(&cluster, 1, "1");
    app["spec"]["suspendAfterIdle"] = json!("3s");
    deploy(&cluster, &app);
    let api = cluster.api();
    let name = ask(&[URL])["name"].as_str().unwrap().to_owned();
    let asleep = || {
        cluster.kubectl("get app web -o jsonpath={.status.suspendedReplicas},{.status.conditions[0].reason}")
    };
    until("it is suspended", asleep, |status| status == "1,Suspended");

    cluster.wait_for(&name, "Suspended");
    let start = api.version();
    std::thread::scope(|scope| {
        let requests = [(); 50].map(|()| scope.spawn(|| ask(&["--data", "body", URL])));
        assert!(
            requests
                .map(|request| request.join().unwrap())
                .iter()
                .all(|answer| answer["name"] == name && answer["bytes"] == 4)
        );
    });
    // A request that takes longer than the limit keeps it awake.
    ask(&[&format!("{URL}/?sleep=8")]);
    let phases: Vec<Value> = api
        .history(MACHINES, start)
        .into_iter()
        .map(|mut event| event["object"]["status"]["phase"].take())
        .collect();
    assert_eq!(phases, ["Running"]);
    until("it is suspended again", asleep, |status| status == "1,Suspended");

    deploy(&cluster, &{
        app["spec"]["template"]["env"][0]["value"] = json!("2");
        app
    });
    until("the new version answers", || ask(&[URL]), |answer| answer["version"] == "2");
}

#[test]
fn a_guarded_app_that_is_idle_stays_awake_and_guarded_while_the_api_is_away() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Etcd);
        let mut app = web(&cluster, 1, "1");
        app["spec"]["expose"] = json!({"auth": "Token"});
        app["spec"]["suspendAfterIdle"] = json!("1s");
        deploy(&cluster, &app);
        let link = cluster.hearth("url web").trim().to_owned();
        eventually("it serves", || try_ask(&[&link]));
        let mut busy = open(&format!("GET /stream?{} HTTP/1.1", link.split_once('?').unwrap().1));
        read_past(&mut busy, "HTTP/1.1 200 OK");
        // It may have been falling asleep as that came.
        cluster.wait_until("apps", "web", "Running");
        cluster.etcd.as_mut().unwrap().kill();
        drop(busy);

        // Nothing shows that it has been found idle. This is twice as long as that and the gateway's pool take.
        std::thread::sleep(std::time::Duration::from_secs(10));
        assert_eq!(ask(&[&link])["version"], "1");
        assert!(try_ask(&[URL]).unwrap_err().contains("`hearth url app/web`"));
        cluster.etcd.as_mut().unwrap().restart();
        crate::harness::until(
            "it sleeps",
            || cluster.try_kubectl("get app web").unwrap_or_default(),
            |row| row.contains("Suspended"),
        );
    });
}
