//! Decides what a deploy builds, from its flags, its folder and the Image of the last deploy.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use hearth_types::image::{BuildFile, Dockerfile, Git, SecretRef};
use hearth_types::machine::EnvVar;
use hearth_types::{Image, labels};
use kube::ResourceExt;

use super::flags::{Deploy, Variable};
use crate::images::dockerfile::{self, Builder, Recipe};
use crate::images::folder::{self, Listing, note};
use crate::output::usage;

/// Where an Image's files come from.
pub enum Origin {
    Folder(Listing),
    Dockerfile(Recipe),
    Repository(Git, Option<Dockerfile>),
}

pub struct Project {
    pub name: String,
    pub origin: Origin,
    pub file: BuildFile,
    /// The build's variables. Those that are arguments of a Dockerfile in the cluster are not among them.
    pub build_env: Vec<EnvVar>,
    /// The `path` and the `target` that flags have named, now or earlier.
    pub named: Dockerfile,
    /// No flag has put a Dockerfile aside, so a later deploy may build one.
    pub takes_dockerfile: bool,
    /// The last deploy was not of a Dockerfile, so the App's command was meant for another image.
    pub is_first_dockerfile: bool,
}

impl Origin {
    pub fn is_dockerfile(&self) -> bool {
        matches!(self, Self::Dockerfile(_) | Self::Repository(_, Some(_)))
    }
}

fn is_of_dockerfile(image: &Image) -> bool {
    image.spec.dockerfile.is_some() || image.spec.source.is_none()
}

impl Deploy {
    /// Reads and checks all that is on this computer. `earlier` is the Image of the last deploy.
    pub(super) fn read(&self, name: &str, earlier: Option<&Image>) -> Result<Project> {
        let file = folder::build_file(&self.folder)?;
        let git = self.repository(earlier);
        let named = self.named(earlier);
        let mut build_env = self.build_variables(earlier);
        let was_in_cluster = earlier.is_some_and(|image| image.spec.dockerfile.is_some());
        let local = dockerfile::find(&self.folder).and_then(|path| path.file_name().map(PathBuf::from));
        // One in a repository need not be here too.
        let is_in_repository = git.is_some() && (was_in_cluster || self.builder.is_some());
        let found = named
            .path
            .as_ref()
            .map(PathBuf::from)
            .or(local)
            .or(is_in_repository.then(|| "Dockerfile".into()));
        let lacks_dockerfile = found.is_none();
        let path = found.filter(|path| self.builds_dockerfile(path, file.is_some(), &named, earlier));
        if lacks_dockerfile && self.builder.is_some() {
            note("--builder is passed over, since the folder has no Dockerfile");
        }
        if path.is_none() && self.target.is_some() {
            return Err(usage("--target names a stage of a Dockerfile, and none is being built"));
        }
        let origin = match (git, path) {
            (Some(git), None) => Origin::Repository(git, None),
            (Some(_), Some(_)) if self.builder.is_some_and(|builder| builder != Builder::Cluster) => {
                bail!(usage("a Dockerfile in a repository is built in the cluster; leave --builder out"))
            }
            (Some(git), Some(path)) => {
                let path = Some(path.display().to_string());
                let dockerfile = Dockerfile { path, args: arguments(&build_env), ..named.clone() };
                build_env.retain(|variable| variable.value.is_none());
                Origin::Repository(git, Some(dockerfile))
            }
            (None, Some(path)) => {
                let builder = Builder::choose(self.builder.or(was_in_cluster.then_some(Builder::Cluster)))?;
                let args = arguments(&build_env);
                build_env.retain(|variable| variable.value.is_none() || builder != Builder::Cluster);
                Origin::Dockerfile(Recipe {
                    context: self.folder.clone(),
                    file: self.folder.join(path),
                    target: named.target.clone(),
                    args,
                    is_fresh: self.rebuild,
                    builder,
                })
            }
            (None, None) => Origin::Folder(Listing::of(&self.folder)?),
        };
        let is_dockerfile = origin.is_dockerfile();
        Ok(Project {
            name: name.into(),
            origin,
            build_env,
            named: if is_dockerfile { named } else { Dockerfile::default() },
            takes_dockerfile: lacks_dockerfile || file.is_some(),
            is_first_dockerfile: is_dockerfile && earlier.is_some_and(|image| !is_of_dockerfile(image)),
            file: file.filter(|_| !is_dockerfile).unwrap_or_default(),
        })
    }

    /// With no --git, the one that the stored Image has.
    fn repository(&self, earlier: Option<&Image>) -> Option<Git> {
        let Some(url) = self.git.clone() else {
            return earlier?.spec.source.clone()?.git.filter(|_| !self.no_git);
        };
        let secret_ref = self.git_secret.clone().map(|name| SecretRef { name });
        Some(Git { url, reference: self.git_ref.clone(), path: self.git_path.clone(), secret_ref })
    }

    /// An empty flag takes back what an earlier deploy named.
    fn named(&self, earlier: Option<&Image>) -> Dockerfile {
        let noted = earlier.and_then(|image| image.annotations().get(labels::DOCKERFILE));
        let noted: Dockerfile = noted.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        Dockerfile {
            path: self.dockerfile.clone().or(noted.path).filter(|path| !path.is_empty()),
            target: self.target.clone().or(noted.target).filter(|stage| !stage.is_empty()),
            ..Default::default()
        }
    }

    fn build_variables(&self, earlier: Option<&Image>) -> Vec<EnvVar> {
        let mut env = earlier.map(|image| image.spec.env.clone()).unwrap_or_default();
        let args = earlier.and_then(|image| image.spec.dockerfile.clone()).unwrap_or_default().args;
        let kept = Vec::from_iter(args.into_iter().map(|(name, value)| Variable(name, Some(value))));
        for variable in kept.iter().chain(&self.build_env) {
            variable.apply(&mut env);
        }
        env
    }

    /// If it is passed over, this says why.
    fn builds_dockerfile(
        &self,
        path: &Path,
        has_build_file: bool,
        named: &Dockerfile,
        earlier: Option<&Image>,
    ) -> bool {
        // What no flag names stays, and that goes for the choice that --image made.
        let was_passed_over = earlier.is_some_and(|image| {
            !is_of_dockerfile(image) && !image.annotations().contains_key(labels::TAKES_DOCKERFILE)
        });
        let reason = if self.image.is_some() {
            "--image names a base"
        } else if named.path.is_some() {
            return true;
        } else if has_build_file {
            "there is a build file"
        } else if was_passed_over && self.builder.is_none() {
            "the last deploy did not build it; --builder does"
        } else {
            return true;
        };
        note(format_args!("{} is passed over, since {reason}", self.folder.join(path).display()));
        false
    }
}

fn arguments(env: &[EnvVar]) -> BTreeMap<String, String> {
    let plain = |value: &String| value.replace("$$", "$");
    env.iter().filter_map(|variable| Some((variable.name.clone(), plain(variable.value.as_ref()?)))).collect()
}
