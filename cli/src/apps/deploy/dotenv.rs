//! Reads a `.env` file as Docker Compose does. No message quotes a value.
//!
//! Unlike Compose, it refuses a variable that is not set, which is mostly a `$` in a password.

use std::collections::BTreeMap;

use hearth_types::{limits, name, text};

pub type Values = BTreeMap<String, String>;

const DEEPEST: usize = 20;
const QUOTE_IT: &str = "if the $ is meant as it is, put the value in single quotes";

/// Adds a file's variables to `values`. One that it names, but does not set, is looked for in `outside`.
pub fn read(
    file: &[u8],
    values: &mut Values,
    outside: &dyn Fn(&str) -> Option<String>,
) -> Result<(), String> {
    let text = text::decode(file).whole().map_err(|error| error.to_string())?;
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut bytes: usize = values.values().map(String::len).sum();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let start = text.len() - rest.len();
        let at_line = |cause: String| format!("line {}: {cause}", 1 + text[..start].matches('\n').count());
        if rest.starts_with('#') {
            take_line(&mut rest);
        } else {
            let look_up = |name: &str| values.get(name).cloned().or_else(|| outside(name));
            let (name, value) = entry(&mut rest, &look_up).map_err(at_line)?;
            bytes += value.len();
            if bytes > limits::DATA_BYTES {
                return Err(at_line("the values are past the limit of 1 MiB".into()));
            }
            values.insert(name.into(), value);
        }
        rest = rest.trim_start();
    }
    Ok(())
}

type LookUp<'a> = &'a dyn Fn(&str) -> Option<String>;

fn take_line<'a>(rest: &mut &'a str) -> &'a str {
    let line;
    (line, *rest) = rest.split_once('\n').unwrap_or((rest, ""));
    line
}

fn is_blank(character: char) -> bool {
    character != '\n' && character.is_whitespace()
}

fn entry<'a>(rest: &mut &'a str, look_up: LookUp<'_>) -> Result<(&'a str, String), String> {
    let line = rest.strip_prefix("export").filter(|after| after.starts_with(is_blank)).unwrap_or(rest);
    let (name, after) = line.split_at(line.find(['=', ':', '\n']).unwrap_or(line.len()));
    let name = name.trim();
    name::data_key(name)
        .map_err(|_| "expected NAME=VALUE, with letters, digits, '_', '.' and '-' in the name")?;
    let Some(after) = after.strip_prefix(['=', ':']) else {
        *rest = after;
        return Ok((name, look_up(name).ok_or("it has no '=', and no variable of that name is set here")?));
    };
    *rest = after.trim_start_matches(is_blank);
    let value = match rest.chars().next() {
        Some('\'') => quoted(rest, '\'')?.replace("\\'", "'"),
        Some('"') => expand(&unescape(quoted(rest, '"')?), look_up, 0)?,
        _ => {
            *rest = after;
            let line = take_line(rest);
            let comment = line.match_indices('#').find(|(at, _)| line[..*at].ends_with(is_blank));
            expand(comment.map_or(line, |(at, _)| &line[..at]).trim(), look_up, 0)?
        }
    };
    Ok((name, value))
}

/// Takes a value in quotes, which may have several lines, and the rest of its last line.
fn quoted<'a>(rest: &mut &'a str, quote: char) -> Result<&'a str, String> {
    let inner = &rest[1..];
    let mut is_escaped = false;
    let end = inner.find(|character| {
        let is_end = character == quote && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        is_end
    });
    let end = end.ok_or_else(|| format!("its {quote} is not closed"))?;
    *rest = &inner[end + 1..];
    let after = take_line(rest).trim();
    if !after.is_empty() && !after.starts_with('#') {
        return Err(format!("there is more after its closing {quote}"));
    }
    Ok(&inner[..end])
}

/// An escaped `$` becomes `$$`, for [`expand`].
fn unescape(text: &str) -> String {
    let mut plain = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            plain.push(character);
            continue;
        }
        match characters.next() {
            Some('n') => plain.push('\n'),
            Some('r') => plain.push('\r'),
            Some('t') => plain.push('\t'),
            Some('$') => plain.push_str("$$"),
            Some(same @ ('"' | '\\')) => plain.push(same),
            other => plain.extend(['\\'].into_iter().chain(other)),
        }
    }
    plain
}

