//! Admits an object of a kind that a user has defined, by its schema.

use hearth_types::name;
use hearth_types::validation::{Problem, Problems};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use super::decode::{self, Decoded};
use super::{Admitted, Refused, metadata, unless_known};
use crate::schema::Schema;

#[derive(Deserialize)]
pub(super) struct Head {
    #[serde(default)]
    pub metadata: ObjectMeta,
}

pub fn admit(schema: &Schema, sent: &mut Value, stored: Option<&Value>) -> Result<Admitted, Refused> {
    let mut head = json!({"metadata": sent["metadata"].take()});
    let Decoded { typed, mut unknown_fields, .. } = decode::typed::<Head>(&mut head, None);
    sent["metadata"] = head["metadata"].take();
    let mut object = sent.clone();
    if let Some(fields) = object.as_object_mut()
        && fields.get("status").is_some_and(Value::is_null)
    {
        fields.remove("status");
    }
    unknown_fields.extend(schema.prune(&mut object));
    schema.fill_defaults(&mut object);

    let judged = typed.map_err(|problem| vec![problem]).and_then(|head| {
        object["metadata"] = json!(admit_metadata(head.metadata, stored, name::dns_subdomain)?);
        let mut problems = Problems::default();
        require_plain_names(&object, &mut problems);
        schema.validate(&object, stored, &mut problems);
        problems.into_result()
    });
    match judged {
        Ok(()) => Ok(Admitted { object, unknown_fields }),
        Err(problems) => Err(Refused { problems, unknown_fields }),
    }
}

pub(super) fn admit_metadata(
    mut meta: ObjectMeta,
    stored: Option<&Value>,
    name_rule: fn(&str) -> name::Verdict,
) -> Result<ObjectMeta, Vec<Problem>> {
    let before = stored.and_then(|stored| ObjectMeta::deserialize(&stored["metadata"]).ok());
    let problems_of = |meta: &mut ObjectMeta| {
        let mut problems = Problems::default();
        problems.within("metadata", |problems| metadata::admit(meta, before.as_ref(), name_rule, problems));
        problems.into_result()
    };
    unless_known(problems_of(&mut meta), || {
        before.clone().map_or(Ok(()), |mut before| problems_of(&mut before))
    })?;
    Ok(meta)
}

/// The cache reads the top of an object without unescaping its names.
fn require_plain_names(object: &Value, problems: &mut Problems) {
    for name in object.as_object().into_iter().flat_map(|fields| fields.keys()) {
        if name.contains(|c: char| c.is_control() || c == '"' || c == '\\') {
            problems.invalid(
                "",
                name,
                "a field at the top has no quote, backslash or control character in its name",
            );
        }
    }
}
