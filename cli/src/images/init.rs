//! `hearth init`: a first build file, guessed from what is in the folder.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use hearth_types::image::BuildFile;
use hearth_types::text;
use serde_json::{Value, json};

use crate::output::{Coded, say};

#[derive(clap::Args)]
pub struct Init {
    /// The project's folder
    #[arg(default_value = ".")]
    folder: PathBuf,
}

struct Guess {
    base: &'static str,
    run: Vec<&'static str>,
    start: Option<String>,
}

fn guess(folder: &Path) -> Guess {
    let has = |name: &&str| folder.join(name).is_file();
    let first = |names: &[&str], program: &str| {
        names.iter().copied().find(has).map(|name| format!("{program} {name}"))
    };
    if let script = first(&["server.js", "index.js", "app.js"], "node")
        && let package = fs::read(folder.join("package.json")).ok()
        && (package.is_some() || (script.is_some() && !has(&"index.html")))
    {
        let parsed: Value = package
            .as_ref()
            .and_then(|bytes| serde_json::from_str(&text::decode(bytes).text).ok())
            .unwrap_or_default();
        let has_script = |name: &str| parsed["scripts"][name].is_string();
        let install = package.map(|_| if has(&"package-lock.json") { "npm ci" } else { "npm install" });
        let run = install.into_iter().chain(has_script("build").then_some("npm run build")).collect();
        return Guess {
            base: "node:22-slim",
            run,
            start: has_script("start").then(|| "npm start".into()).or(script),
        };
    }
    let install = match () {
        () if has(&"requirements.txt") => Some("pip install --no-cache-dir -r requirements.txt"),
        () if has(&"pyproject.toml") => Some("pip install --no-cache-dir ."),
        () => None,
    };
    match first(&["app.py", "main.py", "server.py"], "python3 -u") {
        start if start.is_some() || install.is_some() => {
            Guess { base: "python:3.12-slim", run: Vec::from_iter(install), start }
        }
        _ if has(&"go.mod") => {
            Guess { base: "golang:1", run: vec!["go build -o server ."], start: Some("./server".into()) }
        }
        _ if has(&"index.html") => {
            Guess { base: "host", run: Vec::new(), start: Some("python3 -u -m http.server $PORT".into()) }
        }
        _ => Guess { base: "debian:12-slim", run: Vec::new(), start: None },
    }
}

fn render(Guess { base, run, start }: Guess) -> String {
    let run = if run.is_empty() { "# run: make".into() } else { format!("run: {}", run.join("\nrun: ")) };
    let start = start.map_or("# start: ./server".into(), |start| format!("start: {start}"));
    format!(
        "# An image in a registry, image/NAME for an Image, or host for the host's own programs.\nbase: {base}\n\n\
         # What to install on it. An edit of the source does not install these again.\n# packages: curl libpq5\n\n\
         # Commands that run in /app, which holds this folder. There may be several.\n{run}\n\n\
         # The app. It must listen on 0.0.0.0, at the port in $PORT.\n{start}\n"
    )
}

impl Init {
    pub fn run(self) -> Result<Value> {
        let [path, other] = BuildFile::NAMES.map(|name| self.folder.join(name));
        if let Some(there) = [&path, &other].into_iter().find(|path| path.exists()) {
            bail!(Coded(
                "failed",
                format!("{} is there already, and `hearth deploy` reads it", there.display())
            ));
        }
        let text = render(guess(&self.folder));
        File::create_new(&path)
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
        say(format_args!("Wrote {}. Look it over, and then run `hearth deploy`.", path.display()))?;
        Ok(json!({"file": path, "text": text}))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_parses_and_suits_the_folder() {
        let of = |files: &[(&str, &str)]| {
            let folder = tempfile::tempdir().unwrap();
            for (name, text) in files.iter() {
                fs::write(folder.path().join(name), text).unwrap();
            }
            let BuildFile { base, run, start, .. } =
                BuildFile::parse(render(guess(folder.path())).as_bytes()).unwrap();
            [base.unwrap(), run.join("; "), start.unwrap_or_default()]
        };
        let node =
            [("package.json", r#"{"scripts": {"build": "x", "start": "y"}}"#), ("package-lock.json", "")];
        assert_eq!(of(&node), ["node:22-slim", "npm ci; npm run build", "npm start"]);
        assert_eq!(of(&[("main.py", "")]), ["python:3.12-slim", "", "python3 -u main.py"]);
        assert_eq!(of(&[("index.html", ""), ("app.js", "")])[0], "host");
        assert_eq!(of(&[]), ["debian:12-slim", "", ""]);
    }
}
