//! The end of what a guest and its VMM have printed, and how they ended.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use tokio::io::{AsyncRead, AsyncReadExt};

/// The shim's own errors go here too.
pub const CONSOLE: &str = "console";
const ENDING: &str = "ending";
const KEPT_BYTES: usize = 16 << 10;
const SHOWN_CHARS: usize = 1500;
/// A panic's reason is followed by more than is shown.
const HEADLINES: [&str; 2] = ["Kernel panic", "hearth-guest:"];

pub struct Console {
    text: File,
    ending: File,
}

impl Console {
    pub fn create(run: &Path) -> io::Result<Self> {
        Ok(Self {
            text: File::options().append(true).open(run.join(CONSOLE))?,
            ending: File::create(run.join(ENDING))?,
        })
    }

    /// Until `output` closes. It reads on when the disk is full, so that the guest does not block.
    pub async fn record(&self, mut output: impl AsyncRead + Unpin) {
        let mut recent = Vec::new();
        let mut chunk = [0; 4096];
        while let Ok(count @ 1..) = output.read(&mut chunk).await {
            recent.extend_from_slice(&chunk[..count]);
            let mut new = &chunk[..count];
            if recent.len() > 2 * KEPT_BYTES {
                recent.drain(..KEPT_BYTES);
                let _ = self.text.set_len(0);
                new = &recent;
            }
            let _ = (&self.text).write_all(new);
        }
    }

    pub fn end(&self, how: &str) -> io::Result<()> {
        (&self.ending).write_all(how.as_bytes())
    }
}

/// `None` if the VMM runs, or went down with its shim, as in a reboot of the host.
pub fn ending(run: &Path) -> Option<String> {
    fs::read_to_string(run.join(ENDING)).ok().filter(|how| !how.is_empty())
}

/// `what` happened, followed by the end of the console.
pub fn explain(run: &Path, what: &str) -> String {
    quote(what, &String::from_utf8_lossy(&fs::read(run.join(CONSOLE)).unwrap_or_default()))
}

fn quote(what: &str, console: &str) -> String {
    // The guest chooses this text, and it is shown on terminals.
    let text: String = console.trim().chars().filter(|c| *c == '\n' || !c.is_control()).collect();
    if text.is_empty() {
        return format!("{what}, and its console is empty");
    }
    let headline =
        text.lines().find_map(|line| HEADLINES.iter().find_map(|start| Some(&line[line.find(start)?..])));
    let headline =
        headline.map(|line| format!(" ({})", line.chars().take(200).collect::<String>())).unwrap_or_default();
    let end: String = text.chars().skip(text.chars().count().saturating_sub(SHOWN_CHARS)).collect();
    format!("{what}{headline}; its console ends with:\n{end}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_flood_takes_little_room_and_its_end_is_shown_as_plain_text() {
        let run = tempfile::tempdir().unwrap();
        File::create(run.path().join(CONSOLE)).unwrap();
        let flood = format!(
            "{}[1.0] Kernel panic - not syncing: why\r\n{}\x1b[2Jlast",
            "noise\n".repeat(100_000),
            "trace\n".repeat(400)
        );
        Console::create(run.path()).unwrap().record(flood.as_bytes()).await;
        assert!(run.path().join(CONSOLE).metadata().unwrap().len() <= 2 * KEPT_BYTES as u64);
        let shown = explain(run.path(), "it ended");
        assert!(
            shown.starts_with("it ended (Kernel panic - not syncing: why);")
                && shown.ends_with("trace\n[2Jlast"),
            "{shown}"
        );
    }
}
