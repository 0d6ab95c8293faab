//! The gateway as all that stands before a product.

use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::process::Command;
use std::time::Duration;

use hearth_testbed::{eventually, isolated, output, run, scratch};
use serde_json::{Value, json};

use super::{URL, app, curl};
use crate::deploy::assert_says;
use crate::harness::{Certificate, Cluster, Store, object, until};

/// A gRPC server whose one method gives each message back, and then ends with an error of its own.
const GRPC_SERVER: &str = r#"
import concurrent.futures, grpc
def echo(messages, context):
    yield from messages
    context.abort(grpc.StatusCode.NOT_FOUND, "the end")
server = grpc.server(concurrent.futures.ThreadPoolExecutor(4))
server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("test", {"Echo": grpc.stream_stream_rpc_method_handler(echo)})])
server.add_insecure_port("0.0.0.0:8000")
server.start()
server.wait_for_termination()
"#;
/// It sends its second message only once the first has come back.
const GRPC_CLIENT: &str = r#"
import grpc, queue, sys
options = [("grpc.ssl_target_name_override", "rpc.test"), ("grpc.enable_http_proxy", 0)]
channel = grpc.secure_channel("127.0.0.1:7444", grpc.ssl_channel_credentials(open(sys.argv[1], "rb").read()), options)
outbox = queue.Queue()
answers = channel.stream_stream("/test/Echo")(iter(outbox.get, None), timeout=30)
for message in [b"one", b"two"]:
    outbox.put(message)
    print(next(answers).decode())
outbox.put(None)
print(answers.code().name, answers.details())
"#;
const RAW_SERVER: &str = r#"
import socket, threading
def datagrams(server=socket.socket(type=socket.SOCK_DGRAM)):
    server.bind(("", 5000))
    while True:
        data, sender = server.recvfrom(99)
        server.sendto(data.upper(), sender)
threading.Thread(target=datagrams, daemon=True).start()
server = socket.create_server(("", 5000))
while True:
    with server.accept()[0] as client:
        client.sendall(b"hello")
"#;

fn wait_for_page(arguments: &str, start: &str) {
    until(start, || curl(arguments), |page| page.starts_with(start));
}

#[test]
fn it_routes_by_path_and_wildcard_redirects_believes_only_its_proxies_and_logs() {
    isolated(|| {
        let log = scratch("log").join("access");
        let flags =
            format!("--gateway-tls 127.0.0.1:7444 --trusted-proxy 127.0.0.2 --access-log {}", log.display());
        let cluster = Cluster::up_with(Store::Embedded, &flags);
        let certificate = Certificate::new("DNS:shop.test");
        cluster.apply(app("web", "web", json!({"hosts": ["shop.test", "*.shop.test"], "tlsSecret": "shop"})));
        cluster.apply(app("api", "api", json!({"hosts": ["shop.test"], "paths": ["/api/"]})));
        let twin = app("twin", "twin", json!({"hosts": ["shop.test"], "paths": ["/api"]}));
        assert_says(&cluster.try_apply(twin).unwrap_err(), &["shop.test/api belongs to the App api"]);
        wait_for_page("http://shop.test:7080/api/orders", "api http");
        wait_for_page("http://shop.test:7080/apiary", "web http");
        wait_for_page("http://a.shop.test:7080/api", "web http");
        wait_for_page("http://api.default.localhost:7080/", "api http");
        wait_for_page("http://shop.test:7080/api/../admin", "The path has a step");

        cluster.kubectl(&format!("create secret tls shop {}", certificate.flags()));
        let redirect = "-o /dev/null -w %{http_code}%{redirect_url} http://shop.test:7080/api?a=1";
        wait_for_page(redirect, "308https://shop.test:7444/api?a=1");
        assert_eq!(
            curl(&format!("--cacert {} https://shop.test:7444/api", certificate.path().display())),
            "api https 127.0.0.1"
        );
        // The certificate is not for this name.
        assert_eq!(curl("http://a.shop.test:7080"), "web http 127.0.0.1");

        let claims = "-H X-Forwarded-For:192.0.2.9,192.0.2.7 -H X-Forwarded-Proto:https";
        assert_eq!(curl(&format!("{claims} {URL}")), "web http 127.0.0.1");
        let proxied = format!("--interface 127.0.0.2 {claims} http://shop.test:7080/last?key=secret");
        assert_eq!(curl(&proxied), "web https 192.0.2.7");
        let lines =
            until("it is logged", || std::fs::read_to_string(&log).unwrap(), |lines| lines.contains("/last"));
        let line: Value =
            serde_json::from_str(lines.lines().rfind(|line| line.contains("/last")).unwrap()).unwrap();
        let fields = ["client", "scheme", "host", "path", "status", "bytes"].map(|field| &line[field]);
        assert_eq!(json!(fields), json!(["192.0.2.7", "https", "shop.test:7080", "/last", 200, 19]));
    });
}

