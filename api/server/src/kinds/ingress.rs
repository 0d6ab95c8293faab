//! An Ingress, and its classes.

use hearth_store::Txn;
use hearth_types::kubernetes::ingress::{BACKEND_PROTOCOL, Backend, Ingress, IngressClass, PathType};
use hearth_types::name;
use hearth_types::validation::Problems;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::admission::defaults;
use crate::admission::native::Native;
use crate::auth::roles::{READ, WRITE};
use crate::cache::State;
use crate::error::{ApiError, Result};
use crate::guards::host_names;
use crate::names::Names;
use crate::registry::{Change, Column, Resource, Rights, Strategy};
use crate::verb::Subresource;

const IS_DEFAULT_CLASS: &str = "ingressclass.kubernetes.io/is-default-class";
/// Other controllers' annotations with these words keep callers out, or change what a request means.
const BINDING_WORDS: [&str; 7] =
    ["auth", "source-range", "middlewares", "rewrite", "use-regex", "snippet", "backend-protocol"];
const MOST_RULES: usize = 256;

pub fn resource() -> Resource {
    Resource {
        short_names: vec!["ing".into()],
        columns: vec![
            Column::name(),
            Column::path("Class", "string", ".spec.ingressClassName"),
            Column::computed("Hosts", "string", |ingress| {
                let rules = ingress["spec"]["rules"].as_array().into_iter().flatten();
                Vec::from_iter(rules.map(|rule| rule["host"].as_str().unwrap_or("*"))).join(",").into()
            }),
            Column::computed("Address", "string", |ingress| {
                let first = &ingress["status"]["loadBalancer"]["ingress"][0];
                first["hostname"].as_str().or(first["ip"].as_str()).unwrap_or_default().into()
            }),
            Column::age(),
        ],
        subresources: vec![Subresource::Status],
        has_generation: true,
        rights: Rights {
            view: &[(READ, "ingresses"), ("get", "ingresses/status")],
            edit: &[(WRITE, "ingresses")],
            admin: &[],
        },
        strategy: Box::new(IngressStrategy),
        ..Resource::native::<Ingress>("Leads from host names and paths to Services.")
    }
}

pub fn classes() -> Resource {
    Resource {
        columns: vec![
            Column::name(),
            Column::path("Controller", "string", ".spec.controller"),
            Column::age(),
        ],
        has_generation: true,
        ..Resource::native::<IngressClass>("Names the controller that serves some Ingresses.")
    }
}

impl Native for IngressClass {
    fn validate(&self, object: &Value, _: Option<&Value>, problems: &mut Problems) {
        if object["spec"]["controller"].is_null() {
            problems.required("spec.controller", "such as example.com/ingress");
        }
    }
}

impl Native for Ingress {
    fn validate(&self, _: &Value, _: Option<&Value>, problems: &mut Problems) {
        let spec = &self.spec;
        match &spec.default_backend {
            Some(backend) => {
                problems.within("spec.defaultBackend", |problems| check_backend(backend, problems))
            }
            None if spec.rules.is_empty() => problems.required("spec", "set rules or a defaultBackend"),
            None => {}
        }
        problems.at_most("spec.rules", spec.rules.len(), MOST_RULES);
        problems.each("spec.rules", &spec.rules, |rule, problems| {
            if !rule.host.is_empty() {
                problems.name(
                    "host",
                    rule.host.strip_prefix("*.").unwrap_or(&rule.host),
                    name::dns_subdomain,
                );
            }
            problems.each("http.paths", &rule.http.paths, |path, problems| {
                let may_be_empty = path.path_type == PathType::ImplementationSpecific && path.path.is_empty();
                if !path.path.starts_with('/') && !may_be_empty {
                    problems.invalid("path", &path.path, "must start with `/`");
                }
                problems.within("backend", |problems| check_backend(&path.backend, problems));
            });
        });
    }

    fn settle(object: &mut Value, _: Option<&Value>) {
        defaults::set(&mut object["status"], json!({"loadBalancer": {}}));
    }
}

fn check_backend(backend: &Backend, problems: &mut Problems) {
    let service = &backend.service;
    problems.name("service.name", &service.name, name::dns_label);
    if service.port.name.is_some() == service.port.number.is_some() {
        problems.required("service.port", "set either its name or its number");
    }
}

struct IngressStrategy;

impl Strategy for IngressStrategy {
    fn guard(&self, txn: Txn, state: &State, change: &mut Change<'_>) -> Result<Txn> {
        let read = |object: &Value| Ingress::deserialize(object).map_err(ApiError::internal);
        if change.subresource.is_some() {
            return Ok(txn);
        }
        if change.stored.is_none()
            && read(change.object)?.class().is_none()
            && let Some(class) = default_class(state)
        {
            change.object["spec"]["ingressClassName"] = class.into();
        }
        let ingress = read(change.object)?;
        if !ingress.is_served() {
            return Ok(txn);
        }
        let mut problems = Problems::default();
        for (key, _) in ingress.annotations().iter().filter(|(key, value)| is_binding(key, value)) {
            let why = "Hearth's gateway would not obey it; take it out, or name the class of a controller that does";
            problems.forbidden(format_args!("metadata.annotations[{key}]"), why);
        }
        problems
            .into_result()
            .map_err(|problems| ApiError::invalid(change.kind, change.key.name(), &problems))?;
        change.object["status"] =
            json!({"loadBalancer": {"ingress": [{"hostname": change.settings.site.domain}]}});

        let earlier = change.stored.map(read).transpose()?.unwrap_or_default();
        let mut wanted = ingress.hosts();
        if change.stored.is_some() {
            wanted.retain(|host| !earlier.hosts().contains(host));
        }
        host_names::claim(txn, state, change, "spec.rules", &Vec::from_iter(wanted), &[])
    }
}

fn default_class(state: &State) -> Option<String> {
    let mut classes = state.table(&Names::of::<IngressClass>()).objects();
    let found = classes.find(|class| class.value()["metadata"]["annotations"][IS_DEFAULT_CLASS] == "true");
    found.map(|class| class.key.name().into())
}

fn is_binding(annotation: &str, value: &str) -> bool {
    if annotation == BACKEND_PROTOCOL && ["HTTP", "GRPC"].contains(&value) {
        return false;
    }
    let Some((_, name)) = annotation.split_once("ingress.kubernetes.io/") else { return false };
    BINDING_WORDS.iter().any(|word| name.contains(word))
}
