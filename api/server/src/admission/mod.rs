//! Turns what a client sent into what is stored, or says what is wrong with it. Nothing here does I/O.
//!
//! A write is judged only on what it changes, since another release may have stored the rest. So a spec that a write
//! leaves alone is stored again exactly as it was, a field that we do not know stays unless the write touches it, and a
//! problem that the stored object already has refuses nothing.

mod conform;
pub mod custom;
pub mod data;
mod decode;
pub mod defaults;
mod lists;
pub mod metadata;
pub mod native;
pub mod pod_spec;
pub mod pod_template;
pub mod reader;

use std::sync::Arc;

use hearth_types::name::Verdict;
use hearth_types::validation::{Problem, Problems};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::decode::Decoded;

/// The rules of one kind.
pub trait Admit: kube::Resource<DynamicType = ()> + Clone + Serialize + DeserializeOwned + 'static {
    const NAME: fn(&str) -> Verdict;

    /// Fills in what the server decides, and reports what is wrong. `stored` is `None` on creation.
    /// It also runs as an object is marked deleted, and then may not object.
    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems);
}

/// An object that passed, with the paths of the fields that its kind does not have.
pub struct Admitted {
    pub object: Value,
    pub unknown_fields: Vec<String>,
}

type Judge = dyn Fn(&mut Value, Option<&Value>) -> Result<Admitted, Refused> + Send + Sync;

/// [`Admit`] without the type.
#[derive(Clone)]
pub struct Rules(Arc<Judge>);

/// An object that did not pass. A misspelt field often explains a missing one, so those are kept too.
pub struct Refused {
    pub problems: Vec<Problem>,
    pub unknown_fields: Vec<String>,
}

impl Rules {
    pub fn new(
        judge: impl Fn(&mut Value, Option<&Value>) -> Result<Admitted, Refused> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(judge))
    }

    /// For a kind that is not stored.
    pub fn none() -> Self {
        Self::new(|_, _| Err(Refused { problems: Vec::new(), unknown_fields: Vec::new() }))
    }

    pub fn of<K: Admit>() -> Self {
        Self::new(admit::<K>)
    }

    /// Any change must have been made to `object` already: this adds only what the server owns. `object` loses its nulls.
    pub fn admit(&self, object: &mut Value, stored: Option<&Value>) -> Result<Admitted, Refused> {
        let mut problems = Problems::default();
        lists::check(object, stored, &mut problems);
        problems.into_result().map_err(|problems| Refused { problems, unknown_fields: Vec::new() })?;
        self.0(object, stored)
    }
}

fn admit<K: Admit>(object: &mut Value, stored: Option<&Value>) -> Result<Admitted, Refused> {
    let kept_spec = stored.and_then(|stored| stored.get("spec")).filter(|spec| **spec == object["spec"]);
    let keeps_content = stored.is_some_and(|stored| content(stored).eq(content(object)));
    let Decoded { typed, unknown_fields, inherited } = decode::typed::<K>(object, stored);
    // If the stored object no longer decodes, any valid one may replace it.
    let before = stored.and_then(|stored| K::deserialize(stored).ok());
    let checked = match (typed, stored) {
        (Ok(typed), _) => judge(typed, before.as_ref()).map(|mut written| {
            for path in inherited.iter() {
                path.copy(object, &mut written);
            }
            written
        }),
        (Err(_), Some(stored)) if keeps_content && before.is_none() => judge_metadata::<K>(object, stored),
        (Err(problem), _) => Err(vec![problem]),
    };
    match checked {
        Ok(mut object) => {
            if let Some(spec) = kept_spec {
                object["spec"] = spec.clone();
            }
            Ok(Admitted { object, unknown_fields })
        }
        Err(problems) => Err(Refused { problems, unknown_fields }),
    }
}

/// All of an object but its metadata and its status.
fn content(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten().filter(|(name, _)| *name != "metadata" && *name != "status")
}

fn judge<K: Admit>(mut object: K, stored: Option<&K>) -> Result<Value, Vec<Problem>> {
    let problems_of = |object: &mut K| {
        let mut problems = Problems::default();
        problems.within("metadata", |problems| {
            metadata::admit(object.meta_mut(), stored.map(K::meta), K::NAME, problems);
        });
        object.admit(stored, &mut problems);
        problems.into_result()
    };
    unless_known(problems_of(&mut object), || {
        stored.map_or(Ok(()), |stored| problems_of(&mut stored.clone()))
    })?;
    let written = json!(object);
    // Some times can be read and written, but not read again.
    let mut problems = Problems::default();
    if let Err(error) = K::deserialize(&written) {
        problems.forbidden("", format_args!("it would not read back: {error}"));
    }
    problems.into_result().map(|()| written)
}

/// For an object of which this release can read no more. It can still be labelled, reported on, deleted and released.
fn judge_metadata<K: Admit>(object: &Value, stored: &Value) -> Result<Value, Vec<Problem>> {
    let before = ObjectMeta::deserialize(&stored["metadata"]).unwrap_or_default();
    let problems_of = |object: &Value| {
        let mut problems = Problems::default();
        match ObjectMeta::deserialize(&object["metadata"]) {
            Ok(mut meta) => {
                problems.within("metadata", |problems| {
                    metadata::admit(&mut meta, Some(&before), K::NAME, problems)
                });
            }
            Err(error) => problems.forbidden("metadata", error),
        }
        problems.into_result()
    };
    unless_known(problems_of(object), || problems_of(stored)).map(|()| object.clone())
}

type Findings = Result<(), Vec<Problem>>;

/// Leaves out the problems that the stored object has too.
fn unless_known(found: Findings, of_stored: impl FnOnce() -> Findings) -> Findings {
    let Err(mut problems) = found else { return Ok(()) };
    let known = of_stored().err().unwrap_or_default();
    problems.retain(|problem| !known.contains(problem));
    if problems.is_empty() { Ok(()) } else { Err(problems) }
}
