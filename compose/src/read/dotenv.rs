//! `.env` and the files of `env_file`, as Docker reads them. The crates for such files refuse a bare value with a space
//! in it, and know no `${NAME:-default}`.

use super::interpolate::{Expander, Variables};
use crate::error::{Error, Result};

/// The lines of `text` end with `\n`. `outer` wins over the file's own variables where a value names one.
/// No error quotes the file, since it holds secrets.
pub fn parse(file: &str, text: &str, outer: &[&Variables], expander: &mut Expander) -> Result<Variables> {
    let mut variables = Variables::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let start = text.len() - rest.len();
        rest = statement(rest, outer, &mut variables, expander)
            .map_err(|message| Error::new(file, 1 + text[..start].matches('\n').count(), message))?
            .trim_start();
    }
    Ok(variables)
}

/// For a file that stands alone. Unlike Docker, it refuses a variable that is not set, which is mostly a `$` in a password.
pub fn parse_strictly(file: &str, text: &str, outer: &[&Variables]) -> Result<Variables> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut expander = Expander::default();
    let variables = parse(file, &text, outer, &mut expander)?;
    let Some(unset) = expander.unset.first() else { return Ok(variables) };
    let names_it = |line: &str| line.contains(&format!("${unset}")) || line.contains(&format!("${{{unset}"));
    let message =
        "it names a variable that is not set; if the $ is meant as it is, put the value in single quotes";
    Err(Error::new(file, 1 + text.lines().position(names_it).unwrap_or_default(), message))
}

/// With `format: raw`: all after the `=` is the value.
pub fn parse_raw(text: &str, outer: &Variables) -> Variables {
    let lines = text.lines().map(str::trim_start).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let variable = |line: &str| match line.split_once('=') {
        Some((name, value)) => Some((name.to_owned(), value.to_owned())),
        None => Some((line.to_owned(), outer.get(line)?.clone())),
    };
    lines.filter_map(variable).collect()
}

/// Reads a comment or a variable, and gives what follows it.
fn statement<'a>(
    text: &'a str,
    outer: &[&Variables],
    variables: &mut Variables,
    expander: &mut Expander,
) -> Result<&'a str, String> {
    let (line, after_line) = text.split_once('\n').unwrap_or((text, ""));
    if line.starts_with('#') {
        return Ok(after_line);
    }
    let end = line.find(['=', ':']);
    let name = &line[..end.unwrap_or(line.len())];
    let exported = name.strip_prefix("export").filter(|name| name.starts_with(char::is_whitespace));
    let name = exported.unwrap_or(name).trim();
    if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "_.-[]".contains(c)) {
        return Err(
            "a line must be NAME=VALUE, with only letters, digits, `_`, `.` and `-` in the name".into()
        );
    }
    let Some(end) = end else {
        if let Some(value) = outer.iter().find_map(|scope| scope.get(name)) {
            variables.insert(name.into(), value.clone());
        }
        return Ok(after_line);
    };
    let scopes = [outer, &[&*variables]].concat();
    let named = |why: String| format!("{name}: {why}");
    let start = text[end + 1..].trim_start_matches(|c: char| c.is_whitespace() && c != '\n');
    let (value, rest) = match start.chars().next() {
        Some('\'') => quoted(&start[1..], '\'').map_err(named)?,
        Some('"') => {
            let (value, rest) = quoted(&start[1..], '"').map_err(named)?;
            (expander.text(&unescape(&value), &scopes).map_err(named)?, rest)
        }
        _ => {
            let bare = start.split('\n').next().unwrap_or_default();
            let bare = bare.split(" #").next().unwrap_or_default();
            (expander.text(bare.trim_end(), &scopes).map_err(named)?, after_line)
        }
    };
    variables.insert(name.into(), value);
    Ok(rest)
}

/// What is before and after the closing quote. Only a quote loses its backslash here.
fn quoted(text: &str, quote: char) -> Result<(String, &str), String> {
    let mut value = String::new();
    let mut characters = text.char_indices();
    while let Some((at, c)) = characters.next() {
        match c {
            _ if c == quote => return Ok((value, &text[at + 1..])),
            '\\' => match characters.next() {
                Some((_, next)) if next == quote => value.push(quote),
                Some((_, next)) => value.extend(['\\', next]),
                None => break,
            },
            _ => value.push(c),
        }
    }
    Err(format!("its {quote} is never closed"))
}

fn unescape(text: &str) -> String {
    let mut plain = String::new();
    let mut characters = text.chars();
    while let Some(c) = characters.next() {
        if c != '\\' {
            plain.push(c);
            continue;
        }
        match characters.next() {
            Some('a') => plain.push('\x07'),
            Some('b') => plain.push('\x08'),
            Some('f') => plain.push('\x0c'),
            Some('n') => plain.push('\n'),
            Some('r') => plain.push('\r'),
            Some('t') => plain.push('\t'),
            Some('v') => plain.push('\x0b'),
            Some('\\') => plain.push('\\'),
            Some('$') => plain.push_str("$$"),
            other => plain.extend(['\\'].into_iter().chain(other)),
        }
    }
    plain
}
