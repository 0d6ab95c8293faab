//! Keeps the copy of a folder up to date from archives of it, and loses nothing that a container has written to the copy.
//!
//! A volume has the copy in `files`, and beside that the sums of the files that were last copied. Later releases must read those.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;

/// In the volume, and at the top of an archive.
const COPY: &str = "files";
const SUMS: &str = "copied";
/// The sum of the last archive that was copied.
const VERSION: &str = "version";
const WORK: &str = "work";
/// Keeps the last file that was replaced although a container had changed it.
const REPLACED: &str = "replaced";

/// By each file's path from the top.
type Sums = BTreeMap<PathBuf, u128>;

/// `name` is the folder's, with a `/` at its end, or that of the one file. Gives what the user must know.
pub fn follow(name: &str, archive: &Path, volume: &Path, replaces: bool) -> io::Result<Vec<String>> {
    let turn = File::open(volume)?;
    turn.lock()?;
    let version = format!("{:x}", sum(archive)?);
    if unless_absent(fs::read_to_string(volume.join(VERSION)))?.as_ref() == Some(&version) {
        return Ok(Vec::new());
    }
    let work = volume.join(WORK);
    unless_absent(fs::remove_dir_all(&work))?;
    let mut archive = tar::Archive::new(GzDecoder::new(File::open(archive)?));
    archive.set_preserve_permissions(true);
    archive.set_preserve_ownerships(true);
    archive.set_preserve_mtime(false);
    archive.unpack(&work)?;

    let mut notes = Vec::new();
    if let Some(sums) = update(name, volume, replaces, &mut notes)? {
        let lines = sums.iter().map(|(path, sum)| {
            [format!("{sum:032x}").as_bytes(), path.as_os_str().as_bytes(), b"\0"].concat()
        });
        fs::write(work.join(SUMS), Vec::from_iter(lines).concat())?;
        rustix::fs::syncfs(&turn)?;
        fs::rename(work.join(SUMS), volume.join(SUMS))?;
        fs::write(volume.join(VERSION), version)?;
    }
    fs::remove_dir_all(work)?;
    Ok(notes)
}

/// Gives the sums of the archive's files, unless it has copied nothing.
fn update(name: &str, volume: &Path, replaces: bool, notes: &mut Vec<String>) -> io::Result<Option<Sums>> {
    let new = volume.join(WORK).join(COPY);
    let copy = volume.join(COPY);
    let copied = read_sums(&volume.join(SUMS))?;
    let mut wanted = Sums::new();
    for path in files_in(&new)? {
        wanted.insert(path.clone(), sum(&new.join(path))?);
    }
    let mut present = Sums::new();
    for path in copied.keys().chain(wanted.keys().filter(|path| !copied.contains_key(*path))) {
        if copy.join(path).symlink_metadata().is_ok_and(|found| found.is_file()) {
            present.insert(path.clone(), sum(&copy.join(path))?);
        }
    }

    let is_conflict = |(path, now): &(&PathBuf, &u128)| {
        let [before, next] = [copied.get(*path), wanted.get(*path)];
        before != next && before != Some(*now) && next != Some(*now)
    };
    if let Some((path, _)) = present.iter().find(is_conflict) {
        if !replaces {
            let file = if name.ends_with('/') { format!("{name}{}", path.display()) } else { name.into() };
            notes.push(format!(
                "{name} is not copied again, since {file} has changed both here and in the cluster"
            ));
            return Ok(None);
        }
        fs::copy(copy.join(path), volume.join(REPLACED))?;
        notes.push(format!("{name} replaces a copy that a container had changed"));
    }

    for (path, before) in &copied {
        if wanted.get(path) == Some(before) && present.get(path) != Some(before) {
            fs::remove_file(new.join(path))?;
        }
    }
    let gone = Vec::from_iter(present.keys().filter(|path| !wanted.contains_key(*path)));
    if !gone.is_empty() {
        // Once a container has written to the copy, it is data, and nothing is removed from it.
        let is_untouched = copied.iter().all(|(path, before)| present.get(path) == Some(before));
        if is_untouched && files_in(&copy)?.len() == copied.len() {
            gone.iter().try_for_each(|path| fs::remove_file(copy.join(path)))?;
        } else {
            notes.push(format!(
                "{name} has lost files that stay in the cluster, since a container has written to its copy"
            ));
        }
    }
    lay_over(&new, &copy, &mut |path| {
        let path = path.strip_prefix(&copy).unwrap_or(path).display();
        notes.push(format!("{name}{path} is not copied, since the cluster has another sort of file there"));
    })?;
    Ok(Some(wanted))
}

