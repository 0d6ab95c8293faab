//! Reads a Dockerfile into stages of instructions, each with its line. No variable is put in yet.

use std::fmt;
use std::ops::Range;

use hearth_types::{limits, text};
use parse_dockerfile as parser;

use super::heredoc;

const MOST_INSTRUCTIONS: usize = 500;
const SHOWN_CHARS: usize = 120;

#[derive(Debug, PartialEq)]
pub struct Fault {
    pub line: usize,
    pub cause: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.cause)
    }
}

pub struct File {
    pub escape: char,
    /// Those before the first `FROM`, with their lines.
    pub args: Vec<(usize, String)>,
    pub stages: Vec<Section>,
}

/// A `FROM`, and the lines up to the next.
pub struct Section {
    pub line: usize,
    pub image: String,
    /// In lower case.
    pub name: Option<String>,
    pub flags: Vec<Flag>,
    pub lines: Vec<Line>,
}

pub struct Line {
    pub number: usize,
    /// How it starts, for people.
    pub shown: String,
    pub flags: Vec<Flag>,
    pub instruction: Instruction,
}

pub struct Flag {
    pub name: String,
    pub value: String,
}

pub enum Command {
    Exec(Vec<String>),
    Shell(String),
}

pub enum Source {
    Path(String),
    Text { name: String, text: String, expands: bool },
}

pub struct Transfer {
    pub is_add: bool,
    pub sources: Vec<Source>,
    pub to: String,
}

pub enum Instruction {
    Run(Command),
    Copy(Transfer),
    Workdir(String),
    Arg(String),
    Set(Setting),
    Unsupported(&'static str),
}

/// An instruction that changes no file.
pub enum Setting {
    Cmd(Command),
    Entrypoint(Command),
    Env(String),
    Expose(Vec<String>),
    Healthcheck(Option<Command>),
    Label(String),
    Maintainer(String),
    Shell(Vec<String>),
    StopSignal(String),
    User(String),
    Volume(Vec<String>),
}

pub fn parse(file: &[u8]) -> Result<File, Fault> {
    if file.len() > limits::BUILD_FILE_BYTES {
        return Err(Fault { line: 1, cause: "the file is larger than the limit of 64 KiB".into() });
    }
    let decoded =
        text::decode(file).whole().map_err(|error| Fault { line: error.line, cause: error.cause })?;
    let mut text = decoded.replace("\r\n", "\n").replace('\r', "\n");
    let escape = escape_of(&text)?;
    let mut parsed = File { escape, args: Vec::new(), stages: Vec::new() };
    let mut count = 0;
    // Where the parser falls short, the text is changed and it starts again.
    loop {
        match read_on(&text, &mut parsed, &mut count) {
            Ok(None) => return Ok(parsed),
            // It would take the lines of a here-document for instructions.
            Ok(Some(document)) => {
                let blank = text[document.clone()].replace(|character| character != '\n', "");
                text.replace_range(document, &format!(":{blank}"));
            }
            // It refuses `ENTRYPOINT []`, which to Docker is the same as `ENTRYPOINT [""]`.
            Err(fault) => match empty_entrypoint(&text, fault.line) {
                Some(inside) => text.insert_str(inside, "\"\""),
                None => return Err(fault),
            },
        }
    }
}

/// The place between its brackets, if that is what the line has.
fn empty_entrypoint(text: &str, number: usize) -> Option<usize> {
    let mut lines = text.split_inclusive('\n');
    let start: usize = lines.by_ref().take(number - 1).map(str::len).sum();
    let line = lines.next()?;
    let is_empty = line.replace(char::is_whitespace, "").eq_ignore_ascii_case("ENTRYPOINT[]");
    line.find(']').filter(|_| is_empty).map(|at| start + at)
}

fn fault_of(error: parser::Error) -> Fault {
    Fault { line: error.line().max(1), cause: format!("{error:#}") }
}

/// Reads the directives at the top, with an instruction after them so that the parser takes them for a whole file.
fn escape_of(text: &str) -> Result<char, Fault> {
    let comments = text.split_inclusive('\n').take_while(|line| line.starts_with('#'));
    let head = String::from_iter(comments) + "\nFROM scratch\n";
    let directives = parser::parse(&head).map_err(fault_of)?.parser_directives;
    if let Some(syntax) = directives.syntax {
        let frontend = syntax.value.value;
        let repository = frontend.split([':', '@']).next().unwrap_or_default();
        if !["docker/dockerfile", "docker/dockerfile-upstream"].iter().any(|own| repository.ends_with(own)) {
            let line = line_at(&head, syntax.span().start);
            return Err(Fault { line, cause: format!("the syntax {frontend} is not supported") });
        }
    }
    Ok(directives.escape.map_or('\\', |escape| escape.value.value))
}

fn line_at(text: &str, offset: usize) -> usize {
    1 + text[..offset].matches('\n').count()
}

/// Adds the instructions after the first `count`, up to a `RUN` with a here-document. Gives the place of its command.
fn read_on(text: &str, file: &mut File, count: &mut usize) -> Result<Option<Range<usize>>, Fault> {
    let reader = Reader { text, escape: file.escape };
    for instruction in parser::parse_iter(text).map_err(fault_of)?.skip(*count) {
        let instruction = instruction.map_err(fault_of)?;
        *count += 1;
        if let parser::Instruction::From(from) = &instruction {
            let section = reader.section(from);
            if section.name.is_some() && file.stages.iter().any(|earlier| earlier.name == section.name) {
                return Err(Fault { line: section.line, cause: "an earlier stage has the same name".into() });
            }
            check_count(*count, section.line)?;
            file.stages.push(section);
            continue;
        }
        let (line, document) = reader.line(&instruction)?;
        check_count(*count, line.number)?;
        match (file.stages.last_mut(), line) {
            (Some(stage), line) => stage.lines.push(line),
            (None, Line { number, instruction: Instruction::Arg(arguments), .. }) => {
                file.args.push((number, arguments))
            }
            (None, line) => return Err(Fault { line: line.number, cause: "expected FROM".into() }),
        }
        if document.is_some() {
            return Ok(document);
        }
    }
    Ok(None)
}

fn check_count(count: usize, line: usize) -> Result<(), Fault> {
    if count > MOST_INSTRUCTIONS {
        return Err(Fault { line, cause: format!("there are more than {MOST_INSTRUCTIONS} instructions") });
    }
    Ok(())
}

fn owned(text: &parser::UnescapedString<'_>) -> String {
    text.value.to_string()
}

fn all_owned(texts: &[parser::UnescapedString<'_>]) -> Vec<String> {
    texts.iter().map(owned).collect()
}

fn flags(options: &[parser::Flag<'_>]) -> Vec<Flag> {
    let flag = |option: &parser::Flag<'_>| Flag {
        name: owned(&option.name),
        value: option.value.as_ref().map(owned).unwrap_or_default(),
    };
    options.iter().map(flag).collect()
}

struct Reader<'a> {
    text: &'a str,
    escape: char,
}

impl Reader<'_> {
    fn section(&self, from: &parser::FromInstruction<'_>) -> Section {
        Section {
            line: line_at(self.text, from.from.span.start),
            image: owned(&from.image),
            name: from.as_.as_ref().map(|(_, name)| name.value.to_lowercase()),
            flags: flags(&from.options),
            lines: Vec::new(),
        }
    }

