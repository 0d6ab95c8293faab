//! The main process's output, kept on disk within a fixed size.
//!
//! It lies in files called `log.N`. When the newest is full a next one is started, and all but those two
//! are removed. A file is a run of [`Record`]s.

mod cursor;
pub mod mirror;
pub mod shipping;
mod writer;

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use hearth_sandbox::log::{Query, Record};
pub use hearth_sandbox::log::{RECORD_BYTES, SEGMENT_BYTES};

use self::cursor::Cursor;
pub use self::writer::Writer;

pub type Reader = hearth_sandbox::log::Reader<Cursor>;

/// Reads the log in `folder` as text, also while it grows.
pub fn open(folder: &Path, query: Query) -> io::Result<Reader> {
    Reader::open(|| Cursor::new(folder), query)
}

fn record_at(file: &File, mut offset: u64) -> Option<Record> {
    Record::read(|buffer| file.read_exact_at(buffer, offset).map(|()| offset += buffer.len() as u64))
}

fn segment_path(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("log.{number}"))
}

/// The numbers of the files that exist, in order.
fn segments(folder: &Path) -> io::Result<Vec<u64>> {
    let number =
        |entry: std::fs::DirEntry| entry.file_name().to_str()?.strip_prefix("log.")?.parse::<u32>().ok();
    let mut numbers: Vec<u64> =
        std::fs::read_dir(folder)?.flatten().take(64).filter_map(number).map(u64::from).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::LogQuery;

    fn drain(reader: &mut Reader) -> String {
        let chunks = std::iter::from_fn(|| Some(reader.read().unwrap()).filter(|chunk| !chunk.is_empty()));
        String::from_utf8(chunks.flatten().collect()).unwrap()
    }

    fn read(folder: &Path, query: LogQuery) -> String {
        drain(&mut open(folder, query).unwrap())
    }

    #[test]
    fn the_tail_is_the_last_lines_however_they_were_split() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..200 {
            let folder = tempfile::tempdir().unwrap();
            let (mut writer, mut all) = (Writer::open(folder.path()).unwrap(), String::new());
            for _ in 0..random.usize(..8) {
                let text: String = (0..random.usize(1..9)).map(|_| ['a', '\n'][random.usize(..2)]).collect();
                writer.append(text.as_bytes()).unwrap();
                all += &text;
            }
            let (lines, count) = (all.split_inclusive('\n').collect::<Vec<_>>(), random.usize(..6));
            let query = LogQuery { tail_lines: Some(count as u64), ..Default::default() };
            assert_eq!(
                read(folder.path(), query),
                lines[lines.len().saturating_sub(count)..].concat(),
                "{all:?}"
            );
        }
    }

    #[test]
    fn the_size_is_bounded_and_a_reader_that_keeps_up_misses_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let mut writer = Writer::open(folder.path()).unwrap();
        let mut follower = open(folder.path(), LogQuery::default()).unwrap();
        let line = |number: usize| format!("{number:015999}\n");
        for number in 0..1000 {
            writer.append(line(number).as_bytes()).unwrap();
            assert_eq!(drain(&mut follower), line(number));
        }
        let kept = read(folder.path(), LogQuery::default());
        assert!((SEGMENT_BYTES..=2 * SEGMENT_BYTES).contains(&(kept.len() as u64)));
        assert!(kept.ends_with(&line(999)));
    }

    #[test]
    fn a_torn_record_does_not_hide_what_is_written_after_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let mut writer = Writer::open(folder.path()).unwrap();
        writer.append(b"whole\n").unwrap();
        writer.append(b"torn\n").unwrap();
        let file = File::options().write(true).open(segment_path(folder.path(), 0)).unwrap();
        file.set_len(file.metadata().unwrap().len() - 2).unwrap();
        Writer::open(folder.path()).unwrap().append(b"after\n").unwrap();

        let stamped = read(folder.path(), LogQuery { timestamps: true, ..Default::default() });
        let lines: Vec<_> = stamped.lines().map(|line| line.split_once("Z ").unwrap().1).collect();
        assert_eq!(lines, ["whole", "after"]);
    }

    #[test]
    fn a_copy_that_catches_up_now_and_then_reads_like_the_log() {
        let (folder, copy) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let mut writer = Writer::open(folder.path()).unwrap();
        for lines in [1, 100, 200, 900] {
            (0..lines).for_each(|number| writer.append(format!("{number:015999}\n").as_bytes()).unwrap());
            let next = || mirror::next_piece(folder.path(), mirror::position(copy.path()).unwrap()).unwrap();
            for piece in std::iter::repeat_with(next).take_while(|piece| !piece.is_empty()) {
                mirror::add_piece(copy.path(), &piece).unwrap();
            }
            assert!(read(copy.path(), LogQuery::default()) == read(folder.path(), LogQuery::default()));
        }
    }

    #[test]
    fn a_link_in_place_of_the_log_is_not_followed() {
        let (folder, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        Writer::open(elsewhere.path()).unwrap().append(b"another machine's\n").unwrap();
        std::os::unix::fs::symlink(segment_path(elsewhere.path(), 0), segment_path(folder.path(), 0))
            .unwrap();
        assert_eq!(read(folder.path(), LogQuery::default()), "");
    }
}
