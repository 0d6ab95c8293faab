//! What the guest's program does for one instruction of a Dockerfile. It needs nothing of the image, not even a shell.
//!
//! Files get from one Machine to the next as tar archives. One job leaves them in [`PICKED_FOLDER`], its host stores
//! that folder, and a later job finds it as [`STAGED_FOLDER`].

use serde::{Deserialize, Serialize};

/// A Machine does a job with this command, followed by a title and the job as JSON. The daemon starts it, so the
/// program is the daemon's own.
pub const COMMAND: [&str; 2] = ["/proc/self/exe", "build"];
pub const PICKED_FOLDER: &str = "/.hearth-picked";
pub const STAGED_FOLDER: &str = "/.hearth-staged";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Job {
    /// They are made first, if they are missing.
    pub folders: Vec<Folder>,
    pub work: Option<Work>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Folder {
    pub path: String,
    pub user: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Work {
    Pick(Pick),
    Place(Place),
    Run(Run),
}

/// Packs files. The same files give the same archives.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pick {
    /// What a later job calls the result.
    pub name: String,
    /// The folder that stands for `/`.
    pub root: String,
    /// Paths, which may have wildcards.
    pub sources: Vec<String>,
    /// Files like `.dockerignore`. The first that exists counts.
    pub ignore_files: Vec<String>,
    /// More rules of that kind, which start at each source.
    pub excluded: Vec<String>,
    /// A source that is a tar archive stands for the folder that it holds.
    pub unpacks: bool,
    /// What is inside a folder keeps its time, by which Python, for one, knows that its compiled files are current.
    pub keeps_times: bool,
}

/// Puts files in place, as `COPY` does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Place {
    /// The name of a [`Pick`].
    pub picked: Option<String>,
    /// More files, by name and content.
    pub texts: Vec<(String, String)>,
    /// An absolute path. If it ends in `/`, it is a folder.
    pub to: String,
    pub owner: Option<String>,
    pub mode: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Run {
    pub command: Vec<String>,
    /// In place of a command: a program's text, which starts with `#!`.
    pub script: Option<String>,
    pub user: String,
    /// `HOME` is to be the user's.
    pub sets_home: bool,
    pub working_dir: String,
    pub mounts: Vec<Mount>,
}

/// A path that has other content while a command runs, and is as it was afterwards.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    pub target: String,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Content {
    Empty,
    /// The result of the [`Pick`] with this name.
    Picked(String),
    /// What an earlier command left under this name. What this one leaves is picked under it.
    Cache {
        name: String,
        uid: u32,
        gid: u32,
        mode: u32,
    },
}

impl Job {
    /// The names of the caches that it mounts.
    pub fn caches(&self) -> Vec<&str> {
        let Some(Work::Run(run)) = &self.work else { return Vec::new() };
        let names = run.mounts.iter().filter_map(|mount| match &mount.content {
            Content::Cache { name, .. } => Some(name.as_str()),
            Content::Empty | Content::Picked(_) => None,
        });
        names.collect()
    }
}
