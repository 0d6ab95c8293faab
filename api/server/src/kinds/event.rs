//! An Event.

use hearth_types::name;
use hearth_types::name::Verdict;
use hearth_types::validation::Problems;
use k8s_openapi::api::core::v1::Event;

use crate::admission::Admit;
use crate::auth::roles::{READ, WRITE};
use crate::cache::State;
use crate::error::Result;
use crate::guards::nodes;
use crate::registry::{Audited, Column, NodeRequest, NodeVerdict, Resource, Rights, Strategy, Write};
use crate::schema::Marker;
use crate::verb::Verb;

const SELECTABLE: [&str; 10] = [
    "involvedObject.apiVersion",
    "involvedObject.fieldPath",
    "involvedObject.kind",
    "involvedObject.name",
    "involvedObject.namespace",
    "involvedObject.resourceVersion",
    "involvedObject.uid",
    "reason",
    "reportingComponent",
    "type",
];

pub fn resource() -> Resource {
    Resource {
        short_names: vec!["ev".into()],
        selectable: SELECTABLE.map(String::from).into(),
        columns: columns(),
        markers: &[(".involvedObject", Marker::Atomic), (".related", Marker::Atomic)],
        audited: Audited::ChangesOfUsers,
        rights: Rights { view: &[(READ, "events")], edit: &[(WRITE, "events")], admin: &[] },
        strategy: Box::new(EventStrategy),
        ..Resource::kubernetes::<Event>()
    }
}

fn columns() -> Vec<Column> {
    vec![
        Column::computed("Last Seen", "date", |event| {
            let times =
                [&event["lastTimestamp"], &event["eventTime"], &event["metadata"]["creationTimestamp"]];
            times.into_iter().find(|time| !time.is_null()).cloned().unwrap_or_default()
        }),
        Column::path("Type", "string", ".type"),
        Column::path("Reason", "string", ".reason"),
        Column::computed("Object", "string", |event| {
            let part = |field: &str| event["involvedObject"][field].as_str().unwrap_or_default();
            format!("{}/{}", part("kind").to_lowercase(), part("name")).into()
        }),
        Column::path("Source", "string", ".source.component").wide(),
        Column::path("Message", "string", ".message"),
        Column::path("Count", "integer", ".count").wide(),
        Column::name().wide(),
    ]
}

impl Admit for Event {
    const NAME: fn(&str) -> Verdict = name::dns_subdomain;

    fn admit(&mut self, _: Option<&Self>, problems: &mut Problems) {
        if let Some(other) = self.involved_object.namespace.as_ref().filter(|namespace| !namespace.is_empty())
            && Some(other) != self.metadata.namespace.as_ref()
        {
            problems.invalid("involvedObject.namespace", other, "must be the Event's own namespace");
        }
    }
}

struct EventStrategy;

impl Strategy for EventStrategy {
    fn authorise_node(&self, _: &State, request: &NodeRequest<'_>) -> NodeVerdict {
        NodeVerdict::only_if(matches!(request.verb, Verb::Create | Verb::Patch))
    }

    fn authorise_write(&self, _: &State, write: &Write<'_>) -> Result<(), String> {
        let Some(host) = nodes::host_of(write) else { return Ok(()) };
        if write.object["source"]["host"] != host {
            return Err(format!("an Event from this node has {host} as its source.host"));
        }
        nodes::changes_only(write, true, &["/count", "/lastTimestamp"])
    }
}
