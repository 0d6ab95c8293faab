//! The query of a request.

use std::str::FromStr;

use hearth_store::Revision;

use crate::error::{ApiError, Result};

/// A request's query parameters. An empty value counts as absent.
#[derive(Default)]
pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(query: &str) -> Self {
        Self(form_urlencoded::parse(query.as_bytes()).into_owned().collect())
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.as_str())
    }

    pub fn all(&self, name: &str) -> Vec<String> {
        self.0.iter().filter(|(key, _)| key == name).map(|(_, value)| value.clone()).collect()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.text(name).is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let refuse =
            |text: &str| ApiError::bad_request(format_args!("{name} must be a whole number, not {text:?}"));
        self.text(name).map(|text| text.parse().map_err(|_| refuse(text))).transpose()
    }

    pub fn resource_version(&self) -> Result<Option<Revision>> {
        Ok(self.number("resourceVersion")?.map(Revision))
    }

    pub fn dry_run(&self) -> Result<bool> {
        match self.text("dryRun") {
            None => Ok(false),
            Some("All") => Ok(true),
            Some(other) => Err(ApiError::bad_request(format_args!("dryRun must be All, not {other:?}"))),
        }
    }
}
