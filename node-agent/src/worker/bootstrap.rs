//! Works out, from a spec, its image and its inputs, what the guest daemon is told. A runtime may add to it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hearth_client::inputs::{Inputs, Need};
use hearth_guest::protocol::{self, Bootstrap, Check, File, Main};
use hearth_types::machine::{EnvVar, Probe, Restart, TcpProbe};
use hearth_types::{MachineSpec, Placement, labels};
use kube::ResourceExt;

use crate::image::Image;
use crate::ledger::Record;
use crate::network::Slot;
use crate::variables::Scope;

/// The facts that a `fieldRef` can name.
pub struct Identity<'a> {
    pub placement: &'a Placement,
    pub host: &'a str,
    pub slot: Slot,
}

pub fn restart_policy(spec: &MachineSpec) -> protocol::Restart {
    match spec.restart.unwrap_or_default() {
        Restart::Always => protocol::Restart::Always,
        Restart::OnFailure => protocol::Restart::OnFailure,
        Restart::Never => protocol::Restart::Never,
    }
}

pub fn compose(
    identity: &Identity<'_>,
    record: &Record,
    image: &Image,
    inputs: &Inputs,
    resolv_conf: String,
) -> Bootstrap {
    let spec = &identity.placement.spec.machine;
    let hostname = identity.placement.name_any();
    let mut scope = Scope::default();
    declare(&mut scope, identity, inputs);
    let command = match (scope.expand_all(&spec.command), scope.expand_all(&spec.args)) {
        (command, args) if !command.is_empty() => [command, args].concat(),
        _ if spec.sandbox => Vec::new(),
        (_, args) if !args.is_empty() => [image.entrypoint.clone(), args].concat(),
        _ => [image.entrypoint.clone(), image.cmd.clone()].concat(),
    };
    let implied = spec.port.map(|_| Probe { tcp_socket: Some(TcpProbe::default()), ..Default::default() });
    let main = Main {
        command,
        is_sandbox: spec.sandbox,
        cwd: spec
            .working_dir
            .clone()
            .unwrap_or_else(|| format!("/{}", image.working_dir.trim_start_matches('/'))),
        folders: image.volumes.clone(),
        user: spec.user().unwrap_or_else(|| image.user.clone()),
        restart: restart_policy(spec),
        restarts: record.restarts,
        stop_signal: spec.stop_signal.clone().unwrap_or_else(|| image.stop_signal.clone()),
        grace_ms: spec.grace_period().as_millis() as u64,
        served_port: spec.port.filter(|_| identity.placement.labels().contains_key(labels::APP)),
        readiness: spec
            .readiness
            .as_ref()
            .or(implied.as_ref())
            .map(|given| probe(given, spec.port, &mut scope)),
        liveness: spec.liveness.as_ref().map(|given| probe(given, spec.port, &mut scope)),
        pod: None,
    };

    let env = scope.into_environment(&hostname, &image.env);
    let files = spec.files.iter().flat_map(|entry| {
        let data = Need::of_files(entry).and_then(|need| inputs.sources.get(&need.source));
        data.into_iter().flatten().filter_map(|(key, value)| {
            Some(File {
                path: entry.path_of(key)?,
                mode: entry.mode(),
                data_b64: BASE64_STANDARD.encode(value),
            })
        })
    });
    Bootstrap {
        token: record.token.clone(),
        hostname,
        address: identity.slot.address,
        resolv_conf,
        env,
        files: files.collect(),
        volumes: spec.volumes.iter().map(|mount| mount.path.clone()).collect(),
        main,
        vm: None,
        authority: None,
        keeps_usage: spec.expose.as_ref().is_some_and(|exposure| exposure.e2b),
    }
}

/// As in Kubernetes, a zero means the default.
fn probe(probe: &Probe, port: Option<u16>, scope: &mut Scope) -> protocol::Probe {
    let or = |given: Option<u32>, default: u32| given.filter(|given| *given > 0).unwrap_or(default);
    let check = match (&probe.exec, &probe.http_get) {
        (Some(exec), _) => Check::Exec { command: scope.expand_all(&exec.command) },
        (None, Some(http)) => Check::Http {
            port: http.port.or(port).unwrap_or_default(),
            path: http.path.clone().unwrap_or_else(|| "/".into()),
            headers: http
                .http_headers
                .iter()
                .map(|header| (header.name.clone(), header.value.clone()))
                .collect(),
        },
        (None, None) => Check::Tcp {
            port: probe.tcp_socket.as_ref().and_then(|tcp| tcp.port).or(port).unwrap_or_default(),
        },
    };
    protocol::Probe {
        check,
        initial_delay_ms: u64::from(or(probe.initial_delay_seconds, 0)) * 1000,
        period_ms: u64::from(or(probe.period_seconds, 10)) * 1000,
        timeout_ms: u64::from(or(probe.timeout_seconds, 1)) * 1000,
        success_threshold: or(probe.success_threshold, 1),
        failure_threshold: or(probe.failure_threshold, 3),
    }
}

