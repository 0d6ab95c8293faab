use super::*;

/// `!` is a gap, `0` a record of a loss, and an empty text a start. The time of each is its place in the list.
fn entries(texts: &[&str]) -> Vec<Entry> {
    let entry = |(micros, text): (i64, &&str)| match *text {
        "!" => Entry::Gap(Gap::NotKept),
        "0" => Entry::Record(Record::LOSS),
        text => Entry::Record(Record { micros, text: text.into() }),
    };
    (1..).zip(texts).map(entry).collect()
}

fn answer(entries: &[Entry], query: Query) -> Vec<u8> {
    let mut reader = Reader::open(|| entries.iter().cloned().map(Ok), query).unwrap();
    [reader.read().unwrap(), reader.flush()].concat()
}

fn abridged(text: Vec<u8>) -> String {
    let text = String::from_utf8(text).unwrap();
    text.replace(Gap::NotKept.marker(), "GAP\n").replace(Gap::NotWritten.marker(), "LOSS\n")
}

fn read(texts: &[&str], query: Query) -> String {
    abridged(answer(&entries(texts), query))
}

/// Reads one answer from each state of a log.
fn resumed(query: Query, states: &[&[Entry]]) -> String {
    let mut resume = Resume::new(query);
    let mut parts = Vec::new();
    for entries in states {
        let query = resume.next_query();
        parts.extend(resume.read(&answer(entries, query)).unwrap());
    }
    parts.extend(resume.finish());
    abridged(Printer::new(query).print(&parts))
}

fn since(micros: i64) -> Query {
    Query { since_micros: Some(micros), ..Default::default() }
}

fn tail(lines: u64) -> Query {
    Query { tail_lines: Some(lines), ..Default::default() }
}

#[test]
fn since_takes_whole_lines() {
    assert_eq!(read(&["a\nb", "c\nd\n", "e\n"], since(2)), "d\ne\n");
    assert_eq!(read(&["a\n", "b\n"], Query { tail_lines: Some(5), ..since(2) }), "b\n");
}

#[test]
fn a_clock_that_is_set_back_hides_no_later_line() {
    let line = |micros| Entry::Record(Record { micros, text: format!("{micros}\n").into() });
    assert_eq!(answer(&[4, 8, 2].map(line), since(5)), b"8\n2\n");
}

#[test]
fn previous_is_the_run_before_the_latest_even_if_its_start_has_been_dropped() {
    let previous = Query { previous: true, ..Default::default() };
    assert_eq!(read(&["", "1\n", "", "2\n", "2b", "", "3\n"], previous), "2\n2b");
    assert_eq!(read(&["", "1\n", "1b\n", "", "2\n"], Query { tail_lines: Some(1), ..previous }), "1b\n");
    assert_eq!(read(&["1\n", "", "2\n"], previous), "1\n");
    assert_eq!(read(&["", "1\n"], previous) + &read(&["1\n"], previous), "");
}

#[test]
fn a_gap_is_marked_once_and_the_lines_that_it_cuts_are_dropped() {
    let all = Query::default();
    assert_eq!(read(&["a\nb", "!", "c", "c\nd\n"], all), "a\nGAP\nd\n");
    assert_eq!(read(&["a\nb", "0", "0", "d\n", "0"], all), "a\nLOSS\nd\nLOSS\n");
    assert_eq!(read(&["a\nb", "!", "", "d\n"], all), "a\nGAP\nd\n");
    assert_eq!(read(&["a", "", "b"], all), "a\nb");
}

#[test]
fn a_gap_before_what_was_asked_for_is_not_marked() {
    let log = ["!", "a\nb\n", "c\n"];
    assert_eq!(read(&log, since(3)) + &read(&log, tail(1)), "c\nc\n");
    assert_eq!(read(&log, since(1)) + &read(&log, tail(9)), "GAP\nb\nc\nGAP\nb\nc\n");
}

#[test]
fn a_connection_that_breaks_at_any_byte_loses_and_repeats_nothing() {
    let log = entries(&["!", "x\na\nb\nc", "c\nd\n", "0", "e", "", "f\ng\nh"]);
    for query in [Query::default(), tail(2), tail(7), Query { timestamps: true, ..since(3) }] {
        let whole = answer(&log, Resume::new(query).next_query());
        for cut in 0..=whole.len() {
            let mut resume = Resume::new(query);
            let mut parts = resume.read(&whole[..cut]).unwrap();
            for byte in answer(&log, resume.next_query()) {
                parts.extend(resume.read(&[byte]).unwrap());
            }
            parts.extend(resume.finish());
            let text = Printer::new(query).print(&parts);
            assert_eq!(abridged(text), abridged(answer(&log, query)), "cut at {cut} of {query:?}");
        }
    }
}

#[test]
fn what_goes_between_two_connections_is_marked_unless_it_was_read() {
    let log = entries(&["a\n", "b\nc\nd", "d\n", "e\n", "f\n"]);
    let from = |index: usize| [&[Entry::Gap(Gap::NotKept)], &log[index..]].concat();
    assert_eq!(resumed(Query::default(), &[&log[..2], &from(1)]), "a\nb\nc\ndd\ne\nf\n");
    assert_eq!(resumed(Query::default(), &[&log[..2], &from(3)]), "a\nb\nc\nd\nGAP\nf\n");
}

#[test]
fn a_tail_of_no_lines_keeps_its_place() {
    let log = entries(&["a\n", "b\n", "c\n"]);
    assert_eq!(resumed(tail(0), &[&log[..1], &log]), "b\nc\n");
    assert_eq!(resumed(tail(1), &[&[], &log]), "a\nb\nc\n");
}

#[test]
fn an_answer_with_only_times_is_resumed_too() {
    let log = entries(&["a\nb\n", "c\nd", "d\n"]);
    let mut resume = Resume::new(Query::default());
    let mut parts = Vec::new();
    for known in 1..=log.len() {
        let query = Query { positions: false, ..resume.next_query() };
        parts.extend(resume.read(&answer(&log[..known], query)).unwrap());
    }
    assert_eq!(Printer::new(Query::default()).print(&parts), b"a\nb\nc\ndd\n");
}

#[test]
fn short_segments_do_not_push_out_a_full_one() {
    assert_eq!(expired_segments(&[(0, SEGMENT_BYTES), (1, SEGMENT_BYTES), (2, 9), (3, 9), (4, 0)], 1), [0]);
    assert_eq!(expired_segments(&Vec::from_iter((0..34).map(|number| (number, 9))), 1), [0, 1]);
}
