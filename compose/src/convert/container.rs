//! A service's command, variables, rights and limits, as the template of its Pods.

use std::net::IpAddr;
use std::time::Duration;

use hearth_types::kubernetes::container::{CAPABILITIES, GUEST_TOOL, IPC_LOCK, capability_name};
use hearth_types::kubernetes::pod::{SYSCTLS, USER};
use hearth_types::{Quantity, labels, name};
use serde_json::{Value, json};

use super::service::{SECRET_BYTES, Service};
use crate::error::Result;
use crate::project::{entries, texts};
use crate::units;

/// The name of the container that a service runs in.
pub const MAIN: &str = "main";
/// Without a healthcheck, a new replica gets traffic once it listens, or after this many seconds.
const WAIT_FOR_KNOWN_PORT: u32 = 30;
/// One that names no port may well be a worker, which never listens.
const WAIT_FOR_ANY_PORT: u32 = 5;

/// A Pod's template while it is being made.
pub struct Template {
    pub annotations: Value,
    pub pod: Value,
    pub container: Value,
    /// Those that it needs.
    pub objects: Vec<Value>,
}

/// Kubernetes would expand `$(NAME)` in it.
pub fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

pub fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

impl Template {
    pub fn of(service: &Service<'_>, image: &str) -> Result<Self> {
        let mut template = Self {
            annotations: json!({}),
            pod: json!({"automountServiceAccountToken": false, "enableServiceLinks": false, "os": {"name": "linux"}}),
            container: json!({"name": MAIN, "image": image, "terminationMessagePolicy": "FallbackToLogsOnError"}),
            objects: Vec::new(),
        };
        template.describe(service);
        template.pull(service)?;
        template.run(service)?;
        template.set_variables(service)?;
        template.set_user(service)?;
        template.confine(service)?;
        template.limit(service)?;
        template.name_hosts(service)?;
        Ok(template)
    }

    /// A container that runs one of the guest's tools as root. It has the service's image, and needs nothing of it.
    pub fn tool(&self, name: &str, tool: &str, arguments: Vec<String>, mounts: Vec<Value>) -> Value {
        json!({
            "name": name,
            "image": self.container["image"],
            "imagePullPolicy": self.container["imagePullPolicy"],
            "command": [GUEST_TOOL[0], GUEST_TOOL[1], tool],
            "args": arguments,
            "volumeMounts": mounts,
            "securityContext": {"runAsUser": 0},
            "terminationMessagePolicy": "FallbackToLogsOnError",
        })
    }

    fn describe(&mut self, service: &Service<'_>) {
        for key in ["labels", "annotations"] {
            for (name, value) in entries(service.get(key)) {
                if name::qualified(name).is_ok() {
                    self.annotations[name] = value.clone();
                } else {
                    service.note(
                        key,
                        format_args!("{name} is left out, since an annotation cannot have that name"),
                    );
                }
            }
        }
    }

    fn pull(&mut self, service: &Service<'_>) -> Result<()> {
        self.container["imagePullPolicy"] = match service.text("pull_policy") {
            None | Some("missing" | "build") => "IfNotPresent".into(),
            Some("never") => "Never".into(),
            Some("always" | "daily" | "weekly") => "Always".into(),
            Some(other) if other.starts_with("every_") => "Always".into(),
            Some(other) => {
                return Err(service.refuse(
                    "pull_policy",
                    format_args!("must be missing, always or never, and is {other:?}"),
                ));
            }
        };
        if let Some(secret) = service.text("x-hearth.image_pull_secret") {
            name::dns_subdomain(secret).map_err(|rule| service.refuse("x-hearth.image_pull_secret", rule))?;
            self.pod["imagePullSecrets"] = json!([{"name": secret}]);
        }
        match service.text("platform").map(|platform| Vec::from_iter(platform.split('/'))).as_deref() {
            None | Some(["linux"]) => {}
            Some(["linux", "x86_64", ..]) => self.pod["nodeSelector"] = json!({labels::ARCH: "amd64"}),
            Some(["linux", "aarch64", ..]) => self.pod["nodeSelector"] = json!({labels::ARCH: "arm64"}),
            Some(["linux", architecture, ..]) => {
                self.pod["nodeSelector"] = json!({labels::ARCH: architecture})
            }
            Some(_) => return Err(service.refuse("platform", "must be such as linux/amd64")),
        }
        Ok(())
    }

