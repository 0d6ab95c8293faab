//! Looks at files and folders, and removes them.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use axum::Json;
use axum::extract::State;
use hearth_sandbox::files::{Entry, Kind, Listing};
use hearth_sandbox::limits::LISTING_ENTRIES;
use http::StatusCode;

use super::{Asked, on_path, read_request};
use crate::daemon::Shared;
use crate::daemon::refusal::{Answer, Refused};

pub async fn stat(State(daemon): Shared, asked: Asked) -> Answer<Json<Entry>> {
    let (path, parameters) = read_request(&daemon, asked).await?;
    on_path(&path, move |path| {
        Ok(Json(entry(path, &if parameters.follow { path.metadata()? } else { path.symlink_metadata()? })))
    })
    .await
}

pub async fn list(State(daemon): Shared, asked: Asked) -> Answer<Json<Listing>> {
    on_path(&read_request(&daemon, asked).await?.0, |path| {
        let children = fs::read_dir(path)?.flatten().take(LISTING_ENTRIES + 1);
        let mut entries: Vec<Entry> =
            children.filter_map(|child| Some(entry(&child.path(), &child.metadata().ok()?))).collect();
        if entries.len() > LISTING_ENTRIES {
            return Err(io::Error::new(
                ErrorKind::FileTooLarge,
                "it has more than the 100,000 entries that can be listed",
            ));
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Json(Listing { entries }))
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

fn entry(path: &Path, metadata: &Metadata) -> Entry {
    let kinds = [
        (metadata.is_file(), Kind::File),
        (metadata.is_dir(), Kind::Directory),
        (metadata.is_symlink(), Kind::Symlink),
    ];
    Entry {
        name: path.file_name().unwrap_or_default().to_string_lossy().into(),
        path: path.components().collect::<std::path::PathBuf>().to_string_lossy().into(),
        kind: kinds.into_iter().find_map(|(is_it, kind)| is_it.then_some(kind)).unwrap_or(Kind::Other),
        size: metadata.len(),
        mode: format!("{:04o}", metadata.mode() & 0o7777),
        uid: metadata.uid(),
        gid: metadata.gid(),
        modified_at: metadata.mtime(),
        target: metadata
            .is_symlink()
            .then(|| Some(fs::read_link(path).ok()?.to_string_lossy().into()))
            .flatten(),
    }
}
