//! What the steps of a build do that take no Machine.

use std::path::{Component, Path, PathBuf};

use hearth_types::image::Step;
use hearth_types::image::contents::Execution;

pub fn configure(config: &mut Execution, step: &Step) {
    config.expanded_env.extend(step.env.iter().cloned());
    if let Some(folder) = &step.working_dir {
        config.working_dir = Some(joined(config.working_dir.as_deref().unwrap_or("/"), folder));
    } else if step.env.is_empty() {
        config.user = step.user.clone();
    }
}

/// Absolute, and without `..`.
pub fn joined(start: &str, folder: &str) -> String {
    let mut path = PathBuf::from("/");
    for part in Path::new(start).join(folder).components() {
        match part {
            Component::Normal(name) => path.push(name),
            Component::ParentDir => drop(path.pop()),
            Component::RootDir | Component::CurDir | Component::Prefix(_) => {}
        }
    }
    path.to_string_lossy().into()
}
