//! A bare repository that lasts for one fetch. Git gets none of the server's own settings, keys or hooks.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hearth_types::git_sync::Commit;
use hearth_types::image::Git;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use tempfile::TempDir;
use tokio::process::Command;

use super::access::Access;
use super::program;
use crate::git_sync::trouble::tidy;

/// In a file, since the other half of a local fetch does not get git's variables. A local repository may be another user's.
/// What is fetched stays one file, on which the limit of size can act.
const CONFIG: &str = "[safe]\ndirectory = *\n[fetch]\nunpackLimit = 1\n[gc]\nauto = 0\n[maintenance]\nauto = false\n[core]\nfsync = none\n";

const SHA256_DIGITS: usize = 64;

pub struct Repository {
    pub folder: TempDir,
    source: Git,
    access: Access,
    /// As the listing has shown. Git fetches only into a repository with the same hash function.
    uses_sha256: bool,
}

impl Repository {
    pub fn new(scratch: &Path, source: &Git, access: Access) -> Result<Self> {
        let folder = fs::create_dir_all(scratch).and_then(|()| TempDir::new_in(scratch));
        let folder = folder.with_context(|| format!("cannot write to {}", scratch.display()))?;
        fs::write(folder.path().join(".gitconfig"), CONFIG)?;
        Ok(Self { folder, source: source.clone(), access, uses_sha256: false })
    }

    fn reference(&self) -> &str {
        self.source.reference.as_deref().unwrap_or("HEAD")
    }

    /// What the remote has under the name of the ref.
    pub async fn listing(&mut self) -> Result<Vec<u8>> {
        let listing = if self.source.is_commit() { self.reference().into() } else { self.list_ref().await? };
        self.uses_sha256 =
            listing.iter().take_while(|byte| byte.is_ascii_hexdigit()).count() == SHA256_DIGITS;
        Ok(listing)
    }

    async fn list_ref(&mut self) -> Result<Vec<u8>> {
        let reference = self.reference().to_owned();
        let behind_tag = format!("{reference}^{{}}");
        let patterns = [&*reference, &behind_tag];
        // A server sends every ref that it has, such as one for each pull request, unless these flags narrow them.
        let may_be_branch_or_tag = match reference.strip_prefix("refs/") {
            Some(name) => name.starts_with("heads/") || name.starts_with("tags/"),
            None => reference != "HEAD",
        };
        let mut listing = Vec::new();
        if may_be_branch_or_tag {
            listing = self.ask(&["ls-remote", "--heads", "--tags"], &patterns).await?;
        }
        if listing.is_empty() {
            listing = self.ask(&["ls-remote"], &patterns).await?;
        }
        ensure!(
            !listing.is_empty(),
            match &self.source.reference {
                Some(name) =>
                    format!("it has no branch or tag {name}, and a commit is named by its whole ID"),
                None => "it has no main branch; push a commit, or name a branch in `ref`".into(),
            }
        );
        Ok(listing)
    }

    /// Runs a command of git on the remote. No redirect is followed, since it could lead anywhere. But GitLab answers
    /// with one to a URL that lacks `.git`, so that is tried, on the same server.
    async fn ask(&mut self, command: &[&str], refs: &[&str]) -> Result<Vec<u8>> {
        let mut url = self.source.url.clone();
        let mut answer = self.git(&[command, &["--", &url], refs].concat(), b"").await;
        if !answer.as_ref().is_err_and(is_redirect) {
            return answer;
        }
        if !url.ends_with(".git") {
            url = format!("{}.git", url.trim_end_matches('/'));
            answer = self.git(&[command, &["--", &url], refs].concat(), b"").await;
        }
        if answer.as_ref().is_err_and(is_redirect) {
            bail!(
                "the server redirects to another address, which is not followed; put that address in `url`"
            );
        }
        self.source.url = url;
        answer
    }

    /// The listing comes first.
    pub async fn fetch(&mut self) -> Result<Commit> {
        let reference = &self.reference().to_owned();
        let mut init = vec!["init", "--quiet", "--bare", "--template="];
        if self.uses_sha256 {
            init.push("--object-format=sha256");
        }
        self.git(&init, b"").await?;
        let mut wanted = if self.source.is_commit() { reference } else { "FETCH_HEAD" }.to_owned();
        // A server of plain files cannot give a shallow copy, and some give a commit only as part of a branch.
        if self.ask(&["fetch", "--quiet", "--no-tags", "--depth=1"], &[reference]).await.is_err() {
            let everything = if self.source.is_commit() { "+refs/*:refs/remote/*" } else { reference };
            self.ask(&["fetch", "--quiet", "--no-tags"], &[everything]).await?;
        }
        wanted.push_str("^{commit}");
        let shown =
            self.git(&["log", "-1", "--format=%H%x00%an <%ae>%x00%ct%x00%s", &wanted, "--"], b"").await;
        let shown = shown.ok().with_context(|| format!("it has no commit {reference}"))?;
        let shown = String::from_utf8_lossy(&shown);
        let mut parts = shown.split('\0').map(tidy);
        let [id, author, time, subject] = std::array::from_fn(|_| parts.next().unwrap_or_default());
        let time = time
            .parse::<u32>()
            .ok()
            .and_then(|seconds| Timestamp::from_second(seconds.into()).ok())
            .map(Time);
        Ok(Commit { id, author, subject, time })
    }

    pub async fn git(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let mut command = Command::new("git");
        let home = self.folder.path();
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).current_dir(home);
        command
            .env("HOME", home)
            .env("GIT_DIR", home.join("git"))
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_TERMINAL_PROMPT", "0");
        for (key, value) in &self.access.config {
            command.arg("-c").arg(format!("{key}={value}"));
        }
        program::run(command.envs(self.access.variables.iter().cloned()).args(arguments), input).await
    }
}

/// Git exits with 128 for every failure, and gives an HTTP status only in curl's words. It runs with no locale.
fn is_redirect(error: &anyhow::Error) -> bool {
    error.to_string().contains("The requested URL returned error: 30")
}
