//! Turns a compose project in a commit into documents. It sees the commit as if that were checked out at [`ROOT`].

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hearth_compose::files::{self, Entry, Kind};
use hearth_compose::{Build, Contents, Error, Files, Options, Project, Wishes, marks};
use hearth_manifests::Origin;
use hearth_types::kubernetes::container::BUILT_IMAGE_PREFIX;
use hearth_types::{GitSync, Reason};
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use super::tree::Tree;
use super::{Documents, sops};
use crate::git_sync::trouble::{Trouble, failure};

const ROOT: &str = "/repository";

/// `top` is a compose file, or a folder that has one. Gives the notes too.
pub async fn convert(
    tree: &Arc<Tree>,
    top: &str,
    sync: &GitSync,
    variables: BTreeMap<String, String>,
) -> Result<(Documents, Vec<String>), Trouble> {
    let settings = sync.spec.compose.clone().unwrap_or_default();
    let (folder, named) = match top.rsplit_once('/') {
        _ if !tree.is_file(top) => (top, None),
        Some((folder, file)) => (folder, Some(file.to_owned())),
        None => ("", Some(top.to_owned())),
    };
    let options = Options {
        working_folder: files::join(ROOT.as_ref(), folder),
        files: named.into_iter().chain(settings.files).map(PathBuf::from).collect(),
        env_files: settings.env_files.into_iter().map(PathBuf::from).collect(),
        default_name: Some(sync.name_any()),
        profiles: settings.profiles,
        variables,
        ..Default::default()
    };
    let checkout = Checkout { tree: tree.clone(), runtime: Handle::current() };
    let sync = sync.clone();
    let working_folder = options.working_folder.clone();
    let work = move || {
        // An error names its file from the project's folder, which is that of the first file.
        let first = options.files.first().map(|first| files::join(&options.working_folder, first));
        let base = first.as_deref().and_then(Path::parent).unwrap_or(&options.working_folder);
        documents(&options, &checkout, &sync)
            .map_err(|error| failure(&origin(base, &error.file, error.line), error.message))
    };
    let broke = |error| Err(failure(&origin(&working_folder, "", 1), error));
    match tokio::task::spawn_blocking(work).await.unwrap_or_else(broke) {
        Ok(converted) => Ok(converted),
        Err(failure) => Trouble::check(Reason::InvalidManifest, vec![failure]).map(|()| Default::default()),
    }
}

fn origin(folder: &Path, file: &str, line: usize) -> Origin {
    Origin { file: files::relative(ROOT.as_ref(), &files::join(folder, file)), line: line.max(1) }
}

fn documents(
    options: &Options,
    checkout: &Checkout,
    sync: &GitSync,
) -> Result<(Documents, Vec<String>), Error> {
    let project = hearth_compose::load(options, checkout)?;
    let image_of = |build: &Build| Ok(format!("{BUILT_IMAGE_PREFIX}{}", image_name(build, checkout)?));
    let plan = hearth_compose::convert(
        &project,
        checkout,
        &Wishes { services: &[], with_needs: true, image_of: &image_of },
    )?;
    if let Some(upload) = plan.units.iter().flat_map(|unit| &unit.uploads).next() {
        return Err(upload.refusal.clone());
    }
    let mut documents = Documents::new();
    for build in &plan.builds {
        documents.push((
            origin(&project.folder, &build.place.file, build.place.line),
            image(build, &project, checkout, sync)?,
        ));
    }
    for (unit, object) in plan.objects() {
        documents.push((origin(&project.folder, &unit.file, unit.line), object.clone()));
    }
    Ok((documents, plan.notes.iter().map(Error::to_string).collect()))
}

fn unbuildable(build: &Build, why: impl std::fmt::Display) -> Error {
    Error { message: format!("services.{}.build: {why}", build.service), ..build.place.clone() }
}

/// It changes when what is built does, so the version that runs keeps its own Image.
fn image_name(build: &Build, checkout: &Checkout) -> Result<String, Error> {
    let contents = Contents::of(checkout, &build.context).map_err(|error| unbuildable(build, error))?;
    let fingerprint = contents.map(|contents| contents.fingerprint());
    Ok(marks::hashed(&build.name, json!([fingerprint, dockerfile(build, checkout)?]).to_string()))
}

