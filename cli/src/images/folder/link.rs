//! Whether a link will still work once its folder is `/app`. None is followed, so none can bring in a file from outside.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

pub enum Link {
    Works,
    /// It reaches an uploaded file by way of this computer's folders. This path reaches it anywhere.
    WorksAs(PathBuf),
    /// It works here, through a file beside the folder.
    LeadsOut,
    /// It leads to nothing that is uploaded. A build step, the base or a Volume may yet put something there.
    Broken,
}

impl Link {
    /// `name` and `uploaded` are relative to `root`, which has no link in it.
    pub fn judge(root: &Path, name: &Path, target: &Path, uploaded: &HashSet<PathBuf>) -> Self {
        let is_uploaded = |path: &Path| path.as_os_str().is_empty() || uploaded.contains(path);
        let folder = name.parent().unwrap_or(name);
        let written = within(&folder.join(target));
        let real = root.join(name).canonicalize().ok();
        let inside = real.as_ref().and_then(|real| real.strip_prefix(root).ok());
        match (written, inside) {
            // If that is a link too, it is judged in its turn.
            (Some(written), _) if is_uploaded(&written) => Self::Works,
            (Some(_), Some(inside)) if is_uploaded(inside) => Self::Works,
            (None, Some(inside)) if is_uploaded(inside) => {
                let up = PathBuf::from_iter(folder.iter().map(|_| Component::ParentDir));
                Self::WorksAs(Path::new(".").join(up).join(inside))
            }
            (None, None) if real.is_some() && target.is_relative() => Self::LeadsOut,
            _ => Self::Broken,
        }
    }
}

/// The path without `.` and `..`, if it never goes above its start.
fn within(path: &Path) -> Option<PathBuf> {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => plain.push(name),
            Component::CurDir => {}
            Component::ParentDir if plain.pop() => {}
            Component::ParentDir | Component::RootDir | Component::Prefix(_) => return None,
        }
    }
    Some(plain)
}