#[test]
fn it_passes_what_nginx_would_in_both_versions_and_an_early_answer() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.apply(app("web", "web", json!({})));
        wait_for_page(URL, "web");
        let large = cluster.file(vec![b'x'; 20 << 20]);
        for version in ["--http1.1", "--http2-prior-knowledge"] {
            assert_eq!(
                curl(&format!("{version} -b a={} {URL}/?headers=300", "x".repeat(20_000))),
                "web http 127.0.0.1"
            );
            let mut unsized_get = Command::new("sh");
            let script = format!("echo ' body' | curl -sS {version} -H Expect: -X GET -T - {URL}/");
            assert_eq!(output(unsized_get.args(["-c", &script])).unwrap(), "web http 127.0.0.1 body\n");
            for _ in 0..15 {
                let said =
                    curl(&format!("{version} -H Expect: -T {} -w %{{http_code}} {URL}/", large.display()));
                assert!(said.contains("413"), "{version}: {said}");
            }
        }
        let mut stream = TcpStream::connect("127.0.0.1:7080").unwrap();
        stream.write_all(b"GET / HTTP/1.1\r\nHost: web.default.localhost\r\nHost: other\r\n\r\n").unwrap();
        let mut start = [0; 12];
        stream.read_exact(&mut start).unwrap();
        assert_eq!(&start, b"HTTP/1.1 400");
    });
}

#[test]
fn grpc_streams_both_ways_and_raw_ports_lead_to_an_app_and_a_machine_calls_its_own_name() {
    isolated(|| {
        run(&["ip", "address", "add", "192.0.2.1/32", "dev", "lo"]);
        let cluster =
            Cluster::up_with(Store::Embedded, "--gateway 0.0.0.0:7080 --gateway-tls 127.0.0.1:7444");
        let certificate = Certificate::new("DNS:rpc.test");
        cluster.kubectl(&format!("create secret tls rpc {}", certificate.flags()));
        let mut rpc = app("rpc", "", json!({"hosts": ["rpc.test"], "tlsSecret": "rpc"}));
        rpc["spec"]["template"]["command"] = json!(["/usr/bin/python3", "-c", GRPC_SERVER]);
        cluster.apply(rpc);
        let template = json!({"image": "host", "command": ["python3", "-c", RAW_SERVER], "port": 5000});
        let publish = json!([{"port": 6000, "targetPort": 5000}, {"port": 5000, "protocol": "UDP"}]);
        cluster.apply(object("App", "raw", json!({"publish": publish, "template": template})));
        cluster.apply(app("web", "web", json!({"hosts": ["shop.test"]})));

        let call =
            || output(Command::new("/usr/bin/python3").args(["-c", GRPC_CLIENT]).arg(certificate.path()));
        assert_eq!(eventually("gRPC is answered", call), "one\ntwo\nNOT_FOUND the end\n");

        let greeting = || std::io::read_to_string(TcpStream::connect("192.0.2.1:6000")?);
        until("TCP is passed on", greeting, |read| read.as_ref().is_ok_and(|text| text == "hello")).unwrap();
        let echo = || {
            let socket = UdpSocket::bind("192.0.2.1:0")?;
            socket.set_read_timeout(Some(Duration::from_secs(1)))?;
            socket.send_to(b"ping", "192.0.2.1:5000")?;
            let mut answer = [0; 4];
            socket.recv(&mut answer).map(|_| answer)
        };
        assert_eq!(&eventually("UDP is passed on", echo), b"PING");

        let from_inside = |port: u16| {
            cluster.try_hearth(&format!(
                "exec web -- curl -sS -m 5 --connect-to ::192.0.2.1:{port} http://shop.test"
            ))
        };
        let own_page = || from_inside(7080).unwrap_or_else(|said| said);
        until("it reaches its own name", own_page, |page| page.starts_with("web http 10."));
        let _other_service = std::net::TcpListener::bind("192.0.2.1:7081").unwrap();
        assert_says(&from_inside(7081).unwrap_err(), &["Failed to connect"]);

        cluster.kubectl(r#"patch app raw --type merge -p {"spec":{"publish":null}}"#);
        until("its port is free", greeting, Result::is_err).unwrap_err();
        run(&["ip", "address", "del", "192.0.2.1/32", "dev", "lo"]);
    });
}