    fn run(&mut self, service: &Service<'_>) -> Result<()> {
        let words = |key: &str| Vec::from_iter(texts(service.get(key)).map(literal));
        let mut entrypoint = words("entrypoint");
        let mut command = words("command");
        if service.has_no_entrypoint() {
            entrypoint = std::mem::take(&mut command);
            if entrypoint.is_empty() {
                return Err(service.refuse("entrypoint", "it is empty, so the service needs a `command`"));
            }
        } else if service.get("command").is_array() && command.is_empty() && entrypoint.is_empty() {
            service.note("command", "it is empty, so the image's own is used");
        }
        for (field, words) in [("command", entrypoint), ("args", command)] {
            if !words.is_empty() {
                self.container[field] = words.into();
            }
        }
        for (key, field) in [("working_dir", "workingDir"), ("tty", "tty"), ("stdin_open", "stdin")] {
            if service.has(key) {
                self.container[field] = service.get(key).clone();
            }
        }
        if service.has("init") {
            self.pod["shareProcessNamespace"] = true.into();
        }
        if let Some(signal) = service.text("stop_signal") {
            let signal = signal.to_ascii_uppercase();
            if !signal.starts_with(|c: char| c.is_ascii_alphabetic()) {
                return Err(service.refuse("stop_signal", "must be a name such as SIGINT"));
            }
            self.container["lifecycle"]["stopSignal"] =
                format!("SIG{}", signal.trim_start_matches("SIG")).into();
        }
        self.pod["terminationGracePeriodSeconds"] = seconds(service, "stop_grace_period", 10).into();
        Ok(())
    }

    fn set_variables(&mut self, service: &Service<'_>) -> Result<()> {
        let set = entries(service.get("environment"))
            .filter_map(|(name, value)| Some((name.as_str(), value.as_str()?)));
        let (usual, odd): (Vec<_>, Vec<_>) = set.partition(|(name, _)| name::data_key(name).is_ok());
        if usual.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > SECRET_BYTES {
            return Err(service.refuse("environment", "it is larger than the limit of 900 KiB"));
        }
        if !usual.is_empty() {
            let (name, secret) =
                service.secret("env", usual.iter().map(|(name, value)| (*name, value.as_bytes())));
            self.container["envFrom"] = json!([{"secretRef": {"name": name}}]);
            self.objects.push(secret);
        }
        // A Secret cannot have these names as its keys.
        for (name, value) in odd {
            let (secret_name, secret) = service.secret("env", [("value", value.as_bytes())]);
            push(
                &mut self.container["env"],
                json!({"name": name, "valueFrom": {"secretKeyRef": {"name": secret_name, "key": "value"}}}),
            );
            self.objects.push(secret);
        }
        Ok(())
    }

    fn set_user(&mut self, service: &Service<'_>) -> Result<()> {
        if let Some(written) = service.text("user") {
            match written.split(':').map(str::parse::<u32>).collect::<Result<Vec<_>, _>>().as_deref() {
                Ok([user]) => self.container["securityContext"]["runAsUser"] = (*user).into(),
                Ok([user, group]) => {
                    self.container["securityContext"]["runAsUser"] = (*user).into();
                    self.container["securityContext"]["runAsGroup"] = (*group).into();
                }
                // As of `${UID}:${GID}` where neither is set.
                _ if written == ":" => {}
                _ => self.annotations[USER] = written.into(),
            }
        }
        for group in texts(service.get("group_add")) {
            let id = group.parse::<u32>().map_err(|_| {
                service.refuse("group_add", format_args!("give the group {group} by its number"))
            })?;
            push(&mut self.pod["securityContext"]["supplementalGroups"], id.into());
        }
        Ok(())
    }

    fn confine(&mut self, service: &Service<'_>) -> Result<()> {
        let refuse = |key: &str, what: &str| {
            service.refuse(
                key,
                format_args!("{what} needs access to the host, which Hearth gives to no container"),
            )
        };
        for capability in texts(service.get("cap_add")).map(capability_name) {
            if capability != IPC_LOCK && !CAPABILITIES.contains(&&*capability) {
                return Err(refuse("cap_add", &capability));
            }
            push(&mut self.container["securityContext"]["capabilities"]["add"], capability.into());
        }
        for capability in texts(service.get("cap_drop")).map(capability_name) {
            push(&mut self.container["securityContext"]["capabilities"]["drop"], capability.into());
        }
        for option in texts(service.get("security_opt")) {
            match option.split_once([':', '=']).unwrap_or((option, "true")) {
                ("no-new-privileges", "true") => {
                    self.container["securityContext"]["allowPrivilegeEscalation"] = false.into()
                }
                ("no-new-privileges", "false") => {}
                ("label" | "apparmor" | "seccomp", "disable" | "unconfined") => {
                    service.note(
                        "security_opt",
                        format_args!("{option} has no effect; the container is confined as any other"),
                    );
                }
                _ => return Err(refuse("security_opt", option)),
            }
        }
        if service.has("read_only") {
            self.container["securityContext"]["readOnlyRootFilesystem"] = true.into();
        }
        for (name, value) in entries(service.get("sysctls")) {
            if !SYSCTLS.contains(&name.as_str()) {
                return Err(refuse("sysctls", name));
            }
            push(&mut self.pod["securityContext"]["sysctls"], json!({"name": name, "value": value}));
        }
        Ok(())
    }

