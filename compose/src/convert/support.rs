//! Which keys Hearth acts on. Every other that is set is refused, or gets a note, so that none is dropped in silence.

use serde_json::Value;

use super::service::Service;
use crate::error::Result;
use crate::project::{entries, is_blank, resources_of};

enum Verdict {
    /// Another module acts on it, or it only describes.
    Taken,
    /// Each key inside it has its own.
    Inside,
    Noted(&'static str),
    Refused(&'static str),
}

const NEEDS_HOST: Verdict =
    Verdict::Refused("it needs access to the host, which Hearth gives to no container");
const UNSUPPORTED: Verdict = Verdict::Refused("Hearth does not support it");
const IDLE: Verdict = Verdict::Noted("it has no effect in Hearth");

pub fn check(service: &Service<'_>) -> Result<()> {
    check_keys(service, "", service.keys())?;
    for (name, attachment) in entries(service.get("networks")) {
        for (key, _) in entries(attachment).filter(|(key, value)| is_set(key, value)) {
            let place = ["services", service.name, "networks", name, key];
            match key.as_str() {
                "aliases" => {}
                "ipv4_address" | "ipv6_address" | "link_local_ips" | "mac_address" => {
                    return Err(service
                        .project
                        .places
                        .error(&place, "Hearth chooses every address; use the service's name"));
                }
                _ => judge(service, &place, IDLE)?,
            }
        }
    }
    for (section, name) in resources_of(service.keys()) {
        for (key, value) in
            entries(&service.project.model[section][name]).filter(|(key, value)| is_set(key, value))
        {
            judge(service, &[section, name, key], of_resource(section, key, value))?;
        }
    }
    Ok(())
}

fn is_set(key: &str, value: &Value) -> bool {
    !key.starts_with("x-") && !is_blank(value)
}

fn check_keys(service: &Service<'_>, above: &str, map: &Value) -> Result<()> {
    for (key, value) in entries(map).filter(|(key, value)| is_set(key, value)) {
        let path = format!("{above}{key}");
        match of_service(&path, value) {
            Verdict::Inside => check_keys(service, &format!("{path}."), value)?,
            verdict => judge(
                service,
                &Vec::from_iter(["services", service.name].into_iter().chain(path.split('.'))),
                verdict,
            )?,
        }
    }
    Ok(())
}

fn judge(service: &Service<'_>, keys: &[&str], verdict: Verdict) -> Result<()> {
    let places = &service.project.places;
    match verdict {
        Verdict::Refused(why) => return Err(places.error(keys, why)),
        Verdict::Noted(what) => service.add_note(places.error(keys, what)),
        Verdict::Taken | Verdict::Inside => {}
    }
    Ok(())
}

fn of_service(key: &str, value: &Value) -> Verdict {
    match (key, value.as_str().unwrap_or_default()) {
        (
            "build"
            | "deploy"
            | "deploy.resources"
            | "deploy.resources.limits"
            | "deploy.resources.reservations",
            _,
        )
        | ("deploy.restart_policy" | "deploy.update_config", _) => Verdict::Inside,
        ("annotations" | "cap_add" | "cap_drop" | "command" | "configs" | "container_name" | "cpus", _)
        | (
            "depends_on" | "dns_opt" | "dns_search" | "entrypoint" | "environment" | "expose" | "extra_hosts",
            _,
        )
        | (
            "group_add" | "healthcheck" | "hostname" | "image" | "init" | "labels" | "links" | "mem_limit",
            _,
        )
        | (
            "mem_reservation" | "networks" | "platform" | "ports" | "profiles" | "pull_policy" | "read_only",
            _,
        )
        | (
            "restart" | "scale" | "secrets" | "security_opt" | "shm_size" | "stdin_open"
            | "stop_grace_period",
            _,
        )
        | (
            "stop_signal" | "sysctls" | "tmpfs" | "tty" | "user" | "volumes" | "volumes_from" | "working_dir"
            | "attach",
            _,
        )
        | (
            "build.args"
            | "build.context"
            | "build.dockerfile"
            | "build.dockerfile_inline"
            | "build.no_cache",
            _,
        )
        | ("build.target" | "deploy.replicas" | "deploy.update_config.order", _)
        | ("deploy.resources.limits.cpus" | "deploy.resources.limits.memory", _)
        | ("deploy.resources.reservations.cpus" | "deploy.resources.reservations.memory", _)
        | ("deploy.restart_policy.condition" | "deploy.restart_policy.max_attempts", _)
        | ("deploy.mode", "replicated")
        | ("cgroup" | "ipc", "private")
        | ("network_mode", "none" | "bridge" | "default")
        | ("isolation", "default")
        | ("runtime", "runc") => Verdict::Taken,
        ("network_mode" | "ipc" | "pid" | "uts" | "userns_mode" | "cgroup", "host")
        | (
            "privileged" | "devices" | "device_cgroup_rules" | "gpus" | "cgroup_parent" | "use_api_socket",
            _,
        )
        | (
            "cpu_rt_period" | "cpu_rt_runtime" | "runtime" | "build.privileged" | "build.entitlements"
            | "build.ssh",
            _,
        )
        | ("deploy.resources.reservations.devices" | "deploy.resources.reservations.generic_resources", _) => {
            NEEDS_HOST
        }
        ("ipc", "shareable") => IDLE,
        ("network_mode" | "ipc" | "pid", _) => {
            Verdict::Refused("services share no namespaces in Hearth; have them call each other by name")
        }
        ("mac_address", _) => Verdict::Refused("Hearth chooses every address"),
        ("logging", _) => Verdict::Noted("it has no effect; Hearth keeps the logs, and bounds their size"),
        ("dns", _) => {
            Verdict::Noted("it has no effect; names outside the cluster go to the host's name servers")
        }
        ("cpu_count" | "cpu_percent" | "cpu_period" | "cpu_quota" | "cpu_shares" | "cpuset", _) => {
            Verdict::Noted("it has no effect; `cpus` has")
        }
        (
            "blkio_config" | "develop" | "domainname" | "mem_swappiness" | "memswap_limit"
            | "oom_kill_disable",
            _,
        )
        | ("oom_score_adj" | "pids_limit" | "pull_refresh_after" | "storage_opt" | "ulimits", _)
        | ("build.cache_from" | "build.cache_to" | "build.isolation" | "build.labels" | "build.network", _)
        | ("build.platforms" | "build.provenance" | "build.pull" | "build.sbom" | "build.shm_size", _)
        | ("build.tags" | "build.ulimits" | "build.extra_hosts", _) => IDLE,
        _ if key.starts_with("deploy.") => IDLE,
        _ => UNSUPPORTED,
    }
}

fn of_resource(section: &str, key: &str, value: &Value) -> Verdict {
    match (section, key, value.as_str().unwrap_or_default()) {
        ("networks", "external", _) => Verdict::Noted(
            "the services of other projects on it may connect, and are called SERVICE.NAMESPACE",
        ),
        (_, "name" | "external", _)
        | ("secrets" | "configs", "file" | "environment" | "content", _)
        | ("networks", "internal" | "enable_ipv4", _)
        | ("networks", "driver", "bridge" | "overlay")
        | ("volumes", "driver", "local") => Verdict::Taken,
        ("networks", "driver", _) => NEEDS_HOST,
        ("networks", _, _) | (_, "labels", _) => IDLE,
        ("volumes", _, _) => {
            Verdict::Refused("it needs the host's own mounts; without it, the volume is a claim")
        }
        _ => UNSUPPORTED,
    }
}
