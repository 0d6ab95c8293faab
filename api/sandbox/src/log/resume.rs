//! Reads a log over one connection after another, and gives each byte of it once.

use std::io;

use jiff::Timestamp;

use super::text::push_output;
use super::{Kind, Part, Position, Query};

/// The start of a line, or the whole marker of a gap.
const MOST_HELD_BYTES: usize = 1024;

/// Parses the answers to the queries that it makes, and drops what an earlier one has given.
pub struct Resume {
    query: Query,
    /// Where the output that has been given ends.
    given: Option<Position>,
    is_within_line: bool,
    is_gap_marked: bool,
    answer: Answer,
}

/// How far the current answer has been read.
#[derive(Default)]
struct Answer {
    /// What the current line is, once its start has been read.
    kind: Option<Kind>,
    held: Vec<u8>,
    position: Position,
    /// It has not got past what was given before.
    is_repeating: bool,
    /// One that came meanwhile. It is news only if no repeat follows it.
    gap: Option<Part>,
}

impl Resume {
    pub fn new(query: Query) -> Self {
        Self { query, given: None, is_within_line: false, is_gap_marked: false, answer: Answer::default() }
    }

    /// What to ask for next. The rest of the last answer is forgotten.
    pub fn next_query(&mut self) -> Query {
        self.answer = Answer { is_repeating: self.given.is_some(), ..Default::default() };
        // An agent or a daemon that knows no positions gives times, and the offsets are then counted here.
        let mut query = Query { positions: true, timestamps: true, ..self.query };
        if let Some(given) = self.given {
            query.tail_lines = None;
            query.since_micros = query.since_micros.max(Some(given.micros));
        }
        query
    }

    /// There is no log yet, so all of it will be newer than any tail.
    pub fn note_no_log(&mut self) -> Vec<Part> {
        let mut parts = Vec::new();
        self.give_start(Position::default(), &mut parts);
        parts
    }

    /// What is new in the next bytes of the answer.
    pub fn read(&mut self, mut bytes: &[u8]) -> io::Result<Vec<Part>> {
        let mut parts = Vec::new();
        while !bytes.is_empty() {
            let last = if self.answer.kind.is_some() { b'\n' } else { b' ' };
            let found = bytes.iter().position(|byte| *byte == last);
            let (text, rest) = bytes.split_at(found.map_or(bytes.len(), |index| index + 1));
            bytes = rest;
            if self.answer.kind == Some(Kind::Output) {
                self.give_output(text, &mut parts);
            } else {
                self.answer.held.extend_from_slice(text);
            }
            if self.answer.held.len() > MOST_HELD_BYTES {
                return Err(garbled());
            }
            if found.is_none() {
                continue;
            }
            let held = std::mem::take(&mut self.answer.held);
            let position = self.answer.position;
            match self.answer.kind.take() {
                None => self.answer.kind = Some(self.read_start(&held).ok_or_else(garbled)?),
                Some(Kind::Output) => {}
                Some(Kind::Start) => self.give_start(position, &mut parts),
                Some(Kind::Gap) => self.give_gap(Part { kind: Kind::Gap, position, text: held }, &mut parts),
            }
        }
        Ok(parts)
    }

    /// For the end of the last answer.
    pub fn finish(&mut self) -> Vec<Part> {
        let mut parts = Vec::new();
        self.stop_repeating(&mut parts);
        parts
    }

    fn read_start(&mut self, start: &[u8]) -> Option<Kind> {
        if start == b" " {
            return Some(Kind::Output);
        }
        let start = str::from_utf8(start).ok()?.trim_end();
        let (time, detail) = start.split_once(',').unwrap_or((start, ""));
        let micros = time.parse::<Timestamp>().ok()?.as_microsecond();
        if micros != self.answer.position.micros {
            self.answer.position = Position { micros, offset: 0 };
        }
        match detail {
            "gap" => return Some(Kind::Gap),
            "start" => return Some(Kind::Start),
            "" => {}
            offset => self.answer.position.offset = offset.parse().ok()?,
        }
        Some(Kind::Output)
    }

    fn give_output(&mut self, mut text: &[u8], parts: &mut Vec<Part>) {
        let mut position = self.answer.position;
        self.answer.position = position.after(text.len());
        if let Some(given) = self.given.filter(|_| self.answer.is_repeating)
            && given.micros == position.micros
            && given.offset > position.offset
        {
            self.answer.gap = None;
            let repeated = (given.offset - position.offset).min(text.len() as u64) as usize;
            text = &text[repeated..];
            position = position.after(repeated);
            if position != given {
                return;
            }
        }
        self.stop_repeating(parts);
        if text.is_empty() {
            return;
        }
        if self.given != Some(position) {
            self.end_line(parts);
        }
        push_output(parts, position, text);
        self.given = Some(position.after(text.len()));
        self.is_within_line = !text.ends_with(b"\n");
        self.is_gap_marked = false;
    }

    fn stop_repeating(&mut self, parts: &mut Vec<Part>) {
        self.answer.is_repeating = false;
        if let Some(gap) = self.answer.gap.take() {
            self.give_gap(gap, parts);
        }
    }

    fn give_gap(&mut self, gap: Part, parts: &mut Vec<Part>) {
        if self.answer.is_repeating {
            self.answer.gap = Some(gap);
        } else if !self.is_gap_marked {
            self.end_line(parts);
            parts.push(gap);
            self.is_gap_marked = true;
        }
    }

    fn give_start(&mut self, position: Position, parts: &mut Vec<Part>) {
        if self.given.is_none() {
            self.given = Some(position);
            parts.push(Part { kind: Kind::Start, position, text: Vec::new() });
        }
    }

    /// Something else comes in place of the rest of the line.
    fn end_line(&mut self, parts: &mut Vec<Part>) {
        if let Some(given) = self.given.filter(|_| self.is_within_line) {
            push_output(parts, given, b"\n");
            self.given = Some(given.after(1));
            self.is_within_line = false;
        }
    }
}

fn garbled() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a line of the log does not start with its position")
}
