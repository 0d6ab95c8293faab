//! The types of values, and the formats and patterns of strings.

use std::net::{Ipv4Addr, Ipv6Addr};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hearth_types::name;
use k8s_openapi::jiff::Timestamp;
use k8s_openapi::jiff::civil::Date;
use regex::Regex;
use serde_json::Value;

/// As in Kubernetes, any text has a format that is not known here.
pub fn has_format(text: &str, format: &str) -> bool {
    match format {
        "byte" => BASE64_STANDARD.decode(text).is_ok(),
        "date" => text.len() == "2006-01-02".len() && text.parse::<Date>().is_ok(),
        "date-time" | "datetime" => text.parse::<Timestamp>().is_ok(),
        "uuid" => uuid::Uuid::try_parse(text).is_ok(),
        "ipv4" => text.parse::<Ipv4Addr>().is_ok(),
        "ipv6" => text.parse::<Ipv6Addr>().is_ok(),
        "cidr" => text.parse::<ipnet::IpNet>().is_ok(),
        "hostname" => name::dns_subdomain(&text.to_lowercase()).is_ok(),
        "k8s-short-name" => name::dns_label(text).is_ok(),
        "k8s-long-name" => name::dns_subdomain(text).is_ok(),
        "email" => text.rsplit_once('@').is_some_and(|(user, host)| !user.is_empty() && !host.is_empty()),
        "uri" => text.starts_with('/') || text.split_once(':').is_some_and(|(scheme, _)| !scheme.is_empty()),
        _ => true,
    }
}

/// Patterns are written for Go. There `\d`, `\s` and `\w` mean only ASCII, and `[`, `&` and `~` in a class are plain characters.
pub fn go_regex(pattern: &str) -> Result<Regex, regex::Error> {
    let mut translated = String::new();
    let mut is_in_class = false;
    let mut characters = pattern.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '\\' => match characters.next() {
                Some('d') => translated.push_str("[[:digit:]]"),
                Some('D') => translated.push_str("[[:^digit:]]"),
                Some('s') => translated.push_str("[[:space:]]"),
                Some('S') => translated.push_str("[[:^space:]]"),
                Some('w') => translated.push_str("[[:word:]]"),
                Some('W') => translated.push_str("[[:^word:]]"),
                Some(plain @ ('<' | '>')) => translated.push(plain),
                other => translated.extend([Some('\\'), other].into_iter().flatten()),
            },
            '[' if is_in_class && characters.peek() == Some(&':') => {
                translated.push('[');
                translated.extend(characters.by_ref().take_while(|character| *character != ']'));
                translated.push(']');
            }
            '[' | '&' | '~' if is_in_class => translated.extend(['\\', character]),
            '{' if !is_in_class
                && !characters.peek().is_some_and(char::is_ascii_digit)
                && !translated.ends_with(['p', 'P', 'x']) =>
            {
                translated.push_str("\\{");
            }
            '[' | ']' => {
                is_in_class = character == '[';
                translated.push(character);
            }
            _ => translated.push(character),
        }
    }
    Regex::new(&translated)
}

pub fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_i64() => "integer",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// For a message. A list or a map shows only as its type.
pub fn shown(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(_) | Value::Object(_) => type_of(value).into(),
        _ => value.to_string(),
    }
}