fn declare(scope: &mut Scope, identity: &Identity<'_>, inputs: &Inputs) {
    let spec = &identity.placement.spec.machine;
    for from in &spec.env_from {
        let data = Need::of_variables(from).and_then(|need| inputs.sources.get(&need.source));
        for (key, value) in data.into_iter().flatten() {
            let name = format!("{}{key}", from.prefix.as_deref().unwrap_or_default());
            scope.variables.insert(name, String::from_utf8_lossy(value).into());
        }
    }
    for variable in &spec.env {
        if let Some(value) = value_of(scope, variable, identity, inputs) {
            scope.variables.insert(variable.name.clone(), value);
        }
    }
}

fn value_of(
    scope: &mut Scope,
    variable: &EnvVar,
    identity: &Identity<'_>,
    inputs: &Inputs,
) -> Option<String> {
    let Some(source) = &variable.value_from else {
        return Some(scope.expand(variable.value.as_deref().unwrap_or_default()));
    };
    if let Some(need) = Need::of_variable(source) {
        return Some(String::from_utf8_lossy(inputs.sources.get(&need.source)?.get(need.key?)?).into());
    }
    match source.field_ref.as_ref()?.field_path.as_str() {
        "metadata.name" => Some(identity.placement.name_any()),
        "metadata.namespace" => identity.placement.namespace(),
        "metadata.uid" => Some(identity.placement.spec.machine_uid.clone()),
        "status.host" | "spec.nodeName" => Some(identity.host.into()),
        "status.address" | "status.podIP" => Some(identity.slot.address.to_string()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use hearth_client::inputs::Kind;

    fn composed(spec: Value) -> Bootstrap {
        let mut placement = Placement::new("box", Default::default());
        placement.spec.machine = serde_json::from_value(spec).unwrap();
        let words = |words: &[&str]| words.iter().map(|word| (*word).to_owned()).collect();
        let image = Image {
            entrypoint: words(&["entry"]),
            cmd: words(&["cmd"]),
            env: words(&["A=image", "I=image"]),
            ..Default::default()
        };
        let data = [("A".into(), b"$(B)".to_vec()), ("B".into(), b"secret".to_vec())].into();
        let inputs = Inputs { sources: [((Kind::Secret, "s".into()), data)].into(), ..Default::default() };
        let identity = Identity {
            placement: &placement,
            host: "h",
            slot: Slot { address: [10, 214, 0, 2].into(), zone: 0, tag: 0 },
        };
        compose(&identity, &Record::default(), &image, &inputs, String::new())
    }

    #[test]
    fn command_and_args_replace_the_images_as_in_kubernetes() {
        assert_eq!(composed(json!({})).main.command, ["entry", "cmd"]);
        assert_eq!(composed(json!({"args": ["x"]})).main.command, ["entry", "x"]);
        assert_eq!(composed(json!({"command": ["c"]})).main.command, ["c"]);
        assert_eq!(composed(json!({"command": ["c"], "args": ["x"]})).main.command, ["c", "x"]);
    }

    #[test]
    fn later_variables_win_and_only_declared_ones_expand() {
        let bootstrap = composed(json!({
            "envFrom": [{"secretRef": {"name": "s"}}],
            "env": [
                {"name": "B", "value": "$(B)!"},
                {"name": "C", "valueFrom": {"secretKeyRef": {"name": "s", "key": "absent", "optional": true}}},
            ],
            "command": ["$(B)", "$$(B)", "$(I)", "$(date +%s)", "$$", "$1 $(", "$(A)"],
        }));
        assert_eq!(bootstrap.main.command, ["secret!", "$(B)", "$(I)", "$(date +%s)", "$", "$1 $(", "$(B)"]);
        assert_eq!(
            (&*bootstrap.env["A"], &*bootstrap.env["I"], bootstrap.env.get("C")),
            ("$(B)", "image", None)
        );
    }

    #[test]
    fn variables_that_double_cannot_exhaust_the_agent() {
        let doubling: Vec<Value> = (0..64).map(|_| json!({"name": "X", "value": "$(X)$(X)"})).collect();
        assert!(composed(json!({"env": doubling})).env["X"].len() <= crate::variables::EXPANSION_BYTES);
    }
}
