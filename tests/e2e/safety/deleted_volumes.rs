//! Deleting a Volume can be undone.

use hearth_testbed::{isolated, output};
use serde_json::json;

use super::disks::on_small_disk;
use super::{hearth_as, with_volume};
use crate::deploy::assert_says;
use crate::harness::{Cluster, Store, object, until};

crate::on_both_stores!(a_volume_comes_back_with_its_data_until_that_is_erased);

const DELETED: &str = "/apis/hearth.dev/v1/namespaces/default/deletedvolumes";

fn folders(cluster: &Cluster) -> usize {
    std::fs::read_dir(cluster.data.join("node/volumes")).unwrap().count()
}

/// Makes the Volume `data` in a namespace, and runs `script` on it.
fn create_with(cluster: &Cluster, namespace: &str, script: &str) {
    let mut volume = object("Volume", "data", json!({"size": "200Mi"}));
    volume["metadata"]["namespace"] = json!(namespace);
    cluster.apply(volume);
    use_it(cluster, namespace, script);
}

fn use_it(cluster: &Cluster, namespace: &str, script: &str) -> String {
    let log = cluster.run(&format!("{namespace}/user"), with_volume(script));
    cluster.hearth(&format!("delete machine user -n {namespace}"));
    log
}

fn a_volume_comes_back_with_its_data_until_that_is_erased(store: Store) {
    let mut cluster = Cluster::up(store);
    create_with(&cluster, "default", "echo first >/data/note");
    cluster.kubectl("delete volume data");
    assert_eq!(cluster.kubectl("get volumes -o name"), "");
    cluster.kill();
    cluster.start();

    // As `helm install` after `helm uninstall`: the new one starts empty, and the old data is still there.
    create_with(&cluster, "default", "test ! -e /data/note && echo second >/data/note");
    assert_says(&cluster.try_hearth("volume restore data").unwrap_err(), &["there is another Volume data"]);
    let first = cluster.api().items(DELETED)[0]["metadata"]["name"].as_str().unwrap().to_owned();
    cluster.kubectl("delete volume data");
    assert_eq!(cluster.hearth("volume deleted").matches("\ndata ").count(), 2);
    assert_says(&cluster.try_hearth("volume restore data").unwrap_err(), &["several", &first]);
    cluster.hearth(&format!("volume restore {first}"));
    assert_eq!(use_it(&cluster, "default", "cat /data/note"), "first\n");

    cluster.hearth("volume restore data --as other");
    cluster.kubectl("delete volume other");
    assert_eq!(folders(&cluster), 2);
    cluster.hearth("volume erase other");
    assert_eq!(folders(&cluster), 1);
    assert_says(&cluster.try_hearth("volume restore other").unwrap_err(), &["no deleted Volume other"]);

    cluster.kubectl("delete volume data");
    let deleted = cluster.api().get(&format!("{DELETED}/{first}"));
    let time =
        |time: &serde_json::Value| time.as_str().unwrap().parse::<k8s_openapi::jiff::Timestamp>().unwrap();
    let kept =
        time(&deleted["spec"]["expiresAt"]).duration_since(time(&deleted["metadata"]["creationTimestamp"]));
    assert_eq!(kept.as_hours(), 7 * 24);
    cluster.api().write(
        "PATCH",
        &format!("{DELETED}/{first}"),
        json!({"spec": {"expiresAt": "2020-01-01T00:00:00Z"}}),
    );
    until("it is erased", || folders(&cluster) + cluster.api().items(DELETED).len(), |left| *left == 0);
}

#[test]
fn the_data_outlasts_its_namespace_and_is_not_for_the_next_owner_of_that_name() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.create_namespace("shop");
        create_with(&cluster, "shop", "echo orders >/data/note");
        cluster.kubectl("delete namespace shop");
        let next_owner = cluster.create_tenant("shop");
        for verb in ["restore", "erase"] {
            let refusal = output(&mut hearth_as(&next_owner, &format!("volume {verb} data"))).unwrap_err();
            assert_says(&refusal, &["an earlier namespace of this name"]);
        }
        cluster.hearth("volume restore data -n shop");
        assert_eq!(use_it(&cluster, "shop", "cat /data/note"), "orders\n");
        for command in
            ["delete volume data", "volume restore data", "delete volume data", "volume erase data"]
        {
            output(&mut hearth_as(&next_owner, command)).unwrap();
        }
        assert_eq!(folders(&cluster), 0);
    });
}

#[test]
fn under_disk_pressure_the_oldest_goes_early_with_an_event() {
    isolated(|| {
        let (disk, cluster) = on_small_disk("400M", "--disk 100Gi");
        create_with(&cluster, "default", "head -c 150M /dev/zero >/data/old");
        cluster.kubectl("delete volume data");
        cluster.create_namespace("shop");
        create_with(&cluster, "shop", "echo newer >/data/note");
        cluster.kubectl("delete volume data -n shop");
        let free = hearth_disk::Space::of(&disk.0).unwrap().free_bytes;
        cluster.on_host(&format!("fallocate -l {} '{}/ballast'", free - (12 << 20), disk.0.display()));
        let events = || cluster.kubectl("get events");
        assert_says(&until("it says so", events, |events| events.contains("ErasedEarly")), &["default/data"]);
        until("there is room", || cluster.kubectl("get hosts"), |hosts| !hosts.contains("DiskPressure"));
        until("it is erased", || folders(&cluster), |left| *left == 1);
        cluster.hearth("volume restore data -n shop");
        assert_eq!(use_it(&cluster, "shop", "cat /data/note"), "newer\n");
    });
}
