//! Validates the spec of a Pod, or of a template for one.

use std::collections::HashSet;

use hearth_types::kubernetes::container::{
    CAPABILITIES, Container, FieldRef, Hook, HttpAction, IPC_LOCK, Probe, ResourceRef, ValueSource,
    capability_name,
};
use hearth_types::kubernetes::pod::{DnsPolicy, SYSCTLS};
use hearth_types::kubernetes::pod_volume::{PodVolume, Projection};
use hearth_types::kubernetes::scheduling::{Affinity, PodTerm};
use hearth_types::kubernetes::{IntOrText, PodSpec, Protocol};
use hearth_types::machine::{HOST_IMAGE, Isolation};
use hearth_types::validation::Problems;
use hearth_types::{limits, name};

const MOST_CONTAINERS: usize = 32;
const MOST_VOLUMES: usize = 64;
const MOST_MOUNTS: usize = 128;
const LEAST_TOKEN_SECONDS: u32 = 600;
/// The guest daemon and a small program need about this much.
const LEAST_MEMORY: u64 = 4 << 20;
const FIELDS_OF_VARIABLES: [&str; 9] = [
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "spec.nodeName",
    "spec.serviceAccountName",
    "status.hostIP",
    "status.hostIPs",
    "status.podIP",
    "status.podIPs",
];
const FIELDS_OF_FILES: [&str; 5] =
    ["metadata.name", "metadata.namespace", "metadata.uid", "metadata.labels", "metadata.annotations"];

pub fn validate(spec: &PodSpec, problems: &mut Problems) {
    if spec.containers.is_empty() {
        problems.required("containers", "a Pod has at least one");
    }
    let is_small_enough = problems.at_most("containers", spec.all_containers().count(), MOST_CONTAINERS)
        && problems.at_most("volumes", spec.volumes.len(), MOST_VOLUMES);
    if !is_small_enough {
        return;
    }
    if spec.isolation() == Isolation::MicroVM && spec.claim_names().len() > limits::VOLUMES {
        problems.forbidden("volumes", format_args!("a microVM can have at most {} claims", limits::VOLUMES));
    }
    let mut names = HashSet::new();
    problems.each("volumes", &spec.volumes, |volume, problems| {
        check_unique("name", &volume.name, &mut names, problems);
        check_volume(volume, spec, problems);
    });
    names.clear();
    for (field, containers) in [("initContainers", &spec.init_containers), ("containers", &spec.containers)] {
        problems.each(field, containers, |container, problems| {
            check_unique("name", &container.name, &mut names, problems);
            check_container(container, spec, problems);
            check_role(container, field == "initContainers", problems);
        });
    }
    for (field, label) in [("hostname", &spec.hostname), ("subdomain", &spec.subdomain)] {
        if let Some(label) = label {
            problems.name(field, label, name::dns_label);
        }
    }
    if spec.active_deadline_seconds == Some(0) {
        problems.invalid("activeDeadlineSeconds", 0, "must be at least 1");
    }
    problems.each("securityContext.sysctls", &spec.security_context.sysctls, |sysctl, problems| {
        if !SYSCTLS.contains(&sysctl.name.as_str()) {
            problems.not_supported("name", &sysctl.name, SYSCTLS);
        }
    });
    check_names(spec, problems);
    problems.labels("nodeSelector", &spec.node_selector);
    if let Some(affinity) = &spec.affinity {
        problems.within("affinity", |problems| check_affinity(affinity, problems));
    }
    problems.each("topologySpreadConstraints", &spec.topology_spread_constraints, |spread, problems| {
        problems.name("topologyKey", &spread.topology_key, name::qualified);
        if spread.max_skew == 0 {
            problems.invalid("maxSkew", 0, "must be at least 1");
        }
    });
}

fn check_unique(field: &str, label: &str, taken: &mut HashSet<String>, problems: &mut Problems) {
    problems.name(field, label, name::dns_label);
    if !taken.insert(label.into()) {
        problems.duplicate(field, label);
    }
}

