//! One product, with real PostgreSQL, Redis and gunicorn, on the way that docs/production.md describes.

use std::fs;
use std::path::Path;

use hearth_testbed::{isolated, output, run, scratch};

use super::curl;
use super::load::Load;
use super::pebble::Pebble;
use super::scaling::autoscaler;
use crate::deploy::assert_says;
use crate::fleet::services::Bucket;
use crate::harness::{Cluster, Registry, Store, until};

const YEAR_SECONDS: u32 = 365 * 24 * 3600;

fn release(cluster: &Cluster, project: &Path, base: &str, version: &str) -> Result<String, String> {
    fs::write(
        project.join(".env"),
        format!("BASE={base}\nPGPASSWORD='only for $this test'\nVERSION={version}\n"),
    )
    .unwrap();
    // As on a host with no builder, so that the cluster builds.
    output(cluster.hearth_command("compose up -d").current_dir(project).env("PATH", project))
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn from_a_compose_file_through_https_migrations_load_a_backup_and_the_loss_of_the_host() {
    isolated(|| {
        let registry = Registry::start(None);
        let base = registry.push_built("software");
        let bucket = Bucket::start("127.0.0.1");
        let pebble = Pebble::start("127.0.0.1", "127.0.0.1", YEAR_SECONDS);
        let flags = format!("--vmm none --gateway-tls 127.0.0.1:7444 {}", pebble.flags());
        let mut cluster = Cluster::new(Store::Embedded, 7443, &format!("up --name first {flags}"));
        cluster.start_with(|command| _ = bucket.for_blobs(command));
        let key = scratch("safe").join("secrets.key");
        fs::copy(cluster.data.join("pki/secrets.key"), &key).unwrap();
        let project = scratch("project").join("shop");
        run(&["cp", "-r", "tests/e2e/production/shop", &project.display().to_string()]);

        release(&cluster, &project, &base, "one").unwrap();
        let orders = format!("--cacert {} https://shop.test:7444/orders", pebble.root().display());
        until("it is served over HTTPS", || curl(&orders), |count| count == "0");
        assert_says(&curl("http://shop.test:7080/orders"), &["served over HTTPS"]);

        // A migration with a slip in it, and then a good one.
        let steady = Load::start(2, &format!("-d item=1 {orders}"));
        assert_says(&release(&cluster, &project, &base, "select").unwrap_err(), &["migrate", "syntax error"]);
        assert_eq!(curl(&format!("-d item=1 {orders}")), "one https\n");
        release(&cluster, &project, &base, "two").unwrap();

        let mut by_requests = autoscaler("apps/v1", "Deployment", "web", 1);
        by_requests["metadata"]["namespace"] = "shop".into();
        cluster.apply(by_requests);
        let burst = Load::start(8, &format!("-d item=1 {orders}?sleep=0.5"));
        let ready = || cluster.kubectl("get deployment web -n shop -o jsonpath={.status.readyReplicas}");
        until("it has grown", ready, |count| count == "2");
        let in_burst = burst.stop();
        assert_eq!(Vec::from_iter(in_burst.keys()), ["two"]);

        cluster.hearth("volume backup pvc/rows -n shop");
        let steadily = steady.stop();
        assert_eq!(Vec::from_iter(steadily.keys()), ["one", "two"]);
        let taken = 1 + steadily.values().chain(in_burst.values()).sum::<usize>();
        assert_eq!(curl(&orders), taken.to_string());
        cluster.hearth("volume backup pvc/rows -n shop");

        cluster.down();
        run(&["rm", "-rf", &cluster.data.display().to_string()]);
        let mut recover = cluster.hearth_command(&format!("up --detach --name second {flags} --recover"));
        output(bucket.for_blobs(recover.arg(&key))).unwrap();
        // The first answer that is a number must have every order.
        let count = until("it is back", || curl(&orders), |answer| answer.parse::<usize>().is_ok());
        assert_eq!(count, taken.to_string());
        assert_eq!(curl(&format!("-d item=1 {orders}")), "two https\n");
        assert_eq!(pebble.server.log().matches("Issued certificate").count(), 1);
    });
}
