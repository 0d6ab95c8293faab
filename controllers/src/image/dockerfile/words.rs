//! Quotes and variables in an instruction's arguments, as Docker reads them. No shell is involved.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

/// What the kernel takes for one variable. Variables that name each other can double in size at each line.
const LONGEST_BYTES: usize = 128 << 10;
const DEEPEST: usize = 20;

pub type Variables = BTreeMap<String, String>;

/// Splits at the spaces that are outside quotes and `${...}`. The words keep their quotes.
pub fn split(text: &str, escape: char) -> Vec<&str> {
    let mut words = Vec::new();
    let mut start = 0;
    let mut closer = None;
    let mut is_escaped = false;
    for (at, character) in text.char_indices() {
        match (closer, character) {
            _ if is_escaped => is_escaped = false,
            _ if character == escape && closer != Some('\'') => is_escaped = true,
            (Some(closing), _) if character == closing => closer = None,
            (None, '"' | '\'') => closer = Some(character),
            (None, '{') if text[..at].ends_with('$') => closer = Some('}'),
            (None, _) if character.is_whitespace() => {
                words.push(&text[start..at]);
                start = at + character.len_utf8();
            }
            _ => {}
        }
    }
    words.push(&text[start..]);
    words.retain(|word| !word.is_empty());
    words
}

/// Takes the quotes away, and puts in the variables.
pub fn expand(word: &str, variables: &Variables, escape: char) -> Result<String, String> {
    Reader { rest: word.chars().peekable(), variables, escape, depth: 0 }.until(End::OfWord)
}

/// The same for a here-document, in which a quote is a character like any other.
pub fn expand_text(text: &str, variables: &Variables) -> Result<String, String> {
    Reader { rest: text.chars().peekable(), variables, escape: '\\', depth: 0 }.until(End::OfText)
}

#[derive(Clone, Copy, PartialEq)]
enum End {
    OfWord,
    OfText,
    Quote,
    Brace,
}

struct Reader<'a> {
    rest: Peekable<Chars<'a>>,
    variables: &'a Variables,
    escape: char,
    depth: usize,
}

impl Reader<'_> {
    fn until(&mut self, end: End) -> Result<String, String> {
        let is_unquoted = matches!(end, End::OfWord | End::Brace);
        let escape = self.escape;
        let can_be_escaped = |next: &char| {
            is_unquoted || *next == '$' || *next == escape || (*next == '"' && end == End::Quote)
        };
        let mut text = String::new();
        while let Some(character) = self.rest.next() {
            match character {
                '"' if end == End::Quote => return Ok(text),
                '}' if end == End::Brace => return Ok(text),
                '"' if is_unquoted => text += &self.until(End::Quote)?,
                '\'' if is_unquoted => text += &self.single_quoted()?,
                '$' => text += &self.variable()?,
                _ if character == escape => text.push(self.rest.next_if(can_be_escaped).unwrap_or(escape)),
                _ => text.push(character),
            }
            if text.len() > LONGEST_BYTES {
                return Err("a value grows past the limit of 128 KiB".into());
            }
        }
        match end {
            End::OfWord | End::OfText => Ok(text),
            End::Quote => Err("a \" is not closed".into()),
            End::Brace => Err("a ${ is not closed".into()),
        }
    }

    fn single_quoted(&mut self) -> Result<String, String> {
        let text = String::from_iter(std::iter::from_fn(|| self.rest.next_if(|next| *next != '\'')));
        self.rest.next().map(|_| text).ok_or_else(|| "a ' is not closed".into())
    }

    fn variable(&mut self) -> Result<String, String> {
        let has_braces = self.rest.next_if_eq(&'{').is_some();
        let is_in_name = |next: &char| next.is_alphanumeric() || *next == '_';
        let name = String::from_iter(std::iter::from_fn(|| self.rest.next_if(is_in_name)));
        let value = self.variables.get(&name);
        match (has_braces, name.is_empty()) {
            (false, true) => return Ok("$".into()),
            (true, true) => return Err("a ${ has no name after it".into()),
            _ if !has_braces || self.rest.next_if_eq(&'}').is_some() => {
                return Ok(value.cloned().unwrap_or_default());
            }
            _ => {}
        }
        let empty_is_unset = self.rest.next_if_eq(&':').is_some();
        let value = value.filter(|value| !(empty_is_unset && value.is_empty()));
        let operator = self.rest.next().ok_or("a ${ is not closed")?;
        if self.depth == DEEPEST {
            return Err(format!("variables are nested more than {DEEPEST} deep"));
        }
        self.depth += 1;
        let other = self.until(End::Brace)?;
        self.depth -= 1;
        match (operator, value) {
            ('-' | '?', Some(value)) => Ok(value.clone()),
            ('-', None) | ('+', Some(_)) => Ok(other),
            ('+', None) => Ok(String::new()),
            ('?', None) => Err(format!("{name} is not set: {other}")),
            _ => Err(format!(
                "${{{name}{operator}...}} is not supported; only -, + and ? are, or use it in RUN"
            )),
        }
    }
}
