//! Carries out the instructions that only say how the image is to be run.

use std::ops::RangeInclusive;

use hearth_types::image::contents::Healthcheck;
use k8s_openapi::jiff::SignedDuration;
use serde_json::json;

use super::state::{State, check_size, unsupported};
use super::syntax::{Command, Flag, Setting};

const MOST_PORTS: usize = 2000;

pub fn apply(state: &mut State, setting: &Setting, flags: &[Flag]) -> Result<(), String> {
    match setting {
        Setting::Cmd(command) => {
            state.config.cmd = Some(state.words_of(command));
            state.has_own_cmd = true;
        }
        Setting::Entrypoint(command) => {
            let words = state.words_of(command);
            state.config.entrypoint = Some(if words == [""] { Vec::new() } else { words });
            if !state.has_own_cmd {
                state.config.cmd = Some(Vec::new());
            }
        }
        Setting::Env(arguments) => {
            for (name, value) in pairs(state, arguments)? {
                state.declare(&name, &value)?;
                let start = format!("{name}=");
                let env = state.config.env.get_or_insert_default();
                env.retain(|variable| !variable.starts_with(&start));
                env.push(start + &value);
            }
        }
        Setting::Expose(words) => {
            for word in words {
                state.expand(word)?.split_whitespace().try_for_each(|ports| expose(state, ports))?;
            }
        }
        Setting::Healthcheck(command) => {
            state.config.declarations.healthcheck = Some(healthcheck(command.as_ref(), flags)?)
        }
        Setting::Label(arguments) => {
            for (name, value) in pairs(state, arguments)? {
                label(state, name, value)?;
            }
        }
        Setting::Maintainer(name) => label(state, "maintainer".into(), name.clone())?,
        Setting::Shell(words) => state.config.declarations.shell = Some(words.clone()),
        Setting::StopSignal(signal) => state.config.stop_signal = Some(one_word(state, signal)?),
        Setting::User(user) => state.config.user = Some(one_word(state, user)?),
        Setting::Volume(paths) => {
            for path in paths {
                let path = state.absolute(&state.expand(path)?);
                state.config.volumes.get_or_insert_default().insert(path, json!({}));
            }
        }
    }
    Ok(())
}

fn one_word(state: &State, text: &str) -> Result<String, String> {
    let word = state.expand(text)?;
    if word.contains(char::is_whitespace) {
        return Err(format!("{word:?} must be one word, and a comment needs a line of its own"));
    }
    Ok(word)
}

/// `A=1 B=2`, or in the old form `A 1`. All values see the variables as they were before the line.
fn pairs(state: &State, arguments: &str) -> Result<Vec<(String, String)>, String> {
    let words = state.split(arguments);
    let first = words.first().copied().unwrap_or_default();
    let given = if first.contains('=') {
        let pairs = words
            .iter()
            .map(|word| word.split_once('=').ok_or_else(|| format!("{word:?} must be NAME=VALUE")));
        pairs.collect::<Result<_, _>>()?
    } else if words.len() > 1 {
        vec![(first, arguments.trim_start()[first.len()..].trim())]
    } else {
        return Err(format!("{first:?} must be NAME=VALUE"));
    };
    let mut pairs = Vec::new();
    for (name, value) in given {
        let name = state.expand(name)?;
        if name.is_empty() {
            return Err("a value has no name".into());
        }
        pairs.push((name, state.expand(value)?));
        check_size(pairs.iter().map(|(name, value)| name.len() + value.len()).sum())?;
    }
    Ok(pairs)
}

fn label(state: &mut State, name: String, value: String) -> Result<(), String> {
    let labels = state.config.declarations.labels.get_or_insert_default();
    labels.insert(name, value.into());
    let bytes = labels.iter().map(|(name, value)| name.len() + value.as_str().map_or(0, str::len)).sum();
    check_size(bytes)
}

fn expose(state: &mut State, word: &str) -> Result<(), String> {
    let lowered = word.to_lowercase();
    let (ports, protocol) = lowered.split_once('/').unwrap_or((&lowered, "tcp"));
    let range = port_range(ports).filter(|_| ["tcp", "udp", "sctp"].contains(&protocol));
    let range = range.ok_or_else(|| format!("{word:?} must be a port, such as 80 or 53/udp"))?;
    let exposed = state.config.declarations.exposed_ports.get_or_insert_default();
    if exposed.len() + range.len() > MOST_PORTS {
        return Err(format!("there are more than {MOST_PORTS} ports"));
    }
    exposed.extend(range.map(|port| (format!("{port}/{protocol}"), json!({}))));
    Ok(())
}

/// Docker takes `HOST:CONTAINER` too, for the second port.
fn port_range(text: &str) -> Option<RangeInclusive<u16>> {
    let text = text.rsplit(':').next()?;
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.parse().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())
}

fn healthcheck(command: Option<&Command>, flags: &[Flag]) -> Result<Healthcheck, String> {
    let test = match command {
        None => vec!["NONE".into()],
        Some(Command::Exec(words)) => [&["CMD".into()], &words[..]].concat(),
        Some(Command::Shell(text)) => vec!["CMD-SHELL".into(), text.clone()],
    };
    let mut check = Healthcheck { test: Some(test), ..Default::default() };
    for flag in flags {
        let Flag { name, value } = flag;
        let nanoseconds = || {
            let time = if value == "0" { Some(SignedDuration::ZERO) } else { value.parse().ok() };
            let count = time.and_then(|time| i64::try_from(time.as_nanos()).ok()).filter(|count| *count >= 0);
            count.ok_or_else(|| format!("--{name} must be a duration, such as 30s"))
        };
        match name.as_str() {
            "interval" => check.interval = Some(nanoseconds()?),
            "timeout" => check.timeout = Some(nanoseconds()?),
            "start-period" => check.start_period = Some(nanoseconds()?),
            "start-interval" => check.start_interval = Some(nanoseconds()?),
            "retries" => {
                check.retries = Some(value.parse::<u32>().map_err(|_| "--retries must be a number")?.into())
            }
            _ => return Err(unsupported(flag)),
        }
    }
    Ok(check)
}
