//! Operators that were written for Kubernetes, run from outside the cluster.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use hearth_testbed::{Daemon, isolated};
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Patch, PatchParams};
use kube::config::Kubeconfig;
use kube::runtime::Controller;
use kube::runtime::controller::Action;
use kube::runtime::finalizer::{Event, finalizer};
use kube::runtime::wait::{await_condition, conditions};
use kube::{Api, Client, CustomResource, CustomResourceExt, Resource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::reference::WIDGETS;
use crate::harness::{Cluster, Store, until};

const PATH: &str = "/apis/example.test/v1/namespaces/default/widgets";
const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

/// What both operators do.
fn follows_a_widget(cluster: &Cluster) {
    let api = cluster.api();
    let one = format!("{PATH}/one");
    until("the kind is served", || api.send("GET", PATH, "").0, |code| *code == 200);
    api.write("POST", PATH, json!({"metadata": {"name": "one"}, "spec": {"color": "red"}}));
    until(
        "it has a ConfigMap",
        || api.get(&format!("{CONFIG_MAPS}/one")),
        |found| found["data"]["color"] == "red",
    );
    api.write("PATCH", &one, json!({"spec": {"color": "blue"}}));
    let widget = until("its status follows", || api.get(&one), |widget| widget["status"]["color"] == "blue");
    assert!(widget["metadata"]["finalizers"][0].is_string());
    cluster.kubectl("delete widget one");
    until("its ConfigMap has gone with it", || api.items(CONFIG_MAPS), Vec::is_empty);
}

#[test]
fn an_operator_written_with_kopf_runs_unchanged() {
    isolated(|| {
        let cluster = Cluster::server(Store::Embedded);
        cluster.kubectl(&format!("apply -f {WIDGETS}"));
        let mut kopf = Command::new(std::env::var_os("HEARTH_TEST_KOPF").expect("hack/test installs kopf"));
        kopf.args(["run", "--all-namespaces", "tests/e2e/kubernetes/kopf_operator.py"]);
        let _operator =
            Daemon::spawn(kopf.env("KUBECONFIG", cluster.kubeconfig()).env("PYTHONDONTWRITEBYTECODE", "1"));
        follows_a_widget(&cluster);
    });
}

#[derive(CustomResource, Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(group = "example.test", version = "v1", kind = "Widget", namespaced, status = "WidgetStatus")]
struct WidgetSpec {
    color: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
struct WidgetStatus {
    color: Option<String>,
}

async fn paint(client: &Client, widget: &Widget) -> kube::Result<()> {
    let name = widget.name_any();
    let params = PatchParams::apply("painter");
    let metadata = json!({"name": name, "ownerReferences": [widget.controller_owner_ref(&())]});
    let config_map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"color": widget.spec.color}});
    Api::<ConfigMap>::default_namespaced(client.clone())
        .patch(&name, &params, &Patch::Apply(config_map))
        .await?;
    let status =
        json!({"apiVersion": "example.test/v1", "kind": "Widget", "status": {"color": widget.spec.color}});
    Api::<Widget>::default_namespaced(client.clone())
        .patch_status(&name, &params, &Patch::Apply(status))
        .await
        .map(drop)
}

async fn operate(client: Client) {
    let definitions = Api::<CustomResourceDefinition>::all(client.clone());
    definitions
        .patch(Widget::crd_name(), &PatchParams::apply("painter"), &Patch::Apply(Widget::crd()))
        .await
        .unwrap();
    await_condition(definitions, Widget::crd_name(), conditions::is_crd_established()).await.unwrap();
    let reconcile = |widget: Arc<Widget>, client: Arc<Client>| async move {
        let widgets = Api::<Widget>::default_namespaced((*client).clone());
        finalizer(&widgets, "example.test/painter", widget, async |event| match event {
            Event::Apply(widget) => paint(&client, &widget).await.map(|()| Action::await_change()),
            Event::Cleanup(_) => Ok(Action::await_change()),
        })
        .await
    };
    Controller::new(Api::<Widget>::all(client.clone()), Default::default())
        .owns(Api::<ConfigMap>::all(client.clone()), Default::default())
        .run(reconcile, |_, _, _| Action::requeue(Duration::from_millis(200)), Arc::new(client))
        .for_each(|_| async {})
        .await;
}

#[test]
fn an_operator_written_with_kube_rs_runs_unchanged() {
    isolated(|| {
        let cluster = Cluster::server(Store::Embedded);
        let kubeconfig = Kubeconfig::read_from(cluster.kubeconfig()).unwrap();
        let runtime = tokio::runtime::Runtime::new().unwrap();
        runtime.spawn(async {
            let config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
            operate(Client::try_from(config).unwrap()).await;
        });
        follows_a_widget(&cluster);
    });
}
