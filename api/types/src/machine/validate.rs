//! The rules that a Machine's spec must meet.

use std::collections::HashMap;
use std::path::{Component, Path};

use super::{EnvFrom, EnvVar, HOST_IMAGE, MachineSpec};
use crate::image::ImageRef;
use crate::validation::Problems;
use crate::{limits, name};

const MAX_PATH_BYTES: usize = 1024;
const MAX_GRACE_SECONDS: u64 = 24 * 3600;
const STOP_SIGNALS: [&str; 8] =
    ["SIGHUP", "SIGINT", "SIGKILL", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGWINCH"];

impl MachineSpec {
    pub fn validate(&self, problems: &mut Problems) {
        match &self.snapshot_ref {
            Some(snapshot) => self.validate_heir(snapshot, problems),
            None => self.validate_image(problems),
        }
        self.validate_changeable(problems);
        if self.sandbox && self.snapshot_ref.is_none() {
            self.validate_sandbox(problems);
        }
        problems.each("command", &self.command, |word, problems| no_nul("", word, problems));
        problems.each("args", &self.args, |word, problems| no_nul("", word, problems));
        if self.command.first().is_some_and(String::is_empty) {
            problems.required("command[0]", "name the program to run");
        }
        if let Some(folder) = &self.working_dir {
            absolute("workingDir", folder, problems);
        }
        if let Some(user) = self.user() {
            let is_name =
                |part: &str| !part.is_empty() && !part.starts_with('-') && !part.contains([' ', '\0', '\n']);
            if user.split(':').count() > 2 || !user.split(':').all(is_name) {
                problems.invalid("user", user, "must be NAME or UID, with an optional :GROUP");
            }
        }
        problems.each("env", &self.env, EnvVar::validate);
        problems.each("envFrom", &self.env_from, EnvFrom::validate);
        problems.each("files", &self.files, |files, problems| files.validate(problems));
        self.validate_mounts(problems);
        if let Some(signal) =
            self.stop_signal.as_ref().filter(|signal| !STOP_SIGNALS.contains(&signal.as_str()))
        {
            problems.invalid(
                "stopSignal",
                signal,
                format_args!("must be one of {}", STOP_SIGNALS.join(", ")),
            );
        }
        port("port", self.port, problems);
        if let Some(probe) = &self.readiness {
            problems.within("readiness", |problems| probe.validate(self.port, problems));
        }
        if let Some(probe) = &self.liveness {
            problems.within("liveness", |problems| probe.validate(self.port, problems));
            if let Some(threshold @ 2..) = probe.success_threshold {
                problems.invalid("liveness.successThreshold", threshold, "must be 1");
            }
        }
        if self.docker && !self.is_microvm() && self.snapshot_ref.is_none() {
            problems
                .forbidden("docker", "needs `isolation: MicroVM`, since a container can make no containers");
        }
        if let Some(grace) =
            self.grace_period.as_ref().filter(|grace| grace.get().as_secs() > MAX_GRACE_SECONDS)
        {
            problems.invalid("gracePeriod", grace, "must be at most 24h");
        }
        problems.labels("hostSelector", &self.host_selector);
    }

    /// Checks the fields that can change, and reports each other one that differs from the stored spec.
    pub fn validate_change(&self, stored: &Self, problems: &mut Problems) {
        self.validate_changeable(problems);
        if self.resources.disk().bytes() < stored.resources.disk().bytes() {
            problems
                .forbidden("resources.disk", format_args!("cannot shrink from {}", stored.resources.disk()));
        }
        for field in self.fixed_fields_unlike(stored) {
            problems.forbidden(field, "cannot change: delete the Machine and create it again, or use an App");
        }
    }

    fn validate_changeable(&self, problems: &mut Problems) {
        problems.within("resources", |problems| self.resources.validate(self.is_microvm(), problems));
        problems.within("network", |problems| self.network.validate(problems));
        problems.within("lifetime", |problems| self.lifetime.validate(problems));
        if let Some(exposure) = &self.expose {
            problems.within("expose", |problems| exposure.validate(problems));
        }
    }

    fn fixed_fields_unlike(&self, other: &Self) -> Vec<&'static str> {
        macro_rules! unlike {
            ($($field:ident $name:literal),*) => {{
                // The pattern has no `..`, so that a new field cannot be forgotten here.
                let Self { $($field,)* resources: _, network: _, expose: _, state: _, boot_from_disk: _, lifetime: _ } = self;
                [$((*$field != other.$field).then_some($name)),*].into_iter().flatten().collect()
            }};
        }
        unlike!(
            image "image", image_ref "imageRef", snapshot_ref "snapshotRef", sandbox "sandbox", image_pull_secret "imagePullSecret",
            isolation "isolation", command "command", args "args", working_dir "workingDir", user "user", env "env",
            env_from "envFrom", files "files", volumes "volumes", stop_signal "stopSignal", port "port", readiness "readiness", liveness "liveness",
            docker "docker", restart "restart", grace_period "gracePeriod", host_selector "hostSelector"
        )
    }

    fn validate_mounts(&self, problems: &mut Problems) {
        let mut uses: HashMap<&Path, usize> = HashMap::new();
        for path in
            self.files.iter().map(|files| &files.path).chain(self.volumes.iter().map(|mount| &mount.path))
        {
            *uses.entry(Path::new(path)).or_default() += 1;
        }
        let check = |given: &str, problems: &mut Problems| {
            absolute("path", given, problems);
            let path = Path::new(given);
            if path == Path::new("/")
                || ["/proc", "/sys", "/dev"].iter().any(|kernel| path.starts_with(kernel))
            {
                problems.invalid("path", given, "must be a path of its own, outside /proc, /sys and /dev");
            } else if given.len() > MAX_PATH_BYTES {
                problems.invalid("path", given, "must be at most 1,024 bytes long");
            } else if path.ancestors().filter_map(|above| uses.get(above)).sum::<usize>() > 1 {
                problems.invalid("path", given, "must not be the same as another entry's, or lie under it");
            }
        };
        problems.each("files", &self.files, |files, problems| check(&files.path, problems));
        if self.volumes.len() > limits::VOLUMES {
            return problems
                .forbidden("volumes", format_args!("may have at most {} entries", limits::VOLUMES));
        }
        problems.each("volumes", &self.volumes, |mount, problems| {
            problems.name("name", &mount.name, name::dns_label);
            if self.volumes.iter().filter(|other| other.name == mount.name).count() > 1 {
                problems.invalid("name", &mount.name, "must not be named twice");
            }
            if mount.admits_others() && self.is_microvm() {
                let field = if mount.read_only { "readOnly" } else { "shared" };
                problems.forbidden(
                    field,
                    "works in containers only, since a microVM has a Volume as a disk of its own",
                );
            }
            check(&mount.path, problems);
        });
    }

    fn validate_heir(&self, snapshot: &str, problems: &mut Problems) {
        problems.name("snapshotRef", snapshot, name::dns_label);
        let own = ["snapshotRef", "env", "port", "restart", "hostSelector"];
        for field in
            self.fixed_fields_unlike(&Self::default()).into_iter().filter(|field| !own.contains(field))
        {
            problems.forbidden(field, "a Machine with snapshotRef inherits this from the Snapshot");
        }
    }

    fn validate_sandbox(&self, problems: &mut Problems) {
        if self.isolation.is_none() {
            problems.required(
                "isolation",
                "a sandbox must say Container or MicroVM; a container shares its host's kernel",
            );
        }
        let needs_command = [
            ("args", !self.args.is_empty()),
            ("port", self.port.is_some()),
            ("readiness", self.readiness.is_some()),
            ("liveness", self.liveness.is_some()),
        ];
        for (field, _) in needs_command.into_iter().filter(|(_, is_set)| *is_set && self.command.is_empty()) {
            problems
                .forbidden(field, "a sandbox has this only with a `command`; to serve a port, use `expose`");
        }
    }

    fn validate_image(&self, problems: &mut Problems) {
        match self.image.as_deref() {
            Some(_) if self.image_ref.is_some() => {
                problems.forbidden("imageRef", "cannot be used together with `image`")
            }
            None if self.image_ref.is_some() => {}
            None | Some("") => {
                problems.required("image", "name an OCI image or `host`, or set imageRef or snapshotRef")
            }
            Some(HOST_IMAGE) => {
                if self.is_microvm() {
                    problems.invalid("image", HOST_IMAGE, "works in containers only");
                }
                if self.command.is_empty() && self.args.is_empty() && !self.sandbox {
                    problems.required("command", "the image `host` has no command of its own");
                }
            }
            Some(image) => problems.name("image", image, oci_reference),
        }
        if let Some(image) = &self.image_ref {
            problems.name("imageRef", image, |image| image.parse::<ImageRef>().map(drop));
        }
        if let Some(secret) = &self.image_pull_secret {
            problems.name("imagePullSecret", secret, name::dns_subdomain);
        }
    }
}

