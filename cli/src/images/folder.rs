//! Packs a project's folder. The same files give the same blobs, whoever packs them and whenever.
//!
//! The tar archive is cut into parts, at places that depend on the files' names, so that an edit changes few of them.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hearth_sandbox::limits::ARCHIVE_MEMBERS;
use hearth_types::image::BuildFile;
use hearth_types::image::contents::Parts;
use hearth_types::{Digest, limits};
use ignore::WalkBuilder;
use indicatif::HumanBytes;
use tar::{Builder, EntryType, Header};

use super::Bundle;
use crate::output::{self, Coded, remark};

const IGNORE_FILE: &str = ".hearthignore";
/// A part is at least this large, and a file of this size is a part by itself.
const PART_BYTES: u64 = 1 << 20;
const LISTED_FILES: usize = 5;

pub fn build_file(folder: &Path) -> Result<Option<BuildFile>> {
    let Some(name) = BuildFile::NAMES.into_iter().find(|name| folder.join(name).symlink_metadata().is_ok())
    else {
        return Ok(None);
    };
    let (path, mut bytes) = (folder.join(name), Vec::new());
    let read = File::open(&path)
        .and_then(|file| file.take(limits::BUILD_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    let parsed =
        BuildFile::parse(&bytes).map_err(|error| Coded("invalid", format!("{}, {error}", path.display())))?;
    Ok(Some(parsed))
}

struct Member {
    name: PathBuf,
    metadata: Metadata,
}

impl Member {
    fn size(&self) -> u64 {
        if self.metadata.is_file() { self.metadata.len() } else { 0 }
    }
}

/// What is to be packed of a folder, which is within the limits.
pub struct Listing {
    root: PathBuf,
    members: Vec<Member>,
}

impl Listing {
    pub fn of(folder: &Path) -> Result<Self> {
        let root = folder.canonicalize()?;
        // The files above it count only within a repository, as they do for Git. A user's own settings never do.
        let is_in_repository = root.ancestors().any(|above| above.join(".git").exists());
        let mut walk = WalkBuilder::new(&root);
        walk.standard_filters(false).git_ignore(true).parents(is_in_repository).require_git(is_in_repository);
        walk.add_custom_ignore_filename(IGNORE_FILE).filter_entry(|entry| entry.file_name() != ".git");
        let mut members = Vec::new();
        for entry in walk.sort_by_file_name(Ord::cmp).build() {
            let entry = match entry {
                Err(error) if !error.is_io() => {
                    remark(format_args!("hearth: {error}"));
                    continue;
                }
                entry => entry.context("cannot read the folder")?,
            };
            let (name, metadata) = (entry.path().strip_prefix(&root)?.to_owned(), entry.metadata()?);
            if metadata.is_dir() {
                [".gitignore", IGNORE_FILE]
                    .iter()
                    .try_for_each(|file| check_rules(&entry.path().join(file)))?;
                entry.error().iter().for_each(|error| remark(format_args!("hearth: {error}")));
            }
            if entry.depth() > 0 && (metadata.is_dir() || metadata.is_file() || metadata.is_symlink()) {
                members.push(Member { name, metadata });
            }
            if members.len() > ARCHIVE_MEMBERS {
                bail!(Coded(
                    "too_large",
                    format!("the folder has more than 1,000,000 files; leave some out in {IGNORE_FILE}")
                ));
            }
        }
        ensure!(
            !members.is_empty(),
            "{} has no files, or only such as .gitignore or {IGNORE_FILE} leaves out",
            folder.display()
        );
        let listing = Self { root, members };
        listing.check_size()?;
        Ok(listing)
    }

    fn size(&self) -> u64 {
        self.members.iter().map(Member::size).fold(0, u64::saturating_add)
    }

    fn check_size(&self) -> Result<()> {
        if self.size() <= limits::SOURCE_BYTES {
            return Ok(());
        }
        let mut largest = Vec::from_iter(self.members.iter().filter(|member| member.size() > 0));
        largest.sort_by_key(|member| std::cmp::Reverse(member.size()));
        let listed = largest
            .iter()
            .take(LISTED_FILES)
            .map(|member| format!("{} ({})", member.name.display(), HumanBytes(member.size())));
        let (size, listed) = (HumanBytes(self.size()), Vec::from_iter(listed).join(", "));
        bail!(Coded(
            "too_large",
            format!(
                "the folder holds {size}, and the limit is 1 GiB; leave files out in {IGNORE_FILE}. The largest are {listed}"
            )
        ))
    }

    pub fn pack(&self) -> Result<Bundle> {
        let (mut bundle, bar, mut size) = (Bundle::new()?, output::byte_bar("Packing", self.size()), 0);
        let is_same_part = |last: &Member, next: &Member| {
            size += last.size() + 512;
            let is_landmark = || Digest::of(next.name.as_os_str().as_encoded_bytes()).hex().starts_with('0');
            let is_cut = last.size().max(next.size()) >= PART_BYTES || (size >= PART_BYTES && is_landmark());
            size = if is_cut { 0 } else { size };
            !is_cut
        };
        let mut parts = Vec::new();
        for members in self.members.chunk_by(is_same_part) {
            parts.push(bundle.add_compressed(|out| {
                // Dropped, it would end the archive, which goes on in the next part.
                let mut archive = std::mem::ManuallyDrop::new(Builder::new(out));
                members.iter().try_for_each(|member| {
                    bar.inc(member.size());
                    self.append(&mut archive, member)
                        .with_context(|| format!("cannot pack {}", member.name.display()))
                })
            })?);
        }
        if parts.len() > 1 {
            bundle.add_index(&serde_json::to_vec(&Parts { parts })?)?;
        }
        Ok(bundle)
    }

    /// Of a file's permissions only whether it is a program is kept, as in Git.
    fn append(
        &self,
        archive: &mut Builder<&mut dyn Write>,
        member @ Member { name, metadata }: &Member,
    ) -> Result<()> {
        let (path, mut header) = (self.root.join(name), Header::new_gnu());
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(member.size());
        header.set_mode(if metadata.is_file() && metadata.permissions().mode() & 0o100 == 0 {
            0o644
        } else {
            0o755
        });
        if metadata.is_symlink() {
            header.set_entry_type(EntryType::Symlink);
            return Ok(archive.append_link(&mut header, name, fs::read_link(path)?)?);
        }
        if metadata.is_dir() {
            header.set_entry_type(EntryType::Directory);
            return Ok(archive.append_data(&mut header, name, io::empty())?);
        }
        header.set_entry_type(EntryType::Regular);
        let mut file = File::open(path)?.take(metadata.len());
        archive.append_data(&mut header, name, &mut file)?;
        ensure!(file.limit() == 0, "it shrank while it was being read");
        Ok(())
    }
}

/// Rules that are passed over would let a secret be uploaded, so a file whose rules cannot be read is an error.
fn check_rules(path: &Path) -> Result<()> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() != io::ErrorKind::InvalidData => {
            Err(error).with_context(|| format!("cannot read {}", path.display()))
        }
        Ok(rules) if !rules.contains('\0') => Ok(()),
        _ => bail!(Coded("invalid", format!("{} is not UTF-8; save it as UTF-8", path.display()))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folder(files: &[(&str, &[u8])]) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        for (name, bytes) in files {
            fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
            fs::write(folder.path().join(name), bytes).unwrap();
        }
        folder
    }

    fn digests(folder: &Path) -> Vec<Digest> {
        Listing::of(folder).unwrap().pack().unwrap().blobs.into_iter().map(|(digest, _)| digest).collect()
    }

    #[test]
    fn both_ignore_files_count_and_ours_has_the_last_word() {
        let repository = folder(&[
            (".git/HEAD", b""),
            (".gitignore", b"*.log\n"),
            ("web/.gitignore", "\u{feff}.env\r\n# built\r\ndist/\r\n".as_bytes()),
            ("web/.hearthignore", b"!dist/\n*ignore\nnotes \n"),
            ("web/.env", b""),
            ("web/.profile", b""),
            ("web/dist/a.js", b""),
            ("web/dist/a.log", b""),
            ("web/notes/a", b""),
        ]);
        let members = Listing::of(&repository.path().join("web")).unwrap().members;
        assert_eq!(
            Vec::from_iter(members.iter().map(|member| member.name.to_str().unwrap())),
            [".profile", "dist", "dist/a.js"]
        );

        let from_powershell = folder(&[(".gitignore", b"\xff\xfe.\0e\0n\0v\0"), (".env", b"")]);
        assert!(Listing::of(from_powershell.path()).err().unwrap().to_string().contains("save it as UTF-8"));
    }

    #[test]
    fn times_and_permissions_do_not_count_and_an_edit_changes_one_part() {
        let mut random = fastrand::Rng::with_seed(1);
        let files = Vec::from_iter(
            (0..300).map(|index| (format!("lib/{index}"), vec![random.u8(..); random.usize(..40_000)])),
        );
        let files = Vec::from_iter(files.iter().map(|(name, bytes)| (&**name, &**bytes)));
        let (first, second) = (folder(&files), folder(&Vec::from_iter(files.iter().rev().copied())));
        File::open(second.path().join("lib/7")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        fs::set_permissions(second.path().join("lib/8"), PermissionsExt::from_mode(0o600)).unwrap();
        let before = digests(first.path());
        assert!(before.len() > 4 && before == digests(second.path()));

        fs::write(second.path().join("lib/150"), [files[150].1, b"more"].concat()).unwrap();
        // The part, and the list of parts.
        assert_eq!(digests(second.path()).iter().filter(|digest| !before.contains(digest)).count(), 2);
    }
}
