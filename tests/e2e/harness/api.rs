//! Plain requests to the API server, with curl and the admin token.

use std::fs;
use std::io::{BufRead, BufReader, Lines};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use hearth_testbed::{output, scratch};
use serde_json::Value;

pub struct Api {
    pub token: String,
    authority: PathBuf,
    port: u16,
}

impl Api {
    pub fn new(data: &Path, port: u16) -> Self {
        let token = fs::read_to_string(data.join("admin.token")).expect("the token").trim().into();
        Self { token, authority: data.join("pki/ca.crt"), port }
    }

    pub fn curl(&self, method: &str, path: &str) -> Command {
        let mut command = Command::new("curl");
        command
            .args([
                "--silent",
                "--show-error",
                "--globoff",
                "--max-time",
                "120",
                "--request",
                method,
                "--cacert",
            ])
            .arg(&self.authority);
        if !self.token.is_empty() {
            command.args(["--header", &format!("Authorization: Bearer {}", self.token)]);
        }
        command.arg(format!("https://127.0.0.1:{}{path}", self.port));
        command
    }

    /// The status code, and the body as JSON or else as text. A PATCH of a list is a JSON patch, and of a map a merge.
    pub fn send(&self, method: &str, path: &str, body: impl ToString) -> (u16, Value) {
        let file = scratch("request").join("body");
        let body = body.to_string();
        let media_type = match method {
            "PATCH" if body.starts_with('[') => "json-patch+json",
            "PATCH" => "merge-patch+json",
            _ => "json",
        };
        fs::write(&file, body).expect("a scratch file");
        let mut curl = self.curl(method, path);
        curl.args([
            "--header",
            &format!("Content-Type: application/{media_type}"),
            "--data-binary",
            &format!("@{}", file.display()),
        ]);
        let (Ok(answer) | Err(answer)) =
            output(curl.args(["--write-out", "\n%{http_code}\n"]).stderr(Stdio::null()));
        let (text, code) = answer.trim_end().rsplit_once('\n').expect("a status code");
        (code.parse().expect("a status code"), serde_json::from_str(text).unwrap_or_else(|_| text.into()))
    }

    pub fn get(&self, path: &str) -> Value {
        self.send("GET", path, "").1
    }

    /// Sends a write that must succeed, and returns the answer.
    #[track_caller]
    pub fn write(&self, method: &str, path: &str, body: impl ToString) -> Value {
        let (code, answer) = self.send(method, path, body);
        assert!((200..300).contains(&code), "{method} {path}: {answer:#}");
        answer
    }

    pub fn items(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.get(path)["items"].take()).expect("a list")
    }

    /// The store's revision.
    pub fn version(&self) -> u64 {
        self.get("/api/v1/namespaces")["metadata"]["resourceVersion"]
            .as_str()
            .and_then(|text| text.parse().ok())
            .expect("a version")
    }

    pub fn watch(&self, path: &str, query: &str) -> Watch {
        let mut curl = self.curl("GET", &format!("{path}?watch=true&{query}"));
        let mut child = curl.arg("--no-buffer").stdout(Stdio::piped()).spawn().expect("curl");
        Watch { lines: BufReader::new(child.stdout.take().expect("a pipe")).lines(), child }
    }

    /// Every event after `version`, up to now.
    pub fn history(&self, path: &str, version: u64) -> Vec<Value> {
        self.watch(path, &format!("resourceVersion={version}&timeoutSeconds=1")).collect()
    }
}

/// The events of a watch. Each must be on a line of its own.
pub struct Watch {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Iterator for Watch {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        Some(serde_json::from_str(&self.lines.next()?.expect("text")).expect("one event on each line"))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
