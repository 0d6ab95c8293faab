//! The here-documents of `RUN`. The parser knows one only as the first word, and not as in `cat <<EOF >file`.

use super::words;

struct Marker {
    delimiter: String,
    strips_tabs: bool,
}

impl Marker {
    fn of(word: &str) -> Option<Self> {
        let rest = word.trim_start_matches(|first: char| first.is_ascii_digit()).strip_prefix("<<")?;
        let name = rest.strip_prefix('-').unwrap_or(rest);
        // So that a shift, as in `$(( 1 << 2 ))`, is none.
        if !name.starts_with(|first: char| first.is_alphabetic() || "_'\"\\".contains(first)) {
            return None;
        }
        let name = name.split(['>', '<', ';', '|', '&', ')']).next()?;
        let delimiter = words::expand(name, &Default::default(), '\\').ok()?;
        Some(Self { delimiter, strips_tabs: rest.starts_with('-') })
    }

    fn content<'a>(&self, line: &'a str) -> &'a str {
        if self.strips_tabs { line.trim_start_matches('\t') } else { line }
    }
}

pub struct Script {
    pub text: String,
    /// How much of what follows the command belongs to it.
    pub bytes: usize,
}

/// The script that `command` makes with its here-documents, if it has any. `rest` starts at the next line.
pub fn script(command: &str, rest: &str) -> Result<Option<Script>, String> {
    let joined = if command.contains("$((") {
        command.into()
    } else {
        command.replace("<< ", "<<").replace("<<- ", "<<-")
    };
    let words = words::split(&joined, '\\');
    let markers = Vec::from_iter(words.iter().filter_map(|word| Marker::of(word)));
    if markers.is_empty() {
        return Ok(None);
    }
    let mut lines = rest.split_inclusive('\n');
    let mut bytes = 0;
    let mut body = String::new();
    for marker in &markers {
        loop {
            let line =
                lines.next().ok_or_else(|| format!("no line {} ends the here-document", marker.delimiter))?;
            bytes += line.len();
            if marker.content(line).trim_end_matches('\n') == marker.delimiter {
                break;
            }
            body += marker.content(line);
        }
    }
    // One by itself is the script. Any other is the shell's to read.
    let text = if words.len() == 1 { body } else { format!("{command}\n{}", &rest[..bytes]) };
    Ok(Some(Script { text, bytes }))
}
