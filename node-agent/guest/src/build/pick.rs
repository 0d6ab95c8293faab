//! Packs the files that an instruction names. Their digest then tells whether it has to be done again.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use hearth_sandbox::build_job::{PICKED_FOLDER, Pick};

use super::archives::{Archives, Shape};
use super::patterns::{Rules, Wildcard, cleaned, has_wildcard};
use crate::failure::doing;
use crate::folder::KERNELS;
use crate::upper::{OPAQUE_ATTRIBUTE, Packer, Purpose};

const TAR_MARK: std::ops::Range<usize> = 257..262;

pub fn pick(pick: &Pick, root: &Path, out: &Archives) -> io::Result<()> {
    let ignored = ignore_rules(root, &pick.ignore_files)?;
    let excluded = Rules::new(pick.excluded.iter().map(String::as_str))?;
    let mut names = Vec::new();
    for source in &pick.sources {
        names.extend(matches(root, source, &ignored)?);
    }
    names.retain(|name| !is_the_machines(pick, name));
    for (index, name) in names.iter().enumerate() {
        let path = doing(format_args!("find {}", name.display()), root.join(name).canonicalize())?;
        let real = path.strip_prefix(root).map_err(io::Error::other)?;
        if is_gone(&path, real, &ignored) {
            return Err(left_out(name));
        }
        let own_name = Path::new(name.file_name().unwrap_or_default());
        if path.is_dir() {
            let purpose = if pick.keeps_times { Purpose::Snapshot } else { Purpose::Source };
            let is_left_out = |inner: &Path| {
                let whole = real.join(inner);
                is_the_machines(pick, &whole) || ignored.exclude(&whole) || excluded.exclude(inner)
            };
            let looks_further = ignored.have_exceptions() || excluded.have_exceptions();
            let enters = |inner: &Path| looks_further && !is_the_machines(pick, &real.join(inner));
            pack_folder(&path, out.add(&pick.name, index, Shape::Folder)?, purpose, &is_left_out, &enters)?;
        } else if excluded.exclude(own_name) {
            continue;
        } else if pick.unpacks && is_archive(&path)? {
            let mut archive = out.add(&pick.name, index, Shape::Folder)?;
            doing(
                format_args!("unpack {}", name.display()),
                io::copy(&mut decompressed(&path)?, &mut archive),
            )?;
            archive.flush()?;
        } else {
            pack_file(&path, own_name, out.add(&pick.name, index, Shape::File)?, Purpose::Source)?;
        }
    }
    Ok(())
}

/// What a Machine has that its image does not.
fn is_the_machines(pick: &Pick, name: &Path) -> bool {
    let is_kernels = name.parent().is_some_and(|parent| KERNELS.iter().any(|top| parent == Path::new(top)));
    pick.root == "/" && (is_kernels || Path::new("/").join(name) == Path::new(PICKED_FOLDER))
}

fn ignore_rules(root: &Path, files: &[String]) -> io::Result<Rules> {
    for file in files {
        let text = match fs::read_to_string(root.join(cleaned(Path::new(file)))) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            text => doing(format_args!("read {file}"), text)?,
        };
        let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']);
        return doing(format_args!("use {file}"), Rules::new(lines));
    }
    Ok(Rules::default())
}

/// An exception may bring something back from a folder that is left out.
fn is_gone(path: &Path, name: &Path, ignored: &Rules) -> bool {
    ignored.exclude(name) && !(path.is_dir() && ignored.have_exceptions())
}

fn left_out(name: &Path) -> io::Error {
    io::Error::other(format!("{} is left out by .dockerignore", name.display()))
}

/// As in Docker, a wildcard may match nothing.
fn matches(root: &Path, source: &str, ignored: &Rules) -> io::Result<Vec<PathBuf>> {
    let name = cleaned(Path::new(source));
    if root.join(&name).exists() {
        return if is_gone(&root.join(&name), &name, ignored) {
            Err(left_out(&name))
        } else {
            Ok(vec![name])
        };
    }
    if !has_wildcard(source) {
        return Err(io::Error::other(format!("there is no file or folder {source}")));
    }
    let mut found = vec![PathBuf::new()];
    for step in &name {
        // Here `**` is no more than `*`.
        let wildcard = Wildcard::new(&step.to_string_lossy().replace("**", "*"))?;
        let mut next = Vec::new();
        for folder in found.iter().filter(|folder| root.join(folder).is_dir()) {
            let children = children(&root.join(folder))?;
            next.extend(
                children.iter().filter(|child| wildcard.matches(child)).map(|child| folder.join(child)),
            );
        }
        found = next;
    }
    found.retain(|name| !is_gone(&root.join(name), name, ignored));
    Ok(found)
}

fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().into()));
    let mut names: Vec<PathBuf> = entries.collect::<io::Result<_>>()?;
    names.sort();
    Ok(names)
}

pub fn pack_file(path: &Path, name: &Path, mut out: impl Write, purpose: Purpose) -> io::Result<()> {
    let mut packer = Packer::new(&mut out, purpose, OPAQUE_ATTRIBUTE);
    packer.add(path, name, &path.symlink_metadata()?)?;
    packer.finish()?;
    out.flush()
}

/// `enters` says whether to look inside a folder that is left out.
pub fn pack_folder(
    folder: &Path,
    mut out: impl Write,
    purpose: Purpose,
    is_left_out: &dyn Fn(&Path) -> bool,
    enters: &dyn Fn(&Path) -> bool,
) -> io::Result<()> {
    let mut packer = Packer::new(&mut out, purpose, OPAQUE_ATTRIBUTE);
    packer.add(folder, Path::new("."), &folder.metadata()?)?;
    let mut pending = vec![PathBuf::new()];
    while let Some(inner) = pending.pop() {
        for child in children(&folder.join(&inner))? {
            let name = inner.join(child);
            let path = folder.join(&name);
            let metadata = path.symlink_metadata()?;
            let is_taken = !is_left_out(&name);
            if is_taken {
                doing(format_args!("read {}", path.display()), packer.add(&path, &name, &metadata))?;
            }
            if metadata.is_dir() && (is_taken || enters(&name)) {
                pending.push(name);
            }
        }
    }
    packer.finish()?;
    out.flush()
}

fn decompressed(path: &Path) -> io::Result<Box<dyn Read>> {
    let mut file = BufReader::new(File::open(path)?);
    Ok(match file.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Box::new(lzma_rust2::XzReader::new(file, true)),
        [b'B', b'Z', b'h', b'1'..=b'9', 0x31, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            let advice = "COPY it, and unpack it with RUN";
            return Err(io::Error::other(format!(
                "ADD cannot read bzip2 or zstd, as in {}; {advice}",
                path.display()
            )));
        }
        _ => Box::new(file),
    })
}

/// What only looks compressed is a file like any other.
fn is_archive(path: &Path) -> io::Result<bool> {
    let mut head = [0; TAR_MARK.end];
    Ok(decompressed(path)?.read_exact(&mut head).is_ok() && head[TAR_MARK] == *b"ustar")
}
