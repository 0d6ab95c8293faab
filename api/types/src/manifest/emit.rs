//! Writes YAML in block style, quoting whatever any YAML version could misread.

use std::fmt::Write;

use serde_json::Value;

use super::scalar;

/// YAML refuses a longer key unless `?` announces it.
const MAX_IMPLICIT_KEY: usize = 1000;

/// One YAML document, ending in a newline.
pub fn to_yaml(value: &Value) -> String {
    let mut out = String::new();
    write_node(value, 0, &mut out);
    out
}

/// Writes a value whose first line is already indented.
fn write_node(value: &Value, indent: usize, out: &mut String) {
    let pad = " ".repeat(indent);
    match value {
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                out.extend([if index == 0 { "" } else { &pad }, "- "]);
                write_node(item, indent + 2, out);
            }
        }
        Value::Object(fields) if !fields.is_empty() => {
            for (index, (key, value)) in fields.iter().enumerate() {
                out.push_str(if index == 0 { "" } else { &pad });
                match text(key) {
                    long if long.len() > MAX_IMPLICIT_KEY => out.extend(["? ", &long, "\n", &pad]),
                    key => out.push_str(&key),
                }
                let inner = match value {
                    Value::Array(items) if !items.is_empty() => Some(indent),
                    Value::Object(fields) if !fields.is_empty() => Some(indent + 2),
                    _ => None,
                };
                match inner {
                    Some(inner) => out.extend([":\n", &" ".repeat(inner)]),
                    None => out.push_str(": "),
                }
                write_node(value, inner.unwrap_or(indent + 2), out);
            }
        }
        Value::String(lines) if indent > 0 && fits_a_block(lines) => {
            out.push_str(if lines.ends_with('\n') { "|\n" } else { "|-\n" });
            for line in lines.lines() {
                out.extend([if line.is_empty() { "" } else { &pad }, line, "\n"]);
            }
        }
        Value::String(string) => out.extend([&text(string), "\n"]),
        other => out.extend([&other.to_string(), "\n"]),
    }
}

fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

fn fits_a_block(lines: &str) -> bool {
    lines.contains('\n')
        && !lines.starts_with([' ', '\n'])
        && !lines.ends_with("\n\n")
        && lines.split('\n').all(|line| !line.ends_with(' ') && !line.contains(needs_escape))
}

fn text(string: &str) -> String {
    // Other readers take `12:30` for a number and `2024-01-01` for a date.
    let looks_typed = string.starts_with(|c: char| c.is_ascii_digit())
        && (string.contains(':')
            || string.bytes().all(|byte| byte.is_ascii_digit() || b"-_".contains(&byte)));
    let is_plain = string.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '/' || c == '.')
        && !string.starts_with("...")
        && !string.ends_with([' ', ':'])
        && !string.contains(": ")
        && !string.contains(" #")
        && !string.contains(needs_escape)
        && !looks_typed
        && scalar::resolve(string).is_some_and(|value| value.is_string());
    if is_plain {
        return string.into();
    }
    let mut quoted = String::from('"');
    for c in string.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            '\n' => quoted.push_str("\\n"),
            c if needs_escape(c) => write!(quoted, "\\u{:04x}", u32::from(c)).unwrap_or_default(),
            c => quoted.push(c),
        }
    }
    quoted + "\""
}
