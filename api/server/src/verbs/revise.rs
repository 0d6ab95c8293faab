//! Works out the object that a write leads to: what was asked, what only the server sets, admission, and who owns what.

use hearth_types::clock;
use hearth_types::kubernetes::webhook::Operation;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

use super::options::Options;
use super::scale;
use super::write::{self, SERVER_FIELDS};
use crate::api::Api;
use crate::error::{ApiError, Result};
use crate::ownership::{self, Ownership};
use crate::registry::Write;
use crate::request::Call;
use crate::verb::Subresource;
use crate::webhooks::Review;

pub enum Wanted<'a> {
    /// The whole object.
    Object(Value),
    /// The part of it that a manager applies.
    Manifest(&'a Value),
}

pub struct Revised {
    pub object: Value,
    pub warnings: Vec<String>,
    /// False if the store already has it this way.
    pub is_change: bool,
}

/// `live` is `None` on creation.
pub fn revise(
    api: &Api,
    call: &Call,
    options: &Options,
    live: Option<&Value>,
    wanted: Wanted<'_>,
) -> Result<Revised> {
    let mut stored = live.cloned();
    let recorded = stored.as_mut().map(ownership::take).unwrap_or_default();
    let stored = stored.as_ref();
    let mut ownership = Ownership::new(&call.resource, call.subresource, stored, &recorded);
    let (mut sent, intent) = match wanted {
        Wanted::Object(mut object) => {
            ownership.accept(&ownership::take(&mut object));
            (object, None)
        }
        Wanted::Manifest(manifest) => ownership
            .merge(options.manager.as_deref().unwrap_or_default(), manifest)
            .map(|(merged, intent)| (merged, Some(intent)))?,
    };
    pin(call, &mut sent, stored)?;
    let operation = if stored.is_some() { Operation::Update } else { Operation::Create };
    let is_scale = call.subresource == Some(Subresource::Scale);
    let shown = |object: &Value| if is_scale { scale::view(&call.resource, object) } else { object.clone() };
    let mut review = Review::of(api, call, operation, || stored.map(shown), options.dry_run);
    if let Some(review) = &mut review {
        // Webhooks see the defaults, and may be what makes the object valid.
        let defaulted =
            options.admit(&call.resource, &mut sent.clone(), stored).ok().map(|(object, _)| object);
        if let Some(changed) = review.mutate(shown(defaulted.as_ref().unwrap_or(&sent)))? {
            sent = if is_scale { scale::apply(&call.resource, &changed, &sent)? } else { changed };
            pin(call, &mut sent, stored)?;
        }
    }

    let admitted = options.admit(&call.resource, &mut sent, stored);
    if let Some(intent) = intent.as_ref().filter(|_| !options.force) {
        ownership.check(intent, admitted.as_ref().map_or(&sent, |(object, _)| object))?;
    }
    let (mut object, mut warnings) = admitted?;
    authorise(api, call, stored, &object)?;
    if let Some(mut review) = review {
        review.validate(&shown(&object))?;
        warnings.extend(review.warnings);
    }
    match intent {
        Some(intent) => ownership.apply(intent, &object),
        None => ownership.update(options.manager.as_deref(), &sent, &object),
    }
    if let Some(live) = live.filter(|_| Some(&object) == stored && ownership.is_unchanged()) {
        return Ok(Revised { object: live.clone(), warnings, is_change: false });
    }
    ownership.write_to(&mut object);
    Ok(Revised { object, warnings, is_change: true })
}

/// Sets what no client chooses.
fn pin(call: &Call, object: &mut Value, stored: Option<&Value>) -> Result<()> {
    write::identify(call, object)?;
    match stored {
        Some(stored) => as_successor(call, object, stored)?,
        None => as_new(call, object),
    }
    Ok(())
}

fn authorise(api: &Api, call: &Call, stored: Option<&Value>, object: &Value) -> Result<()> {
    let write = Write {
        identity: &call.identity,
        kind: &call.resource,
        subresource: call.subresource,
        namespace: &call.namespace,
        stored,
        object,
    };
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    let verdict = call.resource.strategy.authorise_write(&api.cache.read(), &write);
    verdict.map_err(|why| ApiError::forbidden(&call.resource, name, why))
}

fn as_new(call: &Call, object: &mut Value) {
    let metadata = &mut object["metadata"];
    // What `kubectl get -o yaml` printed can be created again, here or in another cluster.
    for field in SERVER_FIELDS.iter().chain(&["resourceVersion"]) {
        metadata[field] = Value::Null;
    }
    metadata["uid"] = uuid::Uuid::new_v4().to_string().into();
    metadata["creationTimestamp"] = json!(Time(clock::now()));
    metadata["generation"] = json!(call.resource.has_generation.then_some(1));
    if call.resource.has(Subresource::Status) {
        object["status"] = Value::Null;
    }
}

fn as_successor(call: &Call, object: &mut Value, stored: &Value) -> Result<()> {
    write::check_preconditions(call, &object["metadata"], stored)?;
    // The status and the rest each have their own URL, and neither can be written through the other's.
    if call.subresource == Some(Subresource::Status) {
        let status = object["status"].take();
        *object = stored.clone();
        object["status"] = status;
    } else if call.resource.has(Subresource::Status) {
        object["status"] = stored["status"].clone();
    }
    for field in SERVER_FIELDS.iter().chain(&["resourceVersion"]) {
        object["metadata"][field] = stored["metadata"][field].clone();
    }
    Ok(())
}
