//! Looks at files and folders, and makes, moves and removes them.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;

use axum::Json;
use axum::extract::State;
use hearth_sandbox::files::{Entry, Listing};
use hearth_sandbox::limits::LISTING_ENTRIES;
use http::StatusCode;

use super::describe::{entry, entry_at};
use super::{Asked, ensure_folder, on_path, read_request};
use crate::daemon::Shared;
use crate::daemon::refusal::{Answer, Refused};
use crate::daemon::user::Names;

pub async fn stat(State(daemon): Shared, asked: Asked) -> Answer<Json<Entry>> {
    let (path, parameters) = read_request(&daemon, asked).await?;
    on_path(&path, move |path| {
        let metadata = if parameters.follow { path.metadata()? } else { path.symlink_metadata()? };
        Ok(Json(entry(path, &metadata, &Names::read())))
    })
    .await
}

pub async fn list(State(daemon): Shared, asked: Asked) -> Answer<Json<Listing>> {
    let (path, parameters) = read_request(&daemon, asked).await?;
    on_path(&path, move |path| Ok(Json(Listing { entries: walk(path, parameters.depth.unwrap_or(1))? })))
        .await
}

/// It follows no link beneath the root.
fn walk(root: &Path, depth: u32) -> io::Result<Vec<Entry>> {
    let names = Names::read();
    let mut entries = Vec::new();
    let mut folders = vec![(root.to_owned(), 1)];
    while let Some((folder, level)) = folders.pop() {
        let children = match fs::read_dir(folder) {
            Err(error) if level > 1 && error.kind() == ErrorKind::NotFound => continue,
            children => children?,
        };
        for child in children.flatten() {
            let Ok(metadata) = child.metadata() else { continue };
            if entries.len() == LISTING_ENTRIES {
                let why = "it has more than the 100,000 entries that can be listed";
                return Err(io::Error::new(ErrorKind::FileTooLarge, why));
            }
            entries.push(entry(&child.path(), &metadata, &names));
            if metadata.is_dir() && level < depth {
                folders.push((child.path(), level + 1));
            }
        }
    }
    entries.sort_by(|a, b| Path::new(&a.path).cmp(Path::new(&b.path)));
    Ok(entries)
}

/// With those above it.
pub async fn make_folder(State(daemon): Shared, asked: Asked) -> Answer<(StatusCode, Json<Entry>)> {
    let (path, parameters) = read_request(&daemon, asked).await?;
    let mode = parameters.mode()?;
    let user = parameters.user(&daemon)?;
    let made = on_path(&path, move |path| {
        if path.is_dir() {
            return Ok(None);
        }
        let folder = ensure_folder(path, (user.uid, user.gid))?;
        if let Some(mode) = mode {
            folder.set_permissions(Permissions::from_mode(mode))?;
        }
        entry_at(path).map(Some)
    });
    match made.await? {
        Some(entry) => Ok((StatusCode::CREATED, Json(entry))),
        None => Err(Refused::new(
            StatusCode::CONFLICT,
            "already_exists",
            format_args!("{} exists", path.display()),
        )),
    }
}

/// Folders above its new place are made.
pub async fn rename(State(daemon): Shared, asked: Asked) -> Answer<Json<Entry>> {
    let (path, parameters) = read_request(&daemon, asked).await?;
    let to = parameters.to.as_deref().ok_or_else(|| Refused::malformed("to must name its new path"))?;
    let to = parameters.resolve(&daemon, to)?;
    let user = parameters.user(&daemon)?;
    on_path(&path, move |path| {
        path.symlink_metadata()?;
        ensure_folder(to.parent().unwrap_or(&to), (user.uid, user.gid))?;
        fs::rename(path, &to)?;
        entry_at(&to).map(Json)
    })
    .await
}

/// Sets its `mode`, its `user`, or both.
pub async fn change(State(daemon): Shared, asked: Asked) -> Answer<Json<Entry>> {
    let (path, parameters) = read_request(&daemon, asked).await?;
    let mode = parameters.mode()?;
    let user = parameters.user.is_some().then(|| parameters.user(&daemon)).transpose()?;
    on_path(&path, move |path| {
        if let Some(user) = user {
            chown(path, Some(user.uid), Some(user.gid))?;
        }
        if let Some(mode) = mode {
            fs::set_permissions(path, Permissions::from_mode(mode))?;
        }
        entry_at(path).map(Json)
    })
    .await
}

pub async fn remove(State(daemon): Shared, asked: Asked) -> Answer<StatusCode> {
    let (path, parameters) = read_request(&daemon, asked).await?;
    if path.file_name().is_none() {
        return Err(Refused::malformed("path must end in the name of what is to be removed"));
    }
    // Without a slash at its end, so that a link is removed and not what it points at.
    on_path(&path.components().collect::<std::path::PathBuf>(), move |path| {
        match path.symlink_metadata()?.is_dir() {
            true if parameters.recursive => remove_tree(path),
            true => fs::remove_dir(path),
            false => fs::remove_file(path),
        }
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// `fs::remove_dir_all` recurses, and a deep enough tree would overflow the stack of PID 1.
fn remove_tree(root: &Path) -> io::Result<()> {
    let mut folders = vec![(root.to_owned(), false)];
    while let Some((folder, is_emptied)) = folders.pop() {
        if is_emptied {
            fs::remove_dir(folder)?;
            continue;
        }
        let children = fs::read_dir(&folder)?;
        folders.push((folder, true));
        for child in children {
            let child = child?;
            if child.file_type()?.is_dir() {
                folders.push((child.path(), false))
            } else {
                fs::remove_file(child.path())?
            }
        }
    }
    Ok(())
}
