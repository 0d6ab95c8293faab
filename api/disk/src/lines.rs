//! Logs of whole lines, written from a thread of their own.
//!
//! A disk that stalls or fills up, or a pipe that nobody reads, holds up only that thread. Lines wait in memory
//! meanwhile. Those that do not fit there are counted, and a line in their place says how many are missing.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

const QUEUE_BYTES: usize = 4 << 20;
/// After each write. Lines that come quickly then share one, and wake nobody.
const GATHERING: Duration = Duration::from_millis(2);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct LineWriter(Arc<Shared>);

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    grew: Condvar,
    emptied: Condvar,
}

#[derive(Default)]
struct Queue {
    lines: Vec<u8>,
    /// How many came after `lines`, and did not fit.
    dropped: u64,
    is_writing: bool,
}

impl Queue {
    fn is_empty(&self) -> bool {
        self.lines.is_empty() && self.dropped == 0
    }
}

impl LineWriter {
    /// `append` must write all of its lines or none, and is tried until it has. `gap` words the line that stands for
    /// so many lost ones. The thread lasts as long as the process.
    pub fn start(
        append: impl FnMut(&[u8]) -> io::Result<()> + Send + 'static,
        gap: impl Fn(u64) -> String + Send + 'static,
    ) -> io::Result<Self> {
        let shared = Arc::new(Shared::default());
        let writer = Self(shared.clone());
        std::thread::Builder::new().name("log".into()).spawn(move || drain(&shared, append, gap))?;
        Ok(writer)
    }

    /// `line` ends with its line break. This never waits for the disk.
    pub fn push(&self, line: &[u8]) {
        let mut queue = self.0.queue.lock();
        if queue.dropped > 0 || queue.lines.len() + line.len() > QUEUE_BYTES {
            queue.dropped += 1;
        } else {
            queue.lines.extend_from_slice(line);
        }
        self.0.grew.notify_one();
    }

    /// Waits until every line has been written, but no longer than `patience`.
    pub fn flush(&self, patience: Duration) {
        let mut queue = self.0.queue.lock();
        self.0.emptied.wait_while_for(&mut queue, |queue| queue.is_writing || !queue.is_empty(), patience);
    }
}

fn drain(shared: &Shared, mut append: impl FnMut(&[u8]) -> io::Result<()>, gap: impl Fn(u64) -> String) {
    loop {
        let mut queue = shared.queue.lock();
        queue.is_writing = false;
        shared.emptied.notify_all();
        shared.grew.wait_while(&mut queue, |queue| queue.is_empty());
        let mut taken = std::mem::replace(&mut *queue, Queue { is_writing: true, ..Queue::default() });
        drop(queue);
        if taken.dropped > 0 {
            taken.lines.extend_from_slice(gap(taken.dropped).as_bytes());
        }
        while append(&taken.lines).is_err() {
            std::thread::sleep(RETRY_INTERVAL);
        }
        std::thread::sleep(GATHERING);
    }
}

/// Opens a log that only its owner can read. What a power cut has left of a last line is cut off.
pub fn open(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
    let length = file.metadata()?.len();
    let whole = end_of_last_line(&file, length)?;
    if whole < length {
        file.set_len(whole)?;
    }
    Ok(file)
}

fn end_of_last_line(file: &File, length: u64) -> io::Result<u64> {
    let mut buffer = [0; 4096];
    let mut end = length;
    while end > 0 {
        let start = end.saturating_sub(buffer.len() as u64);
        let block = &mut buffer[..(end - start) as usize];
        file.read_exact_at(block, start)?;
        if let Some(index) = block.iter().rposition(|byte| *byte == b'\n') {
            return Ok(start + index as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}

/// Adds `lines` to a file. If the disk takes only a part of them, that part is taken back.
pub fn append(file: &mut File, lines: &[u8]) -> io::Result<()> {
    let before = file.metadata()?;
    let result = file.write_all(lines);
    if result.is_err() && before.is_file() {
        file.set_len(before.len())?;
        file.seek(SeekFrom::End(0))?;
    }
    result
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_stalled_disk_holds_up_no_caller_and_what_does_not_fit_is_counted_in_its_place() {
        let (has_begun, first_write) = mpsc::channel();
        let (thaw, stall) = mpsc::channel::<()>();
        let written = Arc::new(Mutex::new(Vec::new()));
        let disk = written.clone();
        let append = move |lines: &[u8]| {
            let _ = has_begun.send(());
            let _ = stall.recv();
            disk.lock().extend_from_slice(lines);
            Ok(())
        };
        let writer = LineWriter::start(append, |count| format!("{count} are missing\n")).unwrap();
        writer.push(b"first\n");
        first_write.recv().unwrap();
        let long = "x".repeat(QUEUE_BYTES - 10) + "\n";
        for line in [long.as_str(), "does not fit\n", "fits\n"] {
            writer.push(line.as_bytes());
        }

        drop(thaw);
        writer.flush(Duration::from_secs(60));
        writer.push(b"last\n");
        writer.flush(Duration::from_secs(60));
        assert!(*written.lock() == format!("first\n{long}2 are missing\nlast\n").into_bytes());
    }

    #[test]
    fn a_line_that_a_power_cut_has_torn_is_not_joined_to_the_next() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let zeros = "\0".repeat(9000);
        for (left, kept) in
            [("a\nhal", "a\n"), (&format!("a\nb{zeros}"), "a\n"), ("half", ""), ("a\n", "a\n")]
        {
            std::fs::write(&path, left).unwrap();
            append(&mut open(&path).unwrap(), b"next\n").unwrap();
            assert_eq!(std::fs::read_to_string(&path).unwrap(), format!("{kept}next\n"));
        }
    }
}
