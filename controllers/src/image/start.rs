//! Turns an Image's `start` into a command whose process gets the stop signal itself.

/// A shell does these itself, so they cannot follow `exec`.
const SHELL_WORDS: [&str; 10] = ["!", ".", ":", "cd", "eval", "exec", "exit", "export", "set", "source"];

pub fn command(start: &str) -> Vec<String> {
    let start = start.trim();
    let first = start.split_whitespace().next().unwrap_or_default();
    let is_plain = |c: char| c.is_alphanumeric() || " -_./:,=+@%".contains(c);
    let script = match () {
        () if SHELL_WORDS.contains(&first) || is_compound(start) => start.into(),
        () if first.contains('=') => format!("exec env {start}"),
        // It then works on a base that has no shell.
        () if start.chars().all(is_plain) => return start.split_whitespace().map(String::from).collect(),
        () => format!("exec {start}"),
    };
    vec!["/bin/sh".into(), "-c".into(), script]
}

/// Whether it may be more than one simple command.
fn is_compound(script: &str) -> bool {
    let (mut quote, mut before, mut characters) = (None, ' ', script.chars());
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
    fn a_shell_stays_only_for_what_needs_it() {
        assert_eq!(super::command(" node  app.js --port=80 "), ["node", "app.js", "--port=80"]);
        for (start, script) in [
            ("gunicorn -b :$PORT app 2>&1", "exec gunicorn -b :$PORT app 2>&1"),
            ("python3 -c \"import a; a.b('\\\"')\"", "exec python3 -c \"import a; a.b('\\\"')\""),
            ("MODE=a node .", "exec env MODE=a node ."),
            ("./migrate && ./serve", "./migrate && ./serve"),
            ("exec ./serve", "exec ./serve"),
        ] {
            assert_eq!(super::command(start), ["/bin/sh", "-c", script]);
        }
    }
}
