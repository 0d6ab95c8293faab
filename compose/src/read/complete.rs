//! Fills in what a project leaves to defaults, and checks that all that it names is there.

use std::path::Path;

use serde_json::{Value, json};

use crate::error::{Places, Result};
use crate::project::{SECTIONS, entries, items, texts};

const MOST_SERVICES: usize = 200;

pub fn fill_defaults(model: &mut Value, project: &str, folder: &Path) {
    let mut uses_default = false;
    for service in model["services"].as_object_mut().into_iter().flat_map(|services| services.values_mut()) {
        if service["network_mode"].is_null() && entries(&service["networks"]).next().is_none() {
            service["networks"] = json!({"default": {}});
        }
        uses_default |= service["networks"].get("default").is_some();
        fill_build(service, folder);
        fill_dependencies(service);
        for secret in service.get_mut("secrets").and_then(Value::as_array_mut).into_iter().flatten() {
            let usual = format!("/run/secrets/{}", secret["source"].as_str().unwrap_or_default());
            set_default(secret, "target", usual);
        }
    }
    if uses_default {
        set_default(&mut model["networks"], "default", json!({}));
    }
    for section in &SECTIONS[1..] {
        for (key, resource) in model.get_mut(*section).and_then(Value::as_object_mut).into_iter().flatten() {
            let name = if resource["external"] == true { key.clone() } else { format!("{project}_{key}") };
            set_default(resource, "name", name);
        }
    }
    model["name"] = project.into();
}

fn set_default(map: &mut Value, key: &str, value: impl Into<Value>) {
    if map[key].is_null() {
        map[key] = value.into();
    }
}

fn fill_build(service: &mut Value, folder: &Path) {
    let Some(build) = service.get_mut("build") else { return };
    set_default(build, "context", folder.to_string_lossy());
    if build.get("dockerfile_inline").is_none() {
        set_default(build, "dockerfile", "Dockerfile");
    }
    if let Some(arguments) = build.get_mut("args").and_then(Value::as_object_mut) {
        arguments.retain(|_, value| !value.is_null());
    }
}

/// A service also depends on those whose names, namespaces or volumes it uses.
fn fill_dependencies(service: &mut Value) {
    let first_part = |text: &str| text.split(':').next().unwrap_or_default().to_owned();
    let mut implied = Vec::from_iter(texts(&service["links"]).map(|link| (first_part(link), true)));
    let shared = ["network_mode", "ipc", "pid"]
        .into_iter()
        .filter_map(|key| service[key].as_str()?.strip_prefix("service:"));
    implied.extend(shared.map(|other| (other.to_owned(), true)));
    let lenders = texts(&service["volumes_from"]).filter(|other| !other.starts_with("container:"));
    implied.extend(lenders.map(|other| (first_part(other), false)));
    for (other, restarts) in implied {
        set_default(
            &mut service["depends_on"],
            &other,
            if restarts { json!({"restart": true}) } else { json!({}) },
        );
    }
    for need in service
        .get_mut("depends_on")
        .and_then(Value::as_object_mut)
        .into_iter()
        .flat_map(|needs| needs.values_mut())
    {
        set_default(need, "condition", "service_started");
        set_default(need, "required", true);
    }
}

/// Only the `active` services need be whole.
pub fn check(model: &Value, active: &[String], places: &Places) -> Result<()> {
    if entries(&model["services"]).count() > MOST_SERVICES {
        return Err(
            places.error(&["services"], format_args!("there are more than the limit of {MOST_SERVICES}"))
        );
    }
    for section in SECTIONS {
        let is_fit = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        if let Some((name, _)) = entries(&model[section]).find(|(name, _)| !is_fit(name)) {
            return Err(places.error(&[section, name], "a name has only letters, digits, `.`, `_` and `-`"));
        }
    }
    let mut containers = std::collections::HashMap::new();
    for name in active {
        if let Some(other) =
            model["services"][name]["container_name"].as_str().and_then(|own| containers.insert(own, name))
        {
            return Err(
                places.error(&["services", name, "container_name"], format_args!("{other} has the same"))
            );
        }
        check_service(model, &model["services"][name], active)
            .map_err(|(key, why)| places.error(&["services", name, key], why))?;
    }
    Ok(())
}

fn check_service(model: &Value, service: &Value, active: &[String]) -> Result<(), (&'static str, String)> {
    if service["image"].as_str().is_none_or(str::is_empty)
        && service["build"].is_null()
        && service["provider"].is_null()
    {
        return Err(("image", "a service needs an `image` or a `build`".into()));
    }
    if !service["network_mode"].is_null() && entries(&service["networks"]).next().is_some() {
        return Err(("network_mode", "a service has either this or `networks`".into()));
    }
    let sources = |key: &'static str| {
        items(&service[key]).filter(move |item| key != "volumes" || item["type"] == "volume")
    };
    let mut named =
        Vec::from_iter(entries(&service["networks"]).map(|(name, _)| ("networks", name.as_str())));
    named.extend(sources("volumes").filter_map(|mount| Some(("volumes", mount["source"].as_str()?))));
    for key in ["secrets", "configs"] {
        named.extend(sources(key).map(|grant| (key, grant["source"].as_str().unwrap_or_default())));
    }
    if let Some((key, name)) = named.into_iter().find(|(key, name)| model[*key].get(*name).is_none()) {
        let advice = if key == "volumes" { "; a folder's path starts with ./" } else { "" };
        return Err((key, format!("the top-level `{key}` has no {name}{advice}")));
    }
    for (other, need) in entries(&service["depends_on"]) {
        if model["services"].get(other).is_none() && need["required"] == true {
            return Err(("depends_on", format!("there is no service {other}")));
        }
        if !active.contains(other) && need["required"] == true {
            return Err(("depends_on", format!("{other} is in a profile that is not active")));
        }
    }
    Ok(())
}