/// These go into `/etc/hosts` and `/etc/resolv.conf`, and must stay words there.
fn check_names(spec: &PodSpec, problems: &mut Problems) {
    problems.each("hostAliases", &spec.host_aliases, |alias, problems| {
        problems.each("hostnames", &alias.hostnames, |host, problems| {
            problems.name("", host, name::dns_subdomain)
        });
    });
    problems.each("dnsConfig.searches", &spec.dns_config.searches, |domain, problems| {
        problems.name("", domain.trim_end_matches('.'), name::dns_subdomain);
    });
    problems.each("dnsConfig.options", &spec.dns_config.options, |option, problems| {
        problems.name("name", &option.name, name::dns_label);
        problems.name("value", option.value.as_deref().unwrap_or_default(), name::label_value);
    });
    if spec.dns_policy == DnsPolicy::None && spec.dns_config.nameservers.is_empty() {
        problems.required("dnsConfig.nameservers", "with `dnsPolicy: None` the Pod has no other");
    }
}

fn check_affinity(affinity: &Affinity, problems: &mut Problems) {
    let check_term = |term: &PodTerm, problems: &mut Problems| {
        problems.name("topologyKey", &term.topology_key, name::qualified);
        if let Some(selector) = &term.label_selector {
            problems.within("labelSelector", |problems| selector.validate(problems));
        }
        if let Some(selector) = term.namespace_selector.as_ref().filter(|selector| !selector.is_empty()) {
            problems.invalid(
                "namespaceSelector",
                selector,
                "must be empty, for all namespaces; or list them in `namespaces`",
            );
        }
    };
    for (field, terms) in
        [("podAffinity", &affinity.pod_affinity), ("podAntiAffinity", &affinity.pod_anti_affinity)]
    {
        problems.within(field, |problems| {
            problems.each("requiredDuringSchedulingIgnoredDuringExecution", &terms.required, check_term);
            problems.each(
                "preferredDuringSchedulingIgnoredDuringExecution",
                &terms.preferred,
                |wish, problems| {
                    problems
                        .within("podAffinityTerm", |problems| check_term(&wish.pod_affinity_term, problems));
                },
            );
        });
    }
}

fn check_role(container: &Container, is_init: bool, problems: &mut Problems) {
    if !is_init && container.is_sidecar() {
        problems.forbidden("restartPolicy", "only an init container has one, which makes it a sidecar");
    }
    let probes = [&container.startup_probe, &container.readiness_probe, &container.liveness_probe];
    let is_attended = container.lifecycle.is_some() || probes.into_iter().any(Option::is_some);
    if is_init && !container.is_sidecar() && is_attended {
        problems.forbidden("", "an init container has probes and hooks only with `restartPolicy: Always`");
    }
}

fn check_container(container: &Container, spec: &PodSpec, problems: &mut Problems) {
    if container.image.is_empty() {
        problems.required("image", "name an OCI image, such as nginx:1.27");
    }
    if container.image == HOST_IMAGE && spec.isolation() == Isolation::MicroVM {
        problems.invalid("image", HOST_IMAGE, "a microVM cannot see its host's files; name an OCI image");
    }
    problems.each("ports", &container.ports, |port, problems| {
        check_port("containerPort", &IntOrText::Int(port.container_port.into()), container, problems);
    });
    problems.each("env", &container.env, |variable, problems| {
        if variable.name.is_empty() || variable.name.contains(['=', '\0']) {
            problems.invalid("name", &variable.name, "must not be empty, or have `=` in it");
        }
        if let Some(source) = &variable.value_from {
            if !variable.value.is_empty() {
                problems.forbidden("valueFrom", "a variable has either this or `value`");
            }
            problems.within("valueFrom", |problems| check_value_source(source, spec, problems));
        }
    });
    problems.each("envFrom", &container.env_from, |from, problems| {
        check_one_of(
            &[from.config_map_ref.is_some(), from.secret_ref.is_some()],
            "configMapRef and secretRef",
            problems,
        );
        for source in from.config_map_ref.iter().chain(&from.secret_ref) {
            problems.name("name", &source.name, name::dns_subdomain);
        }
    });
    problems.within("resources", |problems| check_resources(container, problems));
    check_mounts(container, spec, problems);
    let probes = [
        ("startupProbe", &container.startup_probe),
        ("readinessProbe", &container.readiness_probe),
        ("livenessProbe", &container.liveness_probe),
    ];
    for (field, probe) in probes {
        if let Some(probe) = probe {
            problems.within(field, |problems| check_probe(probe, container, problems));
        }
    }
    if let Some(lifecycle) = &container.lifecycle {
        for (field, hook) in
            [("lifecycle.postStart", &lifecycle.post_start), ("lifecycle.preStop", &lifecycle.pre_stop)]
        {
            if let Some(hook) = hook {
                problems.within(field, |problems| check_hook(hook, container, problems));
            }
        }
    }
    let added = &container.security_context.capabilities.add;
    problems.each("securityContext.capabilities.add", added, |capability, problems| {
        let supported = CAPABILITIES.into_iter().chain([IPC_LOCK]);
        if supported.clone().all(|name| name != capability_name(capability)) {
            problems.not_supported("", capability, supported);
        }
    });
}

