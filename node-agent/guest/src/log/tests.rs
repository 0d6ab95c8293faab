use hearth_sandbox::log::Gap;

use super::*;

fn drain(reader: &mut Reader) -> String {
    let mut text = Vec::new();
    while let chunk = reader.read().unwrap()
        && !chunk.is_empty()
    {
        text.extend(chunk);
    }
    text.extend(reader.flush());
    String::from_utf8(text).unwrap()
}

fn read(folder: &Path) -> String {
    drain(&mut open(folder, Query::default()).unwrap())
}

fn started(folder: &Path, first_segment: u64) -> Writer {
    let mut writer = Writer::open(folder, first_segment).unwrap();
    writer.mark_start();
    writer
}

fn catch_up(copy: &Path, folder: &Path) {
    loop {
        let after = mirror::position(copy).unwrap();
        let piece = mirror::next_piece(folder, after).unwrap();
        if piece.is_empty() {
            return;
        }
        // As when a Snapshot copies the log while the worker does.
        mirror::add_piece(copy, after, &piece).unwrap();
        mirror::add_piece(copy, after, &piece).unwrap();
    }
}

/// Lines of 100 bytes, in records that end within a line.
fn flood(writer: &mut Writer, lines: usize) {
    let text: String = (0..lines).map(|number| format!("{number:099}\n")).collect();
    writer.append(text.as_bytes());
}

#[test]
fn the_tail_is_the_last_lines_however_they_were_split() {
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..200 {
        let folder = tempfile::tempdir().unwrap();
        let mut writer = started(folder.path(), 0);
        let mut all = String::new();
        for _ in 0..random.usize(..8) {
            let text: String = (0..random.usize(1..9)).map(|_| ['a', '\n'][random.usize(..2)]).collect();
            writer.append(text.as_bytes());
            all += &text;
        }
        let lines = Vec::from_iter(all.split_inclusive('\n'));
        let count = random.usize(..6);
        let query = Query { tail_lines: Some(count as u64), ..Default::default() };
        let tail = drain(&mut open(folder.path(), query).unwrap());
        assert_eq!(tail, lines[lines.len().saturating_sub(count)..].concat(), "{all:?}");
    }
}

#[test]
fn the_size_is_bounded_and_a_reader_that_keeps_up_misses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = started(folder.path(), 0);
    let mut follower = open(folder.path(), Query::default()).unwrap();
    let line = |number: usize| format!("{number:015999}\n");
    for number in 0..1000 {
        writer.append(line(number).as_bytes());
        assert_eq!(drain(&mut follower), line(number));
    }
    let kept = read(folder.path());
    assert!((SEGMENT_BYTES..=2 * SEGMENT_BYTES).contains(&(kept.len() as u64)));
    assert!(kept.starts_with(Gap::NotKept.marker()) && kept.ends_with(&line(999)));
}

#[test]
fn a_reader_that_falls_behind_gets_one_marker_and_only_whole_lines() {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = started(folder.path(), 0);
    let mut follower = open(folder.path(), Query::default()).unwrap();
    assert_eq!(drain(&mut follower), "");
    flood(&mut writer, 140_000);
    let text = drain(&mut follower);
    let odd_lines = Vec::from_iter(text.split_inclusive('\n').filter(|line| line.len() != 100));
    assert_eq!(odd_lines, [Gap::NotKept.marker()]);
}

#[test]
fn whatever_a_power_cut_leaves_of_a_record_is_marked_and_never_joined_to_the_next() {
    let whole_bytes = 12 + 12 + 9;
    for (kept, zeros) in [(0, 0), (5, 0), (14, 0), (0, 4096), (0, 24)] {
        let folder = tempfile::tempdir().unwrap();
        let mut writer = started(folder.path(), 0);
        writer.append(b"whole\nhal");
        writer.append(b"f\ntorn\n");
        let file = File::options().write(true).open(segment_path(folder.path(), 0)).unwrap();
        file.set_len(whole_bytes + kept).unwrap();
        file.set_len(whole_bytes + kept + zeros).unwrap();
        started(folder.path(), 0).append(b"after\n");
        assert_eq!(read(folder.path()), format!("whole\n{}after\n", Gap::NotWritten.marker()));
    }
}

#[test]
fn a_log_that_was_closed_goes_on_with_no_marker() {
    let folder = tempfile::tempdir().unwrap();
    for text in ["one", "two\n", "three\n"] {
        let mut writer = started(folder.path(), 0);
        writer.append(text.as_bytes());
        writer.close().unwrap();
    }
    assert_eq!(read(folder.path()), "one\ntwo\nthree\n");
}

#[test]
fn a_copy_that_catches_up_now_and_then_reads_like_the_log() {
    let folder = tempfile::tempdir().unwrap();
    let copy = tempfile::tempdir().unwrap();
    let mut writer = started(folder.path(), 0);
    for lines in [1, 16_000, 32_000, 140_000] {
        flood(&mut writer, lines);
        catch_up(copy.path(), folder.path());
        assert!(read(copy.path()) == read(folder.path()));
    }
}

#[test]
fn the_copy_keeps_the_last_words_that_a_crashed_guest_has_lost() {
    let folder = tempfile::tempdir().unwrap();
    let copy = tempfile::tempdir().unwrap();
    started(folder.path(), 0).append(b"last words\n");
    catch_up(copy.path(), folder.path());
    let blank = tempfile::tempdir().unwrap();
    started(blank.path(), next_segment(copy.path()).unwrap()).append(b"again\n");
    catch_up(copy.path(), blank.path());
    assert_eq!(read(copy.path()), format!("last words\n{}again\n", Gap::NotWritten.marker()));
}

#[test]
fn a_link_in_place_of_the_log_is_not_followed() {
    let folder = tempfile::tempdir().unwrap();
    let elsewhere = tempfile::tempdir().unwrap();
    started(elsewhere.path(), 0).append(b"another machine's\n");
    std::os::unix::fs::symlink(segment_path(elsewhere.path(), 0), segment_path(folder.path(), 0)).unwrap();
    assert_eq!(read(folder.path()), "");
}
