//! The rules that an Image's spec must meet.

use std::path::{Component, Path};

use super::{Dockerfile, Git, ImageRef, ImageSpec, MAX_STEPS, Step};
use crate::machine::validate::{exactly_one, no_nul, oci_reference};
use crate::machine::{EnvVar, HOST_IMAGE, Isolation};
use crate::name::{self, Verdict};
use crate::validation::Problems;

impl ImageSpec {
    pub fn validate(&self, problems: &mut Problems) {
        let bases = [
            self.from.is_some(),
            self.from_ref.is_some(),
            self.from_snapshot.is_some(),
            self.archive.is_some(),
        ];
        match &self.dockerfile {
            Some(dockerfile) => self.validate_beside(dockerfile, problems),
            None => exactly_one("from, fromRef, fromSnapshot and archive", &bases, problems),
        }
        let is_microvm = self.isolation == Some(Isolation::MicroVM);
        match self.from.as_deref() {
            Some(HOST_IMAGE) if is_microvm => {
                problems.invalid("from", HOST_IMAGE, "works in containers only; name a base such as debian:12-slim");
            }
            Some(HOST_IMAGE) if !self.packages.is_empty() => problems.forbidden(
                "packages",
                "the base `host` has what its host has; install them there, or name a base such as debian:12-slim",
            ),
            Some(HOST_IMAGE) | None => {}
            Some(image) => problems.name("from", image, oci_reference),
        }
        if let Some(base) = &self.from_ref {
            problems.name("fromRef", base, |base| base.parse::<ImageRef>().map(drop));
        }
        if let Some(secret) = &self.image_pull_secret {
            problems.name("imagePullSecret", secret, name::dns_subdomain);
        }
        problems.each("packages", &self.packages, |name, problems| problems.name("", name, package));
        if let Some(source) = &self.source {
            problems.within("source", |problems| {
                exactly_one("blob and git", &[source.blob.is_some(), source.git.is_some()], problems);
                if let Some(git) = &source.git {
                    problems.within("git", |problems| git.validate(problems));
                }
            });
        }
        problems.each("run", &self.run, |step, problems| command("", step, problems));
        if let Some(snapshot) = &self.from_snapshot {
            problems.name("fromSnapshot", snapshot, name::dns_label);
        }
        if problems.at_most("steps", self.steps.len(), MAX_STEPS) {
            problems.each("steps", &self.steps, Step::validate);
        }
        for (field, text) in [("start", &self.start), ("ready", &self.ready)] {
            if let Some(text) = text {
                command(field, text, problems);
            }
        }
        problems.each("env", &self.env, EnvVar::validate);
        problems.within("resources", |problems| self.resources().validate(is_microvm, problems));
        problems.at_least_a_second("deadline", self.deadline.as_ref());
    }

    fn validate_beside(&self, dockerfile: &Dockerfile, problems: &mut Problems) {
        problems.within("dockerfile", |problems| dockerfile.validate(problems));
        let replaced = [
            ("fromSnapshot", self.from_snapshot.is_some()),
            ("archive", self.archive.is_some()),
            ("packages", !self.packages.is_empty()),
            ("run", !self.run.is_empty()),
            ("steps", !self.steps.is_empty()),
        ];
        for (field, _) in replaced.iter().filter(|(_, is_set)| *is_set) {
            problems.forbidden(field, "cannot be used together with `dockerfile`");
        }
        if self.source.is_none() && dockerfile.text.is_none() {
            problems.required("source", "say where the Dockerfile is, or give it as `dockerfile.text`");
        }
        let has_git = self.source.as_ref().is_some_and(|source| source.git.is_some());
        match (self.from.is_some(), self.from_ref.is_some()) {
            (true, true) => problems.forbidden("fromRef", "cannot be used together with `from`"),
            (false, false) if has_git && self.isolation == Some(Isolation::MicroVM) => {
                problems.required("from", "name an image for Git to run in, such as debian:12-slim")
            }
            (false, false) => {}
            _ if has_git => {}
            (has_from, _) => problems.forbidden(
                if has_from { "from" } else { "fromRef" },
                "with `dockerfile` it is only what Git runs in, and there is no `source.git`",
            ),
        }
    }
}

