//! The calls of the service `filesystem.Filesystem` that look at files and change folders.

use std::collections::BTreeMap;

use axum::{Extension, Json};
use hearth_client::guest::{Entry, FileOptions, Guest, Kind};
use http::HeaderMap;
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::connect::{Answer, Unary};
use super::{Sandbox, path_or_home, user_of};

/// A file's metadata are its extended attributes that start with this, after `user.`.
pub const METADATA_PREFIX: &str = "e2b.";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Call {
    #[serde(alias = "source")]
    path: String,
    destination: String,
    depth: u32,
}

pub fn as_caller(sandbox: &Sandbox, headers: &HeaderMap) -> Guest {
    sandbox.guest.at_home_of(user_of(headers).as_deref())
}

pub fn metadata(entry: &Entry) -> BTreeMap<&str, &String> {
    entry
        .attributes
        .iter()
        .filter_map(|(name, value)| Some((name.strip_prefix(METADATA_PREFIX)?, value)))
        .collect()
}

/// A link has the type of what it leads to.
pub fn describe(entry: &Entry) -> Value {
    let kind = match entry.resolved_kind.unwrap_or(entry.kind) {
        Kind::File => "FILE_TYPE_FILE",
        Kind::Directory => "FILE_TYPE_DIRECTORY",
        Kind::Symlink => "FILE_TYPE_SYMLINK",
        Kind::Other => "FILE_TYPE_UNSPECIFIED",
    };
    let mode = u32::from_str_radix(&entry.mode, 8).unwrap_or_default() & 0o777;
    let mut described = json!({
        "name": entry.name,
        "type": kind,
        "path": entry.path,
        "size": entry.size.to_string(),
        "mode": mode,
        "permissions": permissions(entry.kind, mode),
        "owner": entry.owner.clone().unwrap_or_else(|| entry.uid.to_string()),
        "group": entry.group.clone().unwrap_or_else(|| entry.gid.to_string()),
        "modifiedTime": Timestamp::from_second(entry.modified_at).unwrap_or_default().to_string(),
        "metadata": metadata(entry),
    });
    if let Some(target) = entry.resolved.as_ref().or(entry.target.as_ref()) {
        described["symlinkTarget"] = json!(target);
        described["isSymlink"] = true.into();
    }
    described
}

/// Such as `drwxr-xr-x`.
fn permissions(kind: Kind, mode: u32) -> String {
    let mut text = String::from(match kind {
        Kind::Directory => 'd',
        Kind::Symlink => 'L',
        Kind::File | Kind::Other => '-',
    });
    for (index, letter) in "rwxrwxrwx".chars().enumerate() {
        text.push(if mode & (0o400 >> index) == 0 { '-' } else { letter });
    }
    text
}

pub async fn stat(
    Extension(sandbox): Extension<Sandbox>,
    headers: HeaderMap,
    Unary(call): Unary<Call>,
) -> Answer {
    let entry = as_caller(&sandbox, &headers).stat(path_or_home(&call.path), false).await?;
    Ok(Json(json!({"entry": describe(&entry)})))
}

pub async fn list(
    Extension(sandbox): Extension<Sandbox>,
    headers: HeaderMap,
    Unary(call): Unary<Call>,
) -> Answer {
    let entries =
        as_caller(&sandbox, &headers).list_tree(path_or_home(&call.path), call.depth.max(1)).await?;
    Ok(Json(json!({"entries": Vec::from_iter(entries.iter().map(describe))})))
}

pub async fn make_folder(
    Extension(sandbox): Extension<Sandbox>,
    headers: HeaderMap,
    Unary(call): Unary<Call>,
) -> Answer {
    let entry =
        as_caller(&sandbox, &headers).make_folder(path_or_home(&call.path), &FileOptions::default()).await?;
    Ok(Json(json!({"entry": describe(&entry)})))
}

pub async fn rename(
    Extension(sandbox): Extension<Sandbox>,
    headers: HeaderMap,
    Unary(call): Unary<Call>,
) -> Answer {
    let entry = as_caller(&sandbox, &headers).rename(&call.path, &call.destination).await?;
    Ok(Json(json!({"entry": describe(&entry)})))
}

pub async fn remove(
    Extension(sandbox): Extension<Sandbox>,
    headers: HeaderMap,
    Unary(call): Unary<Call>,
) -> Answer {
    match as_caller(&sandbox, &headers).remove(&call.path, true).await {
        Err(error) if error.code() != "not_found" => Err(error.into()),
        _ => Ok(Json(json!({}))),
    }
}
