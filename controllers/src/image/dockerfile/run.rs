//! Plans `RUN`.

use std::collections::BTreeMap;

use hearth_sandbox::build_job::{Content, Mount, Pick, Run, Work};
use hearth_types::Digest;

use super::state::{Origin, State, octal_mode, unsupported};
use super::syntax::{Command, Line};

/// What the `from` of each mount names, in order.
pub fn origins(line: &Line) -> Vec<String> {
    let mounts = line.flags.iter().filter(|flag| flag.name == "mount");
    let options = mounts.flat_map(|flag| flag.value.split(','));
    options.filter_map(|option| option.strip_prefix("from=")).map(String::from).collect()
}

/// `origins` are what those of [`origins`] stand for.
pub fn plan(state: &mut State, line: &Line, command: &Command, origins: &[Origin]) -> Result<(), String> {
    let mut run = Run {
        user: state.user(),
        sets_home: !state.variables.contains_key("HOME"),
        working_dir: state.absolute("."),
        ..Default::default()
    };
    match command {
        Command::Shell(text) if text.starts_with("#!") && text.contains('\n') => {
            run.script = Some(text.clone())
        }
        Command::Shell(text) if text.is_empty() => return Err("RUN has no command".into()),
        command => run.command = state.words_of(command),
    }
    let mut origins = origins.iter();
    let mut picks = Vec::new();
    for flag in &line.flags {
        match (flag.name.as_str(), flag.value.as_str()) {
            ("mount", options) => {
                let mut options = Options::parse(state, options)?;
                let origin = options.take(&["from"]).and_then(|_| origins.next().cloned());
                run.mounts.push(mount(state, options, origin, &mut picks)?);
            }
            ("network", "default") | ("security", "sandbox") => {}
            _ => return Err(unsupported(flag)),
        }
    }
    state.add_step(line, picks, Some(Work::Run(run)));
    Ok(())
}

fn mount(
    state: &State,
    mut options: Options,
    origin: Option<Origin>,
    picks: &mut Vec<(Origin, Pick)>,
) -> Result<Mount, String> {
    let kind = options.take(&["type"]).unwrap_or_else(|| "bind".into());
    let target = options.take(&["target", "dst", "destination"]).map(|target| state.absolute(&target));
    let content = match (kind.as_str(), origin) {
        ("bind", origin) => {
            let name = format!("mount-{}", picks.len());
            let source = options.take(&["source", "src"]).unwrap_or_else(|| ".".into());
            let pick = Pick {
                name: name.clone(),
                root: "/".into(),
                sources: vec![source],
                keeps_times: true,
                ..Default::default()
            };
            picks.push((origin.unwrap_or(Origin::Context), pick));
            // The command has a copy, so nothing that it writes there lasts.
            options.take(&["rw", "readwrite", "ro", "readonly"]);
            Content::Picked(name)
        }
        ("cache", None) => {
            let id = options.take(&["id"]).or(target.clone()).unwrap_or_default();
            // No two commands ever have the same copy.
            options.take(&["sharing"]);
            Content::Cache {
                name: format!("cache-{}", &Digest::of(id.as_bytes()).hex()[..16]),
                uid: options.number("uid")?,
                gid: options.number("gid")?,
                mode: options.take(&["mode"]).map_or(Ok(0o755), |mode| octal_mode(&mode))?,
            }
        }
        ("tmpfs", None) => Content::Empty,
        ("cache" | "tmpfs", Some(_)) => {
            return Err(format!("`from` is not supported in a mount of the type {kind}"));
        }
        ("secret" | "ssh", _) => {
            return Err(format!(
                "a mount of the type {kind} is not supported; the Image's `env` gives RUN a Secret's key"
            ));
        }
        _ => return Err(format!("there is no mount of the type {kind}")),
    };
    if let Some(name) = options.0.keys().next() {
        return Err(format!("`{name}` is not supported in a mount of the type {kind}"));
    }
    Ok(Mount { target: target.ok_or("the mount has no target")?, content })
}

/// Those of one mount that have not been acted on.
struct Options(BTreeMap<String, String>);

impl Options {
    fn parse(state: &State, text: &str) -> Result<Self, String> {
        let mut options = BTreeMap::new();
        for option in state.expand(text)?.split(',').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            if options.insert(name.to_owned(), value.to_owned()).is_some() {
                return Err(format!("the mount has `{name}` twice"));
            }
        }
        Ok(Self(options))
    }

    /// `names` are the spellings of one option.
    fn take(&mut self, names: &[&str]) -> Option<String> {
        names.iter().find_map(|name| self.0.remove(*name))
    }

    fn number(&mut self, name: &str) -> Result<u32, String> {
        self.take(&[name])
            .map_or(Ok(0), |text| text.parse().map_err(|_| format!("`{name}` must be a number")))
    }
}