    /// With the place of its command, if that has here-documents.
    fn line(&self, parsed: &parser::Instruction<'_>) -> Result<(Line, Option<Range<usize>>), Fault> {
        use parser::Instruction as Parsed;
        let set = Instruction::Set;
        let mut document = None;
        let (keyword, instruction) = match parsed {
            Parsed::Add(add) => (&add.add, self.transfer(true, &add.src, &add.dest)),
            Parsed::Arg(arg) => (&arg.arg, Instruction::Arg(owned(&arg.arguments))),
            Parsed::Cmd(cmd) => (&cmd.cmd, set(Setting::Cmd(self.command(&cmd.arguments)))),
            Parsed::Copy(copy) => (&copy.copy, self.transfer(false, &copy.src, &copy.dest)),
            Parsed::Entrypoint(it) => (&it.entrypoint, set(Setting::Entrypoint(self.command(&it.arguments)))),
            Parsed::Env(env) => (&env.env, set(Setting::Env(owned(&env.arguments)))),
            Parsed::Expose(expose) => (&expose.expose, set(Setting::Expose(all_owned(&expose.arguments)))),
            Parsed::Healthcheck(check) => {
                let command = match &check.arguments {
                    parser::HealthcheckArguments::Cmd { arguments, .. } => Some(self.command(arguments)),
                    _ => None,
                };
                (&check.healthcheck, set(Setting::Healthcheck(command)))
            }
            Parsed::Label(label) => (&label.label, set(Setting::Label(owned(&label.arguments)))),
            Parsed::Maintainer(it) => (&it.maintainer, set(Setting::Maintainer(owned(&it.name)))),
            Parsed::Onbuild(it) => (&it.onbuild, Instruction::Unsupported("ONBUILD")),
            Parsed::Run(run) => {
                let command;
                (command, document) = self.run(run)?;
                (&run.run, Instruction::Run(command))
            }
            Parsed::Shell(shell) => (&shell.shell, set(Setting::Shell(all_owned(&shell.arguments)))),
            Parsed::Stopsignal(it) => (&it.stopsignal, set(Setting::StopSignal(owned(&it.arguments)))),
            Parsed::User(user) => (&user.user, set(Setting::User(owned(&user.arguments)))),
            Parsed::Volume(volume) => {
                let paths = match &volume.arguments {
                    parser::JsonOrStringArray::Json(paths) => all_owned(&paths.value),
                    parser::JsonOrStringArray::String(paths) => all_owned(paths),
                };
                (&volume.volume, set(Setting::Volume(paths)))
            }
            Parsed::Workdir(it) => (&it.workdir, Instruction::Workdir(owned(&it.arguments))),
            _ => {
                return Err(Fault {
                    line: 1,
                    cause: "the file has an instruction that is not supported".into(),
                });
            }
        };
        let flags = match parsed {
            Parsed::Add(add) => flags(&add.options),
            Parsed::Copy(copy) => flags(&copy.options),
            Parsed::Healthcheck(check) => flags(&check.options),
            Parsed::Run(run) => flags(&run.options),
            _ => Vec::new(),
        };
        let start = keyword.span.start;
        let words = self.joined(&self.text[start..]);
        let shown = Vec::from_iter(words.split_whitespace()).join(" ").chars().take(SHOWN_CHARS).collect();
        Ok((Line { number: line_at(self.text, start), shown, flags, instruction }, document))
    }