pub fn oci_reference(image: &str) -> name::Verdict {
    crate::image::in_registry::parse(image)
        .map(drop)
        .map_err(|_| "must be [REGISTRY/]NAME[:TAG][@DIGEST], with a lower-case name")
}

pub(crate) fn exactly_one(fields: &str, set: &[bool], problems: &mut Problems) {
    match set.iter().filter(|set| **set).count() {
        0 => problems.required("", format_args!("set one of {fields}")),
        1 => {}
        _ => problems.forbidden("", format_args!("set only one of {fields}")),
    }
}

pub(crate) fn no_nul(field: &str, text: &str, problems: &mut Problems) {
    if text.contains('\0') {
        problems.forbidden(field, "must not hold a NUL byte");
    }
}

fn absolute(field: &str, path: &str, problems: &mut Problems) {
    no_nul(field, path, problems);
    if !path.starts_with('/') || Path::new(path).components().any(|part| part == Component::ParentDir) {
        problems.invalid(field, path, "must be an absolute path without '..'");
    }
}

pub(super) fn port(field: &str, port: Option<u16>, problems: &mut Problems) {
    if port == Some(0) {
        problems.invalid(field, 0, "must be from 1 to 65535");
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn spec(fields: Value) -> MachineSpec {
        let mut spec = json!({"image": "host", "command": ["true"]});
        spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        serde_json::from_value(spec).unwrap()
    }

    fn fields(check: impl FnOnce(&mut Problems)) -> Vec<String> {
        let mut problems = Problems::default();
        problems.within("spec", check);
        problems.into_result().err().unwrap_or_default().into_iter().map(|problem| problem.field).collect()
    }

    #[test]
    fn each_impossible_value_is_named_by_its_path() {
        let cases = [
            (json!({"image": null}), "spec.image"),
            (json!({"image": "Not An Image"}), "spec.image"),
            (json!({"isolation": "MicroVM"}), "spec.image"),
            (json!({"command": []}), "spec.command"),
            (json!({"args": ["a", "b\0"]}), "spec.args[1]"),
            (json!({"workingDir": "app"}), "spec.workingDir"),
            (json!({"user": "a:b:c"}), "spec.user"),
            (json!({"user": -1}), "spec.user"),
            (json!({"port": 0}), "spec.port"),
            (json!({"env": [{"name": "A=B"}]}), "spec.env[0].name"),
            (json!({"env": [{"name": "A", "valueFrom": {}}]}), "spec.env[0].valueFrom"),
            (json!({"envFrom": [{"prefix": "A"}]}), "spec.envFrom[0]"),
            (json!({"files": [{"path": "/a/../b", "secret": "s"}]}), "spec.files[0].path"),
            (json!({"files": [{"path": "/dev/x", "secret": "s"}]}), "spec.files[0].path"),
            (
                json!({"files": [{"path": "/a", "secret": "s"}, {"path": "/a/b", "secret": "s"}]}),
                "spec.files[1].path",
            ),
            (json!({"files": [{"path": "/a", "secret": "s", "mode": 644}]}), "spec.files[0].mode"),
            (json!({"files": [{"path": "/a", "secret": "s", "key": "b/c"}]}), "spec.files[0].key"),
            (json!({"files": [{"path": "/a/", "secret": "s", "key": "b"}]}), "spec.files[0].path"),
            (json!({"readiness": {"httpGet": {}}}), "spec.readiness.httpGet.port"),
            (
                json!({"liveness": {"tcpSocket": {"port": 1}, "successThreshold": 2}}),
                "spec.liveness.successThreshold",
            ),
            (json!({"resources": {"memory": "512m"}}), "spec.resources.memory"),
            (json!({"resources": {"cpu": 2, "cpuLimit": 1}}), "spec.resources.cpuLimit"),
            (json!({"gracePeriod": "2d"}), "spec.gracePeriod"),
            (json!({"sandbox": true}), "spec.isolation"),
            (json!({"image": null, "snapshotRef": "saved"}), "spec.command"),
            (json!({"lifetime": {"max": 0}}), "spec.lifetime.max"),
            (json!({"expose": {"ports": [80, 0]}}), "spec.expose.ports[1]"),
            (
                json!({"network": {"egress": {"allow": [{"cidr": "192.0.2.0/24"}]}}}),
                "spec.network.egress.default",
            ),
            (
                json!({"network": {"egress": {"default": "Deny", "allow": [{"cidr": "192.0.2.7"}]}}}),
                "spec.network.egress.allow[0].cidr",
            ),
        ];
        for (change, field) in cases {
            assert_eq!(fields(|problems| spec(change.clone()).validate(problems)), [field], "{change}");
        }
    }

    #[test]
    fn a_low_ceiling_alone_is_fine() {
        let spec = spec(json!({"image": "python:3.12-slim", "resources": {"cpuLimit": "50m"}}));
        assert_eq!(fields(|problems| spec.validate(problems)), [""; 0]);
    }

    #[test]
    fn a_change_is_judged_by_value() {
        let stored = spec(json!({"resources": {"cpu": "1000m"}}));
        let changed = spec(json!({"resources": {"cpu": 1}, "port": 80}));
        assert_eq!(fields(|problems| changed.validate_change(&stored, problems)), ["spec.port"]);
    }
}