impl Git {
    pub fn validate(&self, problems: &mut Problems) {
        let (scheme, rest) = self.url.split_once("://").unwrap_or(("", &self.url));
        let login = rest.split('/').next().and_then(|authority| authority.rsplit_once('@'));
        if login.is_some_and(|(login, _)| login.contains(':')) {
            problems
                .forbidden("url", "must not hold a password; put that in the Secret that secretRef names");
        } else {
            let is_known = match scheme {
                "" => rest
                    .split_once(':')
                    .is_some_and(|(host, path)| !host.contains('/') && !path.starts_with(':')),
                scheme => ["http", "https", "ssh", "git"].contains(&scheme),
            };
            if !is_known || !is_one_word(rest) {
                problems.invalid(
                    "url",
                    &self.url,
                    "must be an HTTP, HTTPS, SSH or Git URL, or USER@HOST:PATH",
                );
            }
        }
        self.validate_contents(problems);
    }

    /// All but the URL.
    pub(crate) fn validate_contents(&self, problems: &mut Problems) {
        if let Some(reference) =
            self.reference.as_ref().filter(|name| !is_one_word(name) || name.contains([':', '*']))
        {
            problems.invalid("ref", reference, "must be a branch, a tag or a commit");
        }
        if let Some(path) = &self.path {
            no_nul("path", path, problems);
            if Path::new(path).components().any(|part| part == Component::ParentDir) {
                problems.invalid("path", path, "must be a folder of the repository, without '..'");
            }
        }
        if let Some(secret) = &self.secret_ref {
            problems.name("secretRef.name", &secret.name, name::dns_subdomain);
        }
    }

    /// Whether its `ref` can never come to mean something else.
    pub fn is_commit(&self) -> bool {
        let is_id =
            |name: &str| [40, 64].contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        self.reference.as_deref().is_some_and(is_id)
    }
}

/// No program could take it for an option, or for two words.
fn is_one_word(text: &str) -> bool {
    !text.is_empty()
        && !text.starts_with('-')
        && !text.contains(|c: char| c.is_whitespace() || c.is_control())
}

pub(super) fn package(name: &str) -> Verdict {
    let is_name = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-._:=~/@<>*".contains(&byte));
    if is_name { Ok(()) } else { Err("must be the name of one package, with an optional =VERSION") }
}

pub(super) fn command(field: &str, text: &str, problems: &mut Problems) {
    no_nul(field, text, problems);
    if text.trim().is_empty() {
        problems.required(field, "give a shell command");
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn faulty_fields(spec: Value) -> Vec<String> {
        let mut problems = Problems::default();
        serde_json::from_value::<ImageSpec>(spec).unwrap().validate(&mut problems);
        problems.into_result().err().into_iter().flatten().map(|problem| problem.field).collect()
    }

    #[test]
    fn a_dockerfile_needs_a_source_and_takes_the_place_of_a_base_and_steps() {
        let source = json!({"git": {"url": "https://git.example/a.git"}});
        assert_eq!(faulty_fields(json!({"dockerfile": {}, "source": source})), [""; 0]);
        assert_eq!(
            faulty_fields(json!({"dockerfile": {}, "source": source, "isolation": "MicroVM"})),
            ["from"]
        );
        assert_eq!(
            faulty_fields(json!({"dockerfile": {"path": "../x"}, "run": ["make"], "from": "debian"})),
            ["dockerfile.path", "run", "source", "from"]
        );
    }

    #[test]
    fn nothing_that_git_or_a_package_manager_would_take_for_an_option_passes() {
        let with_git = |git: Value| faulty_fields(json!({"from": "debian", "source": {"git": git}}));
        for url in ["https://git.example/a.git", "git@git.example:a/b.git", "ssh://git@git.example:22/a"] {
            assert_eq!(with_git(json!({"url": url, "ref": "release/1", "path": "/web/"})), [""; 0], "{url}");
        }
        for url in
            ["", "/srv/repo", "file:///srv", "ext::sh", "-oProxyCommand=x:y", "ssh://-x/y", "https://a:b@c/d"]
        {
            assert_eq!(with_git(json!({"url": url})), ["source.git.url"], "{url}");
        }
        assert_eq!(
            with_git(json!({"url": "git://a/b", "ref": "--upload-pack=x", "path": "a/../.."})),
            ["source.git.ref", "source.git.path"]
        );
        assert_eq!(
            faulty_fields(
                json!({"from": "debian", "packages": ["g++", "-oX=y", "a b", "libc6:i386=2.36-9"]})
            ),
            ["packages[1]", "packages[2]"]
        );
    }
}
