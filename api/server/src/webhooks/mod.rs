//! Admission webhooks: which of them a request goes to, and what comes of their answers.

mod call;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hearth_types::kubernetes::Labels;
use hearth_types::kubernetes::webhook::{
    self, FailurePolicy, MatchPolicy, Mutating, Operation, Reinvocation, Scope, Validating, Webhook,
};
use http::StatusCode;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Namespace;
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::call::ask;
use crate::api::Api;
use crate::auth::Identity;
use crate::error::{ApiError, Result};
use crate::names::{Key, Names};
use crate::request::Call;
use crate::reviews::Question;
use crate::verb::Subresource;

/// One request, as webhooks see it.
pub struct Review<'a> {
    api: &'a Api,
    call: &'a Call,
    operation: Operation,
    stored: Option<Value>,
    dry_run: bool,
    /// Each whose rules cover the request, with its configuration's name and the version in which it wants objects.
    mutating: Vec<Chosen>,
    validating: Vec<Chosen>,
    pub warnings: Vec<String>,
}

#[derive(Clone)]
struct Chosen {
    id: String,
    webhook: Webhook,
    version: String,
}

/// Asks the question that a plan has left, if it has. Returns whether it has.
pub async fn ask_open_question(api: &Api, call: &Call) -> bool {
    let Some(question) = call.reviews.lock().open.take() else { return false };
    let answer = Box::pin(ask(api, &question)).await;
    call.reviews.lock().answers.insert(question.topic, answer);
    true
}

/// For a request that opens a stream, with its options as the object.
pub async fn allow_connection(api: &Api, call: &Call, options: &Value) -> Result<()> {
    loop {
        let Some(mut review) = Review::of(api, call, Operation::Connect, || None, false) else {
            return Ok(());
        };
        let verdict = review.mutate(options.clone()).and_then(|_| review.validate(options));
        if !ask_open_question(api, call).await {
            return verdict;
        }
    }
}

impl<'a> Review<'a> {
    /// `None` if no webhook's rules cover the request.
    pub fn of(
        api: &'a Api,
        call: &'a Call,
        operation: Operation,
        stored: impl FnOnce() -> Option<Value>,
        dry_run: bool,
    ) -> Option<Self> {
        // No webhook can keep itself from being removed, or Hearth from running what has been admitted.
        let kind = &call.resource;
        let is_internal =
            call.identity.is_ours() && (kind.group == hearth_types::GROUP || kind.is::<Lease>());
        if kind.group == webhook::GROUP
            || is_internal
            || matches!(call.identity, Identity::Part("server" | "pod-exec"))
        {
            return None;
        }
        let state = api.cache.read();
        let mut mutating = Vec::new();
        for object in state.table(&Names::of::<Mutating>()).objects() {
            let webhooks = object.parsed::<Mutating>().map(|found| found.webhooks.as_slice());
            mutating.extend(choose(call, operation, object.key.name(), webhooks.unwrap_or_default()));
        }
        let mut validating = Vec::new();
        for object in state.table(&Names::of::<Validating>()).objects() {
            let webhooks = object.parsed::<Validating>().map(|found| found.webhooks.as_slice());
            validating.extend(choose(call, operation, object.key.name(), webhooks.unwrap_or_default()));
        }
        if mutating.is_empty() && validating.is_empty() {
            return None;
        }
        Some(Self {
            api,
            call,
            operation,
            stored: stored(),
            dry_run,
            mutating,
            validating,
            warnings: Vec::new(),
        })
    }

    /// Gives the object as the mutating webhooks want it, if one has changed it.
    pub fn mutate(&mut self, sent: Value) -> Result<Option<Value>> {
        let name = sent["metadata"]["name"].to_string();
        let mut object = sent.clone();
        let mut seen = Vec::new();
        for chosen in self.mutating.clone() {
            self.patch(&chosen, &format!("first {name}"), &mut object)?;
            if chosen.webhook.reinvocation_policy == Some(Reinvocation::IfNeeded) {
                seen.push((chosen, object.clone()));
            }
        }
        for (chosen, left) in seen {
            if left != object {
                self.patch(&chosen, &format!("again {name}"), &mut object)?;
            }
        }
        Ok((object != sent).then_some(object))
    }

    pub fn validate(&mut self, object: &Value) -> Result<()> {
        for chosen in self.validating.clone() {
            self.consult(&chosen, &format!("last {}", object["metadata"]["name"]), object)?;
        }
        Ok(())
    }

    fn patch(&mut self, chosen: &Chosen, round: &str, object: &mut Value) -> Result<()> {
        let response = self.consult(chosen, round, object)?;
        let Some(encoded) = response["patch"].as_str().filter(|patch| !patch.is_empty()) else {
            return Ok(());
        };
        let mut apply = || -> anyhow::Result<()> {
            let patch: json_patch::Patch = serde_json::from_slice(&BASE64_STANDARD.decode(encoded)?)?;
            Ok(json_patch::patch(object, &patch)?)
        };
        let name = &chosen.webhook.name;
        apply().map_err(|error| {
            ApiError::internal(format_args!("admission webhook {name:?} sent a bad patch: {error}"))
        })?;
        let is_whole = object.is_object() && object.get("metadata").is_none_or(Value::is_object);
        if !is_whole && !object.is_null() {
            return Err(ApiError::internal(format_args!("admission webhook {name:?} has left no object")));
        }
        Ok(())
    }

