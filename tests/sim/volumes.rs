//! Backups and transfers of Volumes, each under a crash after any write. No simulated host has data, so no copy succeeds.

use hearth_types::transfer::{Request, Source};
use serde_json::json;

use crate::sim::{Sim, survives_any_crash};

const DATABASE: &str = "
apiVersion: hearth.dev/v1
kind: Volume
metadata: {name: data}
spec: {size: 1Gi}
---
apiVersion: hearth.dev/v1
kind: App
metadata: {name: db}
spec: {template: {image: host, command: [serve], volumes: [{name: data, path: /data}]}}
";

async fn start_database(sim: &mut Sim) {
    sim.add_host("a").await;
    sim.apply(DATABASE).await;
    let made = kube::api::Patch::Merge(json!({"status": {"used": "1Mi"}}));
    let volumes = sim.admin.api::<hearth_types::Volume>("default");
    volumes.patch_status("data", &Default::default(), &made).await.unwrap();
}

#[test]
fn a_transfer_stops_the_replica_once_and_keeps_the_old_data() {
    let end = survives_any_crash(&["transfer"], async |sim| {
        start_database(sim).await;
        let old = sim.get("volume/data").await["metadata"]["uid"].take();
        let request = Request { source: Source::Empty, replace: true, ..Default::default() };
        sim.admin.volume("default", "data").transfer(&request).await.unwrap();
        sim.settle().await;
        assert_ne!(sim.get("volume/data").await["metadata"]["uid"], old);
        assert!(sim.has(&format!("deletedvolume/{}", old.as_str().unwrap())).await);
        sim.delete(&format!("deletedvolume/{}", old.as_str().unwrap()), Default::default()).await;
        let gone = kube::api::Patch::Merge(json!({"metadata": {"finalizers": null}}));
        let deleted = sim.admin.api::<hearth_types::DeletedVolume>("default");
        deleted.patch(old.as_str().unwrap(), &Default::default(), &gone).await.unwrap();
    });
    assert_eq!(end.reason("Volume/data"), "InUse");
    assert_eq!(end.phases("Machine"), ["Running"]);
    assert_eq!(end.started, 2);
}

#[test]
fn a_backup_that_fails_is_noted_and_tried_again_later() {
    survives_any_crash(&["backups"], async |sim| {
        start_database(sim).await;
        sim.apply(&DATABASE.replace("{size: 1Gi}", "{size: 1Gi, backup: {schedule: '1 0 * * *'}}")).await;
        tokio::time::sleep(std::time::Duration::from_secs(60)).await;
        sim.settle().await;
        let backup = sim.get("volume/data").await["status"]["backup"].take();
        assert!(backup["error"].as_str().unwrap().contains("cannot reach the Host a"), "{backup}");
        let time =
            |field: &str| backup[field].as_str().unwrap().parse::<k8s_openapi::jiff::Timestamp>().unwrap();
        assert_eq!(time("nextAt").duration_since(time("lastFailedAt")).as_secs(), 600);
        assert!(backup["lastSucceededAt"].is_null());
    });
}
