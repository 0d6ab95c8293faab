//! Packs what is in a folder. Links stay links, and sockets, devices and FIFOs are left out.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use tar::{Builder, Header};

use super::check_limits;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Measure {
    pub members: usize,
    pub bytes: u64,
}

/// What [`pack`] would take. It fails if that is past a limit.
pub fn measure(root: &Path) -> io::Result<Measure> {
    let mut measure = Measure::default();
    walk(root, |_, metadata| {
        measure.members += 1;
        measure.bytes += if metadata.is_file() { metadata.len() } else { 0 };
        check_limits(measure.members, measure.bytes)
    })?;
    Ok(measure)
}

pub fn pack(root: &Path, out: &mut dyn Write) -> io::Result<()> {
    // A builder that is dropped ends its archive, which would pass a failure off as a success.
    let mut archive = std::mem::ManuallyDrop::new(Builder::new(out));
    walk(root, |name, metadata| {
        let path = root.join(name);
        let mut header = Header::new_gnu();
        header.set_metadata(metadata);
        if metadata.is_dir() {
            return archive.append_data(&mut header, name, io::empty());
        }
        if metadata.is_symlink() {
            return archive.append_link(&mut header, name, fs::read_link(path)?);
        }
        let file = File::options()
            .read(true)
            .custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32)
            .open(path)?;
        archive.append_data(&mut header, name, Exactly(file.take(metadata.len())))
    })?;
    archive.finish()
}

/// Visits each folder before what it holds, in the order of names. What vanishes meanwhile is skipped.
fn walk(root: &Path, mut visit: impl FnMut(&Path, &Metadata) -> io::Result<()>) -> io::Result<()> {
    let mut pending = vec![PathBuf::new()];
    while let Some(name) = pending.pop() {
        let path = root.join(&name);
        let is_root = name.as_os_str().is_empty();
        let mut step = || {
            let metadata = path.symlink_metadata()?;
            if !is_root && (metadata.is_dir() || metadata.is_file() || metadata.is_symlink()) {
                visit(&name, &metadata)?;
            }
            if metadata.is_dir() || is_root {
                let mut children = fs::read_dir(&path)?
                    .map(|child| Ok(name.join(child?.file_name())))
                    .collect::<io::Result<Vec<_>>>()?;
                children.sort_unstable_by(|a, b| b.cmp(a));
                pending.extend(children);
            }
            io::Result::Ok(())
        };
        match step() {
            Err(error) if error.kind() == ErrorKind::NotFound && !is_root => {}
            stepped => stepped
                .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))?,
        }
    }
    Ok(())
}

/// The header has promised a size, so a file that shrinks would shift all that follows it.
struct Exactly(io::Take<File>);

impl Read for Exactly {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if self.0.limit() > 0 => Err(io::Error::other("it shrank while it was being read")),
            count => Ok(count),
        }
    }
}
