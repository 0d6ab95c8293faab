//! Goes through a folder in the order of its names, and keeps what no ignore file leaves out.
//!
//! `.hearthignore` decides first, either way. What it does not name must pass both Git's rules and Docker's.

use std::fs::{self, DirEntry};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use hearth_sandbox::limits::ARCHIVE_MEMBERS;
use ignore::Match;

use super::docker::{DockerRules, Reader, Verdict};
use super::git::{self, Index};
use super::notes::{Note, Notes};
use super::rules::Stack;
use super::{IGNORE_FILE, Member};
use crate::output::Coded;

const GIT_FILE: &str = ".gitignore";

/// What holds for the entries of one folder.
#[derive(Clone, Default)]
struct Scope {
    own_rules: Stack,
    git_rules: Stack,
    index: Rc<Index>,
    /// Git ignores the folder, and it is entered only for the files that are tracked all the same.
    is_git_ignored: bool,
    docker: Verdict,
}

pub struct Walk {
    pub members: Vec<Member>,
    pub notes: Notes,
    root: PathBuf,
    reader: Reader,
    docker: DockerRules,
    /// As with a folder of built files. No clone has it, so what Git's rules take from it is named.
    is_root_ignored: bool,
}

impl Walk {
    /// `root` has no link in it.
    pub fn through(root: &Path, reader: Reader, docker: DockerRules) -> Result<Self> {
        let _reading = crate::output::notice(format_args!("Looking through {}", root.display()));
        let mut walk = Self {
            members: Vec::new(),
            notes: Notes::default(),
            root: root.into(),
            reader,
            docker,
            is_root_ignored: false,
        };
        let scope = walk.scope_above()?;
        walk.visit(root, scope)?;
        Ok(walk)
    }

    /// The files above the folder count only within a repository.
    fn scope_above(&mut self) -> Result<Scope> {
        let mut scope = Scope::default();
        let root = self.root.clone();
        let Some(top) = root.ancestors().find(|folder| git::is_top(folder)) else { return Ok(scope) };
        let upwards = Vec::from_iter(root.ancestors());
        for &[next, folder] in upwards.array_windows().rev() {
            add_own_rules(&mut scope, folder)?;
            if folder.starts_with(top) && self.reader == Reader::Hearth {
                self.add_git_rules(&mut scope, folder)?;
                self.is_root_ignored |= scope.git_rules.matched(next, true).is_ignore();
            }
        }
        Ok(scope)
    }

    fn add_git_rules(&mut self, scope: &mut Scope, folder: &Path) -> Result<()> {
        let mut files = Vec::new();
        if git::is_top(folder) {
            // A repository's rules do not reach into its submodules.
            if scope.index.submodules.contains(folder) {
                scope.git_rules = Stack::default();
                scope.is_git_ignored = false;
            }
            files = git::exclude_files(folder);
            let wanted = if folder.starts_with(&self.root) { folder.to_owned() } else { self.root.clone() };
            scope.index = self.index_under(&wanted).into();
        }
        files.push(folder.join(GIT_FILE));
        for file in files {
            for rule in scope.git_rules.push(folder, &file)? {
                self.notes.add(Note::BadRule, rule.origin);
            }
        }
        Ok(())
    }

    fn index_under(&mut self, folder: &Path) -> Index {
        let index = Index::under(folder).unwrap_or_else(|error| {
            self.notes.add(Note::GitFailed, format_args!("{error:#}"));
            Index::default()
        });
        for path in &index.absent {
            self.notes.add(Note::NotCheckedOut, path.strip_prefix(&self.root).unwrap_or(path).display());
        }
        index
    }

    fn visit(&mut self, folder: &Path, mut scope: Scope) -> Result<()> {
        let mut entries = match fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
            // A builder reads only the folders that the Dockerfile names.
            Err(error) if error.kind() == ErrorKind::PermissionDenied && self.reader == Reader::Builder => {
                self.notes.add(Note::Unreadable, folder.strip_prefix(&self.root)?.display());
                return Ok(());
            }
            read => read.with_context(|| format!("cannot read {}", folder.display()))?,
        };
        entries.sort_by_key(DirEntry::file_name);
        if entries.is_empty() && scope.index.submodules.contains(folder) {
            self.notes.add(Note::EmptySubmodule, folder.strip_prefix(&self.root)?.display());
        }
        add_own_rules(&mut scope, folder)?;
        if self.reader == Reader::Hearth {
            self.add_git_rules(&mut scope, folder)?;
        }
        for entry in entries.iter().filter(|entry| entry.file_name() != ".git") {
            self.consider(entry, &scope)?;
        }
        Ok(())
    }

    fn consider(&mut self, entry: &DirEntry, above: &Scope) -> Result<()> {
        let path = entry.path();
        let name = path.strip_prefix(&self.root)?.to_owned();
        let metadata = entry.metadata().with_context(|| format!("cannot read {}", path.display()))?;
        let is_folder = metadata.is_dir();
        let mut is_git_ignored =
            above.is_git_ignored || above.git_rules.matched(&path, is_folder).is_ignore();
        let mut docker = self.docker.judge(&name, above.docker);
        let mut is_asked_for = false;
        match above.own_rules.matched(&path, is_folder) {
            Match::Ignore(_) if self.reader == Reader::Hearth => return Ok(()),
            Match::Whitelist(rule) => {
                is_asked_for = names_files(rule.original());
                is_git_ignored = false;
                if self.reader == Reader::Hearth {
                    docker = Verdict::default();
                }
            }
            Match::Ignore(_) | Match::None => {}
        }
        if is_git_ignored && !above.index.tracks(&path) {
            if self.is_root_ignored {
                self.notes.add(Note::GitIgnored, name.display());
            }
            return Ok(());
        }
        let is_docker_ignored = self.docker.excludes(docker);
        if is_docker_ignored && !(is_folder && self.docker.may_bring_back(&name, docker)) {
            self.notes.add(Note::DockerIgnored(self.docker.file), name.display());
            return Ok(());
        }
        if !(is_folder || metadata.is_file() || metadata.is_symlink()) {
            self.notes.add(Note::Special, name.display());
            return Ok(());
        }

        let target = if metadata.is_symlink() { Some(fs::read_link(&path)?) } else { None };
        self.members.push(Member { name, metadata, is_asked_for, target });
        let count = self.members.len();
        if count > ARCHIVE_MEMBERS && self.reader == Reader::Hearth {
            let message =
                format!("the folder has more than 1,000,000 files; leave some out in {IGNORE_FILE}");
            bail!(Coded("too_large", message));
        }
        if is_folder {
            self.visit(&path, Scope { is_git_ignored, docker, ..above.clone() })?;
            if is_docker_ignored && self.members.len() == count {
                self.members.pop();
            }
        }
        Ok(())
    }
}

fn add_own_rules(scope: &mut Scope, folder: &Path) -> Result<()> {
    if let Some(rule) = scope.own_rules.push(folder, &folder.join(IGNORE_FILE))?.first() {
        bail!(rule.invalid());
    }
    Ok(())
}

/// `!.env` and `!*.pem` do. `!dist/**` brings back a folder, whatever may be in it.
fn names_files(rule: &str) -> bool {
    rule.rsplit('/').next().is_some_and(|name| name.contains(char::is_alphanumeric))
}
