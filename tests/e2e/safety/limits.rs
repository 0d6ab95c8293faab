//! What a client can make Hearth hold.

use std::io::{Read, Write};
use std::net::TcpStream;

use hearth_testbed::isolated;
use serde_json::{Value, json};

use crate::deploy::assert_says;
use crate::harness::{Caller, Cluster, Store, object, until};

const MAPS: &str = "/api/v1/namespaces/default/configmaps";
const OURS: &str = "/apis/hearth.dev/v1/namespaces/default";

#[test]
fn a_large_request_takes_at_most_ten_times_its_size() {
    let repeated = |part: &str| part.repeat((3 << 20) / part.len() - 100);
    let in_json = |part: &str| format!(r#"{{"metadata":{{"name":"a"}},"x":[{}0]}}"#, repeated(part));
    let bodies = [
        ("json", in_json(r#"{"a":1},"#)),
        ("json", in_json("0,")),
        ("json", in_json("[],")),
        ("json", json!({"metadata": {"name": "a"}, "data": {"a": repeated("x")}}).to_string()),
        ("yaml", format!("x:\n{}", repeated("- a: 1\n"))),
        ("yaml", format!("x: [{}]", repeated("[a],"))),
        ("yaml", format!("- [{}]", repeated("a,"))),
    ];
    isolated(|| {
        for (media_type, body) in &bodies {
            let cluster = Cluster::server(Store::Embedded);
            let caller = Caller::new(&cluster.kubeconfig());
            caller.send("POST", MAPS, media_type, r#"{"metadata":{"name":"warm"}}"#);
            let before = cluster.peak_bytes();
            let (code, answer) = caller.send("POST", MAPS, media_type, body);
            assert!([400, 413, 422].contains(&code), "{code} {answer}");
            let taken = cluster.peak_bytes() - before;
            assert!(taken < 10 * body.len() as u64, "{} took {} MiB: {answer}", &body[..50], taken >> 20);
        }
    });
}

#[test]
fn a_list_at_its_limit_is_taken_and_one_past_it_is_refused_by_its_path() {
    isolated(|| {
        let cluster = Cluster::server(Store::Embedded);
        let api = cluster.api();
        let machine = |field: &str, item: &dyn Fn(usize) -> Value, count: usize| {
            let mut spec = json!({"image": "host", "isolation": "Container", "command": ["true"]});
            spec[field] = (0..count).map(item).collect();
            api.send("POST", &format!("{OURS}/machines?dryRun=All"), object("Machine", "a", spec))
        };
        let lists: [(&str, &dyn Fn(usize) -> Value); 3] = [
            ("args", &|_| json!("a")),
            ("env", &|n| json!({"name": format!("A{n}"), "value": "a"})),
            ("files", &|n| json!({"path": format!("/a/{n}"), "configMap": "a"})),
        ];
        for (field, item) in lists {
            let (code, answer) = machine(field, item, 1000);
            assert_eq!(code, 201, "{answer}");
            assert_says(
                &machine(field, item, 1001).1.to_string(),
                &[&format!("spec.{field}"), "at most 1000"],
            );
        }
        let role = json!({"metadata": {"name": "a"}, "rules": [{"verbs": vec!["get"; 1001]}]});
        let refusal = api.send("POST", "/apis/rbac.authorization.k8s.io/v1/clusterroles", role).1;
        assert_says(&refusal.to_string(), &["rules[0].verbs", "at most 1000"]);
    });
}

#[test]
fn a_client_of_the_gateway_that_stops_in_its_body_is_cut_off() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let mut app = crate::gateway::web(&cluster, 1, "1");
        app["spec"]["expose"] = json!({"timeout": "1s"});
        crate::gateway::deploy(&cluster, &app);
        let mut client = TcpStream::connect("127.0.0.1:7080").unwrap();
        write!(client, "POST / HTTP/1.1\r\nHost: web.default.localhost\r\nContent-Length: 100\r\n\r\nstart")
            .unwrap();
        client.set_read_timeout(Some(hearth_testbed::PATIENCE)).unwrap();
        let mut answer = String::new();
        client.read_to_string(&mut answer).unwrap();
        assert!(answer.starts_with("HTTP/1.1 408"), "{answer}");
    });
}

#[test]
fn a_log_that_is_shipped_in_small_parts_reads_whole_after_its_machine_has_gone() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let script = "seq -f %079.0f 600; for n in 1 2 3; do until rm /next 2>&-; do sleep 0.1; done; echo line $n; done; sleep 1000";
        cluster.create_sandbox("box", json!({"command": ["sh", "-c", script], "gracePeriod": "1s"}));
        let sizes = || {
            cluster.on_host(&format!(
                "find '{}/blobs' -path '*/logs/*' -type f -printf '%s\\n' | sort -n",
                cluster.data.display()
            ))
        };
        for parts in 1..=2 {
            until("it is shipped", sizes, |sizes| sizes.lines().count() == parts);
            cluster.exec("box", "touch /next");
        }
        let shipped = until("it is shipped", sizes, |sizes| sizes.lines().count() >= 2);
        assert!(shipped.lines().rev().skip(1).all(|size| size.parse::<u32>().unwrap() < 4096), "{shipped}");
        let log = until("it has printed", || cluster.hearth("logs box"), |log| log.ends_with("line 2\n"));
        cluster.hearth("delete machine box");
        assert_eq!(cluster.hearth("logs box"), log);
    });
}
