//! Packs a project's folder. The same files give the same blobs, whoever packs them and whenever.
//!
//! The tar archive is cut into parts, at places that depend on the files' names, so that an edit changes few of them.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result, ensure};
use hearth_types::Digest;
use hearth_types::image::contents::Parts;
use tar::{Builder, EntryType, Header};

use super::{Listing, Member};
use crate::images::Bundle;
use crate::output;

/// A part is at least this large, and a file of this size is a part by itself.
const PART_BYTES: u64 = 1 << 20;

impl Listing {
    pub fn pack(&self) -> Result<Bundle> {
        let mut bundle = Bundle::new()?;
        let bar = output::byte_bar("Packing", self.size());
        let mut size = 0;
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
        member @ Member { name, metadata, target, .. }: &Member,
    ) -> Result<()> {
        let mut header = Header::new_gnu();
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(member.size());
        header.set_mode(if metadata.is_file() && metadata.permissions().mode() & 0o100 == 0 {
            0o644
        } else {
            0o755
        });
        if let Some(target) = target {
            header.set_entry_type(EntryType::Symlink);
            return Ok(archive.append_link(&mut header, name, target)?);
        }
        if metadata.is_dir() {
            header.set_entry_type(EntryType::Directory);
            return Ok(archive.append_data(&mut header, name, io::empty())?);
        }
        header.set_entry_type(EntryType::Regular);
        let mut file = File::open(self.root.join(name))?.take(metadata.len());
        archive.append_data(&mut header, name, &mut file)?;
        ensure!(file.limit() == 0, "it shrank while it was being read");
        Ok(())
    }
}