fn split_name(text: &str) -> (&str, &str) {
    let length = text.find(|next: char| !next.is_ascii_alphanumeric() && next != '_').unwrap_or(text.len());
    text.split_at(if text.starts_with(|first: char| first.is_ascii_digit()) { 0 } else { length })
}

fn expand(mut text: &str, look_up: LookUp<'_>, depth: usize) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once('$') {
        expanded += before;
        let mention;
        (mention, text) = match after.strip_prefix('{') {
            Some(inner) => in_braces(inner)?,
            None => split_name(after),
        };
        if mention.is_empty() {
            expanded.push('$');
            text = after.strip_prefix('$').unwrap_or(after);
        } else {
            expanded += &value_of(mention, look_up, depth)?;
        }
        if expanded.len() > limits::DATA_BYTES || depth > DEEPEST {
            return Err("its value is past the limit of 1 MiB, or of 20 variables within each other".into());
        }
    }
    Ok(expanded + text)
}

/// What comes before the brace that closes, and what comes after it.
fn in_braces(text: &str) -> Result<(&str, &str), String> {
    let mut open = 1;
    let end = text.find(|character| {
        open += i32::from(character == '{') - i32::from(character == '}');
        open == 0
    });
    end.map(|end| (&text[..end], &text[end + 1..])).ok_or_else(|| format!("a ${{ is not closed; {QUOTE_IT}"))
}

/// `mention` is a name, perhaps with `:-DEFAULT` or the like.
fn value_of(mention: &str, look_up: LookUp<'_>, depth: usize) -> Result<String, String> {
    let (name, operation) = split_name(mention);
    let value = look_up(name).filter(|value| !(operation.starts_with(':') && value.is_empty()));
    let mut operation = operation.trim_start_matches(':').chars();
    match (operation.next(), value) {
        (None | Some('-' | '?'), Some(value)) => Ok(value),
        (Some('-'), None) | (Some('+'), Some(_)) => expand(operation.as_str(), look_up, depth + 1),
        (Some('+'), None) => Ok(String::new()),
        (None | Some('?'), None) => Err(format!("its value names a variable that is not set; {QUOTE_IT}")),
        (Some(_), _) => Err(format!("a ${{...}} in its value is not valid; {QUOTE_IT}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(file: impl AsRef<[u8]>) -> Result<Values, String> {
        let mut values = Values::new();
        read(file.as_ref(), &mut values, &|name| (name == "OUTER").then(|| "outer".into())).map(|()| values)
    }

    #[test]
    fn values_are_what_compose_gives() {
        for (line, value) in [
            ("A=\"Corner shop\"", "Corner shop"),
            ("A='a $b \\n' # why", "a $b \\n"),
            ("A=25 # per page", "25"),
            ("export A = two words ", "two words"),
            ("A=#fff", "#fff"),
            ("A=it's C:\\dir#1", "it's C:\\dir#1"),
            ("A={\"a\": 1}", "{\"a\": 1}"),
            ("A=\"one\ntwo\\n\\\"\\$B\"", "one\ntwo\n\"$B"),
            ("DB_USER=u\nA=$DB_USER:${OUTER}:${NONE:-${DB_USER}}:$$:5$", "u:outer:u:$:5$"),
            ("A=1\nA=", ""),
            ("A: b=c", "b=c"),
        ] {
            assert_eq!(parsed(line).unwrap()["A"], value, "{line}");
        }
    }

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let clean = "# Mine\nA=é\n\nB=\"x\ny\"\nOUTER\n";
        let utf16 = [0xfeff].into_iter().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes).collect();
        let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        for file in [utf16, windows.into_bytes(), clean.replace('\n', " \r").replace("x ", "x").into()] {
            assert_eq!(parsed(file).unwrap(), parsed(clean).unwrap());
        }
    }

    #[test]
    fn a_fault_is_named_by_its_line_and_shows_no_value() {
        for (line, cause) in [
            ("A=pa$secret", "single quotes"),
            ("A=\"secret", "not closed"),
            ("A='x'secret", "more after"),
            ("my secret", "expected NAME=VALUE"),
            ("secret", "no '='"),
        ] {
            let error = parsed(format!("B=1\n\n{line}\n")).unwrap_err();
            assert!(
                error.starts_with("line 3: ") && error.contains(cause) && !error.contains("secret"),
                "{error}"
            );
        }
    }
}
