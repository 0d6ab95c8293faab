use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use hearth_types::backup::DISK_MEMBER;
use tar::{Builder, EntryType, Header};

use super::pack;
use super::unpack::{Contents, unpack};

fn packed(top: &Path) -> Vec<u8> {
    let mut archive = Vec::new();
    pack::files(top, &mut archive).unwrap();
    archive
}

fn refusal(archive: impl Read) -> String {
    unpack(archive, tempfile::tempdir().unwrap().path()).unwrap_err().to_string()
}

fn write_sparse(path: &Path) {
    let file = File::create(path).unwrap();
    file.set_len(1 << 34).unwrap();
    file.write_all_at(b"middle", 1 << 33).unwrap();
}

fn assert_is_sparse(path: &Path) {
    let file = File::open(path).unwrap();
    let mut middle = [0; 6];
    file.read_exact_at(&mut middle, 1 << 33).unwrap();
    assert_eq!(&middle, b"middle");
    assert_eq!(file.metadata().unwrap().len(), 1 << 34);
    assert!(file.metadata().unwrap().blocks() < 1 << 14);
}

#[test]
fn modes_links_and_holes_come_back_and_pack_to_the_same_bytes() {
    let [from, to] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let long = "long".repeat(50);
    fs::create_dir(from.path().join(&long)).unwrap();
    let program = from.path().join(&long).join("program");
    fs::write(&program, "text").unwrap();
    fs::set_permissions(&program, PermissionsExt::from_mode(0o4711)).unwrap();
    fs::hard_link(&program, from.path().join("same")).unwrap();
    symlink(".//elsewhere/", from.path().join("link")).unwrap();
    symlink(format!("/{long}"), from.path().join("far")).unwrap();
    write_sparse(&from.path().join("sparse"));
    fs::set_permissions(from.path(), PermissionsExt::from_mode(0o1770)).unwrap();

    let archive = packed(from.path());
    assert_eq!(unpack(&archive[..], to.path()).unwrap(), Contents::Files);
    let same = to.path().join("same").metadata().unwrap();
    assert_eq!((same.mode() & 0o7777, same.nlink()), (0o4711, 2));
    assert_eq!(to.path().metadata().unwrap().mode() & 0o7777, 0o1770);
    assert_eq!(fs::read_link(to.path().join("link")).unwrap().as_os_str(), ".//elsewhere/");
    assert_is_sparse(&to.path().join("sparse"));
    assert!(packed(to.path()) == archive);
}

#[test]
fn a_disk_is_told_from_a_file_of_its_name() {
    let [from, to] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    write_sparse(&from.path().join(DISK_MEMBER));
    let mut archive = Vec::new();
    pack::disk(&from.path().join(DISK_MEMBER), &mut archive).unwrap();
    assert_eq!(unpack(&archive[..], to.path()).unwrap(), Contents::Disk);
    assert_is_sparse(&to.path().join(DISK_MEMBER));
    assert_eq!(unpack(&packed(from.path())[..], to.path()).unwrap(), Contents::Files);
}

#[test]
fn an_archive_that_is_cut_anywhere_is_refused() {
    let from = tempfile::tempdir().unwrap();
    fs::write(from.path().join("file"), [7; 1500]).unwrap();
    let archive = packed(from.path());
    for length in (0..=archive.len() - 1024).step_by(256) {
        assert!(unpack(&archive[..length], tempfile::tempdir().unwrap().path()).is_err(), "{length}");
    }
}

#[test]
fn hostile_members_are_refused_or_left_out() {
    let member = |kind, name: &[u8], size| {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name);
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_cksum();
        header
    };
    let archive_of = |header: Header| {
        let mut archive = Builder::new(Vec::new());
        archive.append(&header, io::empty()).unwrap();
        archive.into_inner().unwrap()
    };
    assert!(refusal(&archive_of(member(EntryType::Regular, b"a/../../b", 0))[..]).contains("leads out"));
    assert!(refusal(&archive_of(member(EntryType::Symlink, b".", 0))[..]).contains("must be a folder"));
    assert!(refusal(&[b'x'; 2048][..]).contains("not a tar archive"));
    let endless_name = member(EntryType::GNULongName, b"a", 1 << 32);
    assert!(refusal(endless_name.as_bytes().chain(io::repeat(b'a'))).contains("more than 64 MiB"));

    let to = tempfile::tempdir().unwrap();
    unpack(&archive_of(member(EntryType::Block, b"disk", 0))[..], to.path()).unwrap();
    assert_eq!(fs::read_dir(to.path()).unwrap().count(), 0);
}
