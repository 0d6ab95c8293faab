use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use tar::{Builder, EntryType, Header};

use super::{Links, Policy, extract, measure, pack};

fn archive(members: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut archive = Builder::new(Vec::new());
    for (kind, name, target) in members {
        let mut header = Header::new_gnu();
        let text = if kind.is_file() { "new" } else { "" };
        // Byte for byte, because the crate would refuse names that climb.
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(*kind);
        header.set_mode(0o4777);
        header.set_size(text.len() as u64);
        header.set_cksum();
        archive.append(&header, text.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

/// Each path under `folder`, with its mode, its number of names, and its text or target.
fn tree(folder: &Path) -> Vec<(PathBuf, u32, u64, String)> {
    let mut paths: Vec<PathBuf> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let describe = |path: PathBuf| {
        let found = path.symlink_metadata().unwrap();
        let text = fs::read_link(&path)
            .map(|target| target.display().to_string())
            .or_else(|_| fs::read_to_string(&path));
        let own = (
            path.clone(),
            found.mode() & 0o7777,
            if found.is_dir() { 0 } else { found.nlink() },
            text.unwrap_or_default(),
        );
        std::iter::once(own).chain(if found.is_dir() { tree(&path) } else { Vec::new() })
    };
    paths.into_iter().flat_map(describe).collect()
}

#[test]
fn no_archive_touches_anything_outside_its_folder() {
    let mut random = fastrand::Rng::with_seed(9);
    let mut unpacked = 0;
    for _ in 0..3000 {
        let world = tempfile::tempdir().unwrap();
        let root = world.path().join("root");
        let outside = world.path().join("outside");
        for folder in [&root, &outside].iter() {
            fs::create_dir(folder).unwrap();
        }
        fs::write(outside.join("a"), "kept").unwrap();
        symlink(&outside, root.join("door")).unwrap();
        let elsewhere =
            || tree(world.path()).into_iter().filter(|entry| !entry.0.starts_with(&root)).collect::<Vec<_>>();
        let before = elsewhere();

        let steps = ["a", "a", "b", "b", ".", "..", "../outside", "door", outside.to_str().unwrap()];
        let kinds = [
            EntryType::Regular,
            EntryType::Directory,
            EntryType::Symlink,
            EntryType::Symlink,
            EntryType::Link,
        ];
        let mut path = || {
            (0..random.usize(1..3)).map(|_| steps[random.usize(..steps.len())]).collect::<Vec<_>>().join("/")
        };
        let paths: Vec<(String, String)> = (0..4).map(|_| (path(), path())).collect();
        let members: Vec<_> = paths
            .iter()
            .take(random.usize(1..5))
            .map(|(name, target)| (kinds[random.usize(..5)], &**name, &**target))
            .collect();
        let links = if random.bool() { Links::Keep } else { Links::Refuse };

        unpacked +=
            usize::from(extract(&mut &archive(&members)[..], &root, links, Policy::default()).is_ok());
        assert_eq!(elsewhere(), before, "{members:?}");
        // With its one way out taken away, nothing that was unpacked may lead out.
        if links == Links::Refuse && fs::read_link(root.join("door")).is_ok_and(|target| target == outside) {
            fs::remove_file(root.join("door")).unwrap();
            let mut places = tree(&root).into_iter().filter_map(|entry| entry.0.canonicalize().ok());
            assert!(places.all(|place| place.starts_with(root.canonicalize().unwrap())), "{members:?}");
        }
    }
    assert!(unpacked > 300, "nearly every archive was refused, which proves little");
}

#[test]
fn each_rule_has_its_own_refusal() {
    let cases = [
        ((EntryType::Regular, "../up", ""), "leads outside the folder"),
        ((EntryType::Regular, "/etc/x", ""), "leads outside the folder"),
        ((EntryType::Symlink, "out", "/etc"), "may be outside the folder"),
        ((EntryType::Link, "hard", "absent"), "not a file in the folder"),
        ((EntryType::Fifo, "fifo", ""), "a device or a FIFO"),
    ];
    for (member, words) in cases {
        let root = tempfile::tempdir().unwrap();
        let error =
            extract(&mut &archive(&[member])[..], root.path(), Links::Refuse, Policy::default()).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidData && error.to_string().contains(words), "{error}");
    }
}

#[test]
fn a_file_that_is_cut_short_leaves_the_old_one() {
    let root = tempfile::tempdir().unwrap();
    fs::write(root.path().join("a"), "old").unwrap();
    let before = tree(root.path());
    let cut = &archive(&[(EntryType::Regular, "a", "")])[..514];
    assert_eq!(
        extract(&mut &cut[..], root.path(), Links::Refuse, Policy::default()).unwrap_err().kind(),
        ErrorKind::InvalidData
    );
    assert_eq!(tree(root.path()), before);
}

#[test]
fn a_folder_arrives_whole_with_its_modes_masked() {
    let from = tempfile::tempdir().unwrap();
    let to = tempfile::tempdir().unwrap();
    let long = "n".repeat(150);
    fs::create_dir(from.path().join(&long)).unwrap();
    fs::write(from.path().join(&long).join("tool"), "text").unwrap();
    fs::set_permissions(from.path().join(&long).join("tool"), Permissions::from_mode(0o4777)).unwrap();
    fs::set_permissions(from.path().join(&long), Permissions::from_mode(0o750)).unwrap();
    symlink(format!("/{long}"), from.path().join("python")).unwrap();
    let _socket = std::os::unix::net::UnixListener::bind(from.path().join("socket")).unwrap();

    let mut packed = Vec::new();
    pack(from.path(), &mut packed).unwrap();
    extract(&mut &packed[..], to.path(), Links::Keep, Policy::default()).unwrap();
    let found: Vec<_> = tree(to.path()).into_iter().map(|(_, mode, _, text)| (mode, text)).collect();
    assert_eq!(found, [(0o750, String::new()), (0o755, "text".into()), (0o777, format!("/{long}"))]);
    assert_eq!(measure(from.path()).map(|measure| (measure.members, measure.bytes)).unwrap(), (3, 4));
}

#[test]
fn members_that_wait_for_one_sync_act_as_if_each_came_by_itself() {
    let names = Vec::from_iter((0..3000).map(|number| format!("many/{number}")));
    let mut members = vec![
        (EntryType::Regular, "a", ""),
        (EntryType::Link, "b", "a"),
        (EntryType::Link, "b", "a"),
        (EntryType::Regular, "c", ""),
        (EntryType::Symlink, "c", "a"),
    ];
    members.extend(names.iter().map(|name| (EntryType::Regular, name.as_str(), "")));
    let root = tempfile::tempdir().unwrap();
    extract(&mut &archive(&members)[..], root.path(), Links::Refuse, Policy::default()).unwrap();
    let found = Vec::from_iter(tree(root.path()).into_iter().map(|(_, _, names, text)| (names, text)));
    assert_eq!(found[..3], [(2, "new".into()), (2, "new".into()), (1, "a".into())]);
    assert_eq!(found.len(), 4 + names.len());
}
