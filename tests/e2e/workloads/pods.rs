//! What a Pod's spec promises.

use hearth_testbed::isolated;
use serde_json::json;

use super::{idle, pod, server, shell};
use crate::deploy::assert_says;
use crate::harness::{Cluster, Store, until};

#[test]
fn containers_start_in_order_and_share_the_network_and_volumes() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let mut first = shell("first", "echo first >> /work/order");
        let mut sidecar = server("side");
        sidecar["restartPolicy"] = "Always".into();
        sidecar["startupProbe"] =
            json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1, "failureThreshold": 60});
        let mut second = shell("second", "curl -s 127.0.0.1:8080 >> /work/order");
        let mut main = shell("main", "cat /work/order; echo -n done > /dev/termination-log");
        for container in [&mut first, &mut second, &mut main] {
            container["volumeMounts"] = json!([{"name": "work", "mountPath": "/work"}]);
        }
        cluster.apply(pod(
            "ordered",
            json!({
                "restartPolicy": "Never",
                "initContainers": [first, sidecar, second],
                "containers": [main],
                "volumes": [{"name": "work", "emptyDir": {}}],
            }),
        ));
        cluster.wait_for_field("pod ordered", ".status.phase", "Succeeded");
        assert_eq!(cluster.kubectl("logs ordered -c main").trim_end(), "first\nordered side");
        assert_eq!(
            cluster.field("pod ordered", ".status.containerStatuses[0].state.terminated.message"),
            "done"
        );
        assert_says(&cluster.kubectl("get pods"), &["Completed"]);
        cluster.kubectl("delete pod ordered");
        until("all of it goes", || cluster.kubectl("get pods,placements -o name"), String::is_empty);
    });
}

#[test]
fn configuration_arrives_as_variables_and_as_files_that_are_kept_current() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.kubectl("create configmap settings --from-literal=colour=red");
        cluster.kubectl("create secret generic login --from-literal=password=sesame");
        let mut spec = idle();
        spec["securityContext"] = json!({"runAsUser": 1001, "runAsGroup": 1002, "fsGroup": 2000});
        spec["volumes"] = json!([
            {"name": "settings", "configMap": {"name": "settings"}},
            {"name": "login", "secret": {"secretName": "login", "defaultMode": 0o400, "items": [{"key": "password", "path": "in/word"}]}},
            {"name": "own", "downwardAPI": {"items": [{"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}]}},
            {"name": "work", "emptyDir": {}},
        ]);
        let container = &mut spec["containers"][0];
        container["securityContext"] =
            json!({"readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}});
        container["resources"] = json!({"limits": {"memory": "64Mi"}});
        container["envFrom"] = json!([{"configMapRef": {"name": "settings"}, "prefix": "MY_"}]);
        container["env"] = json!([
            {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
            {"name": "LIMIT", "valueFrom": {"resourceFieldRef": {"resource": "limits.memory", "divisor": "1Mi"}}},
            {"name": "BOTH", "value": "$(POD)-$(MY_colour)-$(ABSENT)"},
        ]);
        container["volumeMounts"] = json!([
            {"name": "settings", "mountPath": "/settings"},
            {"name": "settings", "mountPath": "/etc/colour", "subPath": "colour"},
            {"name": "login", "mountPath": "/login"},
            {"name": "own", "mountPath": "/own"},
            {"name": "work", "mountPath": "/work"},
        ]);
        cluster.apply(pod("configured", spec));
        cluster.wait_for_pod("configured");
        let inside = |script| cluster.in_pod("configured", script);
        assert_eq!(inside("echo $BOTH $LIMIT"), "configured-red-$(ABSENT) 64\n");
        assert_eq!(inside("cat /settings/colour /etc/colour /login/in/word"), "redredsesame");
        assert_eq!(inside("cat /own/labels").trim_end(), "app=\"configured\"");
        assert_eq!(inside("touch /work/new; stat -c %u:%g /work/new; id -G"), "1001:2000\n1002 2000\n");
        for path in ["/tmp/new", "/settings/new"] {
            assert_says(
                &cluster.try_in_pod("configured", &format!("touch {path}")).unwrap_err(),
                &["Read-only"],
            );
        }
        cluster.kubectl(r#"patch configmap settings -p {"data":{"colour":"blue"}}"#);
        until(
            "the file follows",
            || cluster.try_in_pod("configured", "cat /settings/colour"),
            |colour| colour.as_deref() == Ok("blue"),
        )
        .unwrap();
    });
}

#[test]
fn probes_restart_a_container_and_make_it_unready_and_hooks_run() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let mut container = server("one");
        container["livenessProbe"] = json!({"exec": {"command": ["test", "!", "-e", "/tmp/dead"]}, "periodSeconds": 1, "timeoutSeconds": 20, "failureThreshold": 1});
        container["volumeMounts"] = json!([{"name": "work", "mountPath": "/work"}]);
        container["lifecycle"] = json!({
            "postStart": {"exec": {"command": ["sh", "-c", "echo started >> /work/hooks"]}},
            "preStop": {"exec": {"command": ["sh", "-c", "echo stopping >> /work/hooks"]}},
        });
        cluster.apply(pod(
            "probed",
            json!({"containers": [container], "volumes": [{"name": "work", "emptyDir": {}}]}),
        ));
        cluster.wait_for_pod("probed");
        cluster.in_pod("probed", "touch /tmp/unready");
        cluster.wait_for_field("pod probed", ".status.containerStatuses[0].ready", "false");
        let _ = cluster.try_in_pod("probed", "touch /tmp/dead");
        cluster.wait_for_field("pod probed", ".status.containerStatuses[0].restartCount", "1");
        cluster.wait_for_pod("probed");
        assert_eq!(cluster.in_pod("probed", "cat /work/hooks"), "started\nstopping\nstarted\n");
        assert_says(&cluster.kubectl("logs probed --previous"), &["GET /"]);
        until(
            "it has Events",
            || cluster.kubectl("describe pod probed"),
            |text| text.contains("Liveness probe failed"),
        );
    });
}

#[test]
fn a_pod_outlives_the_agent_and_one_that_has_ended_does_not_run_again() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Embedded);
        cluster.apply(pod("lasting", idle()));
        cluster.apply(pod(
            "failing",
            json!({"restartPolicy": "Never", "containers": [shell("main", "echo ran; exit 3")]}),
        ));
        cluster.wait_for_pod("lasting");
        cluster.wait_for_field("pod failing", ".status.phase", "Failed");
        cluster.in_pod("lasting", "echo kept > /tmp/mark");
        cluster.kill();
        cluster.start();
        until(
            "it is adopted",
            || cluster.try_in_pod("lasting", "cat /tmp/mark"),
            |mark| mark.as_deref() == Ok("kept\n"),
        )
        .unwrap();
        assert_eq!(cluster.field("pod lasting", ".status.containerStatuses[0].restartCount"), "0");
        assert_eq!(
            cluster.field("pod failing", ".status.containerStatuses[0].state.terminated.exitCode"),
            "3"
        );
        assert_eq!(cluster.kubectl("logs failing"), "ran\n");
    });
}

