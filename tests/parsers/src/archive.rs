//! Archives that users upload, and that sandboxes hand out.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use hearth_sandbox::archive::{Links, Policy, extract};
use tar::{Builder, EntryType, Header};

const BLOCK_BYTES: usize = 512;

/// Nothing outside the folder changes, though a link in it leads there.
pub fn check(archive: &[u8]) {
    let world = tempfile::tempdir().unwrap();
    let root = world.path().join("root");
    let outside = world.path().join("outside");
    fs::create_dir(&root).unwrap();
    fs::write(&outside, "kept").unwrap();
    symlink("..", root.join("door")).unwrap();
    let _ = extract(&mut &with_checksums(archive)[..], &root, Links::Keep, Policy::default());
    assert_eq!(fs::read_dir(world.path()).unwrap().count(), 2);
    assert_eq!(fs::read(&outside).unwrap(), b"kept");
    assert_eq!(outside.metadata().unwrap().nlink(), 1);
}

/// Or nearly every change would end at its header's checksum.
fn with_checksums(archive: &[u8]) -> Vec<u8> {
    let mut mended = archive.to_vec();
    for block in mended.as_chunks_mut::<BLOCK_BYTES>().0 {
        let mut header = Header::from_byte_slice(block).clone();
        if header.as_gnu().is_some() || header.as_ustar().is_some() {
            header.set_cksum();
            *block = *header.as_bytes();
        }
    }
    mended
}

pub fn samples() -> Vec<Vec<u8>> {
    let long_name = "folder/".repeat(20) + "file";
    let members = [
        (EntryType::Directory, "a", ""),
        (EntryType::Regular, "a/b", ""),
        (EntryType::Regular, &long_name, ""),
        (EntryType::Regular, "door/outside", ""),
        (EntryType::Symlink, "a", "../outside"),
        (EntryType::Link, "b", "door/outside"),
    ];
    let mut samples = Vec::new();
    for pair in members.windows(2) {
        let mut archive = Builder::new(Vec::new());
        for (kind, name, target) in pair {
            let text: &[u8] = if kind.is_file() { b"text" } else { b"" };
            let mut header = Header::new_gnu();
            header.set_entry_type(*kind);
            header.set_mode(0o755);
            header.set_size(text.len() as u64);
            header.set_link_name_literal(target).unwrap();
            archive.append_data(&mut header, name, text).unwrap();
        }
        samples.push(archive.into_inner().unwrap());
    }
    samples
}
