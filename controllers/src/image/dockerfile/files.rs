//! Plans `COPY` and `ADD`.

use hearth_sandbox::build_job::{Pick, Place, Work};

use super::state::{Origin, State, octal_mode, unsupported};
use super::syntax::{Line, Source, Transfer};
use super::words;

const PICK_NAME: &str = "copy";

/// What `--from` names, if it is there.
pub fn origins(line: &Line, transfer: &Transfer) -> Vec<String> {
    let named = line.flags.iter().filter(|flag| flag.name == "from" && !transfer.is_add);
    named.map(|flag| flag.value.clone()).collect()
}

/// `origins` are what those of [`origins`] stand for.
pub fn plan(state: &mut State, line: &Line, transfer: &Transfer, origins: &[Origin]) -> Result<(), String> {
    let mut pick = Pick {
        name: PICK_NAME.into(),
        root: "/".into(),
        keeps_times: true,
        unpacks: transfer.is_add,
        ..Default::default()
    };
    let mut place = Place { to: destination(state, &transfer.to)?, ..Default::default() };
    for flag in &line.flags {
        let value = state.expand(&flag.value)?;
        match flag.name.as_str() {
            "chown" => place.owner = Some(value),
            "chmod" => place.mode = Some(octal_mode(&value)?),
            "exclude" => pick.excluded.push(value),
            "from" if origins.len() == 1 => {}
            // It changes how Docker caches the layer, and not the files.
            "link" => {}
            _ => return Err(unsupported(flag)),
        }
    }
    for source in &transfer.sources {
        match source {
            Source::Path(path) => pick.sources.push(local(state.expand(path)?)?),
            Source::Text { name, text, expands } => {
                let text = if *expands { words::expand_text(text, &state.variables)? } else { text.clone() };
                place.texts.push((name.clone(), text));
            }
        }
    }
    let mut picks = Vec::new();
    if !pick.sources.is_empty() {
        place.picked = Some(PICK_NAME.into());
        picks.push((origins.first().cloned().unwrap_or(Origin::Context), pick));
    }
    state.add_step(line, picks, Some(Work::Place(place)));
    Ok(())
}

fn local(path: String) -> Result<String, String> {
    if path.contains("://") || path.starts_with("git@") {
        return Err("a URL or a repository as a source is not supported; fetch it with RUN".into());
    }
    Ok(path)
}

/// Absolute, and with a `/` at its end if it is meant as a folder.
fn destination(state: &State, given: &str) -> Result<String, String> {
    let given = state.expand(given)?;
    let mut path = state.absolute(&given);
    let is_folder = matches!(given.rsplit('/').next(), Some("" | "." | ".."));
    if is_folder && !path.ends_with('/') {
        path.push('/');
    }
    Ok(path)
}