/// It only renames, so a container never sees half a file. A folder that is there stays, since it may be mounted.
fn lay_over(from: &Path, to: &Path, on_clash: &mut dyn FnMut(&Path)) -> io::Result<()> {
    let new = from.symlink_metadata()?;
    let Some(old) = unless_absent(to.symlink_metadata())? else { return fs::rename(from, to) };
    if new.file_type() != old.file_type() {
        if fs::remove_dir(to).is_ok() {
            return fs::rename(from, to);
        }
        on_clash(to);
        return Ok(());
    }
    if !new.is_dir() {
        return fs::rename(from, to);
    }
    if fs::read_dir(to)?.next().is_none() && fs::read_dir(from)?.next().is_some() {
        lchown(to, Some(new.uid()), Some(new.gid()))?;
        fs::set_permissions(to, new.permissions())?;
    }
    for entry in fs::read_dir(from)?.collect::<io::Result<Vec<_>>>()? {
        lay_over(&entry.path(), &to.join(entry.file_name()), on_clash)?;
    }
    Ok(())
}

fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

fn files_in(top: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let mut ahead = vec![PathBuf::new()];
    while let Some(folder) = ahead.pop() {
        for entry in fs::read_dir(top.join(&folder))? {
            let entry = entry?;
            let kind = entry.file_type()?;
            if kind.is_dir() {
                ahead.push(folder.join(entry.file_name()));
            } else if kind.is_file() {
                files.push(folder.join(entry.file_name()));
            }
        }
    }
    Ok(files)
}

fn read_sums(file: &Path) -> io::Result<Sums> {
    let bytes = unless_absent(fs::read(file))?.unwrap_or_default();
    let entry = |line: &[u8]| {
        let (sum, path) = line.split_at_checked(32)?;
        Some((
            PathBuf::from(OsStr::from_bytes(path)),
            u128::from_str_radix(str::from_utf8(sum).ok()?, 16).ok()?,
        ))
    };
    Ok(bytes.split(|byte| *byte == 0).filter_map(entry).collect())
}

/// FNV-1a. It has only to notice a change, and whoever could forge one can write to the volume anyway.
fn sum(file: &Path) -> io::Result<u128> {
    const START: u128 = 0x6c62_272e_07bb_0142_62b8_2175_6295_c58d;
    const PRIME: u128 = (1 << 88) + 0x13b;
    let mut reader = BufReader::with_capacity(64 << 10, File::open(file)?);
    let mut sum = START;
    loop {
        let bytes = reader.fill_buf()?;
        if bytes.is_empty() {
            return Ok(sum);
        }
        sum = bytes.iter().fold(sum, |sum, byte| (sum ^ u128::from(*byte)).wrapping_mul(PRIME));
        let length = bytes.len();
        reader.consume(length);
    }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    #[test]
    fn a_copy_follows_its_folder_until_that_would_lose_what_a_container_wrote() {
        let top = tempfile::tempdir().unwrap();
        let top = top.path();
        fs::create_dir(top.join("volume")).unwrap();
        let change = |written: &[(&str, &str)], removed: &[&str]| {
            for (name, text) in written {
                fs::create_dir_all(top.join(name).parent().unwrap()).unwrap();
                fs::write(top.join(name), text).unwrap();
            }
            removed.iter().for_each(|name| fs::remove_file(top.join(name)).unwrap());
            let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
            archive.append_dir_all(COPY, top.join("folder")).unwrap();
            fs::write(top.join("archive"), archive.into_inner().unwrap().finish().unwrap()).unwrap();
            let notes = follow("folder/", &top.join("archive"), &top.join("volume"), false).unwrap();
            let copy = top.join("volume/files");
            let mut files = files_in(&copy).unwrap();
            files.sort();
            let show = |path: &PathBuf| {
                format!("{}:{} ", path.display(), fs::read_to_string(copy.join(path)).unwrap())
            };
            String::from_iter(files.iter().map(show)) + &notes.concat()
        };
        assert_eq!(change(&[("folder/a", "1"), ("folder/in/b", "1")], &[]), "a:1 in/b:1 ");
        assert_eq!(change(&[("folder/a", "2"), ("folder/c", "1")], &["folder/in/b"]), "a:2 c:1 ");
        assert_eq!(change(&[("volume/files/a", "own"), ("folder/c", "2")], &[]), "a:own c:2 ");
        assert!(change(&[], &["folder/c"]).starts_with("a:own c:2 folder/ has lost files that stay"));
        let said = change(&[("folder/a", "3"), ("folder/d", "1")], &[]);
        assert!(
            said.starts_with("a:own c:2 folder/ is not copied again, since folder/a has changed"),
            "{said}"
        );
        assert_eq!(change(&[], &["volume/files/a"]), "a:3 c:2 d:1 ");
    }
}