fn check_resources(container: &Container, problems: &mut Problems) {
    let resources = &container.resources;
    for (resource, request) in resources.requests.named() {
        if let Some((request, limit)) = request.zip(resources.limits.get(resource))
            && request.millis() > limit.millis()
        {
            problems.invalid(
                format_args!("requests.{resource}"),
                request,
                format_args!("must be at most its limit of {limit}"),
            );
        }
    }
    if let Some(limit) = resources.limits.get("memory").filter(|limit| limit.bytes() < LEAST_MEMORY) {
        problems.invalid(
            "limits.memory",
            limit,
            "must be at least 4Mi (a bare number counts bytes, and `m` thousandths of a byte)",
        );
    }
}

fn check_mounts(container: &Container, spec: &PodSpec, problems: &mut Problems) {
    if !problems.at_most("volumeMounts", container.volume_mounts.len(), MOST_MOUNTS) {
        return;
    }
    let mut paths = HashSet::new();
    problems.each("volumeMounts", &container.volume_mounts, |mount, problems| {
        if spec.volumes.iter().all(|volume| volume.name != mount.name) {
            problems.invalid("name", &mount.name, "the Pod has no volume of this name");
        }
        check_mount_path("mountPath", &mount.mount_path, problems);
        if !paths.insert(mount.mount_path.trim_matches('/').to_owned()) {
            problems.duplicate("mountPath", &mount.mount_path);
        }
        check_relative("subPath", &mount.sub_path, problems);
        check_relative("subPathExpr", &mount.sub_path_expr, problems);
    });
    check_mount_path("terminationMessagePath", &container.termination_message_path, problems);
}

fn check_mount_path(field: &str, path: &str, problems: &mut Problems) {
    let steps = Vec::from_iter(path.split('/').filter(|step| !step.is_empty() && *step != "."));
    match steps[..] {
        _ if steps.contains(&"..") => problems.invalid(field, path, "must not have `..` in it"),
        [] | ["dev"] | ["dev", ".hearth", ..] | ["proc" | "sys", ..] => {
            problems.invalid(field, path, "cannot be covered")
        }
        _ => {}
    }
}

fn check_relative(field: &str, path: &str, problems: &mut Problems) {
    if path.starts_with('/') || path.split('/').any(|step| step == "..") {
        problems.invalid(field, path, "must be a relative path with no `..` in it");
    }
}

fn check_one_of(are_set: &[bool], names: &str, problems: &mut Problems) {
    if are_set.iter().filter(|is_set| **is_set).count() != 1 {
        problems.required("", format_args!("set exactly one of {names}"));
    }
}

fn check_port(field: &str, port: &IntOrText, container: &Container, problems: &mut Problems) {
    if container.port_number(port, Protocol::Tcp).is_none_or(|number| number == 0) {
        problems.invalid(field, port, "must be from 1 to 65535, or the name of one of the container's ports");
    }
}

fn check_probe(probe: &Probe, container: &Container, problems: &mut Problems) {
    let are_set =
        [probe.exec.is_some(), probe.http_get.is_some(), probe.tcp_socket.is_some(), probe.grpc.is_some()];
    check_one_of(&are_set, "exec, httpGet, tcpSocket and grpc", problems);
    if let Some(http) = &probe.http_get {
        check_http(http, problems);
    }
    if let Some(grpc) = &probe.grpc {
        check_port("grpc.port", &IntOrText::Int(grpc.port.into()), container, problems);
    }
}

fn check_hook(hook: &Hook, container: &Container, problems: &mut Problems) {
    check_one_of(
        &[hook.exec.is_some(), hook.http_get.is_some(), hook.sleep.is_some()],
        "exec, httpGet and sleep",
        problems,
    );
    if let Some(http) = &hook.http_get {
        check_http(http, problems);
        check_port("httpGet.port", &http.port, container, problems);
    }
}

fn check_http(http: &HttpAction, problems: &mut Problems) {
    problems.each("httpGet.httpHeaders", &http.http_headers, |header, problems| {
        if http::HeaderName::try_from(&header.name).is_err() {
            problems.invalid("name", &header.name, "must be the name of a header");
        }
    });
}

