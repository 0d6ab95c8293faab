//! The second half of `COPY` and `ADD`: puts what was picked in its place.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;

use hearth_sandbox::build_job::Place;

use super::archives::{self, Shape};
use super::patterns::cleaned;
use super::unpack::{self, Overrides, Owner, make_folder};
use crate::daemon::user::User;
use crate::failure::doing;

/// As in Docker, a number with no group is the group's number too.
pub fn owner(wanted: &str) -> io::Result<Owner> {
    if let Ok(id) = wanted.parse() {
        return Ok((id, id));
    }
    let user = User::find(wanted).map_err(|unknown| io::Error::other(unknown.to_string()))?;
    Ok((user.uid, user.gid))
}

pub fn place(place: &Place, staged: &Path) -> io::Result<()> {
    let overrides = Overrides { owner: place.owner.as_deref().map(owner).transpose()?, mode: place.mode };
    let found = match &place.picked {
        Some(name) => archives::find(staged, name)?,
        None => Vec::new(),
    };
    let to = Path::new(&place.to);
    let is_into_folder = place.to.ends_with('/') || to.is_dir();
    let files = place.texts.len() + found.iter().filter(|(_, shape)| *shape == Shape::File).count();
    if files > 0 && found.len() + place.texts.len() > 1 && !is_into_folder {
        return Err(io::Error::other(format!("there are several sources, so {} must end in /", place.to)));
    }
    if files > 0 && is_into_folder {
        make_folder(to, overrides.owner)?;
    }
    for (archive, shape) in found {
        match shape {
            Shape::File => unpack::file(&archive, to, overrides)?,
            Shape::Folder => unpack::folder(&archive, to, overrides)?,
        }
    }
    for (name, text) in &place.texts {
        let path = if is_into_folder { to.join(cleaned(Path::new(name))) } else { to.into() };
        doing(format_args!("write {}", path.display()), write_text(&path, text, overrides))?;
    }
    Ok(())
}

fn write_text(path: &Path, text: &str, overrides: Overrides) -> io::Result<()> {
    make_folder(path.parent().unwrap_or(path), overrides.owner)?;
    // A link is replaced, and not followed.
    let _ = fs::remove_file(path);
    fs::write(path, text)?;
    if let Some((uid, gid)) = overrides.owner {
        chown(path, Some(uid), Some(gid))?;
    }
    fs::set_permissions(path, Permissions::from_mode(overrides.mode.unwrap_or(0o644)))
}