#[test]
fn a_pod_calls_the_api_as_its_account_until_it_is_gone() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.kubectl("create role reader --verb=list --resource=configmaps");
        cluster.kubectl("create rolebinding reader --role=reader --serviceaccount=default:default");
        cluster.apply(pod("operator", idle()));
        cluster.wait_for_pod("operator");
        let status_of = |host: &str, plural: &str| {
            let script = format!(
                r#"cd /var/run/secrets/kubernetes.io/serviceaccount
            curl -sS --max-time 30 -o /dev/null -w '%{{http_code}}' --cacert ca.crt -H "Authorization: Bearer $(cat token)" \
                https://{host}/api/v1/namespaces/$(cat namespace)/{plural}"#
            );
            cluster.in_pod("operator", &script)
        };
        assert_eq!(status_of("$KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT", "configmaps"), "200");
        assert_eq!(status_of("kubernetes.default.svc", "secrets"), "403");

        let token = cluster.in_pod("operator", "cat /var/run/secrets/kubernetes.io/serviceaccount/token");
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}});
        let user = || {
            let answer = cluster.api().write("POST", "/apis/authentication.k8s.io/v1/tokenreviews", &review);
            answer["status"]["user"]["username"].clone()
        };
        assert_eq!(user(), "system:serviceaccount:default:default");
        cluster.kubectl("delete pod operator");
        until("its token is void", user, |user| user.is_null());
    });
}

#[test]
fn a_field_whose_promise_cannot_be_kept_is_refused_by_its_path() {
    isolated(|| {
        let cluster = Cluster::server(Store::Embedded);
        let cases = [
            ("hostNetwork", json!(true), "spec.hostNetwork"),
            ("volumes", json!([{"name": "root", "hostPath": {"path": "/"}}]), "spec.volumes[0].hostPath"),
            ("runtimeClassName", json!("gvisor"), "spec.runtimeClassName"),
            (
                "containers",
                json!([{"name": "a", "image": "host", "securityContext": {"privileged": true}}]),
                "spec.containers[0].securityContext.privileged",
            ),
        ];
        for (field, value, path) in cases {
            let mut spec = idle();
            spec[field] = value;
            assert_says(&cluster.try_apply(pod("refused", spec)).unwrap_err(), &[path]);
        }
        let mut harmless = idle();
        harmless["hostNetwork"] = false.into();
        cluster.apply(pod("accepted", harmless));
    });
}

#[test]
fn a_machine_and_a_pod_never_share_a_name() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.create_machine("machine", json!({"command": ["sleep", "999"]}));
        cluster.apply(pod("pod", idle()));
        assert_says(&cluster.try_kubectl("run machine --image host").unwrap_err(), &["already exists"]);
        let machine = crate::harness::object("Machine", "pod", json!({"image": "host", "command": ["true"]}));
        assert_says(&cluster.try_apply(machine).unwrap_err(), &["already exists"]);
        assert_eq!(cluster.kubectl("get pods -o name"), "pod/machine\npod/pod\n");
        cluster.kubectl("delete all --all");
        until(
            "only the API's Service comes back",
            || cluster.kubectl("get all -o name"),
            |all| all == "service/kubernetes\n",
        );
    });
}
