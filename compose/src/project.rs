//! A project that has been read: all its files as one, in their long forms.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::error::{Error, Places, Result};

pub(crate) const SECTIONS: [&str; 5] = ["services", "networks", "volumes", "secrets", "configs"];
/// A key of a bind: its source as the file has it.
pub(crate) const WRITTEN: &str = "x-written";

pub struct Project {
    pub name: String,
    pub folder: PathBuf,
    /// What its user should know of how it was read.
    pub notes: Vec<Error>,
    /// With the services of every profile.
    pub(crate) model: Value,
    /// The services that have no profile, or one that is active.
    pub active: Vec<String>,
    pub(crate) places: Places,
    pub(crate) variables: BTreeMap<String, String>,
}

/// The fields of a map. Anything else has none.
pub(crate) fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub(crate) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub(crate) fn texts(value: &Value) -> impl Iterator<Item = &str> {
    items(value).filter_map(Value::as_str)
}

/// Whether a value asks for nothing.
pub(crate) fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(true) | Value::Number(_) => false,
    }
}

impl Project {
    /// Of every profile.
    pub fn services(&self) -> impl Iterator<Item = &String> {
        entries(&self.model["services"]).map(|(name, _)| name)
    }

    pub fn profiles(&self) -> BTreeSet<&str> {
        entries(&self.model["services"]).flat_map(|(_, service)| texts(&service["profiles"])).collect()
    }

    /// These services, each after those that it depends on. `with_needs` adds any of those that are not among them.
    pub(crate) fn in_order(&self, services: &[String], with_needs: bool) -> Result<Vec<String>> {
        let mut ordered = Vec::new();
        for name in services {
            self.visit(name, &mut Vec::new(), &mut ordered)?;
        }
        ordered.retain(|name| with_needs || services.contains(name));
        Ok(ordered)
    }

    fn visit<'a>(
        &'a self,
        name: &'a String,
        trail: &mut Vec<&'a str>,
        ordered: &mut Vec<String>,
    ) -> Result<()> {
        if ordered.contains(name) {
            return Ok(());
        }
        let is_circle = trail.contains(&name.as_str());
        trail.push(name);
        if is_circle {
            return Err(self.places.error(
                &["services", name, "depends_on"],
                format_args!("it goes round in a circle: {}", trail.join(" -> ")),
            ));
        }
        for (other, _) in entries(&self.model["services"][name]["depends_on"])
            .filter(|(other, _)| self.active.contains(other))
        {
            self.visit(other, trail, ordered)?;
        }
        trail.pop();
        ordered.push(name.clone());
        Ok(())
    }

    /// What `docker compose config` prints, for these services and those that they depend on, or with none for all that are
    /// active. Its JSON has some empty keys that its YAML lacks, and no `x-` keys below the top.
    pub fn config(&self, services: &[String], is_json: bool) -> Result<Value> {
        let mut config = self.model.clone();
        if let Some(fields) = config.as_object_mut() {
            fields.retain(|key, _| !SECTIONS.contains(&key.as_str()));
        }
        for name in self.in_order(if services.is_empty() { &self.active } else { services }, true)? {
            let mut service = self.model["services"][&name].clone();
            for (section, used) in resources_of(&service) {
                config[section][used] = self.model[section][used].clone();
                tidy_resource(&mut config[section][used], section, is_json);
            }
            tidy_service(&mut service, is_json);
            config["services"][name] = service;
        }
        escape(&mut config);
        Ok(config)
    }
}

/// The networks, volumes, secrets and configs that a service uses, each with its section.
pub(crate) fn resources_of(service: &Value) -> Vec<(&'static str, &str)> {
    let mut used = Vec::from_iter(entries(&service["networks"]).map(|(name, _)| ("networks", name.as_str())));
    for section in ["volumes", "secrets", "configs"] {
        let named = items(&service[section]).filter(|item| section != "volumes" || item["type"] == "volume");
        used.extend(named.filter_map(|item| Some((section, item["source"].as_str()?))));
    }
    used
}

fn drop_keys(map: &mut Value, is_json: bool, may_be_blank: &[&str]) {
    let Some(fields) = map.as_object_mut() else { return };
    fields.retain(|key, value| match key.as_str() {
        WRITTEN => false,
        key if key.starts_with("x-") => !is_json,
        key => !is_blank(value) || (may_be_blank.contains(&key) && !value.is_null()),
    });
}

fn tidy_resource(resource: &mut Value, section: &str, is_json: bool) {
    drop_keys(resource, is_json, &["enable_ipv4", "enable_ipv6"]);
    if is_json && section == "networks" && resource["ipam"].is_null() {
        resource["ipam"] = json!({});
    }
}

fn tidy_service(service: &mut Value, is_json: bool) {
    drop_keys(service, is_json, &["attach", "command", "deploy", "entrypoint", "healthcheck", "init"]);
    for (key, value) in service.as_object_mut().into_iter().flatten() {
        match (key.as_str(), value) {
            ("volumes", Value::Array(mounts)) => {
                mounts.iter_mut().for_each(|mount| drop_keys(mount, is_json, &["bind", "tmpfs", "volume"]))
            }
            ("networks", Value::Object(networks)) => {
                networks.values_mut().filter(|each| is_blank(each)).for_each(|each| *each = Value::Null)
            }
            ("depends_on", Value::Object(needs)) => {
                needs.values_mut().for_each(|need| drop_keys(need, is_json, &["required"]))
            }
            ("build" | "healthcheck", value) => drop_keys(value, is_json, &[]),
            ("deploy", Value::Object(deploy)) if is_json => {
                deploy.entry("placement").or_insert(json!({}));
                deploy.entry("resources").or_insert(json!({}));
            }
            _ => {}
        }
    }
    if let Some(fields) = service.as_object_mut().filter(|_| is_json) {
        fields.entry("command").or_insert(Value::Null);
        fields.entry("entrypoint").or_insert(Value::Null);
    }
}

/// So that what is printed means the same when it is read again.
fn escape(value: &mut Value) {
    match value {
        Value::String(text) => *text = text.replace('$', "$$"),
        Value::Array(items) => items.iter_mut().for_each(escape),
        Value::Object(fields) => fields.values_mut().for_each(escape),
        _ => {}
    }
}