fn check_value_source(source: &ValueSource, spec: &PodSpec, problems: &mut Problems) {
    let are_set = [
        source.field_ref.is_some(),
        source.resource_field_ref.is_some(),
        source.config_map_key_ref.is_some(),
        source.secret_key_ref.is_some(),
    ];
    check_one_of(&are_set, "fieldRef, resourceFieldRef, configMapKeyRef and secretKeyRef", problems);
    check_downward(
        source.field_ref.as_ref(),
        source.resource_field_ref.as_ref(),
        &FIELDS_OF_VARIABLES,
        spec,
        problems,
    );
    for key in source.config_map_key_ref.iter().chain(&source.secret_key_ref) {
        problems.name("name", &key.name, name::dns_subdomain);
    }
}

fn check_downward(
    field: Option<&FieldRef>,
    resource: Option<&ResourceRef>,
    fields: &[&str],
    spec: &PodSpec,
    problems: &mut Problems,
) {
    if let Some(field) =
        field.filter(|field| field.entry().is_none() && !fields.contains(&field.field_path.as_str()))
    {
        problems.not_supported("fieldRef.fieldPath", &field.field_path, fields);
    }
    let Some(reference) = resource else { return };
    let named = reference.resource.split_once('.');
    if !matches!(named, Some(("limits" | "requests", "cpu" | "memory" | "ephemeral-storage"))) {
        let rule = "must be `limits.` or `requests.`, and then cpu, memory or ephemeral-storage";
        problems.invalid("resourceFieldRef.resource", &reference.resource, rule);
    }
    if let Some(container) = &reference.container_name
        && spec.all_containers().all(|known| known.name != *container)
    {
        problems.invalid(
            "resourceFieldRef.containerName",
            container,
            "the Pod has no container of this name",
        );
    }
}

fn check_volume(volume: &PodVolume, spec: &PodSpec, problems: &mut Problems) {
    let are_set = [
        volume.empty_dir.is_some(),
        volume.persistent_volume_claim.is_some(),
        volume.config_map.is_some(),
        volume.secret.is_some(),
        volume.downward_api.is_some(),
        volume.projected.is_some(),
    ];
    check_one_of(
        &are_set,
        "emptyDir, persistentVolumeClaim, configMap, secret, downwardAPI and projected",
        problems,
    );
    if let Some(claim) = &volume.persistent_volume_claim {
        problems.name("persistentVolumeClaim.claimName", &claim.claim_name, name::dns_subdomain);
    }
    let Some(projected) = volume.projection() else { return };
    check_mode("defaultMode", projected.default_mode, problems);
    for source in &projected.sources {
        check_projection(source, spec, problems);
    }
}

fn check_projection(source: &Projection, spec: &PodSpec, problems: &mut Problems) {
    for keys in source.config_map.iter().chain(&source.secret) {
        problems.name("name", &keys.name, name::dns_subdomain);
        problems.each("items", &keys.items, |item, problems| check_file(&item.path, item.mode, problems));
    }
    if let Some(downward) = &source.downward_api {
        problems.each("items", &downward.items, |item, problems| {
            check_file(&item.path, item.mode, problems);
            check_one_of(
                &[item.field_ref.is_some(), item.resource_field_ref.is_some()],
                "fieldRef and resourceFieldRef",
                problems,
            );
            check_downward(
                item.field_ref.as_ref(),
                item.resource_field_ref.as_ref(),
                &FIELDS_OF_FILES,
                spec,
                problems,
            );
        });
    }
    if let Some(token) = &source.service_account_token {
        check_file(&token.path, None, problems);
        if token.expiration_seconds < LEAST_TOKEN_SECONDS {
            problems.invalid("expirationSeconds", token.expiration_seconds, "must be at least 600");
        }
    }
}

fn check_file(path: &str, mode: Option<u32>, problems: &mut Problems) {
    check_relative("path", path, problems);
    if path.is_empty() || path.starts_with("..") {
        problems.invalid("path", path, "must name a file, and not start with `..`");
    }
    check_mode("mode", mode, problems);
}

fn check_mode(field: &str, mode: Option<u32>, problems: &mut Problems) {
    if let Some(mode) = mode.filter(|mode| *mode > 0o777) {
        problems.invalid(field, mode, "must be from 0 to 0777; without the leading 0, a number is decimal");
    }
}
