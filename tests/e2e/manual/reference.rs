//! Writes docs/reference from the kinds' schemas and the program's own account of its commands.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};

use super::manifest;

const HEADER: &str = "<!-- Generated from the code by hack/generate. -->";
const INTERNAL_KINDS: [&str; 2] = ["Placement", "ServiceName"];
/// These are described elsewhere, and their fields are not listed again.
const SHARED: [(&str, &str); 6] = [
    ("conditions", "See [Concepts](../concepts.md#status)."),
    ("template", "It has the fields of [a Machine's spec](#machine)."),
    ("source", "It has the fields of [a Machine's spec](#machine)."),
    ("liveness", "It has the fields of `readiness`."),
    ("configMapKeyRef", "It has the fields of `secretKeyRef`."),
    ("configMapRef", "It has the fields of `secretRef`."),
];

#[test]
fn the_reference_is_current() {
    for (path, text) in [("docs/reference/kinds.md", kinds()), ("docs/reference/commands.md", commands())] {
        if std::env::var_os("HEARTH_GENERATE").is_some() {
            fs::write(path, &text).unwrap();
        }
        assert!(fs::read_to_string(path).unwrap() == text, "{path} is out of date: run hack/generate");
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

fn row(cells: &[&str]) -> String {
    let cells =
        cells.iter().map(|cell| Vec::from_iter(cell.split_whitespace()).join(" ").replace('|', "\\|"));
    format!("| {} |\n", Vec::from_iter(cells).join(" | "))
}

fn quoted<'a>(values: impl Iterator<Item = &'a Value>) -> String {
    Vec::from_iter(values.filter(|value| !value.is_null()).map(|value| format!("`{}`", text(value))))
        .join(", ")
}

fn kinds() -> String {
    let mut page =
        format!("{HEADER}\n# Kinds\n\nAll are in `hearth.dev/v1`. `kubectl explain` shows the same.\n");
    for definition in hearth_types::definitions() {
        let kind = &definition.spec.names.kind;
        let schema = json!(definition.spec.versions[0].schema)["openAPIV3Schema"].take();
        if !INTERNAL_KINDS.contains(&kind.as_str()) {
            page += &format!(
                "\n## {kind}\n\n{}\n\n| Field | Type | Meaning |\n|---|---|---|\n",
                text(&schema["description"])
            );
            for part in ["spec", "status"].iter() {
                fields(part, &schema["properties"][part], &mut page);
            }
        }
    }
    page
}

fn fields(path: &str, schema: &Value, page: &mut String) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let (path, inner) = match field.get("items") {
            Some(item) => (format!("{path}.{name}[]"), item),
            None => (format!("{path}.{name}"), field),
        };
        // An Image has a `source` too, of its own shape.
        let shared =
            SHARED.iter().find(|(shared, _)| shared == name && inner["properties"].get("git").is_none());
        let required =
            if items(&schema["required"]).any(|required| required == name) { ", required" } else { "" };
        let meaning = format!("{} {}", text(&field["description"]), shared.map_or("", |(_, note)| note));
        *page += &row(&[&format!("`{path}`"), &format!("{}{required}", type_of(inner)), &meaning]);
        if shared.is_none() {
            fields(&path, inner, page);
        }
    }
}

fn type_of(schema: &Value) -> String {
    match text(&schema["type"]) {
        _ if schema["enum"].is_array() => quoted(items(&schema["enum"])),
        "" => "string or number".into(),
        "object" if schema.get("additionalProperties").is_some() => "map".into(),
        other => other.into(),
    }
}

fn commands() -> String {
    let manifest = manifest();
    let mut page = format!("{HEADER}\n# Commands\n\n");
    page += "Each takes `--json` and `--help`. `hearth manifest` prints all this as JSON, with exit codes.\n";
    let mut seen: Vec<(&Value, &str)> = Vec::new();
    for command in items(&manifest["commands"]) {
        let name = text(&command["name"]);
        page += &format!("\n## hearth {name}\n\n{}.\n", text(&command["about"]));
        let mut rows = String::new();
        let mut repeated = BTreeMap::<&str, Vec<&Value>>::new();
        for this in items(&command["arguments"]).chain(items(&command["flags"])) {
            match seen.iter().find(|(known, _)| *known == this && text(&this["name"]).starts_with('-')) {
                _ if this["name"] == "--json" || this["name"] == "--help" => {}
                Some((_, first)) => repeated.entry(first).or_default().push(&this["name"]),
                None => {
                    seen.push((this, name));
                    rows += &argument(this);
                }
            }
        }
        for (first, flags) in repeated {
            rows += &row(&[&quoted(flags.into_iter()), &format!("As for [{first}](#hearth-{first})"), ""]);
        }
        if !rows.is_empty() {
            page += &format!("\n| Argument | Meaning | Default |\n|---|---|---|\n{rows}");
        }
    }
    page += "\n## Error codes\n\n| Code | Meaning |\n|---|---|\n";
    page.extend(
        items(&manifest["error_codes"])
            .map(|code| row(&[&format!("`{}`", text(&code["code"])), text(&code["meaning"])])),
    );
    page
}

fn argument(argument: &Value) -> String {
    let name = text(&argument["name"]);
    let name = if name.starts_with('-') { json!(name) } else { json!(name.to_uppercase()) };
    let help = text(&argument["help"]);
    let (help, fallback) = help.split_once("[default: ").unwrap_or((help, ""));
    let values = match quoted(items(&argument["values"])) {
        values if values.is_empty() || argument["takes_value"] == false => String::new(),
        values => format!("({values})"),
    };
    let default = quoted([&argument["default"]].into_iter().filter(|_| argument["takes_value"] == true));
    let names = quoted([&argument["short"], &name, &argument["env"]].into_iter());
    row(&[&names, &format!("{help} {values}"), &(default + fallback.trim_end_matches(']'))])
}