    fn limit(&mut self, service: &Service<'_>) -> Result<()> {
        let bytes = |key: &'static str| {
            Some((key, service.text(key)?.parse::<u64>().ok().filter(|bytes| *bytes > 0)?))
        };
        let millis = |key: &'static str| {
            Some((key, (service.get(key).as_f64().filter(|cores| *cores > 0.0)? * 1000.0).ceil() as u64))
        };
        let memory = (
            bytes("deploy.resources.limits.memory").or(bytes("mem_limit")),
            bytes("deploy.resources.reservations.memory").or(bytes("mem_reservation")),
        );
        let cpu = (
            millis("deploy.resources.limits.cpus").or(millis("cpus")),
            millis("deploy.resources.reservations.cpus"),
        );
        if let Some((key, _)) = memory.0.filter(|(_, bytes)| *bytes < 6 << 20) {
            return Err(service.refuse(key, "must be at least 6m; a bare number counts bytes"));
        }
        let quantities: [fn(u64) -> Quantity; 2] = [Quantity::from_bytes, Quantity::from_millis];
        for ((resource, (limit, reserved)), quantity) in
            [("memory", memory), ("cpu", cpu)].into_iter().zip(quantities)
        {
            if let Some((_, most)) = limit {
                if let Some((key, _)) = reserved.filter(|(_, amount)| *amount > most) {
                    return Err(service.refuse(key, "it is more than the limit"));
                }
                self.container["resources"]["limits"][resource] = quantity(most).canonical().into();
                // Kubernetes would reserve all of the limit, and Docker reserves none of it.
                self.container["resources"]["requests"][resource] = "0".into();
            }
            if let Some((_, amount)) = reserved {
                self.container["resources"]["requests"][resource] = quantity(amount).canonical().into();
            }
        }
        Ok(())
    }

    fn name_hosts(&mut self, service: &Service<'_>) -> Result<()> {
        if let Some(written) = service.text("hostname") {
            let label = crate::marks::object_name(written.split('.').next().unwrap_or_default());
            if label != written {
                service.note(
                    "hostname",
                    format_args!("the container calls itself {label}, and others reach it by either name"),
                );
            }
            self.pod["hostname"] = label.into();
        }
        for (host, address) in texts(service.get("extra_hosts")).filter_map(|line| line.split_once('=')) {
            if address.parse::<IpAddr>().is_err() {
                let why =
                    if address == "host-gateway" { "needs access to the host" } else { "is no IP address" };
                return Err(service.refuse("extra_hosts", format_args!("{address} {why}")));
            }
            let host = host.to_ascii_lowercase();
            name::dns_subdomain(&host)
                .map_err(|rule| service.refuse("extra_hosts", format_args!("{host} {rule}")))?;
            push(&mut self.pod["hostAliases"], json!({"ip": address, "hostnames": [host]}));
        }
        for domain in texts(service.get("dns_search")).filter(|domain| *domain != ".") {
            push(&mut self.pod["dnsConfig"]["searches"], domain.into());
        }
        for option in texts(service.get("dns_opt")) {
            let option = option
                .split_once(':')
                .map_or(json!({"name": option}), |(name, value)| json!({"name": name, "value": value}));
            push(&mut self.pod["dnsConfig"]["options"], option);
        }
        Ok(())
    }

    /// Gives how long the healthcheck may fail at the start, if there is one.
    pub fn check_health(&mut self, service: &Service<'_>) -> Result<Option<Duration>> {
        let Some(test) = service.health_command() else {
            if service.has("healthcheck")
                && !service.has("healthcheck.disable")
                && !service.has("healthcheck.test")
            {
                service.note("healthcheck", "it has no `test`, and an image's own is not run");
            }
            return Ok(None);
        };
        let command = match Vec::from_iter(test.iter().filter_map(Value::as_str))[..] {
            ["CMD", ref words @ ..] if !words.is_empty() => json!(words),
            ["CMD-SHELL", ref words @ ..] if !words.is_empty() => json!([&["/bin/sh", "-c"], words].concat()),
            _ => {
                return Err(service
                    .refuse("healthcheck.test", "a list must have CMD or CMD-SHELL, and then a command"));
            }
        };
        let [interval, timeout] =
            ["healthcheck.interval", "healthcheck.timeout"].map(|key| match seconds(service, key, 30) {
                0 => 30,
                seconds => seconds,
            });
        let retries = service.count("healthcheck.retries")?.filter(|count| *count > 0).unwrap_or(3);
        self.container["readinessProbe"] = json!({"exec": {"command": command}, "periodSeconds": interval, "timeoutSeconds": timeout, "failureThreshold": retries});
        let start = seconds(service, "healthcheck.start_period", 0);
        Ok(Some(Duration::from_secs(start + (interval + 1) * u64::from(retries) + timeout)))
    }

    /// For a server without a healthcheck. It holds a replica back for a while only, since Docker asks nothing of it.
    pub fn await_port(&mut self, ports: &[u16]) {
        let seconds = if ports.is_empty() { WAIT_FOR_ANY_PORT } else { WAIT_FOR_KNOWN_PORT };
        let mut command = Vec::from(GUEST_TOOL.map(String::from));
        command.extend(["await-port".into(), seconds.to_string()]);
        command.extend(ports.iter().map(u16::to_string));
        self.container["lifecycle"]["postStart"] = json!({"exec": {"command": command}});
    }
}

/// Rounded up.
fn seconds(service: &Service<'_>, key: &str, default: u64) -> u64 {
    let duration = service.text(key).and_then(units::duration);
    duration.map_or(default, |duration| (duration.as_secs_f64().ceil() as u64).min(i32::MAX as u64))
}
