//! How a client wants its write to be treated.

use http::{HeaderMap, header};
use serde_json::Value;

use crate::admission::{Admitted, Refused};
use crate::error::{ApiError, Result};
use crate::query::Query;
use crate::registry::Resource;
use crate::request::Call;
use crate::verb::Verb;

const MOST_MANAGER_BYTES: usize = 128;

#[derive(Default)]
pub struct Options {
    pub dry_run: bool,
    /// Who owns the fields that it sets. Hearth's own parts own none.
    pub manager: Option<String>,
    /// For an apply: take fields from other managers.
    pub force: bool,
    unknown_fields: UnknownFields,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum UnknownFields {
    Refuse,
    #[default]
    Warn,
    Ignore,
}

impl Options {
    pub fn parse(call: &Call, query: &Query, headers: &HeaderMap, is_apply: bool) -> Result<Self> {
        let unknown_fields = match query.text("fieldValidation") {
            Some("Strict") => UnknownFields::Refuse,
            // Nobody can own a field that does not exist.
            Some("Warn" | "Ignore") | None if is_apply => UnknownFields::Refuse,
            Some("Warn") | None => UnknownFields::Warn,
            Some("Ignore") => UnknownFields::Ignore,
            Some(_) => return Err(ApiError::bad_request("fieldValidation must be Strict, Warn or Ignore")),
        };
        let program = || {
            let agent =
                headers.get(header::USER_AGENT).and_then(|agent| agent.to_str().ok()?.split('/').next());
            agent
                .filter(|program| !program.is_empty())
                .unwrap_or("unknown")
                .chars()
                .take(MOST_MANAGER_BYTES)
                .collect()
        };
        let manager = match query.text("fieldManager") {
            Some(name) if name.len() > MOST_MANAGER_BYTES || name.contains(char::is_control) => {
                return Err(ApiError::unprocessable("fieldManager must be printable, and at most 128 bytes"));
            }
            Some(name) => Some(name.into()),
            None if is_apply => return Err(ApiError::unprocessable("fieldManager is required for an apply")),
            None => (!call.identity.is_ours()).then(program),
        };
        if call.verb == Verb::Patch && !is_apply && query.text("force").is_some() {
            return Err(ApiError::unprocessable("force is only for an apply"));
        }
        Ok(Self { dry_run: query.dry_run()?, manager, force: query.flag("force"), unknown_fields })
    }

    /// Runs admission. Gives the object to store, and the warnings to send back.
    pub fn admit(
        &self,
        resource: &Resource,
        object: &mut Value,
        stored: Option<&Value>,
    ) -> Result<(Value, Vec<String>)> {
        let name = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        let (verdict, unknown_fields) = match resource.rules.admit(object, stored) {
            Ok(Admitted { object, unknown_fields }) => (Ok(object), unknown_fields),
            Err(Refused { problems, unknown_fields }) => (Err(problems), unknown_fields),
        };
        let warning = |path: &String| match resource.shape().suggest(path) {
            Some(meant) => format!("unknown field {path:?} (did you mean {meant:?}?)"),
            None => format!("unknown field {path:?}"),
        };
        let mut warnings: Vec<String> = unknown_fields.iter().map(warning).collect();
        match self.unknown_fields {
            UnknownFields::Refuse if !warnings.is_empty() => {
                let listed = warnings.join(", ");
                return Err(ApiError::bad_request(format_args!(
                    "{} {name:?}: strict decoding error: {listed}",
                    resource.kind
                )));
            }
            UnknownFields::Ignore => warnings.clear(),
            UnknownFields::Refuse | UnknownFields::Warn => {}
        }
        Ok((verdict.map_err(|problems| ApiError::invalid(resource, &name, &problems))?, warnings))
    }
}
