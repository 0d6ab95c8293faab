//! A certificate that clients would refuse does not replace one that they accept.

use hearth_testbed::{eventually, isolated, run, scratch};
use serde_json::json;

use crate::gateway::{deploy, try_ask, web};
use crate::harness::{Cluster, Store, until};

/// Only `openssl ca` takes any dates in all releases of OpenSSL.
const SIGN: &str = r#"cd $0; touch index; echo 01 >serial
printf '[ca]\ndefault_ca=a\n[a]\ndatabase=index\nserial=serial\nnew_certs_dir=.\ndefault_md=sha256\npolicy=p\ncopy_extensions=copy\n[p]\ncommonName=supplied\n' >config
openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out request -subj /CN=shop -addext subjectAltName=DNS:$1 2>&1
openssl ca -batch -notext -config config -selfsign -keyfile key -in request -out crt -startdate ${2}0101000000Z -enddate ${3}0101000000Z 2>&1"#;

/// Puts a new certificate in the Secret `shop`, and gives its file.
fn renew(cluster: &Cluster, name: &str, from_year: &str, to_year: &str) -> String {
    let folder = scratch("tls").display().to_string();
    run(&["sh", "-ec", SIGN, &folder, name, from_year, to_year]);
    let files = format!("--cert={folder}/crt --key={folder}/key");
    cluster.apply(cluster.kubectl(&format!("create secret tls shop {files} --dry-run=client -o json")));
    format!("{folder}/crt")
}

#[test]
fn an_expired_early_or_misnamed_certificate_leaves_the_good_one_in_use_also_after_a_restart() {
    isolated(|| {
        let mut cluster = Cluster::up_with(Store::Embedded, "--gateway-tls 127.0.0.1:7444");
        let mut app = web(&cluster, 1, "1");
        app["spec"]["expose"] = json!({"hosts": ["shop.test"], "tlsSecret": "shop"});
        deploy(&cluster, &app);
        let ask_trusting = |certificate: &str| {
            try_ask(&[
                "--cacert",
                certificate,
                "--resolve",
                "shop.test:7444:127.0.0.1",
                "https://shop.test:7444",
            ])
        };
        let good = renew(&cluster, "shop.test", "2020", "2120");
        eventually("it is served", || ask_trusting(&good));

        for (name, from, to, why) in [
            ("shop.test", "2020", "2021", "expired at 2021"),
            ("shop.test", "2119", "2120", "not valid until 2119"),
            ("other.test", "2020", "2120", "is not for shop.test"),
        ] {
            renew(&cluster, name, from, to);
            until(why, || cluster.kubectl("get events"), |events| events.contains(why));
            ask_trusting(&good).unwrap();
        }
        let kept = cluster.data.join("last-good-certificates.json");
        until("the good one is on disk", || kept.exists(), |exists| *exists);
        cluster.kill();
        cluster.start();
        eventually("it is still served", || ask_trusting(&good));

        let next = renew(&cluster, "shop.test", "2021", "2120");
        eventually("a good one replaces it", || ask_trusting(&next));
        until("the old key has left the disk", || kept.exists(), |exists| !exists);
    });
}
