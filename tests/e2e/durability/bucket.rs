//! A bucket that also holds other people's files.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use hearth_testbed::{isolated, output, run, scratch};
use serde_json::json;

use crate::deploy::assert_says;
use crate::fleet::services::{Bucket, SECRET};
use crate::harness::{Cluster, Store, until};

const FOREIGN: [&str; 3] =
    ["postgres/snapshots/2026-12-01.dump", "website/content/index.html", "nginx/logs/access.log"];

/// A request to the bucket, signed by curl.
fn s3(bucket: &Bucket, method: &str, path: &str, body: &str) -> Result<String, String> {
    let mut curl = Command::new("curl");
    curl.args(["-fsS", "--aws-sigv4", "aws:amz:us-east-1:s3", "--user", &format!("hearth:{SECRET}")]);
    curl.args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-X", method]);
    if method == "PUT" {
        curl.args(["--data-binary", body]);
    }
    output(curl.arg(format!("{}/blobs{path}", bucket.endpoint)))
}

#[test]
fn only_an_empty_place_is_claimed_and_files_that_others_put_there_later_are_left_alone() {
    isolated(|| {
        let bucket = Bucket::start("127.0.0.1");
        let put_all = |text| {
            FOREIGN.iter().for_each(|key| drop(s3(&bucket, "PUT", &format!("/fleet/{key}"), text).unwrap()))
        };
        put_all("theirs");
        let mut cluster =
            Cluster::new(Store::Embedded, 7443, "up --name host-1 --vmm none --keep-blobs 1s --keep-logs 1s");
        let mut refused = cluster.hearth_command("up --detach --vmm none");
        assert_says(&output(bucket.for_blobs(&mut refused)).unwrap_err(), &["s3://blobs/fleet is not empty"]);
        for key in FOREIGN.iter() {
            s3(&bucket, "DELETE", &format!("/fleet/{key}"), "").unwrap();
        }

        // With nothing in the environment, as AWS's own programs are set up.
        let home = scratch("home");
        fs::create_dir(home.join(".aws")).unwrap();
        fs::write(
            home.join(".aws/credentials"),
            format!("[shop]\r\naws_access_key_id = hearth\r\naws_secret_access_key = {SECRET}\r\n"),
        )
        .unwrap();
        fs::write(
            home.join(".aws/config"),
            format!("[profile shop]\nregion = us-east-1\nendpoint_url = {}\n", bucket.endpoint),
        )
        .unwrap();
        cluster.start_with(|command| {
            bucket.for_blobs(command).env("HOME", &home).env("AWS_PROFILE", "shop");
            // Should the files not be read, it must not look for credentials anywhere else.
            command.env("AWS_METADATA_ENDPOINT", "http://127.0.0.1:1");
            for name in ["AWS_ENDPOINT", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"] {
                command.env_remove(name);
            }
        });
        put_all("theirs");
        let listing = || s3(&bucket, "GET", "?list-type=2", "").unwrap();
        cluster.create_sandbox("box", json!({}));
        cluster.hearth("snapshot box --name saved");
        cluster.shell("job", "echo shipped");
        cluster.kubectl("delete machine/job snapshot/saved");
        let is_swept = |keys: &String| !keys.contains("/logs/job/") && !keys.contains("default/snapshots");
        until("its own are swept", listing, is_swept);
        for key in FOREIGN {
            assert_eq!(s3(&bucket, "GET", &format!("/fleet/{key}"), "").unwrap(), "theirs");
        }
        let backup = home.join("backup").display().to_string();
        cluster.hearth(&format!("backup {backup}"));
        assert!(!run(&["tar", "--zstd", "-tf", &backup]).contains("postgres"));

        // An upload over HTTP/2 that its client gives up.
        let digest = "ab".repeat(32);
        let mut curl = cluster
            .api()
            .curl("PUT", &format!("/apis/hearth.dev/v1/namespaces/default/images/a/blobs/sha256:{digest}"));
        let mut curl = curl.args(["--http2", "-T", "-"]).stdin(Stdio::piped()).spawn().unwrap();
        curl.stdin.as_mut().unwrap().write_all(&vec![0; 6 << 20]).unwrap();
        let parts = bucket.folder.join("../../.minio.sys/multipart");
        // It fails if a folder goes while it walks.
        let uploads = || output(Command::new("find").arg(&parts).args(["-name", "xl.meta"]));
        until("it has begun", uploads, |found| found.as_ref().is_ok_and(|found| !found.is_empty())).unwrap();
        curl.kill().and_then(|()| curl.wait()).unwrap();
        until("its parts are gone", uploads, |found| found.as_ref().is_ok_and(String::is_empty)).unwrap();
    });
}
