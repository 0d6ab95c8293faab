//! The steps of a template, as those of an Image.

use hearth_types::image::{CopyStep, Step};
use hearth_types::machine::Resources;
use hearth_types::{Digest, Quantity};
use serde::Deserialize;

use crate::failure::{Failure, Result};

const PREPARE: &str = include_str!("scripts/prepare.sh");
const USER: &str = "user";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Instruction {
    #[serde(rename = "type")]
    kind: String,
    args: Vec<String>,
    pub files_hash: Option<String>,
    force: Option<bool>,
}

/// What comes first in a template that starts from an image.
pub fn preparation() -> Vec<Step> {
    let prepare = Step { run: Some(PREPARE.into()), user: Some("0".into()), ..Default::default() };
    vec![prepare, Step { user: Some(USER.into()), ..Default::default() }]
}

/// The size of sandboxes whose template names none.
pub fn light() -> Resources {
    Resources { memory: Some(Quantity::from_bytes(512 << 20)), ..Default::default() }
}

/// What the archive has of `source`, which may be a pattern. The client has packed only what matches that.
fn before_pattern(source: &str) -> String {
    let plain = source.split('/').take_while(|part| !part.contains(['*', '?', '[', '{']));
    Vec::from_iter(plain.filter(|part| !part.is_empty())).join("/")
}

impl Instruction {
    fn argument(&self, index: usize) -> Option<String> {
        self.args.get(index).filter(|argument| !argument.is_empty()).cloned()
    }

    /// `files` is what has been uploaded for a copy. `build` is what keeps a forced step from the cache.
    pub fn translate(&self, files: Option<Digest>, build: &str) -> Result<Vec<Step>> {
        let required = |index| {
            self.argument(index)
                .ok_or_else(|| Failure::invalid(format_args!("{} lacks an argument", self.kind)))
        };
        let blank = Step {
            cache_key: if self.force == Some(true) { build.into() } else { String::new() },
            ..Default::default()
        };
        Ok(match self.kind.as_str() {
            "RUN" => vec![Step { run: Some(required(0)?), user: self.argument(1), ..blank }],
            "USER" => vec![Step { user: Some(required(0)?), ..blank }],
            "ENV" | "ARG" => {
                let env = self.args.chunks(2).map(|pair| pair.join("="));
                vec![Step { env: env.collect(), ..blank }]
            }
            // A command that starts there makes the folder, for the current user.
            "WORKDIR" => vec![
                Step { working_dir: Some(required(0)?), ..Default::default() },
                Step { run: Some(":".into()), ..blank },
            ],
            "COPY" | "ADD" => {
                let source = required(0)?;
                let blob =
                    files.ok_or_else(|| Failure::invalid(format_args!("{source} has not been uploaded")))?;
                let copy = CopyStep {
                    blob,
                    from: before_pattern(&source),
                    to: required(1)?,
                    mode: self.argument(3),
                };
                vec![Step { copy: Some(copy), user: self.argument(2), ..blank }]
            }
            other => return Err(Failure::invalid(format_args!("there is no step of the type {other:?}"))),
        })
    }
}
