//! `hearth describe`: how an object is doing, what it is, and what has happened to it.

use anyhow::Result;
use hearth_manifests::{Kind, Kinds, LAST_APPLIED};
use hearth_types::Outcome;
use hearth_types::condition::Condition;
use hearth_types::duration::age;
use hearth_types::manifest::to_yaml;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{DynamicObject, ListParams};
use kube::{Api, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, json};

use super::connection::{Cluster, Connection};
use super::selection::{Selection, report_nothing};
use crate::output::{say, table};

#[derive(clap::Args)]
pub struct Describe {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    connection: Connection,
}

impl Describe {
    pub async fn run(self) -> Result<Value> {
        let cluster = self.connection.open().await?;
        let kinds = Kinds::discover(&cluster.client).await?;
        let targets = self.selection.targets(&cluster, &kinds)?;
        let mut described = Vec::new();
        for target in &targets {
            for object in target.fetch(&cluster).await? {
                if !described.is_empty() {
                    say("\n")?;
                }
                described.push(describe(&cluster, &target.kind, object).await?);
            }
        }
        if described.is_empty() {
            report_nothing(&targets);
        }
        Ok(json!({"items": described}))
    }
}

fn ago(time: Option<&Time>) -> Option<String> {
    time.map(|time| format!("{} ago", age(Timestamp::now().duration_since(time.0))))
}

async fn describe(cluster: &Cluster, kind: &Kind, mut object: DynamicObject) -> Result<Value> {
    let conditions = Vec::<Condition>::deserialize(&object.data["status"]["conditions"]).unwrap_or_default();
    let outcome = Outcome::of(&conditions);
    let owners: Vec<String> =
        object.owner_references().iter().map(|owner| format!("{} {}", owner.kind, owner.name)).collect();
    let facts = [
        (&*kind.resource.kind, object.metadata.name.clone()),
        ("Namespace", object.namespace()),
        ("Owner", Some(owners.join(", ")).filter(|owners| !owners.is_empty())),
        ("Created", ago(object.metadata.creation_timestamp.as_ref())),
        (
            "Deleted",
            ago(object.metadata.deletion_timestamp.as_ref())
                .map(|ago| format!("{ago}; held by {}", object.finalizers().join(", "))),
        ),
        ("State", outcome.as_ref().map(|outcome| format!("{}: {}", outcome.reason, outcome.message))),
    ];
    table(facts.into_iter().filter_map(|(name, value)| Some(vec![format!("{name}:"), value?])))?;

    // It repeats the whole manifest, a Secret's values included.
    object.annotations_mut().remove(LAST_APPLIED);
    let mut rest = object.data.as_object().cloned().unwrap_or_default();
    if let Some(status) = rest.get_mut("status").and_then(Value::as_object_mut).filter(|_| outcome.is_some())
    {
        status.retain(|field, _| field != "conditions" && field != "observedGeneration");
    }
    if kind.resource.kind == "Secret" {
        for value in
            rest.get_mut("data").and_then(Value::as_object_mut).into_iter().flat_map(|data| data.values_mut())
        {
            *value = format!("{} bytes", ByteString::deserialize(&*value).unwrap_or_default().0.len()).into();
        }
    }
    rest.extend([
        ("labels".into(), json!(object.labels())),
        ("annotations".into(), json!(object.annotations())),
    ]);
    rest.retain(|_, value| *value != json!({}));
    say(format_args!("\n{}", if rest.is_empty() { String::new() } else { to_yaml(&rest.clone().into()) }))?;
    let events = print_events(cluster, &object).await?;
    rest.extend([
        ("kind".into(), json!(kind.resource.kind)),
        ("metadata".into(), json!(object.metadata)),
        ("conditions".into(), json!(conditions)),
        ("events".into(), json!(events)),
    ]);
    Ok(rest.into())
}

async fn print_events(cluster: &Cluster, object: &DynamicObject) -> Result<Vec<Event>> {
    let about =
        ListParams::default().fields(&format!("involvedObject.uid={}", object.uid().unwrap_or_default()));
    let api: Api<Event> = object.namespace().map_or_else(
        || Api::all(cluster.client.clone()),
        |namespace| Api::namespaced(cluster.client.clone(), &namespace),
    );
    let mut events = api.list(&about).await?.items;
    events.sort_by(|a, b| a.last_timestamp.cmp(&b.last_timestamp));
    say(if events.is_empty() { "Events: none" } else { "Events:" })?;
    let row = |event: Event| {
        let repeats = event
            .count
            .filter(|count| *count > 1)
            .map(|count| format!(" ({count} times)"))
            .unwrap_or_default();
        let when = format!("  {}{repeats}", ago(event.last_timestamp.as_ref()).unwrap_or_default());
        std::iter::once(when)
            .chain([event.type_, event.reason, event.message].map(Option::unwrap_or_default))
            .collect()
    };
    table(events.iter().cloned().map(row))?;
    Ok(events)
}