    fn run(&self, run: &parser::RunInstruction<'_>) -> Result<(Command, Option<Range<usize>>), Fault> {
        let parser::Command::Shell(arguments) = &run.arguments else {
            return Ok((self.command(&run.arguments), None));
        };
        let start = run.options.last().map_or(run.run.span.end, |option| option.span().end);
        let command = self.joined(&self.text[start..arguments.span.end]);
        let after = &self.text[arguments.span.end..];
        let rest = after.split_once('\n').map_or("", |(_, rest)| rest);
        let at_line = |cause| Fault { line: line_at(self.text, run.run.span.start), cause };
        let Some(script) = heredoc::script(&command, rest).map_err(at_line)? else {
            return Ok((Command::Shell(command), None));
        };
        // The space before the command stays.
        let start = start + self.text[start..].find([' ', '\t']).map_or(0, |at| at + 1);
        Ok((Command::Shell(script.text), Some(start..self.text.len() - rest.len() + script.bytes)))
    }

    fn command(&self, command: &parser::Command<'_>) -> Command {
        match command {
            parser::Command::Exec(words) => Command::Exec(all_owned(&words.value)),
            parser::Command::Shell(text) => Command::Shell(self.joined(text.value)),
            _ => Command::Exec(Vec::new()),
        }
    }

    /// The first line of `text` with those that continue it, less the comments and empty lines among them.
    fn joined(&self, text: &str) -> String {
        let mut joined = String::new();
        for (index, line) in text.lines().enumerate() {
            if index > 0 && (line.trim().is_empty() || line.trim_start().starts_with('#')) {
                continue;
            }
            let continued = line.trim_end_matches([' ', '\t']).strip_suffix(self.escape);
            joined += continued.unwrap_or(line);
            if continued.is_none() {
                break;
            }
        }
        joined.trim().into()
    }

    fn transfer(
        &self,
        is_add: bool,
        sources: &[parser::Source<'_>],
        to: &parser::UnescapedString<'_>,
    ) -> Instruction {
        let mut found = Vec::new();
        for source in sources {
            found.push(match source {
                parser::Source::Path(path) => Source::Path(owned(path)),
                parser::Source::HereDoc(document) => Source::Text {
                    // The line that ends it is its name.
                    name: self.text[document.span.end..].lines().next().unwrap_or_default().into(),
                    text: document.value.to_string(),
                    expands: document.expand,
                },
                _ => return Instruction::Unsupported("this source"),
            });
        }
        Instruction::Copy(Transfer { is_add, sources: found, to: owned(to) })
    }
}
