//! Gathers what one run of a container needs.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use hearth_client::inputs::Kind;
use hearth_guest::container::{Bind, Sharing};
use hearth_guest::protocol::{Bootstrap, FsGroup, InPod, Main, Restart};
use hearth_types::MachineSpec;
use hearth_types::image::ImageRef;
use hearth_types::kubernetes::container::{Container, GUEST_TOOL};
use hearth_types::kubernetes::pod::{ChangePolicy, HELD, USER};
use kube::ResourceExt;
use tokio_util::task::AbortOnDropHandle;

use super::context::Context;
use super::{names, sources};
use crate::cgroup::Limits;
use crate::image::{Image, Login, for_machine};
use crate::ledger::Record;
use crate::variables::Scope;

pub const PULL_FAILED: &str = "ImagePullBackOff";

/// It may be cancelled. Each of the Pod's pull secrets is tried in turn, and one that does not exist is passed over.
pub async fn image(context: &Arc<Context>, container: &Container) -> Result<Image> {
    if let Some(built) = container.built_image() {
        return built_image(context, built).await;
    }
    let mut logins = Vec::new();
    for secret in &context.spec.image_pull_secrets {
        let data = sources::fetch(context, &(Kind::Secret, secret.name.clone())).await?;
        logins.extend(data.and_then(|mut data| data.remove(".dockerconfigjson")).map(Some));
    }
    logins.push(None);
    let pod = context.clone();
    let name = container.image.clone();
    let policy = container.image_pull_policy;
    let pull = async move {
        let mut first_error = None;
        for config in &logins {
            let login = config.as_deref().map(|config| Login { namespace: &pod.namespace, config });
            match pod.node.images.ensure_for_pod(&name, login, policy).await {
                Ok(image) => return Ok(image),
                Err(error) => drop(first_error.get_or_insert(error)),
            }
        }
        bail!("{}", first_error.map(|error| error.outcome(&name).message).unwrap_or_default())
    };
    AbortOnDropHandle::new(context.node.outside.spawn(pull)).await?
}

async fn built_image(context: &Arc<Context>, built: ImageRef) -> Result<Image> {
    ensure!(built.digest.is_some(), "its image must name a build of the Image {} by its digest", built.name);
    let pod = context.clone();
    let spec = MachineSpec { isolation: Some(context.spec.isolation()), ..Default::default() };
    let fetch = async move { for_machine::from_blobs(pod.node.clone(), &pod.namespace, &spec, built).await };
    let image = AbortOnDropHandle::new(context.node.outside.spawn(fetch)).await?;
    image.map_err(|outcome| anyhow!(outcome.message))
}

/// As an image's configuration would write it.
pub fn user(context: &Context, container: &Container, image: &Image) -> Result<String> {
    let own = &container.security_context;
    let of_pod = &context.spec.security_context;
    let by_name = context.pod().annotations().get(USER).unwrap_or(&image.user).clone();
    let mut user = own.run_as_user.or(of_pod.run_as_user).map_or(by_name, |id| id.to_string());
    let name = user.split(':').next().unwrap_or_default().to_owned();
    if own.run_as_non_root.or(of_pod.run_as_non_root) == Some(true)
        && ["", "0", "root"].contains(&name.as_str())
    {
        bail!("container has runAsNonRoot and image will run as root");
    }
    if let Some(group) = own.run_as_group.or(of_pod.run_as_group) {
        user = format!("{name}:{group}");
    }
    Ok(user)
}

fn work_folder(container: &Container, image: &Image) -> String {
    format!("/{}", container.working_dir.as_ref().unwrap_or(&image.working_dir).trim_start_matches('/'))
}

pub fn limits(container: &Container) -> Limits {
    let resources = &container.resources;
    Limits {
        cpu_millis: resources.requests.get("cpu").map_or(0, |cpu| cpu.millis()),
        most_cpu_millis: resources.limits.get("cpu").map(|cpu| cpu.millis()),
        memory_bytes: resources.limits.get("memory").map(|memory| memory.bytes()),
    }
}

pub fn sharing(container: &Container, image: &Image, binds: Vec<Bind>) -> Sharing {
    Sharing {
        ipc: None,
        processes: None,
        binds,
        work_folder: work_folder(container, image),
        image_volumes: image.volumes.clone(),
        has_read_only_root: container.security_context.read_only_root_filesystem,
        may_lock_memory: container.security_context.capabilities.may_lock_memory(),
    }
}

/// `writable` are the paths on which `fsGroup` has a bearing. The daemon runs the command once. Probes, hooks and restarts are the agent's.
pub fn bootstrap(
    context: &Context,
    container: &Container,
    record: &Record,
    mut scope: Scope,
    writable: Vec<String>,
    first_log_segment: u64,
) -> Result<Bootstrap> {
    let image = record.image()?;
    let mut command = match (scope.expand_all(&container.command), scope.expand_all(&container.args)) {
        (command, args) if !command.is_empty() => [command, args].concat(),
        (_, args) if !args.is_empty() => [image.entrypoint.clone(), args].concat(),
        _ => [image.entrypoint.clone(), image.cmd.clone()].concat(),
    };
    let is_held = context.pod().annotations().contains_key(HELD);
    if is_held && context.spec.containers.iter().any(|main| main.name == container.name) {
        command.splice(..0, GUEST_TOOL.into_iter().chain(["hold"]).map(String::from));
    }
    let own = &container.security_context;
    let of_pod = &context.spec.security_context;
    let in_pod = InPod {
        groups: of_pod.supplemental_groups.iter().copied().chain(of_pod.fs_group).collect(),
        dropped_capabilities: own.capabilities.dropped(),
        may_gain_privileges: own.allow_privilege_escalation != Some(false),
        may_be_root: own.run_as_non_root.or(of_pod.run_as_non_root) != Some(true),
        has_stdin: container.stdin,
        has_terminal: container.tty,
        first_log_segment,
        fs_group: of_pod.fs_group.map(|id| FsGroup {
            id,
            volumes: writable,
            checks_only_top: of_pod.fs_group_change_policy == ChangePolicy::OnRootMismatch
                || record.restarts > 0,
        }),
    };
    let mut image_env = image.env.clone();
    if container.tty {
        image_env.insert(0, "TERM=xterm".into());
    }
    let stop_signal = container.lifecycle.as_ref().and_then(|lifecycle| lifecycle.stop_signal.clone());
    let hostname = names::hostname(&context.pod());
    Ok(Bootstrap {
        token: record.token.clone(),
        address: context.home()?.slot.address,
        resolv_conf: String::new(),
        authority: None,
        keeps_usage: false,
        env: scope.into_environment(&hostname, &image_env),
        hostname,
        files: Vec::new(),
        volumes: Vec::new(),
        main: Main {
            command,
            is_sandbox: false,
            cwd: work_folder(container, image),
            folders: Vec::new(),
            user: user(context, container, image)?,
            restart: Restart::Never,
            restarts: record.restarts,
            stop_signal: stop_signal.unwrap_or_else(|| image.stop_signal.clone()),
            grace_ms: record.grace_seconds * 1000,
            served_port: None,
            readiness: None,
            liveness: None,
            pod: Some(in_pod),
        },
        vm: None,
    })
}
