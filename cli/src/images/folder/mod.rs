//! What a deploy takes from a project's folder.
//!
//! 1. It takes what both a clone and `docker build` would have. `.hearthignore` has the last word (`walk.rs`).
//! 2. A `.env` file, a private key or an LFS pointer goes up only if `.hearthignore` asks for it (`suspect.rs`).
//! 3. All else that is left out, will be broken or is passed over is named (`notes.rs`).

mod docker;
mod git;
mod link;
mod notes;
mod pack;
mod rules;
pub mod suspect;
#[cfg(test)]
mod tests;
mod walk;

use std::collections::HashSet;
use std::fs::{File, Metadata};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hearth_types::image::BuildFile;
use hearth_types::limits;
use indicatif::HumanBytes;

use self::docker::{DockerRules, Reader};
use self::link::Link;
use self::notes::{Note, Notes};
pub use self::notes::{listed, note};
use self::suspect::Suspect;
use self::walk::Walk;
use crate::output::Coded;

pub const IGNORE_FILE: &str = ".hearthignore";
const LARGEST_FILES: usize = 5;

pub fn build_file(folder: &Path) -> Result<Option<BuildFile>> {
    let mut names = BuildFile::NAMES.into_iter().filter(|name| folder.join(name).symlink_metadata().is_ok());
    let Some(name) = names.next() else { return Ok(None) };
    for other in names {
        note(format_args!("{other} is passed over, since there is a {name}"));
    }
    let path = folder.join(name);
    let mut bytes = Vec::new();
    let read = File::open(&path)
        .and_then(|file| file.take(limits::BUILD_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    let parsed =
        BuildFile::parse(&bytes).map_err(|error| Coded("invalid", format!("{}, {error}", path.display())))?;
    Ok(Some(parsed))
}

struct Member {
    /// From the top of the folder.
    name: PathBuf,
    metadata: Metadata,
    /// Whether `.hearthignore` asks for it by its name, and not only as a part of its folder.
    is_asked_for: bool,
    /// For a link: where it is to lead.
    target: Option<PathBuf>,
}

impl Member {
    fn size(&self) -> u64 {
        if self.metadata.is_file() { self.metadata.len() } else { 0 }
    }

    fn suspect(&self, root: &Path) -> Result<Option<Suspect>> {
        if self.is_asked_for {
            return Ok(None);
        }
        Suspect::of(root, &self.name, &self.metadata)
            .with_context(|| format!("cannot read {}", self.name.display()))
    }
}

/// The files that a Dockerfile's builder is given, and that must not end up in its image.
pub fn suspects_in_context(folder: &Path, dockerfile: &Path) -> Result<Vec<(PathBuf, Suspect)>> {
    let root = folder.canonicalize()?;
    let mut suspects = Vec::new();
    for member in Walk::through(&root, Reader::Builder, DockerRules::of_context(&root, dockerfile)?)?.members
    {
        // What we cannot read, the builder cannot copy.
        if member.size() > 0
            && let Ok(Some(suspect)) = member.suspect(&root)
        {
            suspects.push((member.name, suspect));
        }
    }
    Ok(suspects)
}

/// What is to be packed of a folder, which is within the limits.
pub struct Listing {
    root: PathBuf,
    members: Vec<Member>,
    notes: Notes,
}

impl Listing {
    pub fn of(folder: &Path) -> Result<Self> {
        let root = folder.canonicalize()?;
        let Walk { members, notes, .. } = Walk::through(&root, Reader::Hearth, DockerRules::of(&root)?)?;
        let mut listing = Self { root, members, notes };
        listing.check_size(IGNORE_FILE)?;
        listing.screen()?;
        listing.check_links()?;
        listing.notes.lines().iter().for_each(note);
        ensure!(
            !listing.members.is_empty(),
            "{} has no files, or only such as are left out; `!NAME` in {IGNORE_FILE} brings one back",
            folder.display()
        );
        Ok(listing)
    }

    /// What `docker build` would take, but for secrets. Links stay as they are, since they may be meant for the image.
    pub fn of_context(folder: &Path, dockerfile: &Path) -> Result<Self> {
        let root = folder.canonicalize()?;
        let rules = DockerRules::of_context(&root, dockerfile)?;
        let Walk { members, notes, .. } = Walk::through(&root, Reader::Builder, rules)?;
        let mut listing = Self { root, members, notes };
        listing.check_size(".dockerignore")?;
        listing.screen()?;
        listing.notes.lines().iter().for_each(note);
        Ok(listing)
    }

    fn size(&self) -> u64 {
        self.members.iter().map(Member::size).fold(0, u64::saturating_add)
    }

    fn check_size(&self, ignore_file: &str) -> Result<()> {
        if self.size() <= limits::SOURCE_BYTES {
            return Ok(());
        }
        let mut largest = Vec::from_iter(self.members.iter().filter(|member| member.size() > 0));
        largest.sort_by_key(|member| std::cmp::Reverse(member.size()));
        let shown = largest
            .iter()
            .take(LARGEST_FILES)
            .map(|member| format!("{} ({})", member.name.display(), HumanBytes(member.size())));
        bail!(Coded(
            "too_large",
            format!(
                "the folder holds {}, and the limit is 1 GiB; leave files out in {ignore_file}. The largest are {}",
                HumanBytes(self.size()),
                Vec::from_iter(shown).join(", ")
            )
        ))
    }

    /// Leaves secrets out, and refuses LFS pointers.
    fn screen(&mut self) -> Result<()> {
        let mut pointers = Vec::new();
        for member in std::mem::take(&mut self.members) {
            match member.suspect(&self.root)? {
                Some(Suspect::Secret) => self.notes.add(Note::Secret, member.name.display()),
                Some(Suspect::LfsPointer) => pointers.push(member.name.display().to_string()),
                None => self.members.push(member),
            }
        }
        if !pointers.is_empty() {
            bail!(suspect::unfetched(&pointers));
        }
        Ok(())
    }

    fn check_links(&mut self) -> Result<()> {
        let names = HashSet::from_iter(self.members.iter().map(|member| member.name.clone()));
        let mut leading_out = Vec::new();
        for member in &mut self.members {
            let Some(target) = member.target.as_ref().filter(|_| !member.is_asked_for) else { continue };
            let shown = format!("{} -> {}", member.name.display(), target.display());
            match Link::judge(&self.root, &member.name, target, &names) {
                Link::Works => {}
                Link::WorksAs(relative) => member.target = Some(relative),
                Link::LeadsOut => leading_out.push(shown),
                Link::Broken => self.notes.add(Note::BrokenLink, shown),
            }
        }
        if !leading_out.is_empty() {
            bail!(Coded(
                "invalid",
                format!(
                    "a link that leads out of the folder would be broken: {}; put a copy in its place, deploy a folder \
                     that holds both, or leave it out in {IGNORE_FILE}",
                    listed(&leading_out)
                )
            ));
        }
        Ok(())
    }
}
