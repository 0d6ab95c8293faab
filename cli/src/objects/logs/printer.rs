//! Prints the parts of logs. Standard output gets only what the Machines printed. A gap goes to standard error, or
//! is an event.

use std::collections::HashMap;
use std::io::{self, Write};

use hearth_client::logs::Part;
use serde_json::json;

use crate::output::{self, Characters, remark};

pub struct Printer {
    timestamps: bool,
    is_within_line: bool,
    /// For `--json`, by Machine.
    characters: HashMap<String, Characters>,
    pub gaps: usize,
}

impl Printer {
    pub fn new(timestamps: bool) -> Self {
        Self { timestamps, is_within_line: false, characters: HashMap::new(), gaps: 0 }
    }

    /// With `is_merged`, other Machines' lines come between this one's, and each part must be one line.
    pub fn print(&mut self, machine: &str, part: &Part, is_merged: bool) -> io::Result<()> {
        let label = if is_merged && !output::is_json() { format!("[{machine}] ") } else { String::new() };
        if part.is_gap {
            self.gaps += 1;
            let marker = String::from_utf8_lossy(&part.text);
            remark(format_args!("{label}{}", marker.trim_end()));
            return output::event("gap", json!({"machine": machine, "message": marker.trim_end()}));
        }
        let start = if self.timestamps { format!("{label}{:.6} ", part.time) } else { label };
        let mut text = Vec::new();
        for line in part.text.split_inclusive(|byte| *byte == b'\n') {
            if !self.is_within_line {
                text.extend_from_slice(start.as_bytes());
            }
            text.extend_from_slice(line);
            self.is_within_line = !line.ends_with(b"\n");
        }
        self.emit(machine, &text)?;
        if is_merged {
            self.end_line(machine)?;
        }
        Ok(())
    }

    /// Before the output of another Machine than this.
    pub fn end_line(&mut self, machine: &str) -> io::Result<()> {
        if std::mem::take(&mut self.is_within_line) {
            self.emit(machine, b"\n")?;
        }
        Ok(())
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.characters
            .drain()
            .try_for_each(|(machine, mut characters)| event(&machine, &characters.finish()))
    }

    fn emit(&mut self, machine: &str, text: &[u8]) -> io::Result<()> {
        if output::is_json() {
            return event(machine, &self.characters.entry(machine.into()).or_default().push(text));
        }
        io::stdout().write_all(text)?;
        io::stdout().flush()
    }
}

fn event(machine: &str, text: &[u8]) -> io::Result<()> {
    if text.is_empty() {
        return Ok(());
    }
    output::event("log", output::with_bytes(json!({"machine": machine}), text))
}
