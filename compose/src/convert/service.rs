//! One service while it is being converted: its keys, and the way to refuse one or to remark on it.

use std::cell::RefCell;
use std::fmt::Display;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value, json};

use crate::error::{Error, Result};
use crate::plan::Life;
use crate::project::{Project, entries, is_blank};
use crate::{Files, marks};

/// What a Secret can hold, once it is in base64 and has its metadata.
pub const SECRET_BYTES: usize = 900 << 10;

#[derive(Clone, Copy)]
pub struct Service<'a> {
    pub project: &'a Project,
    pub files: &'a dyn Files,
    pub notes: &'a RefCell<Vec<Error>>,
    pub name: &'a str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Restart {
    Unsaid,
    No,
    /// At most so many times.
    OnFailure(Option<u32>),
    Always,
}

impl<'a> Service<'a> {
    pub fn other(&self, name: &'a str) -> Self {
        Self { name, ..*self }
    }

    /// Those of every profile.
    pub fn all(&self) -> impl Iterator<Item = Self> + use<'a> {
        let this = *self;
        self.project.services().map(move |name| this.other(name))
    }

    pub fn keys(&self) -> &'a Value {
        &self.project.model["services"][self.name]
    }

    /// `key` may have dots in it, as `deploy.replicas` does.
    pub fn get(&self, key: &str) -> &'a Value {
        key.split('.').fold(self.keys(), |value, step| &value[step])
    }

    pub fn has(&self, key: &str) -> bool {
        !is_blank(self.get(key))
    }

    pub fn text(&self, key: &str) -> Option<&'a str> {
        self.get(key).as_str().filter(|text| !text.is_empty())
    }

    pub fn count(&self, key: &str) -> Result<Option<u32>> {
        let Some(number) = self.get(key).as_i64() else { return Ok(None) };
        let count = i32::try_from(number).ok().and_then(|number| u32::try_from(number).ok());
        count.map(Some).ok_or_else(|| self.refuse(key, format_args!("{number} is out of range")))
    }

    pub fn refuse(&self, key: &str, why: impl Display) -> Error {
        let keys = ["services", self.name].into_iter().chain(key.split('.').filter(|step| !step.is_empty()));
        self.project.places.error(&Vec::from_iter(keys), why)
    }

    pub fn note(&self, key: &str, what: impl Display) {
        self.add_note(self.refuse(key, what));
    }

    pub fn add_note(&self, note: Error) {
        let mut notes = self.notes.borrow_mut();
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    pub fn object_name(&self) -> String {
        marks::object_name(self.name)
    }

    /// The labels of its replicas. The project's is not among them, since a selector cannot change and a project's name can.
    pub fn selector(&self) -> Value {
        json!({marks::SERVICE: marks::label(self.name), marks::ROLE: marks::REPLICA})
    }

    pub fn labels(&self) -> Value {
        json!({marks::PROJECT: marks::label(&self.project.name), marks::SERVICE: marks::label(self.name)})
    }

    pub fn object(&self, api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "labels": self.labels()}, "spec": spec})
    }

    /// It is named after what it holds, so a version that still runs keeps its own. Gives its name too.
    pub fn secret<'k>(
        &self,
        purpose: &str,
        values: impl IntoIterator<Item = (&'k str, &'k [u8])>,
    ) -> (String, Value) {
        let data =
            values.into_iter().map(|(key, bytes)| (key.to_owned(), BASE64_STANDARD.encode(bytes).into()));
        let data = Value::from(Map::from_iter(data));
        let name = marks::hashed(&format!("{}-{purpose}", self.object_name()), data.to_string());
        let metadata = json!({"name": name, "labels": self.labels()});
        (
            name,
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "immutable": true, "data": data}),
        )
    }

    pub fn replicas(&self) -> Result<u32> {
        match (self.count("scale")?, self.count("deploy.replicas")?) {
            (Some(scale), Some(replicas)) if scale != replicas => {
                Err(self.refuse("scale", "it differs from deploy.replicas"))
            }
            (scale, replicas) => Ok(scale.or(replicas).unwrap_or(1)),
        }
    }

    pub fn restart(&self) -> Result<Restart> {
        if self.has("deploy.restart_policy") {
            return Ok(match self.text("deploy.restart_policy.condition") {
                Some("none" | "no") => Restart::No,
                Some("on-failure") => Restart::OnFailure(self.count("deploy.restart_policy.max_attempts")?),
                _ => Restart::Always,
            });
        }
        match self.text("restart") {
            None => Ok(Restart::Unsaid),
            Some("no" | "false") => Ok(Restart::No),
            Some("always" | "unless-stopped") => Ok(Restart::Always),
            Some("on-failure") => Ok(Restart::OnFailure(None)),
            Some(other) => {
                match other.strip_prefix("on-failure:").and_then(|count| count.parse::<u16>().ok()) {
                    Some(count) => Ok(Restart::OnFailure(Some(count.into()))),
                    None => Err(self.refuse(
                        "restart",
                        format_args!("must be no, always, unless-stopped or on-failure, and is {other:?}"),
                    )),
                }
            }
        }
    }

    /// A file does not say whether a service is meant to end. One that is restarted after a success could do harm, so it
    /// must show a sign of being a server.
    pub fn life(&self) -> Result<Life> {
        let conditions = Vec::from_iter(
            self.all().filter_map(|other| other.get("depends_on")[self.name]["condition"].as_str()),
        );
        if conditions.contains(&"service_completed_successfully") {
            return Ok(Life::Awaited);
        }
        let restart = self.restart()?;
        let serves = ["ports", "expose", "x-hearth.hosts"].into_iter().any(|key| self.has(key))
            || self.health_command().is_some();
        let runs_own_command = restart != Restart::No && !self.has("command") && !self.has("entrypoint");
        let is_needed =
            conditions.contains(&"service_healthy") || (!conditions.is_empty() && runs_own_command);
        let lasts = restart == Restart::Always || serves || is_needed || self.replicas()? != 1;
        Ok(if lasts { Life::Lasting } else { Life::Unawaited })
    }

    /// It takes away the image's own.
    pub fn has_no_entrypoint(&self) -> bool {
        self.get("entrypoint").as_array().is_some_and(|words| words.iter().all(|word| word == ""))
    }

    /// With `CMD` or `CMD-SHELL` first.
    pub fn health_command(&self) -> Option<&'a Vec<Value>> {
        let test = self.get("healthcheck.test").as_array()?;
        (!self.has("healthcheck.disable") && test.first()? != "NONE").then_some(test)
    }

    /// Each by its key, with its top-level entry.
    pub fn networks(&self) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
        let networks = &self.project.model["networks"];
        entries(self.get("networks")).map(move |(name, _)| (name, &networks[name]))
    }
}
