//! The rules that a Machine's spec must meet.

use std::path::{Component, Path};

use oci_spec::distribution::Reference;

use super::{EnvFrom, EnvVar, FieldRef, Files, HOST_IMAGE, MachineSpec, Probe, Resources};
use crate::image::ImageRef;
use crate::validation::Problems;
use crate::{limits, name};

/// The guest daemon and a small program need about this much.
const MIN_MEMORY: u64 = 8 << 20;
/// The kernel takes no CPU quota under 1 ms in each 100 ms.
const MIN_CPU_LIMIT_MILLIS: u64 = 10;
/// A distribution's kernel needs about this much to boot.
const MIN_MICROVM_MEMORY: u64 = 128 << 20;
const MIN_MICROVM_DISK: u64 = 16 << 20;
/// Firecracker's limit.
const MAX_VCPUS: u64 = 32;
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
        problems.within("resources", |problems| self.resources.validate(self.is_microvm(), problems));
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
        for field in self.fixed_fields_unlike(stored) {
            problems.forbidden(field, "cannot change: delete the Machine and create it again, or use an App");
        }
    }

    fn validate_changeable(&self, problems: &mut Problems) {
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
                let Self { $($field,)* network: _, expose: _, state: _, boot_from_disk: _, lifetime: _ } = self;
                [$((*$field != other.$field).then_some($name)),*].into_iter().flatten().collect()
            }};
        }
        unlike!(
            image "image", image_ref "imageRef", snapshot_ref "snapshotRef", sandbox "sandbox", image_pull_secret "imagePullSecret",
            isolation "isolation", command "command", args "args", working_dir "workingDir", user "user", env "env",
            env_from "envFrom", files "files", volumes "volumes", stop_signal "stopSignal", port "port", readiness "readiness", liveness "liveness",
            resources "resources", restart "restart", grace_period "gracePeriod", host_selector "hostSelector"
        )
    }

    fn validate_mounts(&self, problems: &mut Problems) {
        let paths =
            || self.files.iter().map(|files| &files.path).chain(self.volumes.iter().map(|mount| &mount.path));
        let check = |given: &str, problems: &mut Problems| {
            absolute("path", given, problems);
            let path = Path::new(given);
            if path == Path::new("/")
                || ["/proc", "/sys", "/dev"].iter().any(|kernel| path.starts_with(kernel))
            {
                problems.invalid("path", given, "must be a folder of its own, outside /proc, /sys and /dev");
            } else if paths().filter(|other| path.starts_with(other)).count() > 1 {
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

impl Resources {
    fn validate_microvm(&self, problems: &mut Problems) {
        if self.memory().bytes() < MIN_MICROVM_MEMORY {
            problems.invalid(
                "memory",
                self.memory(),
                "must be at least 128Mi for a MicroVM, whose kernel lives in it",
            );
        }
        if self.disk().bytes() < MIN_MICROVM_DISK {
            problems.invalid("disk", self.disk(), "must be at least 16Mi for a MicroVM");
        }
        if self.vcpus() > MAX_VCPUS {
            let field = if self.cpu_limit.is_some() { "cpuLimit" } else { "cpu" };
            problems.invalid(field, self.vcpus(), "must be at most 32 for a MicroVM");
        }
    }

    pub(crate) fn validate(&self, is_microvm: bool, problems: &mut Problems) {
        let (cpu, memory, disk) = (self.cpu(), self.memory(), self.disk());
        if cpu.millis() == 0 {
            problems.invalid("cpu", &cpu, "must be at least 1m");
        }
        match &self.cpu_limit {
            Some(limit) if limit.millis() < MIN_CPU_LIMIT_MILLIS => {
                problems.invalid("cpuLimit", limit, "must be at least 10m");
            }
            Some(limit) if limit.millis() < cpu.millis() => {
                problems.invalid("cpuLimit", limit, format_args!("must be at least cpu, which is {cpu}"));
            }
            _ => {}
        }
        let hint = "a bare number counts bytes, and `m` thousandths of a byte";
        if memory.bytes() < MIN_MEMORY {
            problems.invalid("memory", &memory, format_args!("must be at least 8Mi ({hint})"));
        }
        if disk.bytes() < 1 << 20 {
            problems.invalid("disk", &disk, format_args!("must be at least 1Mi ({hint})"));
        }
        if is_microvm {
            self.validate_microvm(problems);
        }
    }
}

impl EnvVar {
    pub(crate) fn validate(&self, problems: &mut Problems) {
        problems.name("name", &self.name, variable_name);
        no_nul("value", self.value.as_deref().unwrap_or_default(), problems);
        let Some(source) = &self.value_from else { return };
        if self.value.as_ref().is_some_and(|value| !value.is_empty()) {
            problems.forbidden("valueFrom", "cannot be used together with `value`");
        }
        problems.within("valueFrom", |problems| {
            let keys =
                [("secretKeyRef", &source.secret_key_ref), ("configMapKeyRef", &source.config_map_key_ref)];
            let set = [keys[0].1.is_some(), keys[1].1.is_some(), source.field_ref.is_some()];
            exactly_one("secretKeyRef, configMapKeyRef and fieldRef", &set, problems);
            for (field, key) in keys {
                let Some(key) = key else { continue };
                problems.name(format_args!("{field}.name"), &key.name, name::dns_subdomain);
                problems.name(format_args!("{field}.key"), &key.key, name::data_key);
            }
            if let Some(FieldRef { field_path }) = &source.field_ref
                && !FieldRef::PATHS.contains(&field_path.as_str())
            {
                let known = FieldRef::PATHS.join(", ");
                problems.invalid("fieldRef.fieldPath", field_path, format_args!("must be one of {known}"));
            }
        });
    }
}

impl EnvFrom {
    fn validate(&self, problems: &mut Problems) {
        exactly_one(
            "secretRef and configMapRef",
            &[self.secret_ref.is_some(), self.config_map_ref.is_some()],
            problems,
        );
        for (field, source) in
            [("secretRef.name", &self.secret_ref), ("configMapRef.name", &self.config_map_ref)]
        {
            if let Some(source) = source {
                problems.name(field, &source.name, name::dns_subdomain);
            }
        }
        if let Some(prefix) = self.prefix.as_deref().filter(|prefix| !prefix.is_empty()) {
            problems.name("prefix", prefix, variable_name);
        }
    }
}

impl Files {
    fn validate(&self, problems: &mut Problems) {
        exactly_one("secret and configMap", &[self.secret.is_some(), self.config_map.is_some()], problems);
        for (field, source) in [("secret", &self.secret), ("configMap", &self.config_map)] {
            if let Some(source) = source {
                problems.name(field, source, name::dns_subdomain);
            }
        }
        if self.mode() > 0o777 {
            problems.invalid("mode", self.mode(), "must be from 0 to 0777; write it with the leading 0");
        }
    }
}

impl Probe {
    fn validate(&self, default_port: Option<u16>, problems: &mut Problems) {
        let set = [self.exec.is_some(), self.http_get.is_some(), self.tcp_socket.is_some()];
        exactly_one("exec, httpGet and tcpSocket", &set, problems);
        if let Some(exec) = &self.exec {
            if exec.command.is_empty() {
                problems.required("exec.command", "name the program to run");
            }
            problems.each("exec.command", &exec.command, |word, problems| no_nul("", word, problems));
        }
        let ports = [
            ("httpGet.port", self.http_get.as_ref().map(|http| http.port)),
            ("tcpSocket.port", self.tcp_socket.as_ref().map(|tcp| tcp.port)),
        ];
        for (field, given) in ports {
            match given {
                Some(None) if default_port.is_none() => {
                    problems.required(field, "set it, or the Machine's `port`")
                }
                given => port(field, given.flatten(), problems),
            }
        }
        let Some(http) = &self.http_get else { return };
        if let Some(scheme) = http.scheme.as_deref().filter(|scheme| *scheme != "HTTP") {
            problems.invalid(
                "httpGet.scheme",
                scheme,
                "must be HTTP; check a TLS port with tcpSocket or exec",
            );
        }
        if let Some(path) =
            http.path.as_deref().filter(|path| !path.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            problems.invalid("httpGet.path", path, "must be percent-encoded, with no spaces");
        }
        problems.each("httpGet.httpHeaders", &http.http_headers, |header, problems| {
            let in_token = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
            if header.name.is_empty() || !header.name.bytes().all(in_token) {
                problems.invalid("name", &header.name, "must be letters, digits, '-', '_' and '.'");
            }
            if header.value.contains(char::is_control) {
                problems.forbidden("value", "must not hold control characters");
            }
        });
    }
}

fn variable_name(name: &str) -> name::Verdict {
    let allowed = |byte: u8| (b' '..=b'~').contains(&byte) && byte != b'=';
    if !name.is_empty() && name.bytes().all(allowed) {
        Ok(())
    } else {
        Err("must be printable ASCII without '='")
    }
}

pub(crate) fn oci_reference(image: &str) -> name::Verdict {
    image
        .parse::<Reference>()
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

fn port(field: &str, port: Option<u16>, problems: &mut Problems) {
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
