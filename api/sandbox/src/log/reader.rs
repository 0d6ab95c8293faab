//! Makes the text that a query asks for out of a log's records.

use std::io;

use super::text::push_output;
use super::{Entry, Gap, Kind, Part, Position, Printer, Query, RECORD_BYTES, Record};

/// The start of a line is held back until its end is there, but only up to this size.
const HELD_BYTES: usize = 64 << 10;

/// Reads entries as text. They may go on after they have given `None`, and then so does this.
pub struct Reader<R> {
    entries: R,
    printer: Printer,
    /// How many starts come before the records that are wanted, if not all are.
    wanted_run: Option<i64>,
    run: i64,
    /// Until a line of this time has come. A clock that is set back hides no line after that.
    since_micros: Option<i64>,
    lines_to_skip: u64,
    /// Where the last record ended.
    end: Position,
    line: Option<Line>,
    /// It is marked before the next line that is shown.
    gap: Option<Gap>,
    is_gap_marked: bool,
    /// The next text may be the rest of a line whose start is gone.
    is_cut: bool,
    /// A tail has shown nothing so far, so its reader does not know where it is.
    owes_start: bool,
    parts: Vec<Part>,
}

/// A line whose end has not come yet.
struct Line {
    /// That of the first byte which has not been shown.
    position: Position,
    held: Vec<u8>,
    state: LineState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LineState {
    /// The query does not ask for it.
    Hidden,
    /// Its start is gone. It is dropped, unless it is too long for that.
    Headless,
    Held,
    PartlyShown,
}

impl<R: Iterator<Item = io::Result<Entry>>> Reader<R> {
    /// `entries` gives them from the start, each time that it is called.
    pub fn open(entries: impl Fn() -> R, query: Query) -> io::Result<Self> {
        let mut wanted_run = None;
        if query.previous {
            let mut starts = 0;
            for entry in entries() {
                starts += i64::from(matches!(entry?, Entry::Record(record) if record.is_start()));
            }
            wanted_run = Some(starts - 1);
        }
        let skipping = |lines_to_skip| Self {
            entries: entries(),
            printer: Printer::new(query),
            wanted_run,
            run: 0,
            since_micros: query.since_micros,
            lines_to_skip,
            end: Position::default(),
            line: None,
            gap: None,
            is_gap_marked: false,
            is_cut: false,
            owes_start: query.tail_lines.is_some(),
            parts: Vec::new(),
        };
        let Some(tail) = query.tail_lines else { return Ok(skipping(0)) };
        let mut counter = skipping(u64::MAX);
        counter.read()?;
        let lines = u64::MAX - counter.lines_to_skip;
        Ok(skipping(lines.saturating_sub(tail)))
    }

    /// The next whole lines. It is empty when there are no more for now.
    pub fn read(&mut self) -> io::Result<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() < RECORD_BYTES {
            match self.entries.next().transpose()? {
                None => break,
                Some(Entry::Gap(gap)) => self.note_gap(gap),
                Some(Entry::Record(record)) => self.take(&record),
            }
            text.extend(self.print());
        }
        Ok(text)
    }

    /// What [`Reader::read`] has held back: a line with no end, or a gap with nothing after it. It is for the end
    /// of the log, and for a log that has fallen silent.
    pub fn flush(&mut self) -> Vec<u8> {
        if let Some(mut line) = self.line.take_if(|line| line.state != LineState::Headless) {
            self.show(&mut line);
            self.line = Some(line);
        }
        if std::mem::take(&mut self.owes_start) {
            let position = Position { micros: self.end.micros.saturating_add(1), offset: 0 };
            self.parts.push(Part { kind: Kind::Start, position, text: Vec::new() });
        }
        self.mark_gap(self.end.micros);
        self.print()
    }

    /// Records are missing after those that have been read.
    pub fn note_gap(&mut self, gap: Gap) {
        self.is_cut = true;
        if !self.is_in_wanted_run() {
            return;
        }
        if let Some(line) = self.line.take().filter(|line| line.state == LineState::PartlyShown) {
            push_output(&mut self.parts, line.position, b"\n");
        }
        self.gap.get_or_insert(gap);
    }

    fn print(&mut self) -> Vec<u8> {
        self.printer.print(&std::mem::take(&mut self.parts))
    }

    fn is_in_wanted_run(&self) -> bool {
        self.wanted_run.is_none_or(|wanted| wanted == self.run)
    }

    fn take(&mut self, record: &Record) {
        if *record == Record::LOSS {
            self.note_gap(Gap::NotWritten);
            self.is_cut = false;
            return;
        }
        if record.micros != self.end.micros {
            self.end = Position { micros: record.micros, offset: 0 };
        }
        if record.is_start() {
            self.run += 1;
            self.is_cut = false;
            // The last run's last line does not go on in this one.
            if self.line.is_some() && self.is_in_wanted_run() {
                self.add(b"\n");
            }
        }
        if !self.is_in_wanted_run() {
            return;
        }
        for text in record.text.split_inclusive(|byte| *byte == b'\n') {
            self.add(text);
            self.end = self.end.after(text.len());
        }
    }

    /// `text` is no more than one line.
    fn add(&mut self, text: &[u8]) {
        let mut line = self.line.take().unwrap_or_else(|| self.begin_line());
        if line.state != LineState::Hidden {
            line.held.extend_from_slice(text);
        }
        let is_ended = text.ends_with(b"\n");
        if line.held.len() > HELD_BYTES || (is_ended && line.state != LineState::Headless) {
            self.show(&mut line);
        }
        if !is_ended {
            self.line = Some(line);
        }
    }

    fn begin_line(&mut self) -> Line {
        let is_headless = std::mem::take(&mut self.is_cut);
        let state = if self.skips_line() {
            // What is missing before this line has not been asked for either.
            self.gap = None;
            LineState::Hidden
        } else if is_headless {
            LineState::Headless
        } else {
            LineState::Held
        };
        Line { position: self.end, held: Vec::new(), state }
    }

    fn skips_line(&mut self) -> bool {
        if self.since_micros.is_some_and(|since| self.end.micros < since) {
            return true;
        }
        self.since_micros = None;
        let skips = self.lines_to_skip > 0;
        self.lines_to_skip -= u64::from(skips);
        skips
    }

    fn show(&mut self, line: &mut Line) {
        if line.held.is_empty() {
            return;
        }
        self.mark_gap(line.position.micros);
        push_output(&mut self.parts, line.position, &line.held);
        line.position = line.position.after(line.held.len());
        line.held.clear();
        line.state = LineState::PartlyShown;
        self.is_gap_marked = false;
        self.owes_start = false;
    }

    fn mark_gap(&mut self, micros: i64) {
        if let Some(gap) = self.gap.take()
            && !self.is_gap_marked
        {
            let position = Position { micros, offset: 0 };
            self.parts.push(Part { kind: Kind::Gap, position, text: gap.marker().into() });
            self.is_gap_marked = true;
        }
    }
}
