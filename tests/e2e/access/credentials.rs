//! Tokens and certificates, and Secrets at rest.

use std::process::Command;

use hearth_testbed::{isolated, output, run};
use serde_json::json;

use crate::api::APPS;
use crate::harness::{Caller, Cluster, Store, until};

crate::on_both_stores!(a_secret_is_in_no_file_object_log_or_command_line);

fn until_refused(caller: &Caller, words: &str) {
    until(
        words,
        || caller.try_send("GET", APPS, "json", ""),
        |answer| {
            answer.as_ref().is_some_and(|(code, status)| {
                *code == 401 && status["message"].as_str().unwrap().contains(words)
            })
        },
    );
}

#[test]
fn a_token_or_a_certificate_ends_when_it_expires_or_is_revoked() {
    isolated(|| {
        let mut cluster = Cluster::server(Store::Embedded);
        for command in [
            "create serviceaccount robot",
            "create secret generic anchor",
            "create rolebinding all --clusterrole view --group system:authenticated",
        ] {
            cluster.kubectl(command);
        }
        let token = |flags: &str| cluster.kubectl(&format!("create token robot {flags}")).trim().to_owned();
        let with = |token: &str| Caller::with_token(&cluster.kubeconfig(), Some(token));
        let [lasting, bound] =
            ["", "--bound-object-kind Secret --bound-object-name anchor"].map(|flags| with(&token(flags)));
        for brief in [
            &|| with(&token("--duration 3s")),
            &(|| Caller::new(&cluster.kubeconfig_of("ada --for 3s"))) as &dyn Fn() -> Caller,
        ] {
            let brief = brief();
            assert_eq!(brief.get(APPS).0, 200);
            until_refused(&brief, "has expired");
        }
        until_refused(&with(&token("--audience vault")), "another audience");
        let [mine, other] =
            ["", "--duration 9999h"].map(|flags| Vec::from_iter(token(flags).split('.').map(String::from)));
        until_refused(&with(&[&*mine[0], &other[1], &mine[2]].join(".")), "not one that this server knows");

        let stranger = Cluster::server(Store::Embedded);
        let foreign = stranger.kubeconfig_of(&format!(
            "ada --group system:masters --server https://127.0.0.1:{}",
            cluster.port
        ));
        assert!(
            cluster
                .try_kubectl(&format!(
                    "--kubeconfig {} --insecure-skip-tls-verify get apps",
                    foreign.display()
                ))
                .is_err()
        );

        cluster.kill();
        cluster.start();
        for caller in [&lasting, &bound] {
            assert_eq!(
                until("it is back", || caller.try_send("GET", APPS, "json", ""), Option::is_some).unwrap().0,
                200
            );
        }
        cluster.kubectl("delete secret anchor");
        assert_eq!([lasting.get(APPS).0, bound.get(APPS).0], [200, 401]);
        cluster.kubectl("delete serviceaccount robot");
        cluster.kubectl("create serviceaccount robot");
        assert_eq!(lasting.get(APPS).0, 401);
    });
}

#[test]
fn a_handshake_takes_the_key_that_the_client_offers_first() {
    isolated(|| {
        let _cluster = Cluster::up(Store::Embedded);
        for groups in ["X25519:P-256:P-384", "P-256:P-384"] {
            let script = "openssl s_client -connect 127.0.0.1:7443 -groups $0 -msg </dev/null 2>&1 | grep -o '[A-Za-z]*Hello$'";
            assert_eq!(run(&["sh", "-c", script, groups]), "ClientHello\nServerHello\n", "{groups}");
        }
    });
}

#[test]
fn certificates_are_renewed_before_they_expire() {
    isolated(|| {
        let cluster = Cluster::up_with(Store::Embedded, "--certificate-lifetime 4s");
        cluster.create_sandbox("box", json!({}));
        let first = cluster.file(run(&[
            "sh",
            "-c",
            "openssl s_client -connect 127.0.0.1:7443 </dev/null 2>/dev/null | openssl x509",
        ]));
        // Each exec takes the server's certificate, its certificate for agents, and the agent's.
        let has_expired =
            || output(Command::new("openssl").args(["x509", "-checkend", "0", "-in"]).arg(&first)).is_err();
        let mut since = 0;
        let rounds_since_expiry = || {
            assert_eq!(cluster.kubectl("exec box -- echo here"), "here\n");
            since += u32::from(has_expired());
            since
        };
        until("the first have long expired", rounds_since_expiry, |rounds| *rounds > 15);
    });
}

fn a_secret_is_in_no_file_object_log_or_command_line(store: Store) {
    const VALUE: &str = "correct-horse-battery";
    let cluster = Cluster::up(store);
    cluster.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}, "stringData": {"KEY": VALUE}}));
    let encoded = cluster.kubectl("get secret key -o jsonpath={.data.KEY}");
    cluster.create_sandbox(
        "box",
        json!({"envFrom": [{"secretRef": {"name": "key"}}], "files": [{"path": "/key", "secret": "key"}]}),
    );
    assert_eq!(cluster.exec("box", "echo $KEY; cat /key/KEY"), format!("{VALUE}\n{VALUE}"));
    until("there are Events", || cluster.kubectl("get events -o name"), |events| !events.is_empty());

    let seen = [
        cluster.kubectl("get all,pods,placements,events -o yaml"),
        run(&["ps", "-eww", "-o", "args"]),
        cluster.process.as_ref().unwrap().log(),
    ]
    .concat();
    assert!(!seen.contains(VALUE) && !seen.contains(&encoded));
    // The folder of etcd is in there too. Secret files are on a tmpfs, which is another filesystem.
    let files = cluster.data.parent().and_then(std::path::Path::parent).unwrap();
    let holding = |text: &str| {
        let mut find = Command::new("find");
        find.arg(files).args([
            "-xdev",
            "-type",
            "f",
            "!",
            "-name",
            "manifest.yaml",
            "-exec",
            "grep",
            "-lF",
            text,
            "{}",
            "+",
        ]);
        String::from_utf8(find.output().unwrap().stdout).unwrap()
    };
    assert_eq!([holding(VALUE), holding(&encoded)], ["", ""]);
    assert_ne!(holding("objects/secrets/default/key"), "");
}