    /// Gives the response of a webhook that allows the request. It is null if the webhook has no say.
    fn consult(&mut self, chosen: &Chosen, round: &str, object: &Value) -> Result<Value> {
        let webhook = &chosen.webhook;
        if !self.is_selected(webhook, object) {
            return Ok(Value::Null);
        }
        let version = self.stored.as_ref().map(|stored| stored["metadata"]["resourceVersion"].clone());
        let topic = format!("{} {round} {version:?}", chosen.id);
        let mut reviews = self.call.reviews.lock();
        let name = &webhook.name;
        let response = match reviews.answers.get(&topic) {
            Some(Ok(response)) => response.clone(),
            Some(Err(_)) if webhook.failure_policy == FailurePolicy::Ignore => return Ok(Value::Null),
            Some(Err(why)) => {
                return Err(ApiError::internal(format_args!("failed calling webhook {name:?}: {why}")));
            }
            None => {
                let has_v1 = webhook.admission_review_versions.iter().any(|version| version == "v1");
                reviews.open = Some(Question {
                    topic,
                    client_config: webhook.client_config.clone(),
                    timeout_seconds: webhook.timeout_seconds,
                    api_version: if has_v1 { "admission.k8s.io/v1" } else { "admission.k8s.io/v1beta1" },
                    kind: "AdmissionReview",
                    request: self.request(chosen, object),
                });
                return Err(ApiError::unavailable(format_args!(
                    "admission webhook {name:?} has not been asked"
                )));
            }
        };
        if response["allowed"] != true {
            let status = &response["status"];
            let code =
                status["code"].as_u64().and_then(|code| StatusCode::from_u16(code.try_into().ok()?).ok());
            let code = code.filter(|code| code.as_u16() >= 400).unwrap_or(StatusCode::BAD_REQUEST);
            let why = status["message"].as_str().or(status["reason"].as_str()).unwrap_or("it gave no reason");
            return Err(ApiError::new(
                code,
                "",
                format_args!("admission webhook {name:?} denied the request: {why}"),
            ));
        }
        self.warnings.extend(Vec::<String>::deserialize(&response["warnings"]).unwrap_or_default());
        Ok(response)
    }

    fn is_selected(&self, webhook: &Webhook, object: &Value) -> bool {
        let labels_of =
            |object: &Value| Labels::deserialize(&object["metadata"]["labels"]).unwrap_or_default();
        let versions = || Some(object).filter(|object| !object.is_null()).into_iter().chain(&self.stored);
        let namespace = if self.call.resource.is::<Namespace>() {
            versions().next().cloned()
        } else {
            let key = Key::new("", &self.call.namespace);
            self.api.cache.read().get(&Names::of::<Namespace>(), &key).map(|namespace| namespace.value())
        };
        namespace.is_none_or(|namespace| webhook.namespace_selector.matches(&labels_of(&namespace)))
            && versions().any(|version| webhook.object_selector.matches(&labels_of(version)))
    }

    fn request(&self, chosen: &Chosen, object: &Value) -> Value {
        let call = self.call;
        let kind = &call.resource;
        // The versions of a kind differ only in their schemas.
        let converted = |object: &Value| {
            let mut object = object.clone();
            if object["apiVersion"] == kind.api_version() {
                object["apiVersion"] = kind.api_version_of(&chosen.version).into();
            }
            object
        };
        let shown = converted(if object.is_null() { self.stored.as_ref().unwrap_or(object) } else { object });
        let api_version = shown["apiVersion"].as_str().unwrap_or("v1");
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let shown_kind = json!({"group": group, "version": version, "kind": shown["kind"]});
        let resource =
            |version: &str| json!({"group": kind.group, "version": version, "resource": kind.plural});
        let user = match &call.identity {
            Identity::User(user) => json!({"username": user.name, "groups": user.groups()}),
            Identity::Node(host) => {
                json!({"username": format!("system:node:{host}"), "groups": ["system:nodes"]})
            }
            Identity::Part(part) => json!({"username": format!("system:serviceaccount:kube-system:{part}")}),
            Identity::Anonymous => json!({"username": "system:anonymous"}),
        };
        let subresource = call.subresource.map_or("", Subresource::name);
        json!({
            "uid": uuid::Uuid::new_v4().to_string(),
            "kind": shown_kind,
            "requestKind": shown_kind,
            "resource": resource(&chosen.version),
            "requestResource": resource(&kind.version),
            "subResource": Some(subresource).filter(|name| !name.is_empty()),
            "name": shown["metadata"]["name"].as_str().unwrap_or(&call.name),
            "namespace": call.namespace,
            "operation": self.operation,
            "userInfo": user,
            "object": converted(object),
            "oldObject": self.stored.as_ref().map(converted),
            "dryRun": self.dry_run,
        })
    }
}

fn choose(call: &Call, operation: Operation, configuration: &str, webhooks: &[Webhook]) -> Vec<Chosen> {
    let kind = &call.resource;
    let subresource = call.subresource.map_or("", Subresource::name);
    let scope = if kind.namespaced { Scope::Namespaced } else { Scope::Cluster };
    let mut chosen = Vec::new();
    for webhook in webhooks {
        let rules = webhook.rules.iter().filter(|rule| {
            rule.covers(operation, &kind.group, &kind.plural, subresource)
                && [scope, Scope::Any].contains(&rule.scope)
        });
        let versions = Vec::from_iter(rules.flat_map(|rule| &rule.api_versions));
        let version = if versions.iter().any(|version| *version == "*" || **version == kind.version) {
            Some(&kind.version)
        } else if webhook.match_policy == MatchPolicy::Equivalent && kind.definition.is_some() {
            versions.first().copied()
        } else {
            None
        };
        chosen.extend(version.map(|version| Chosen {
            id: format!("{configuration} {}", webhook.name),
            webhook: webhook.clone(),
            version: version.clone(),
        }));
    }
    chosen
}
