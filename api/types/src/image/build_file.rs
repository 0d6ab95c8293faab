//! `hearth.build`: one `KEY: VALUE` on each line.

use super::validate::package;
use super::{ImageRef, ImageSpec};
use crate::machine::validate::oci_reference;
use crate::manifest::ManifestError;
use crate::{limits, text};

/// A base that is one of these names alone is that release of its distribution, as in `tinyaws.build`.
const RELEASES: [(&str, &[&str]); 2] = [
    ("debian", &["bullseye", "bookworm", "trixie", "forky", "sid"]),
    ("ubuntu", &["focal", "jammy", "noble"]),
];

/// People who take the file for YAML put these around it.
const DOCUMENT_MARKS: [&str; 2] = ["---", "..."];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BuildFile {
    pub base: Option<String>,
    pub packages: Vec<String>,
    pub run: Vec<String>,
    pub start: Option<String>,
}

impl BuildFile {
    /// The first of these that a folder has is read.
    pub const NAMES: [&str; 2] = ["hearth.build", "tinyaws.build"];

    pub fn parse(file: &[u8]) -> Result<Self, ManifestError> {
        if file.len() > limits::BUILD_FILE_BYTES {
            return Err(ManifestError::new(1, "the file is larger than the limit of 64 KiB"));
        }
        let text = text::decode(file).whole()?.replace("\r\n", "\n");
        let mut lines = (1..)
            .zip(text.split(['\n', '\r']).map(str::trim))
            .filter(|(_, line)| !line.starts_with('#') && !DOCUMENT_MARKS.contains(line));
        let mut parsed = Self::default();
        let mut list_key = None;
        while let Some((number, line)) = lines.find(|(_, line)| !line.is_empty()) {
            let mut line = line.to_owned();
            while line.ends_with('\\') {
                line.pop();
                line += lines.next().map_or("", |(_, next)| next);
            }
            let at_line = |cause: String| ManifestError::new(number, cause);
            let (key, value) = match (list_item(&line), &list_key) {
                (Some(item), Some(key)) => (String::clone(key), item.trim()),
                _ => {
                    let (key, value) = split(&line).map_err(at_line)?;
                    list_key =
                        (value.is_empty() && ["packages", "run"].contains(&&*key)).then(|| key.clone());
                    (key, value)
                }
            };
            parsed.set(&key, value).map_err(at_line)?;
        }
        Ok(parsed)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let plain = value.match_indices('#').find(|(at, _)| value[..*at].ends_with(char::is_whitespace));
        let plain = plain.map_or(value, |(at, _)| value[..at].trim_end());
        match key {
            "base" | "start" if value.is_empty() => return Err(format!("`{key}` has no value")),
            "base" if self.base.is_some() => return Err("`base` is given twice".into()),
            "start" if self.start.is_some() => return Err("`start` is given twice".into()),
            "run" | "start" if ["|", "|-", ">", ">-"].contains(&value) => {
                return Err(
                    "this is not YAML; end a line with \\ to go on in the next, or repeat `run`".into()
                );
            }
            "base" => {
                let base = unquoted(plain);
                ImageSpec::default().set_base(base).map_err(|rule| format!("the base {base:?} {rule}"))?;
                self.base = Some(base.into());
            }
            "packages" => {
                let is_separator = |c: char| c.is_whitespace() || "[],".contains(c);
                for name in plain.split(is_separator).map(unquoted).filter(|name| !name.is_empty()) {
                    package(name).map_err(|rule| format!("{name:?} {rule}"))?;
                    self.packages.push(name.into());
                }
            }
            "run" if value.is_empty() => {}
            "run" => self.run.push(command(unquoted(value))?),
            "start" => self.start = Some(command(unquoted(value))?),
            _ => return Err(format!("unknown key {key:?}; the keys are base, packages, run and start")),
        }
        Ok(())
    }
}

impl ImageSpec {
    /// Sets `from` or `fromRef` from a base as a build file names it, where `image/NAME` is an Image.
    pub fn set_base(&mut self, base: &str) -> Result<(), &'static str> {
        let release = RELEASES.iter().find(|(_, releases)| releases.contains(&base));
        (self.from, self.from_ref) = match (base.strip_prefix("image/"), release) {
            (Some(image), _) => (None, Some(image.parse::<ImageRef>()?.to_string())),
            (None, Some((distribution, _))) => (Some(format!("{distribution}:{base}")), None),
            (None, None) => (Some(oci_reference(base).map(|()| base.into())?), None),
        };
        Ok(())
    }
}

