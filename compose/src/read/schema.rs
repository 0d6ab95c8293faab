//! The keys of a compose file. What Hearth refuses whatever its value is, such as `blkio_config`, is not looked into.

use serde_json::{Map, Value, json};

use super::shape::Shape::{
    self, Any, Bytes, Command, Duration, Flag, List, Mode, Mount, Named, Number, OneOf, Pairs, Path, Record,
    Short, Text, Whole,
};
use super::shape::text;
use super::short;

const TEXTS: Shape = List(&Text);
const LABELS: Shape = Short(labels, &Pairs);

pub const FILE: Shape = Record(&[
    ("configs", Named(&CONTENT)),
    ("include", List(&Short(|value| under("path", value), &INCLUDE))),
    ("models", Any),
    ("name", Text),
    ("networks", Named(&NETWORK)),
    ("secrets", Named(&CONTENT)),
    ("services", Named(&SERVICE)),
    ("version", Any),
    ("volumes", Named(&VOLUME)),
]);

const INCLUDE: Shape =
    Record(&[("env_file", List(&Path)), ("path", List(&Path)), ("project_directory", Path)]);

const SERVICE: Shape = Record(&[
    ("annotations", LABELS),
    ("attach", Flag),
    ("blkio_config", Any),
    ("build", Short(|value| under("context", value), &BUILD)),
    ("cap_add", TEXTS),
    ("cap_drop", TEXTS),
    ("cgroup", Text),
    ("cgroup_parent", Text),
    ("command", Command),
    ("configs", GRANTS),
    ("container_name", Text),
    ("cpu_count", Whole),
    ("cpu_percent", Number),
    ("cpu_period", Whole),
    ("cpu_quota", Whole),
    ("cpu_rt_period", Any),
    ("cpu_rt_runtime", Any),
    ("cpu_shares", Whole),
    ("cpus", Number),
    ("cpuset", Text),
    ("credential_spec", Any),
    ("depends_on", Short(dependencies, &Named(&DEPENDENCY))),
    ("deploy", DEPLOY),
    ("develop", Any),
    ("device_cgroup_rules", TEXTS),
    ("devices", List(&Short(device, &Any))),
    ("dns", TEXTS),
    ("dns_opt", TEXTS),
    ("dns_search", TEXTS),
    ("domainname", Text),
    ("entrypoint", Command),
    ("env_file", List(&Short(|value| under("path", value), &ENV_FILE))),
    ("environment", Pairs),
    ("expose", TEXTS),
    ("extends", Short(|value| under("service", value), &Record(&[("file", Path), ("service", Text)]))),
    ("external_links", TEXTS),
    ("extra_hosts", Short(hosts, &TEXTS)),
    ("gpus", Any),
    ("group_add", TEXTS),
    ("healthcheck", HEALTHCHECK),
    ("hostname", Text),
    ("image", Text),
    ("init", Flag),
    ("ipc", Text),
    ("isolation", Text),
    ("label_file", List(&Path)),
    ("labels", LABELS),
    ("links", TEXTS),
    ("logging", Record(&[("driver", Text), ("options", Pairs)])),
    ("mac_address", Text),
    ("mem_limit", Bytes),
    ("mem_reservation", Bytes),
    ("mem_swappiness", Bytes),
    ("memswap_limit", Bytes),
    ("models", Any),
    ("network_mode", Text),
    ("networks", Short(|value| keyed(value, &Value::Null), &Named(&ATTACHMENT))),
    ("oom_kill_disable", Flag),
    ("oom_score_adj", Whole),
    ("pid", Text),
    ("pids_limit", Whole),
    ("platform", Text),
    ("ports", Short(ports, &List(&PORT))),
    ("post_start", Any),
    ("pre_stop", Any),
    ("privileged", Flag),
    ("profiles", TEXTS),
    ("provider", Any),
    (
        "pull_policy",
        Short(|value| Ok(if value == "if_not_present" { "missing".into() } else { value }), &Text),
    ),
    ("pull_refresh_after", Text),
    ("read_only", Flag),
    ("restart", Text),
    ("runtime", Text),
    ("scale", Whole),
    ("secrets", GRANTS),
    ("security_opt", TEXTS),
    ("shm_size", Bytes),
    ("stdin_open", Flag),
    ("stop_grace_period", Duration),
    ("stop_signal", Text),
    ("storage_opt", Any),
    ("sysctls", LABELS),
    ("tmpfs", TEXTS),
    ("tty", Flag),
    ("ulimits", Any),
    ("use_api_socket", Flag),
    ("user", Text),
    ("userns_mode", Text),
    ("uts", Text),
    ("volumes", List(&Mount(&MOUNT))),
    ("volumes_from", TEXTS),
    ("working_dir", Text),
    ("x-hearth", Record(&[("hosts", TEXTS), ("image_pull_secret", Text), ("port", Whole)])),
]);

