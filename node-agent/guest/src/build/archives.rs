//! The archives that one job leaves for another. Each holds one file, or one folder as `.` and what is in it.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, openat};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    File,
    Folder,
}

impl Shape {
    fn extension(self) -> &'static str {
        match self {
            Self::File => "file",
            Self::Folder => "folder",
        }
    }
}

/// A folder to write them to. It stays in reach after a change of root.
pub struct Archives {
    pub path: PathBuf,
    folder: File,
}

impl Archives {
    pub fn create(path: &Path) -> io::Result<Self> {
        fs::create_dir_all(path)?;
        Ok(Self { path: path.into(), folder: File::open(path)? })
    }

    pub fn add(&self, name: &str, index: usize, shape: Shape) -> io::Result<BufWriter<File>> {
        let name = format!("{name}.{index:07}.{}", shape.extension());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::CLOEXEC;
        Ok(BufWriter::new(openat(&self.folder, name, flags, Mode::from_raw_mode(0o644))?.into()))
    }
}

/// Those with this name, in the order in which they were added.
pub fn find(folder: &Path, name: &str) -> io::Result<Vec<(PathBuf, Shape)>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let start = format!("{name}.");
    let mut found = Vec::new();
    for entry in entries {
        let entry = entry?;
        let file = entry.file_name().to_string_lossy().into_owned();
        if file.starts_with(&start) {
            let shape = if file.ends_with(Shape::File.extension()) { Shape::File } else { Shape::Folder };
            found.push((entry.path(), shape));
        }
    }
    found.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(found)
}
