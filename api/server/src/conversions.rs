//! Has a CustomResourceDefinition's webhook convert objects between its versions.

use bytes::Bytes;
use hearth_types::{Digest, limits};
use serde_json::{Value, json};

use crate::api::Api;
use crate::error::{ApiError, Result};
use crate::raw::{self, Members};
use crate::registry::{ConversionWebhook, Resource};
use crate::request::Call;
use crate::reviews::Question;
use crate::verb::Verb;
use crate::webhooks;
use crate::wire::form::Form;

const TIMEOUT_SECONDS: u64 = 30;
/// Of the objects in one request. They may grow, and the answer has a limit.
const BATCH_BYTES: usize = limits::REQUEST_BYTES / 4;

/// Those change only metadata, and so need no webhook. A namespace or a definition can then be deleted after its operator has gone.
pub fn is_own_deletion(call: &Call) -> bool {
    call.identity.is_ours() && matches!(call.verb, Verb::Delete | Verb::DeleteCollection)
}

fn question(webhook: &ConversionWebhook, topic: String, objects: &[&Value], api_version: &str) -> Question {
    Question {
        topic,
        client_config: webhook.client_config.clone(),
        timeout_seconds: TIMEOUT_SECONDS,
        api_version: webhook.review_version,
        kind: "ConversionReview",
        request: json!({"uid": uuid::Uuid::new_v4().to_string(), "desiredAPIVersion": api_version, "objects": objects}),
    }
}

/// Of their metadata, a webhook can change only labels and annotations.
fn converted(
    resource: &Resource,
    answer: &Result<Value, String>,
    sent: &[&Value],
    api_version: &str,
) -> Result<Vec<Value>> {
    let failed = |why: &str| {
        ApiError::internal(format_args!("conversion webhook for {} failed: {why}", resource.names))
    };
    let response = answer.as_ref().map_err(|why| failed(why))?;
    if response["result"]["status"] != "Success" {
        return Err(failed(response["result"]["message"].as_str().unwrap_or("it gave no reason")));
    }
    let objects = response["convertedObjects"].as_array().filter(|objects| objects.len() == sent.len());
    let mut results = Vec::new();
    for (object, original) in
        objects.ok_or_else(|| failed("it returned another number of objects"))?.iter().zip(sent)
    {
        if object["apiVersion"] != api_version || object["kind"] != original["kind"] {
            return Err(failed("it returned another version or kind"));
        }
        let mut metadata = original["metadata"].clone();
        for field in ["labels", "annotations"] {
            match &object["metadata"][field] {
                Value::Null => drop(metadata.as_object_mut().and_then(|fields| fields.remove(field))),
                Value::Object(entries) if entries.values().all(Value::is_string) => {
                    metadata[field] = entries.clone().into()
                }
                _ => return Err(failed(&format!("it returned {field} that are not text"))),
            }
        }
        let mut object = object.clone();
        object["metadata"] = metadata;
        results.push(object);
    }
    Ok(results)
}

/// For the plan of a write, which leaves its question with the call.
fn convert(call: &Call, resource: &Resource, object: Value, api_version: &str) -> Result<Value> {
    let Some(webhook) = resource.conversion_webhook.as_ref().filter(|_| object["apiVersion"] != api_version)
    else {
        return Ok(object);
    };
    // The rest of the metadata has times and IDs that differ from one plan to the next.
    let mut content = object.clone();
    content["metadata"] = json!([object["metadata"]["labels"], object["metadata"]["annotations"]]);
    let topic = format!("{api_version} {}", Digest::of(&raw::encode(&content)));
    let mut reviews = call.reviews.lock();
    match reviews.answers.get(&topic) {
        Some(answer) => Ok(converted(resource, answer, &[&object], api_version)?.remove(0)),
        None => {
            reviews.open = Some(question(webhook, topic, &[&object], api_version));
            Err(ApiError::unavailable("its conversion webhook has not been asked"))
        }
    }
}

pub fn to_served(call: &Call, resource: &Resource, stored: Value) -> Result<Value> {
    if resource.conversion_webhook.is_none() {
        return Ok(resource.to_served(stored));
    }
    if is_own_deletion(call) {
        return Ok(stored);
    }
    Ok(resource.to_served(convert(call, resource, stored, &resource.api_version())?))
}

pub fn to_stored(call: &Call, resource: &Resource, served: Value) -> Result<Value> {
    let Some(webhook) = &resource.conversion_webhook else { return Ok(resource.to_stored(served)) };
    if is_own_deletion(call) {
        return Ok(served);
    }
    Ok(resource.to_stored(convert(call, resource, served, &webhook.storage_version)?))
}

/// For a read: brings stored objects into the version of `resource`, if that takes its webhook.
pub async fn for_reading(api: &Api, resource: &Resource, form: Form, objects: &mut [Bytes]) -> Result<()> {
    let Some(webhook) = resource.conversion_webhook.as_ref().filter(|_| form != Form::Metadata) else {
        return Ok(());
    };
    let api_version = resource.api_version();
    let is_other = |json: &[u8]| {
        Members::of(json).is_ok_and(|members| members.get::<&str>("apiVersion") != Some(&api_version))
    };
    let mut others = Vec::from_iter(objects.iter_mut().filter(|json| is_other(json)));
    while !others.is_empty() {
        let mut batch = Vec::new();
        let mut bytes = 0;
        while bytes < BATCH_BYTES
            && let Some(json) = others.pop()
        {
            bytes += json.len();
            batch.push((serde_json::from_slice::<Value>(json).unwrap_or_default(), json));
        }
        let sent = Vec::from_iter(batch.iter().map(|(object, _)| object));
        let answer = webhooks::ask(api, &question(webhook, String::new(), &sent, &api_version)).await;
        let results = converted(resource, &answer, &sent, &api_version)?;
        for ((_, json), object) in batch.into_iter().zip(results) {
            *json = raw::encode(&object).into();
        }
    }
    Ok(())
}
