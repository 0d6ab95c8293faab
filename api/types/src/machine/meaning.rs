//! Whether two templates ask for the same Machine.
//!
//! Only a change of meaning rolls an App or runs a Task again. Both keep the template that they last ran in their
//! status, and compare the one in their spec with that. Neither goes by a hash of the text, which would also change
//! with the spelling of an amount, with a default that is written out, and with a field that this release does not know.

use oci_spec::distribution::Reference;

use super::{EnvVar, HOST_IMAGE, MachineSpec, MachineTemplate, Probe, Restart, TcpProbe, User, Verdict};

impl MachineTemplate {
    /// `restart` is what the Machines do if the template does not say.
    #[doc(hidden)]
    pub fn means_the_same_as(&self, other: &Self, restart: Restart) -> bool {
        self.labels == other.labels
            && self.annotations == other.annotations
            && spelt_out(&self.spec, restart) == spelt_out(&other.spec, restart)
    }
}

/// One spelling for each meaning. Quantities and durations need none, since they compare by value.
fn spelt_out(spec: &MachineSpec, restart: Restart) -> MachineSpec {
    let mut spec = spec.clone();
    spec.restart.get_or_insert(restart);
    spec.fill_defaults();
    if let Some(reference) = spec.registry_image() {
        spec.image = Some(reference.whole());
    }
    spec.user = spec.user().map(User::String);
    spell_out_variables(&mut spec.env);
    for source in &mut spec.env_from {
        source.prefix.get_or_insert_default();
    }
    for folder in &mut spec.files {
        folder.mode = Some(folder.mode());
    }
    spec.files.sort_by(|a, b| a.path.cmp(&b.path));
    spec.volumes.sort_by(|a, b| a.path.cmp(&b.path));
    if spec.readiness.is_none() && spec.port.is_some() {
        spec.readiness = Some(Probe { tcp_socket: Some(TcpProbe::default()), ..Default::default() });
    }
    for probe in spec.readiness.iter_mut().chain(&mut spec.liveness) {
        spell_out_probe(probe, spec.port);
    }
    if let Some(exposure) = &mut spec.expose {
        exposure.ports.sort_unstable();
    }
    if let Some(egress) = &mut spec.network.egress {
        egress.default.get_or_insert(Verdict::Allow);
        egress.allow.sort_by(|a, b| a.cidr.cmp(&b.cidr));
        egress.deny.sort_by(|a, b| a.cidr.cmp(&b.cidr));
    }
    // With no rules of its own, one that starts from a Snapshot has the Snapshot's.
    if spec.snapshot_ref.is_none() {
        spec.network.egress.take_if(|egress| egress.is_open());
    }
    spec
}

fn spell_out_variables(env: &mut [EnvVar]) {
    let mut refers_to_earlier = false;
    for variable in env.iter_mut() {
        refers_to_earlier |= variable.value.get_or_insert_default().contains("$(");
    }
    if !refers_to_earlier {
        // The sort is stable, so of two with one name the later still wins.
        env.sort_by(|a, b| a.name.cmp(&b.name));
    }
}

fn spell_out_probe(probe: &mut Probe, port: Option<u16>) {
    let defaults = [
        (&mut probe.initial_delay_seconds, 0),
        (&mut probe.period_seconds, 10),
        (&mut probe.timeout_seconds, 1),
        (&mut probe.success_threshold, 1),
        (&mut probe.failure_threshold, 3),
    ];
    for (field, default) in defaults {
        // A zero stands for the default too.
        if field.unwrap_or(0) == 0 {
            *field = Some(default);
        }
    }
    if let Some(tcp) = &mut probe.tcp_socket {
        tcp.port = tcp.port.or(port);
    }
    if let Some(http) = &mut probe.http_get {
        http.port = http.port.or(port);
        http.path.get_or_insert_with(|| "/".into());
        http.scheme.get_or_insert_with(|| "HTTP".into());
    }
}

impl MachineSpec {
    fn registry_image(&self) -> Option<Reference> {
        crate::image::in_registry::parse(self.image.as_deref().filter(|image| *image != HOST_IMAGE)?).ok()
    }

    /// Whether its `image` is a tag in a registry, which a push can give another meaning.
    pub fn follows_tag(&self) -> bool {
        self.registry_image().is_some_and(|reference| reference.digest().is_none())
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::{Value, json};

    use super::*;

    fn are_the_same(first: &Value, second: &Value) -> bool {
        let read = |fields: &Value| MachineTemplate::deserialize(fields).unwrap();
        read(first).means_the_same_as(&read(second), Restart::Always)
    }

    #[test]
    fn another_spelling_means_the_same() {
        let a = json!({"name": "A", "value": "1"});
        let probe = json!({"httpGet": {"path": "/", "port": 80, "scheme": "HTTP"}, "periodSeconds": 10, "timeoutSeconds": 0});
        let pairs = [
            (json!({"resources": {"cpu": 0.05, "disk": "1024Mi"}}), json!({"resources": {"cpu": "50m"}})),
            (json!({"gracePeriod": 90}), json!({"gracePeriod": "1m30s"})),
            (json!({}), json!({"gracePeriod": "30s", "restart": "Always", "isolation": "Container"})),
            (json!({}), json!({"network": {"ingress": "Namespace", "egress": {"default": "Allow"}}})),
            (json!({}), json!({"fromALaterRelease": true})),
            (json!({"image": "redis"}), json!({"image": "docker.io/library/redis:latest"})),
            (json!({"user": 1000}), json!({"user": "1000"})),
            (json!({"env": [a, {"name": "B"}]}), json!({"env": [{"name": "B", "value": ""}, a]})),
            (json!({"files": [{"path": "/a"}]}), json!({"files": [{"path": "/a", "mode": 0o644}]})),
            (json!({"port": 80}), json!({"port": 80, "readiness": {"tcpSocket": {"port": 80}}})),
            (json!({"port": 80, "liveness": {"httpGet": {}}}), json!({"port": 80, "liveness": probe})),
        ];
        for (first, second) in pairs {
            assert!(are_the_same(&first, &second), "{first} and {second}");
        }
    }

    #[test]
    fn what_a_machine_would_notice_is_a_change() {
        let a = json!({"name": "A", "value": "1"});
        let b = json!({"name": "B", "value": "$(A)"});
        let other_a = json!({"name": "A", "value": "2"});
        let pairs = [
            (json!({"resources": {"memory": "256M"}}), json!({})),
            (json!({"env": [a, b]}), json!({"env": [b, a]})),
            (json!({"env": [a, other_a]}), json!({"env": [other_a, a]})),
            (json!({"image": "host"}), json!({"image": "docker.io/library/host"})),
            (json!({"labels": {"a": "b"}}), json!({})),
            (json!({"stopSignal": "SIGTERM"}), json!({})),
            (json!({"network": {"egress": {"default": "Deny"}}}), json!({})),
            (json!({"snapshotRef": "a", "network": {"egress": {}}}), json!({"snapshotRef": "a"})),
        ];
        for (first, second) in pairs {
            assert!(!are_the_same(&first, &second), "{first} and {second}");
        }
    }
}
