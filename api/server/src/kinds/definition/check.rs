//! What is wrong with the spec of a CustomResourceDefinition.

use std::collections::HashSet;

use hearth_types::kubernetes::webhook::ClientConfig;
use hearth_types::name;
use hearth_types::validation::Problems;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceConversion, CustomResourceDefinition, CustomResourceDefinitionNames,
    CustomResourceDefinitionSpec, CustomResourceDefinitionVersion,
};
use kube::ResourceExt;
use serde_json::json;

use crate::schema::Schema;

const APPROVAL: &str = "api-approved.kubernetes.io";
/// With `.k8s.io` after each, the groups that Kubernetes itself serves.
const KUBERNETES_GROUPS: &str = "admissionregistration apiextensions apiregistration authentication authorization certificates \
    coordination discovery events flowcontrol.apiserver metrics networking node rbac.authorization resource scheduling storage";
const COLUMN_TYPES: [&str; 5] = ["boolean", "date", "integer", "number", "string"];

pub fn check_group(definition: &CustomResourceDefinition, problems: &mut Problems) {
    let group = &definition.spec.group;
    let name = definition.name_any();
    if name != format!("{}.{group}", definition.spec.names.plural) {
        problems.invalid("metadata.name", name, r#"must be spec.names.plural+"."+spec.group"#);
    }
    problems.name("spec.group", group, name::dns_subdomain);
    let is_of_kubernetes =
        KUBERNETES_GROUPS.split_whitespace().any(|known| group.strip_suffix(".k8s.io") == Some(known));
    let is_protected =
        [".k8s.io", ".kubernetes.io"].iter().any(|domain| format!(".{group}").ends_with(domain));
    if !group.contains('.') {
        problems.invalid("spec.group", group, "should be a domain with at least one dot");
    } else if is_of_kubernetes || group == hearth_types::GROUP {
        problems.invalid("spec.group", group, "is kept for kinds that are built in");
    } else if is_protected && !definition.annotations().contains_key(APPROVAL) {
        problems.required(
            format_args!("metadata.annotations[{APPROVAL}]"),
            "a group under k8s.io or kubernetes.io needs it",
        );
    }
}

fn check_conversion(conversion: &CustomResourceConversion, problems: &mut Problems) {
    match (conversion.strategy.as_str(), &conversion.webhook) {
        ("None", None) => {}
        ("None", Some(_)) => problems.forbidden("webhook", "it is only for the strategy Webhook"),
        ("Webhook", None) => problems.required("webhook", "the strategy Webhook needs one"),
        ("Webhook", Some(webhook)) => {
            match serde_json::from_value::<ClientConfig>(serde_json::json!(webhook.client_config)) {
                Ok(config) => problems.within("webhook", |problems| config.validate(problems)),
                Err(_) => problems.required("webhook.clientConfig", "set either url or service"),
            }
            if !webhook
                .conversion_review_versions
                .iter()
                .any(|version| version == "v1" || version == "v1beta1")
            {
                problems.required("webhook.conversionReviewVersions", "list v1 or v1beta1");
            }
        }
        (other, _) => problems.not_supported("strategy", other, ["None", "Webhook"]),
    }
}

pub fn check_spec(spec: &CustomResourceDefinitionSpec, problems: &mut Problems) {
    let scopes = ["Cluster", "Namespaced"];
    if !scopes.contains(&spec.scope.as_str()) {
        problems.not_supported("scope", &spec.scope, scopes);
    }
    if spec.preserve_unknown_fields.is_some() {
        problems.invalid(
            "preserveUnknownFields",
            true,
            "set x-kubernetes-preserve-unknown-fields in the schema instead",
        );
    }
    if let Some(conversion) = &spec.conversion {
        problems.within("conversion", |problems| check_conversion(conversion, problems));
    }
    problems.within("names", |problems| check_names(&spec.names, problems));
    let stored = spec.versions.iter().filter(|version| version.storage).count();
    if stored != 1 {
        problems.invalid("versions", stored, "must have exactly one version marked as storage version");
    }
    let mut seen = HashSet::new();
    problems.each("versions", &spec.versions, |version, problems| {
        if !seen.insert(version.name.clone()) {
            problems.duplicate("name", &version.name);
        }
        check_version(version, problems);
    });
}

fn check_names(names: &CustomResourceDefinitionNames, problems: &mut Problems) {
    let list_kind = names.list_kind.as_deref().unwrap_or_default();
    problems.name("plural", &names.plural, name::dns_label);
    problems.name("singular", names.singular.as_deref().unwrap_or_default(), name::dns_label);
    problems.name("kind", &names.kind.to_ascii_lowercase(), name::dns_label);
    problems.name("listKind", &list_kind.to_ascii_lowercase(), name::dns_label);
    if list_kind == names.kind {
        problems.invalid("listKind", list_kind, "kind and listKind may not be the same");
    }
    for (field, list) in [("shortNames", &names.short_names), ("categories", &names.categories)] {
        problems.each(field, list.as_deref().unwrap_or_default(), |word, problems| {
            problems.name("", word, name::dns_label)
        });
    }
}

fn check_version(version: &CustomResourceDefinitionVersion, problems: &mut Problems) {
    problems.name("name", &version.name, name::dns_label);
    if version
        .deprecation_warning
        .as_ref()
        .is_some_and(|text| text.len() > 256 || text.contains(char::is_control))
    {
        problems.forbidden("deprecationWarning", "must be printable, and at most 256 bytes");
    }
    let columns = version.additional_printer_columns.as_deref().unwrap_or_default();
    problems.each("additionalPrinterColumns", columns, |column, problems| {
        if !COLUMN_TYPES.contains(&column.type_.as_str()) {
            problems.not_supported("type", &column.type_, COLUMN_TYPES);
        }
        check_path("jsonPath", &column.json_path, &["."], problems);
    });
    if let Some(scale) = version.subresources.as_ref().and_then(|subresources| subresources.scale.as_ref()) {
        check_path("subresources.scale.specReplicasPath", &scale.spec_replicas_path, &[".spec."], problems);
        check_path(
            "subresources.scale.statusReplicasPath",
            &scale.status_replicas_path,
            &[".status."],
            problems,
        );
        if let Some(path) = scale.label_selector_path.as_ref().filter(|path| !path.is_empty()) {
            check_path("subresources.scale.labelSelectorPath", path, &[".spec.", ".status."], problems);
        }
    }

    let field = "schema.openAPIV3Schema";
    let Some(document) = version.schema.as_ref().and_then(|schema| schema.open_api_v3_schema.as_ref()) else {
        return problems.required(field, "each version has a schema");
    };
    let schema: Schema = match serde_path_to_error::deserialize(&json!(document)) {
        Ok(schema) => schema,
        Err(error) => return problems.forbidden(format_args!("{field}.{}", error.path()), error.inner()),
    };
    problems.within(field, |problems| schema.check(problems));
    problems.each(
        "selectableFields",
        version.selectable_fields.as_deref().unwrap_or_default(),
        |field, problems| {
            if !matches!(schema.type_at(&field.json_path), Some("boolean" | "integer" | "string")) {
                problems.invalid(
                    "jsonPath",
                    &field.json_path,
                    "must lead to a string, an integer or a boolean of the schema",
                );
            }
        },
    );
}

fn check_path(field: &str, path: &str, starts: &[&str], problems: &mut Problems) {
    if !starts.iter().any(|start| path.starts_with(start)) {
        problems.invalid(
            field,
            path,
            format_args!("must be a JSON path that starts with {}", starts.join(" or ")),
        );
    }
}
