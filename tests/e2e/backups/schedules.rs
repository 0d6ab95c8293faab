//! Backups by a schedule, and who may have them.

use std::process::Command;

use hearth_testbed::{isolated, output, run, scratch};
use serde_json::json;

use super::{COUNTER, claim_with_pods};
use crate::deploy::assert_says;
use crate::harness::{Cluster, Store, until};

#[test]
fn a_claim_of_two_pods_is_backed_up_at_one_moment_and_a_failure_keeps_the_last_good_one() {
    isolated(|| {
        let cluster = Cluster::up_with(Store::Embedded, "--keep-blobs 1s --keep-logs 1s");
        let typo = claim_with_pods(json!({"hearth.dev/backup-keep": "7"}), 0, "");
        assert_says(&cluster.try_apply(typo).unwrap_err(), &["hearth.dev/backup-keep", "must look like"]);
        let annotations = json!({
            "hearth.dev/backup-schedule": "*/2 * * * * *",
            "hearth.dev/backup-keep": "last=2",
            "hearth.dev/backup-before": "cd /data; test ! -e broken || { echo cannot dump; exit 3; }; echo >>dumps",
        });
        cluster.apply(claim_with_pods(annotations, 2, COUNTER));
        cluster.kubectl("rollout status deployment/files --timeout 60s");
        until("three have begun", || cluster.in_files("cat /data/dumps"), |dumps| dumps.len() > 3);

        cluster.in_files("touch /data/broken");
        let status = || cluster.volume_status("pvc-files")["backup"].take();
        let failed = until("one fails", status, |backup| backup["error"].is_string());
        assert!(
            ["lastSucceededAt", "lastFailedAt", "nextAt"].iter().all(|time| failed[time].is_string()),
            "{failed}"
        );
        until(
            "an Event says so",
            || cluster.kubectl("get events"),
            |events| events.contains("exited with 3: cannot dump"),
        );
        cluster.kubectl("annotate pvc files hearth.dev/backup-schedule- hearth.dev/backup-keep- hearth.dev/backup-before-");
        until("none is due", status, |backup| backup["nextAt"].is_null());

        let kept = cluster.backups("pvc/files");
        assert_eq!(kept.len(), 2);
        let folder = scratch("archives").display().to_string();
        for backup in kept {
            cluster.hearth(&format!(
                "volume export pvc/files {folder}/tar --backup {}",
                backup["id"].as_str().unwrap()
            ));
            let script = "cd $0; tar -xf tar; echo $(($(stat -c %s first) - $(stat -c %s second)))";
            // Each of the two Pods may be between its two writes.
            assert!(["0\n", "1\n", "2\n"].contains(&run(&["sh", "-ec", script, &folder]).as_str()));
        }
        assert_eq!(
            cluster.kubectl("get pods -o jsonpath={.items[*].status.containerStatuses[0].restartCount}"),
            "0 0"
        );
        cluster.hearth("volume forget pvc/files --all");
        assert_eq!(cluster.backups("pvc/files").len(), 0);
    });
}

#[test]
fn a_tenant_has_the_backups_of_its_own_namespace_alone() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let file = scratch("archives").join("tar").display().to_string();
        run(&["tar", "-cf", &file, "-C", "manifests", "hello.yaml"]);
        cluster.kubectl("create namespace shop");
        cluster.hearth(&format!("volume import -n shop data {file} --size 16Mi"));
        cluster.hearth("volume backup -n shop data");
        let first = cluster.kubectl("get namespace shop -o jsonpath={.metadata.uid}");
        cluster.kubectl("delete namespace shop");
        cluster.kubectl("create namespace shop");
        cluster.kubectl("create rolebinding ada -n shop --clusterrole edit --user ada");
        cluster.kubectl("create role volumes -n shop --verb create --resource volumes");
        cluster.kubectl("create rolebinding bob -n shop --role volumes --user bob");

        let ada = cluster.kubeconfig_of("ada");
        let as_ada = |arguments: &str| output(cluster.hearth_command(arguments).env("KUBECONFIG", &ada));
        assert_says(&as_ada("volume backups -n shop data").unwrap(), &["has no backups"]);
        for refused in [
            "volume backups -n default data".into(),
            format!("volume backups -n shop data --namespace-uid {first}"),
            format!("volume forget -n shop data --all --namespace-uid {first}"),
        ] {
            assert_says(&as_ada(&refused).unwrap_err(), &["cannot", "volumes/backups"]);
        }
        let volume = |spec| crate::harness::object("Volume", "data", spec).to_string();
        let kubectl = |user: &str, arguments: &str, body: String| {
            let mut command: Command =
                cluster.kubectl_command(&format!("--as {user} -n shop {arguments} -f"));
            output(command.arg(cluster.file(body)))
        };
        let with_command = volume(json!({"size": "16Mi", "backup": {"before": ["id"]}}));
        assert_says(&kubectl("bob", "create", with_command.clone()).unwrap_err(), &["machines/exec"]);
        kubectl("ada", "create", with_command).unwrap();
        let theft = json!({"id": "latest", "namespaceUid": first}).to_string();
        let path = "create --raw /apis/hearth.dev/v1/namespaces/shop/volumes/data/transfer";
        assert_says(&kubectl("ada", path, theft).unwrap_err(), &["volumes/data", "cluster scope"]);

        cluster.hearth(&format!("volume restore -n shop data --backup latest --namespace-uid {first}"));
        as_ada(&format!("volume export -n shop data {file}")).unwrap();
        assert_eq!(run(&["tar", "-tf", &file]), ".\nhello.yaml\n");
    });
}