fn split(line: &str) -> Result<(String, &str), String> {
    let parts = line.split_once([':', '=']).filter(|(key, _)| !key.trim().contains(char::is_whitespace));
    let (key, value) = parts.ok_or("expected KEY: VALUE, where the key is base, packages, run or start")?;
    let value = value.trim();
    Ok((key.trim().to_lowercase(), if value.starts_with('#') { "" } else { value }))
}

fn list_item(line: &str) -> Option<&str> {
    line.strip_prefix('-').filter(|item| item.starts_with(char::is_whitespace))
}

/// A command that was copied from a page may have no-break spaces between its words, where a shell does not split.
/// In quotes, one may be meant.
fn command(text: &str) -> Result<String, String> {
    let mut command = String::new();
    let mut quote = None;
    let mut is_escaped = false;
    let mut has_quoted_space = false;
    for character in text.chars() {
        let is_odd_space = character.is_whitespace() && !character.is_ascii();
        has_quoted_space |= is_odd_space && quote.is_some();
        command.push(if is_odd_space && quote.is_none() { ' ' } else { character });
        match (quote, character) {
            _ if is_escaped => is_escaped = false,
            (None | Some('"'), '\\') => is_escaped = true,
            (None, '"' | '\'') => quote = Some(character),
            (Some(open), _) if open == character => quote = None,
            _ => {}
        }
    }
    if has_quoted_space && command != text {
        return Err("the command has no-break spaces both in and out of quotes; type ordinary ones".into());
    }
    Ok(command)
}

/// Without quotes that hold all of it, as YAML would have them.
fn unquoted(text: &str) -> &str {
    let within =
        |quote| text.strip_prefix(quote)?.strip_suffix(quote).filter(|inner: &&str| !inner.contains(quote));
    within('"').or_else(|| within('\'')).unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str =
        "base: debian:12\npackages: python3 g++\nrun: make a\nrun: echo \"# b\"\nstart: python3 app.py\n";

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let clean = BuildFile::parse(CLEAN.as_bytes()).unwrap();
        assert_eq!((&clean.packages[1], &clean.run[1]), (&"g++".into(), &"echo \"# b\"".into()));
        let typed = "---\n# Mine\n\n Base = \"debian:12\"  # slim later\npackages: [python3,]\npackages: # more\n  - 'g++'\n\
            run:\n- make \\\n  # why\n  a\nRUN:\techo \"# b\" \nstart:\u{a0}'python3\u{a0}app.py'";
        let utf16 = [0xfeff].into_iter().chain(CLEAN.encode_utf16()).flat_map(u16::to_le_bytes).collect();
        let windows = format!("\u{feff}{}", typed.replace('\n', "\r\n"));
        for file in [typed.into(), windows.into_bytes(), CLEAN.replace('\n', "\r").into(), utf16] {
            assert_eq!(BuildFile::parse(&file).as_ref(), Ok(&clean), "{}", String::from_utf8_lossy(&file));
        }
    }

    #[test]
    fn a_no_break_space_in_quotes_is_the_users_text() {
        let parsed = BuildFile::parse("run: echo '5\u{a0}km'".as_bytes()).unwrap();
        assert_eq!(parsed.run, ["echo '5\u{a0}km'"]);
    }

    #[test]
    fn a_fault_is_named_with_its_line() {
        for (line, cause) in [
            ("pakages: git", "unknown key \"pakages\""),
            ("FROM debian:12", "expected KEY: VALUE"),
            ("base: alpine", "given twice"),
            ("packages: git; rm", "\"git;\" must be the name of one package"),
            ("run: |", "not YAML"),
            ("run: sh\u{a0}-c 'make\u{a0}all'", "no-break spaces"),
            ("start:", "has no value"),
        ] {
            let error =
                BuildFile::parse(format!("base: debian\r\n\r\n# note\r\n{line}\r\n").as_bytes()).unwrap_err();
            assert!(error.line == 4 && error.cause.contains(cause), "{line}: {error}");
        }
    }

    #[test]
    fn a_base_is_a_registrys_image_a_release_or_an_image() {
        let of = |base| {
            let mut spec = ImageSpec::default();
            spec.set_base(base).map(|()| (spec.from.unwrap_or_default(), spec.from_ref.unwrap_or_default()))
        };
        assert_eq!(of("jammy"), Ok(("ubuntu:jammy".into(), String::new())));
        assert_eq!(of("host"), Ok(("host".into(), String::new())));
        assert_eq!(of("image/mine"), Ok((String::new(), "mine".into())));
        assert!(of("Debian 12").is_err());
    }
}
