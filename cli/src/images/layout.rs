//! Finds an image in an OCI layout, or in what `docker save` writes.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hearth_sandbox::archive::check_limits;
use hearth_types::image::contents::{Execution, OciConfiguration};
use hearth_types::{Digest, limits};
use oci_spec::image::Arch;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::bundle::Region;

const OCI_INDEX: &str = "index.json";
const DOCKER_INDEX: &str = "manifest.json";
/// The annotations that hold an image's tag.
const TAGS: [&str; 2] = ["org.opencontainers.image.ref.name", "io.containerd.image.name"];
/// So that an index which names itself comes to an end.
const MOST_MANIFESTS: usize = 1000;

pub enum Layout {
    Folder(PathBuf),
    Archive(HashMap<PathBuf, Region>),
}

pub struct Found {
    pub execution: Execution,
    /// Each with the digest that it has once it is decompressed.
    pub layers: Vec<(Region, String)>,
}

/// One image of a layout, as `docker save` lists it.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Candidate {
    config: PathBuf,
    repo_tags: Option<Vec<String>>,
    layers: Vec<PathBuf>,
}

/// An OCI index, or a manifest.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Manifest {
    manifests: Vec<Descriptor>,
    config: Option<Descriptor>,
    layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: Digest,
    #[serde(default)]
    annotations: HashMap<String, String>,
}

impl Descriptor {
    fn path(&self) -> PathBuf {
        Path::new("blobs/sha256").join(self.digest.hex())
    }
}

/// One spelling for each name in an archive.
fn normal(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut normal, component| {
        match component {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => drop(normal.pop()),
            Component::Prefix(_) | Component::RootDir | Component::CurDir => {}
        }
        normal
    })
}

impl Layout {
    /// `None` if the archive, which is a whole file, holds a root filesystem.
    pub fn in_archive(archive: &Region) -> Result<Option<Self>> {
        let mut file = &*archive.file;
        let mut members = HashMap::new();
        let mut links = Vec::new();
        file.rewind()?;
        for (count, entry) in tar::Archive::new(file).entries_with_seek()?.enumerate() {
            check_limits(count + 1, 0)?;
            // What is wrong with it is said when it is read as a layer.
            let Ok(entry) = entry else { break };
            let name = normal(&entry.path()?);
            match entry.link_name()? {
                // `docker save` writes a layer that an image has twice as a link.
                Some(target) if entry.header().entry_type().is_symlink() => {
                    links.push((normal(&name.parent().unwrap_or(&name).join(target)), name))
                }
                _ => drop(members.insert(
                    name,
                    Region { offset: entry.raw_file_position(), length: entry.size(), ..archive.clone() },
                )),
            }
        }
        for (target, name) in links {
            members.extend(members.get(&target).cloned().map(|region| (name, region)));
        }
        let is_started = members.keys().any(|name| {
            name.starts_with("blobs/sha256") || (name.ends_with("layer.tar") && name.iter().count() == 2)
        });
        let layout = Self::Archive(members);
        let has_index =
            layout.has("oci-layout") || layout.json::<Vec<Candidate>>(Path::new(DOCKER_INDEX)).is_ok();
        ensure!(has_index || !is_started, "it has layers but no index, so it may be cut short");
        Ok(has_index.then_some(layout))
    }

    fn has(&self, name: impl AsRef<Path>) -> bool {
        self.open(name.as_ref()).is_ok()
    }

    fn open(&self, name: &Path) -> Result<Region> {
        let found = match self {
            Self::Folder(folder) => File::open(folder.join(normal(name))).and_then(Region::whole).ok(),
            Self::Archive(members) => members.get(&normal(name)).cloned(),
        };
        found.with_context(|| format!("it lacks {}, so it may be cut short", name.display()))
    }

    fn json<T: DeserializeOwned>(&self, name: &Path) -> Result<T> {
        let mut bytes = Vec::new();
        self.open(name)?.take(limits::INDEX_BYTES as u64).read_to_end(&mut bytes)?;
        serde_json::from_slice(&bytes).with_context(|| format!("its {} cannot be read", name.display()))
    }

    fn candidates(&self) -> Result<Vec<Candidate>> {
        if self.has(DOCKER_INDEX) {
            return self.json(Path::new(DOCKER_INDEX));
        }
        let mut pending = vec![(PathBuf::from(OCI_INDEX), Vec::new())];
        let mut found = Vec::new();
        for _ in 0..MOST_MANIFESTS {
            let Some((path, tags)) = pending.pop() else { return Ok(found) };
            let manifest: Manifest = self.json(&path)?;
            // An index may list platforms that were not saved with it.
            for inner in manifest.manifests.iter().rev().filter(|inner| self.has(inner.path())) {
                let own = TAGS.iter().filter_map(|name| inner.annotations.get(*name));
                pending.push((inner.path(), tags.iter().chain(own).cloned().collect()));
            }
            let layers = manifest.layers.iter().map(Descriptor::path).collect();
            found.extend(manifest.config.map(|config| Candidate {
                config: config.path(),
                repo_tags: Some(tags),
                layers,
            }));
        }
        bail!("it has more than {MOST_MANIFESTS} manifests")
    }

    /// The one image for this computer's platform that has `tag`.
    pub fn image(&self, tag: Option<&str>) -> Result<Found> {
        let ours = format!("linux/{}", Arch::default());
        let mut fitting = Vec::new();
        let mut seen = Vec::new();
        for candidate in self.candidates()? {
            let config = self.json::<OciConfiguration>(&candidate.config)?;
            let tags = candidate.repo_tags.unwrap_or_default();
            let platform = config.platform();
            seen.push(format!("{} for {platform}", tags.first().map_or("one", String::as_str)));
            let has_tag = |tag| tags.iter().any(|known| known == tag || known.ends_with(&format!("/{tag}")));
            if platform == ours && tag.is_none_or(has_tag) {
                fitting.push((tags, config, candidate.layers, candidate.config));
            }
        }
        // Of several variants of one image, the first.
        fitting.dedup_by(|(tags, .., config), (first_tags, .., first_config)| {
            config == first_config || (tags == first_tags && !tags.is_empty())
        });
        ensure!(fitting.len() < 2, "it has several images, so choose one with --tag: {}", seen.join(", "));
        let wanted = tag.unwrap_or("image");
        let (_, config, paths, _) = fitting
            .pop()
            .with_context(|| format!("it has no {wanted} for {ours}, but [{}]", seen.join(", ")))?;
        let diff_ids = config.rootfs.diff_ids.unwrap_or_default();
        ensure!(diff_ids.len() == paths.len(), "its manifest and its configuration list different layers");
        ensure!(
            (1..=limits::LAYERS).contains(&paths.len()),
            "it must have from 1 to {} layers",
            limits::LAYERS
        );
        let layers = paths
            .iter()
            .zip(diff_ids)
            .map(|(path, diff_id)| Ok((self.open(path)?, diff_id)))
            .collect::<Result<_>>()?;
        Ok(Found { execution: config.config.unwrap_or_default(), layers })
    }
}