fn dockerfile(build: &Build, checkout: &Checkout) -> Result<Value, Error> {
    let mut dockerfile = json!({"args": build.args});
    match &build.inline {
        Some(text) => dockerfile["text"] = text.as_str().into(),
        // The builder sees only the context.
        None if build.dockerfile.starts_with("../") => {
            let text =
                checkout.open(&files::join(&build.context, &build.dockerfile)).and_then(io::read_to_string);
            dockerfile["text"] = text.map_err(|error| unbuildable(build, error))?.into();
        }
        None => dockerfile["path"] = build.dockerfile.as_str().into(),
    }
    if let Some(target) = &build.target {
        dockerfile["target"] = target.as_str().into();
    }
    Ok(dockerfile)
}

fn image(build: &Build, project: &Project, checkout: &Checkout, sync: &GitSync) -> Result<Value, Error> {
    let path = checkout.resolve(&build.context).map_err(|error| unbuildable(build, error))?;
    let git =
        hearth_types::image::Git { path: Some(path).filter(|path| !path.is_empty()), ..sync.spec.git() };
    Ok(json!({
        "apiVersion": "hearth.dev/v1",
        "kind": "Image",
        "metadata": {
            "name": image_name(build, checkout)?,
            "labels": {marks::PROJECT: marks::label(&project.name), marks::SERVICE: marks::label(&build.service)},
        },
        "spec": {"source": {"git": git}, "dockerfile": dockerfile(build, checkout)?},
    }))
}

/// It blocks, and so is for a thread of its own.
struct Checkout {
    tree: Arc<Tree>,
    runtime: Handle,
}

impl Checkout {
    fn resolve(&self, path: &Path) -> io::Result<String> {
        let inner =
            path.strip_prefix(ROOT).map_err(|_| io::Error::other("it leads out of the repository"))?;
        self.tree.resolve("", &inner.to_string_lossy()).map_err(io::Error::other)
    }

    fn contents(&self, path: &Path) -> io::Result<Vec<u8>> {
        let read = self.runtime.block_on(self.tree.read(&[self.resolve(path)?]));
        read.map(|contents| contents.concat()).map_err(io::Error::other)
    }

    /// Git keeps no owners, so any user may write to a folder.
    fn describe(&self, path: &str) -> Option<Entry> {
        let plain = Entry { kind: Kind::Folder, mode: 0o777, owner: (0, 0), size: 0, stamp: String::new() };
        if let Some(blob) = self.tree.blob(path) {
            let mode = if blob.is_executable { 0o755 } else { 0o644 };
            return Some(Entry { kind: Kind::File, mode, size: blob.size, stamp: blob.id.clone(), ..plain });
        }
        match self.tree.link(path) {
            Some(target) => Some(Entry { kind: Kind::Link(target.into()), ..plain }),
            None => self.tree.is_folder(path).then_some(plain),
        }
    }
}

impl Files for Checkout {
    fn entry(&self, path: &Path) -> io::Result<Option<Entry>> {
        Ok(self.describe(&self.resolve(path)?))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<(PathBuf, Entry)>> {
        let top = self.resolve(folder)?;
        let mut entries = BTreeMap::new();
        for path in self.tree.under(&top) {
            let ends = path.match_indices('/').map(|(at, _)| at).chain([path.len()]);
            for whole in ends.filter(|end| *end > top.len()).map(|end| &path[..end]) {
                let inner = PathBuf::from(whole[top.len()..].trim_start_matches('/'));
                entries.extend(self.describe(whole).map(|entry| (inner, entry)));
            }
        }
        Ok(entries.into_iter().collect())
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + '_>> {
        Ok(Box::new(Cursor::new(self.contents(path)?)))
    }

    fn open_plain(&self, path: &Path) -> io::Result<Box<dyn Read + '_>> {
        let plain = sops::plain_bytes(&path.to_string_lossy(), self.contents(path)?, &self.tree.keys);
        Ok(Box::new(Cursor::new(plain.map_err(io::Error::other)?)))
    }
}
