//! Admits the kinds of `hearth_types::kubernetes`. They are stored as JSON, and their types only judge that.

use hearth_types::name::{self, Verdict};
use hearth_types::validation::Problems;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::conform::Findings;
use super::custom::{Head, admit_metadata};
use super::reader::{self, Step};
use super::{Admitted, Refused, content, decode};
use crate::names::Typed;

const NOT_CONTENT: [&str; 4] = ["apiVersion", "kind", "metadata", "status"];

/// The rules of one such kind.
pub trait Native: Typed + DeserializeOwned + 'static {
    const NAME: fn(&str) -> Verdict = name::dns_subdomain;

    /// Fills in what the server decides, if the write changes more than metadata and status.
    fn complete(_object: &mut Value, _stored: Option<&Value>) {}

    /// Reports what is wrong with such a write.
    fn validate(&self, object: &Value, stored: Option<&Value>, problems: &mut Problems);

    /// Sets finalizers and the first status. It runs on every write, also as the object is marked deleted.
    fn settle(_object: &mut Value, _stored: Option<&Value>) {}
}

/// [`Native`] without the type, so that the code below exists once.
struct Steps {
    kind: String,
    name_rule: fn(&str) -> Verdict,
    complete: fn(&mut Value, Option<&Value>),
    validate: fn(&Value, Option<&Value>, &mut Problems),
    settle: fn(&mut Value, Option<&Value>),
}

pub fn admit<K: Native>(sent: &mut Value, stored: Option<&Value>) -> Result<Admitted, Refused> {
    let validate = |object: &Value, stored: Option<&Value>, problems: &mut Problems| {
        if let Some(typed) = read::<K>(object, problems) {
            typed.validate(object, stored, problems);
        }
    };
    let steps = Steps {
        kind: K::kind(&()).into(),
        name_rule: K::NAME,
        complete: K::complete,
        validate,
        settle: K::settle,
    };
    steps.admit(sent, stored)
}

impl Steps {
    fn admit(&self, sent: &mut Value, stored: Option<&Value>) -> Result<Admitted, Refused> {
        let mut head = json!({"metadata": sent["metadata"].take()});
        let decoded = decode::typed::<Head>(&mut head, None);
        sent["metadata"] = head["metadata"].take();
        let mut findings = Findings { unknown_fields: decoded.unknown_fields, ..Default::default() };
        let metadata = decoded.typed.map_err(|problem| vec![problem]);
        let metadata = metadata.and_then(|head| admit_metadata(head.metadata, stored, self.name_rule));

        let keeps_content = stored.is_some_and(|stored| content(stored).eq(content(sent)));
        let mut object = sent.clone();
        let keeps_status = stored.is_some_and(|stored| stored["status"] == object["status"]);
        if let Value::Object(fields) = &mut object {
            let is_judged = |name: &str| match name {
                "apiVersion" | "kind" | "metadata" => false,
                "status" => !keeps_status,
                _ => !keeps_content,
            };
            let (mut judged, kept): (Map<_, _>, Map<_, _>) =
                std::mem::take(fields).into_iter().partition(|(name, _)| is_judged(name));
            findings.conform(&self.kind, &mut judged, "");
            judged.extend(kept.into_iter().filter(|(_, value)| !value.is_null()));
            *fields = judged;
        }

        let Findings { unknown_fields, mut problems } = findings;
        match metadata {
            Ok(metadata) => object["metadata"] = json!(metadata),
            Err(problems) => return Err(Refused { problems, unknown_fields }),
        }
        if !keeps_content && problems.is_empty() {
            (self.complete)(&mut object, stored);
            (self.validate)(&object, stored, &mut problems);
        }
        if let Err(problems) = problems.into_result() {
            return Err(Refused { problems, unknown_fields });
        }
        (self.settle)(&mut object, stored);
        Ok(Admitted { object, unknown_fields })
    }
}

/// Reads an object or a part of one, and refuses each field that is set although the type does not have it.
pub fn read<T: DeserializeOwned>(value: &Value, problems: &mut Problems) -> Option<T> {
    let mut unread = Vec::new();
    let typed = reader::read(value, &mut |path| unread.push(path));
    for path in unread {
        let is_content =
            !matches!(path.0.first(), Some(Step::Key(top)) if NOT_CONTENT.contains(&top.as_str()));
        if let Some(value) = path.find(value).filter(|value| is_content && !asks_nothing(value)) {
            let value: String = value.to_string().chars().take(100).collect();
            problems.forbidden(
                &path,
                format_args!("Hearth cannot keep the promise of {value}; take this field out"),
            );
        }
    }
    typed.map_err(|problem| problems.add(problem)).ok()
}

/// Such as `privileged: false` or `seLinuxOptions: {}`.
fn asks_nothing(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Object(fields) => fields.values().all(asks_nothing),
        Value::Bool(true) | Value::Number(_) | Value::String(_) | Value::Array(_) => false,
    }
}

/// Refuses a change of any field of the spec but these.
pub fn only_these_change(object: &Value, stored: Option<&Value>, mutable: &[&str], problems: &mut Problems) {
    let Some(stored) = stored else { return };
    let specs = [&object["spec"], &stored["spec"]];
    let names = std::collections::BTreeSet::from_iter(
        specs.into_iter().filter_map(Value::as_object).flat_map(Map::keys),
    );
    for name in names {
        if !mutable.contains(&name.as_str()) && object["spec"][name] != stored["spec"][name] {
            problems.forbidden(format_args!("spec.{name}"), "field is immutable");
        }
    }
}

/// Adds a finalizer if it is missing.
pub fn hold(object: &mut Value, finalizer: &str) {
    let mut finalizers = object["metadata"]["finalizers"].as_array().cloned().unwrap_or_default();
    if !finalizers.iter().any(|held| held == finalizer) {
        finalizers.push(finalizer.into());
    }
    object["metadata"]["finalizers"] = finalizers.into();
}