const BUILD: Shape = Record(&[
    ("additional_contexts", Pairs),
    ("args", Pairs),
    ("cache_from", TEXTS),
    ("cache_to", TEXTS),
    ("context", Path),
    ("dockerfile", Text),
    ("dockerfile_inline", Text),
    ("entitlements", TEXTS),
    ("extra_hosts", Short(hosts, &TEXTS)),
    ("isolation", Text),
    ("labels", LABELS),
    ("network", Text),
    ("no_cache", Flag),
    ("platforms", TEXTS),
    ("privileged", Flag),
    ("provenance", Any),
    ("pull", Flag),
    ("sbom", Any),
    ("secrets", GRANTS),
    ("shm_size", Bytes),
    ("ssh", Any),
    ("tags", TEXTS),
    ("target", Text),
    ("ulimits", Any),
]);

const ENV_FILE: Shape = Record(&[("format", OneOf(&["raw"])), ("path", Path), ("required", Flag)]);

const DEPENDENCY: Shape = Record(&[
    ("condition", OneOf(&["service_started", "service_healthy", "service_completed_successfully"])),
    ("required", Flag),
    ("restart", Flag),
]);

const HEALTHCHECK: Shape = Record(&[
    ("disable", Flag),
    ("interval", Duration),
    ("retries", Whole),
    ("start_interval", Duration),
    ("start_period", Duration),
    ("test", Short(|value| Ok(if value.is_string() { json!(["CMD-SHELL", value]) } else { value }), &TEXTS)),
    ("timeout", Duration),
]);

const DEPLOY: Shape = Record(&[
    ("endpoint_mode", Text),
    ("labels", LABELS),
    ("mode", Text),
    ("placement", Any),
    ("replicas", Whole),
    ("resources", Record(&[("limits", AMOUNTS), ("reservations", AMOUNTS)])),
    (
        "restart_policy",
        Record(&[
            ("condition", OneOf(&["none", "no", "on-failure", "any", "always", "unless-stopped"])),
            ("delay", Duration),
            ("max_attempts", Whole),
            ("window", Duration),
        ]),
    ),
    ("rollback_config", UPDATE),
    ("update_config", UPDATE),
]);

const AMOUNTS: Shape = Record(&[
    ("cpus", Number),
    ("devices", Any),
    ("generic_resources", Any),
    ("memory", Bytes),
    ("pids", Whole),
]);

const UPDATE: Shape = Record(&[
    ("delay", Duration),
    ("failure_action", Text),
    ("max_failure_ratio", Number),
    ("monitor", Duration),
    ("order", OneOf(&["start-first", "stop-first"])),
    ("parallelism", Whole),
]);

const PORT: Shape = Record(&[
    ("app_protocol", Text),
    ("host_ip", Text),
    ("mode", Text),
    ("name", Text),
    ("protocol", Text),
    ("published", Text),
    ("target", Whole),
]);

const MOUNT: Shape = Record(&[
    (
        "bind",
        Record(&[("create_host_path", Flag), ("propagation", Text), ("recursive", Text), ("selinux", Text)]),
    ),
    ("consistency", Text),
    ("image", Any),
    ("read_only", Flag),
    ("source", Text),
    ("target", Text),
    ("tmpfs", Record(&[("mode", Any), ("size", Bytes)])),
    ("type", OneOf(&["bind", "volume", "tmpfs", "image", "npipe", "cluster"])),
    ("volume", Record(&[("labels", LABELS), ("nocopy", Flag), ("subpath", Text)])),
    ("x-hearth", CLAIM),
]);

const CLAIM: Shape = Record(&[("annotations", LABELS), ("size", Text)]);

/// The secrets or the configs of a service.
const GRANTS: Shape = List(&Short(
    |value| under("source", value),
    &Record(&[("gid", Text), ("mode", Mode), ("source", Text), ("target", Text), ("uid", Text)]),
));

const ATTACHMENT: Shape = Record(&[
    ("aliases", TEXTS),
    ("driver_opts", Pairs),
    ("gw_priority", Whole),
    ("interface_name", Text),
    ("ipv4_address", Text),
    ("ipv6_address", Text),
    ("link_local_ips", TEXTS),
    ("mac_address", Text),
    ("priority", Whole),
]);

