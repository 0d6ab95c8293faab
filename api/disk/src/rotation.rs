//! A log that never takes more than four files of 64 MiB.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use crate::lines::{self, LineWriter};

const FILE_BYTES: u64 = 64 << 20;
/// Beside the current one, as `NAME.1` and so on.
const OLDER_FILES: usize = 3;

struct Files {
    path: PathBuf,
    current: File,
    is_failing: bool,
}

/// `gap` words the line that stands for so many lost ones.
pub fn open(path: PathBuf, gap: impl Fn(u64) -> String + Send + 'static) -> io::Result<LineWriter> {
    let mut files = Files { current: lines::open(&path)?, path, is_failing: false };
    LineWriter::start(move |text| files.append(text), gap)
}

impl Files {
    fn append(&mut self, text: &[u8]) -> io::Result<()> {
        let result = self.rotate_if_due().and_then(|()| lines::append(&mut self.current, text));
        if let Err(error) = &result
            && !self.is_failing
        {
            tracing::error!("{} cannot be written ({error}); its lines wait in memory", self.path.display());
        }
        self.is_failing = result.is_err();
        result
    }

    fn rotate_if_due(&mut self) -> io::Result<()> {
        if self.current.metadata()?.len() < FILE_BYTES {
            return Ok(());
        }
        let older = |number: usize| match number {
            0 => self.path.clone(),
            _ => self.path.with_added_extension(number.to_string()),
        };
        // Without it, the last try has moved them all, and only could not make the next.
        if self.path.exists() {
            for number in (0..OLDER_FILES).rev().filter(|number| older(*number).exists()) {
                fs::rename(older(number), older(number + 1))?;
            }
        }
        self.current = lines::open(&self.path)?;
        Ok(())
    }
}
