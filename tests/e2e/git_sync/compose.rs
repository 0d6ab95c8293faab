//! A GitSync that follows a compose file.

use hearth_testbed::isolated;
use serde_json::json;

use super::repository;
use crate::compose::{SERVER, SHOP};
use crate::deploy::git::commit;
use crate::deploy::{Mirror, assert_says};
use crate::harness::{Cluster, Store, http_get, until};
use crate::network::OUTSIDE;

#[test]
fn its_services_take_turns_and_a_failed_migration_leaves_the_old_version() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let shop = SHOP.replace(
            "./server.py:/server.py:ro]\nservices",
            "./server.py:/server.py:ro, ./site:/site]\nservices",
        );
        let files = [
            ("deploy/compose.yaml", &*shop),
            ("deploy/server.py", SERVER),
            ("deploy/site/in/page", "first"),
            ("deploy/.env", "VERSION=one"),
        ];
        let folder = repository(&files);
        cluster.sync_from(&folder);
        cluster.edit_sync("shop", json!({"prune": false}));
        cluster.hearth("sync shop");
        until("its port is open", || http_get("http://127.0.0.1:8080/"), Result::is_ok).unwrap();
        let page = |path: &str| http_get(&format!("http://127.0.0.1:8080{path}")).unwrap();
        assert_eq!([page("/"), page("/site/in/page")], ["one", "first"]);
        let objects = || cluster.kubectl("get secrets,jobs -o name").lines().count();
        let count = objects();

        commit(&folder, &[("deploy/.env", "VERSION=broken"), ("deploy/site/in/page", "second")]);
        assert_says(&cluster.failed_sync(), &["held back", "migrate-", "migrating to broken"]);
        assert_eq!([page("/"), page("/site/in/page")], ["one", "first"]);

        cluster.kubectl("create secret generic variables --from-literal VERSION=two");
        cluster.edit_sync("shop", json!({"compose": {"secretRef": {"name": "variables"}}}));
        cluster.hearth("sync shop");
        until(
            "only the new version answers",
            || [page("/"), page("/site/in/page")],
            |pages| *pages == ["two", "second"],
        );
        until("the earlier versions' objects are gone", objects, |now| *now == count + 1);

        commit(
            &folder,
            &[("deploy/compose.yaml", &shop.replace("    ports:", "    privileged: true\n    ports:"))],
        );
        assert_says(&cluster.failed_sync(), &["deploy/compose.yaml:21: services.web.privileged"]);
        commit(&folder, &[("deploy/compose.yaml", &shop.replace("./site:", "../../site:"))]);
        assert_says(&cluster.failed_sync(), &["services.web.volumes", "it leads out of the repository"]);
        assert_says(
            &cluster.try_hearth("compose -p shop down -n default").unwrap_err(),
            &["kept applied by the GitSync default/shop"],
        );
        assert_eq!(page("/"), "two");
    });
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn a_services_dockerfile_is_built_from_each_commit() {
    isolated(|| {
        let mirror = Mirror::start();
        let cluster = Cluster::up_on("busybox", Store::Embedded, "--vmm none");
        let folder = mirror.folder.join("shop");
        let dockerfile = format!(
            "FROM {}\nCOPY page /site/\nCMD [\"httpd\", \"-f\", \"-p\", \"80\", \"-h\", \"/site\"]\n",
            cluster.image
        );
        let services = "services: {web: {build: web, ports: ['8080:80'], stop_grace_period: 1s}}";
        commit(
            &folder,
            &[
                ("deploy/compose.yaml", services),
                ("deploy/web/Dockerfile", &dockerfile),
                ("deploy/web/page", "one"),
            ],
        );
        cluster.sync_from(format!("http://{OUTSIDE}/shop/.git"));
        for page in ["one", "two"] {
            commit(&folder, &[("deploy/web/page", page), ("changes", page)]);
            cluster.hearth("sync shop");
            until(page, || http_get("http://127.0.0.1:8080/page"), |served| served.as_deref() == Ok(page))
                .unwrap();
        }
    });
}