const NETWORK: Shape = Short(
    external,
    &Record(&[
        ("attachable", Flag),
        ("driver", Text),
        ("driver_opts", Pairs),
        ("enable_ipv4", Flag),
        ("enable_ipv6", Flag),
        ("external", Flag),
        ("internal", Flag),
        ("ipam", Any),
        ("labels", LABELS),
        ("name", Text),
    ]),
);

const VOLUME: Shape = Short(
    external,
    &Record(&[
        ("driver", Text),
        ("driver_opts", Pairs),
        ("external", Flag),
        ("labels", LABELS),
        ("name", Text),
        ("x-hearth", CLAIM),
    ]),
);

/// A secret or a config.
const CONTENT: Shape = Short(
    external,
    &Record(&[
        ("content", Text),
        ("driver", Text),
        ("driver_opts", Pairs),
        ("environment", Text),
        ("external", Flag),
        ("file", Path),
        ("labels", LABELS),
        ("name", Text),
        ("template_driver", Text),
    ]),
);

/// For a record whose short form is the value of one key.
fn under(key: &str, value: Value) -> Result<Value, String> {
    Ok(if value.is_object() { value } else { json!({key: text(&value)?}) })
}

/// For a map whose short form is a list of its keys.
fn keyed(value: Value, each: &Value) -> Result<Value, String> {
    let Value::Array(keys) = value else { return Ok(value) };
    let fields = keys.iter().map(|key| Ok((text(key)?, each.clone())));
    fields.collect::<Result<Map<_, _>, _>>().map(Value::Object)
}

fn dependencies(value: Value) -> Result<Value, String> {
    keyed(value, &json!({"condition": "service_started", "required": true}))
}

/// A label without a value is empty.
fn labels(mut value: Value) -> Result<Value, String> {
    match &mut value {
        Value::Object(fields) => {
            fields.values_mut().filter(|value| value.is_null()).for_each(|value| *value = "".into())
        }
        Value::Array(items) => {
            for item in items {
                let written = text(item)?;
                if !written.contains('=') {
                    *item = format!("{written}=").into();
                }
            }
        }
        _ => {}
    }
    Ok(value)
}

fn ports(value: Value) -> Result<Value, String> {
    let Value::Array(items) = value else { return Err("must be a list".into()) };
    let mut ports = Vec::new();
    for item in items {
        match item {
            Value::Object(mut long) => {
                long.get("target").ok_or("a port needs its `target`; write 8080:80 with no space in it")?;
                long.entry("mode").or_insert("ingress".into());
                long.entry("protocol").or_insert("tcp".into());
                ports.push(long.into());
            }
            other => ports.extend(short::ports(&text(&other)?)?),
        }
        if ports.len() > 10_000 {
            return Err("there are more than the limit of 10,000".into());
        }
    }
    Ok(ports.into())
}

/// Each as `NAME=ADDRESS`.
fn hosts(value: Value) -> Result<Value, String> {
    let mut hosts = Vec::new();
    for (name, addresses) in value.as_object().into_iter().flatten() {
        for address in addresses.as_array().map_or(std::slice::from_ref(addresses), Vec::as_slice) {
            hosts.push(format!("{name}={}", text(address)?));
        }
    }
    for item in value.as_array().into_iter().flatten() {
        let item = text(item)?;
        let (name, address) =
            item.split_once('=').or(item.split_once(':')).ok_or(format!("{item:?} must be NAME=ADDRESS"))?;
        hosts.push(format!("{name}={}", address.trim_matches(['[', ']'])));
    }
    if !value.is_object() && !value.is_array() {
        return Err("must be a map, or a list of NAME=ADDRESS".into());
    }
    hosts.sort();
    Ok(hosts.into())
}

fn device(value: Value) -> Result<Value, String> {
    let Some(written) = value.as_str() else { return Ok(value) };
    let mut parts = written.split(':');
    let source = parts.next().unwrap_or_default();
    Ok(
        json!({"source": source, "target": parts.next().unwrap_or(source), "permissions": parts.next().unwrap_or("rwm")}),
    )
}

/// The old form has the name inside `external`.
fn external(mut value: Value) -> Result<Value, String> {
    if let Some(name) = value["external"].get("name").cloned() {
        value["name"] = name;
        value["external"] = true.into();
    }
    Ok(value)
}
