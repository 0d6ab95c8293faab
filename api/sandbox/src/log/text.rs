//! The text of a log in parts, and the three forms in which it is printed.
//!
//! With `timestamps`, each line starts with its time and a space. With `positions`, it starts with one of these:
//!
//! | Start | The rest is |
//! |---|---|
//! | `TIME,OFFSET ` | the line at this [`Position`] |
//! | a space | the line that follows the last, and has the same time |
//! | `TIME,gap ` | the marker of a gap |
//! | `TIME,start ` | empty: nothing that was asked for is older than this |

use jiff::Timestamp;

use super::Query;

/// Where a byte is in a log. It stays the same when older records go, and in every copy of the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// When its line was begun.
    pub micros: i64,
    /// How far it is into the text of that time.
    pub offset: u64,
}

impl Position {
    pub fn time(self) -> Timestamp {
        Timestamp::from_microsecond(self.micros).unwrap_or_default()
    }

    pub(super) fn after(self, bytes: usize) -> Self {
        Self { offset: self.offset.saturating_add(bytes as u64), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// What the command printed. It may have several lines, and may begin or end within one.
    Output,
    /// One line that says what is missing. It never comes within another.
    Gap,
    /// No text. It says where a tail of no lines begins.
    Start,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    pub kind: Kind,
    pub position: Position,
    pub text: Vec<u8>,
}

impl Part {
    pub(super) fn end(&self) -> Position {
        self.position.after(self.text.len())
    }
}

/// Adds output to the last of `parts` if it follows that, and otherwise as a new one.
pub(super) fn push_output(parts: &mut Vec<Part>, position: Position, text: &[u8]) {
    match parts.last_mut() {
        Some(last) if last.kind == Kind::Output && last.end() == position => {
            last.text.extend_from_slice(text)
        }
        _ => parts.push(Part { kind: Kind::Output, position, text: text.into() }),
    }
}

/// Turns parts into the text that a query asks for.
pub struct Printer {
    query: Query,
    is_within_line: bool,
    /// Where the last output ended.
    end: Option<Position>,
}

impl Printer {
    pub fn new(query: Query) -> Self {
        Self { query, is_within_line: false, end: None }
    }

    pub fn print(&mut self, parts: &[Part]) -> Vec<u8> {
        let mut out = Vec::new();
        for part in parts {
            if self.query.positions {
                self.print_with_position(part, &mut out);
            } else if self.query.timestamps {
                let time = format!("{:.6} ", part.position.time());
                self.print_lines(&part.text, &time, &time, &mut out);
            } else {
                out.extend_from_slice(&part.text);
            }
        }
        out
    }

    fn print_with_position(&mut self, part: &Part, out: &mut Vec<u8>) {
        let time = part.position.time();
        let start = match part.kind {
            Kind::Output if self.end == Some(part.position) => " ".into(),
            Kind::Output => format!("{time:.6},{} ", part.position.offset),
            Kind::Gap => format!("{time:.6},gap "),
            Kind::Start => return out.extend(format!("{time:.6},start \n").bytes()),
        };
        self.print_lines(&part.text, &start, " ", out);
        self.end = (part.kind == Kind::Output).then(|| part.end());
    }

    fn print_lines(&mut self, text: &[u8], first_start: &str, later_start: &str, out: &mut Vec<u8>) {
        for (index, line) in text.split_inclusive(|byte| *byte == b'\n').enumerate() {
            if !self.is_within_line {
                out.extend_from_slice(if index == 0 { first_start } else { later_start }.as_bytes());
            }
            out.extend_from_slice(line);
            self.is_within_line = !line.ends_with(b"\n");
        }
    }
}
