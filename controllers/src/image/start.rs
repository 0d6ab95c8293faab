//! Turns an Image's `start` into a command whose process gets the stop signal itself.

/// A shell does these itself, so they cannot follow `exec`.
const SHELL_WORDS: [&str; 10] = ["!", ".", ":", "cd", "eval", "exec", "exit", "export", "set", "source"];

/// A script in which a command starts with one of these needs its shell to the end.
const KEEPING_WORDS: [&str; 8] = ["{", "case", "for", "if", "trap", "until", "wait", "while"];

pub fn command(start: &str) -> Vec<String> {
    let start = start.trim();
    let first = start.split_whitespace().next().unwrap_or_default();
    let is_plain = |c: char| c.is_alphanumeric() || " -_./:,=+@%".contains(c);
    let script = match () {
        () if needs_shell(start) || is_compound(start) => start.into(),
        () if first.contains('=') => format!("exec env {start}"),
        // It then works on a base that has no shell.
        () if start.chars().all(is_plain) => return start.split_whitespace().map(String::from).collect(),
        () => format!("exec {start}"),
    };
    vec!["/bin/sh".into(), "-c".into(), script]
}

/// For a plain list such as `./migrate && ./serve`: a command in which the last of them takes the shell's place.
pub fn ending_in_exec(start: &str) -> Option<Vec<String>> {
    let start = start.trim();
    // Within these, a separator may be none.
    if ["(", "`", "#", "<<", "\\"].iter().any(|mark| start.contains(mark)) {
        return None;
    }
    let mut quote = None;
    let mut last_at = 0;
    for (at, character) in start.char_indices() {
        let is_separator = matches!(character, ';' | '\n')
            || ["&&", "||"].iter().any(|mark| start[..at + character.len_utf8()].ends_with(mark));
        match (quote, character) {
            (Some(open), _) if character == open => quote = None,
            (None, '\'' | '"') => quote = Some(character),
            (None, _) if is_separator => last_at = at + 1,
            _ => {}
        }
    }
    let mut first_words =
        start.split([';', '\n', '&', '|']).filter_map(|command| command.split_whitespace().next());
    let (before, last) = start.split_at(last_at);
    let first = last.split_whitespace().next()?;
    if before.is_empty()
        || is_compound(last)
        || needs_shell(last)
        || first_words.any(|word| KEEPING_WORDS.contains(&word))
    {
        return None;
    }
    let exec = if first.contains('=') { "exec env" } else { "exec" };
    Some(vec!["/bin/sh".into(), "-c".into(), format!("{before} {exec} {}", last.trim_start())])
}

/// Whether what follows its assignments is one of the shell's own words.
fn needs_shell(command: &str) -> bool {
    let words = shlex::split(command).unwrap_or_default();
    words.iter().find(|word| !word.contains('=')).is_some_and(|word| SHELL_WORDS.contains(&word.as_str()))
}

/// Whether it may be more than one simple command.
fn is_compound(script: &str) -> bool {
    let mut quote = None;
    let mut before = ' ';
    let mut characters = script.chars();
    while let Some(c) = characters.next() {
        match (quote, c) {
            (Some(open), c) if c == open => quote = None,
            (None | Some('"'), '\\') => drop(characters.next()),
            (None, '\'' | '"') => quote = Some(c),
            (None, '&') if before == '>' => {}
            (None, ';' | '&' | '|' | '(' | '\n') => return true,
            _ => {}
        }
        before = c;
    }
    false
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_last_of_a_plain_list_takes_the_shells_place() {
        for (start, script) in [
            ("./migrate && ./serve 2>&1", "./migrate && exec ./serve 2>&1"),
            ("cd wéb;A=b node 'c; d'", "cd wéb; exec env A=b node 'c; d'"),
        ] {
            assert_eq!(super::ending_in_exec(start).unwrap(), ["/bin/sh", "-c", script]);
        }
        for start in [
            "a",
            "a; exec b",
            "a; B='c d' exec b",
            "a && b | c",
            "trap a EXIT; b",
            "while a; do b; done",
            "a & b; wait",
            "a # b; c",
        ] {
            assert_eq!(super::ending_in_exec(start), None, "{start}");
        }
    }

    #[test]
    fn a_shell_stays_only_for_what_needs_it() {
        assert_eq!(super::command(" node  app.js --port=80 "), ["node", "app.js", "--port=80"]);
        for (start, script) in [
            ("gunicorn -b :$PORT app 2>&1", "exec gunicorn -b :$PORT app 2>&1"),
            ("python3 -c \"import a; a.b('\\\"')\"", "exec python3 -c \"import a; a.b('\\\"')\""),
            ("MODE=a node .", "exec env MODE=a node ."),
            ("./migrate && ./serve", "./migrate && ./serve"),
            ("exec ./serve", "exec ./serve"),
            ("A=b exec ./serve", "A=b exec ./serve"),
        ] {
            assert_eq!(super::command(start), ["/bin/sh", "-c", script]);
        }
    }
}
