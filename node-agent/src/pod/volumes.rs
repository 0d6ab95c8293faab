//! Makes the Volumes of a Pod's claims, and works out what each of its containers mounts.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, bail, ensure};
use hearth_guest::container::{Bind, Source};
use hearth_types::kubernetes::claim::volume_name;
use hearth_types::kubernetes::container::{Container, VolumeMount};
use hearth_types::kubernetes::pod_volume::PodVolume;
use hearth_types::{Placement, Volume};
use kube::ResourceExt;

use super::context::Context;
use super::runtime::{self, OnDisk};
use super::{names, shared};
use crate::disk::Opened;
use crate::uid::Uid;
use crate::variables::Scope;
use crate::volume;

/// Makes those that are new. Gives each claim's Volume, and the size of that.
pub async fn provide(context: &Context, placement: &Placement) -> Result<BTreeMap<String, (Uid, u64)>> {
    let node = &context.node;
    let mut claims = BTreeMap::new();
    for claim in context.spec.claim_names() {
        let name = volume_name(claim);
        let found = node.client.api::<Volume>(&context.namespace).get_opt(&name).await?;
        let found =
            found.filter(|found| found.uid().is_some_and(|uid| placement.spec.volumes.contains(&uid)));
        let found = found.with_context(|| format!("the Volume {name} was deleted; create the Pod again"))?;
        let uid = found.uid().as_deref().and_then(Uid::parse).context("its Volume has no UID")?;
        let size = found.spec.size.bytes();
        let was_made = found.status.as_ref().is_some_and(|status| status.used.is_some());
        ensure!(
            !was_made || node.volumes.path(&uid, context.spec.isolation()).exists(),
            "the data of the Volume {name} is not in {} on its host; put that folder back, or {}",
            node.volumes.folder(&uid).display(),
            hearth_types::volume::ways_out(&name)
        );
        runtime::of(&context.spec).provide_volume(context, &uid, size, !was_made).await?;
        if !was_made {
            volume::report_use(&node.client, &found, 0).await?;
        }
        claims.insert(claim.clone(), (uid, size));
    }
    Ok(claims)
}

/// What one container mounts.
#[derive(Default)]
pub struct Mounts {
    pub binds: Vec<Bind>,
    /// The paths of those on which `fsGroup` has a bearing.
    pub writable: Vec<String>,
    /// They must stay open until the container has its own hold on them.
    _open: Vec<Opened>,
}

fn volume_of<'a>(context: &'a Context, mount: &VolumeMount) -> Option<&'a PodVolume> {
    context.spec.volumes.iter().find(|volume| volume.name == mount.name)
}

/// The names of the `emptyDir` volumes on disk that a container mounts.
pub fn empty_dirs(context: &Context, container: &Container) -> Vec<String> {
    let volumes = container.volume_mounts.iter().filter_map(|mount| volume_of(context, mount));
    let on_disk =
        volumes.filter(|volume| volume.empty_dir.as_ref().is_some_and(|empty| empty.medium.is_none()));
    on_disk.map(|volume| volume.name.clone()).collect()
}

pub async fn mounts(context: &Context, container: &Container, scope: &mut Scope) -> Result<Mounts> {
    let runtime = runtime::of(&context.spec);
    let in_memory = |name: String, path: &str, is_read_only: bool| Bind {
        source: Source::Folder(runtime.shared_folder(context)),
        name,
        is_mapped: false,
        sub_path: String::new(),
        path: format!("/{}", path.trim_start_matches('/')),
        is_read_only,
    };
    let mut mounts = Mounts::default();
    for mount in &container.volume_mounts {
        let volume = volume_of(context, mount).context("it mounts a volume that its Pod does not have")?;
        let mut bind = in_memory(
            shared::volume(&volume.name),
            &mount.mount_path,
            mount.read_only || volume.projection().is_some(),
        );
        bind.is_read_only |= volume.persistent_volume_claim.as_ref().is_some_and(|claim| claim.read_only);
        bind.sub_path = if mount.sub_path_expr.is_empty() {
            mount.sub_path.clone()
        } else {
            scope.expand(&mount.sub_path_expr)
        };
        if bind.sub_path.starts_with('/') || bind.sub_path.split('/').any(|step| step == "..") {
            bail!("the subPath {:?} must be a relative path with no `..` in it", bind.sub_path);
        }
        if let Some(volume) = on_disk(context, volume)? {
            let found = runtime.open_volume(context, volume).await?;
            bind.source = found.source;
            bind.name = found.name;
            bind.is_mapped = true;
            mounts._open.extend(found.opened);
        }
        if !bind.is_read_only {
            mounts.writable.push(bind.path.clone());
        }
        mounts.binds.push(bind);
    }

    let has_read_only_root = container.security_context.read_only_root_filesystem;
    let mut defaults = Vec::from(
        names::FILES.map(|name| in_memory(name.into(), &format!("/etc/{name}"), has_read_only_root)),
    );
    defaults.push(in_memory(shared::SHARED_MEMORY.into(), "/dev/shm", false));
    defaults.push(in_memory(shared::message_file(container), &container.termination_message_path, false));
    defaults.retain(|default| mounts.binds.iter().all(|own| own.path.trim_end_matches('/') != default.path));
    mounts.binds.extend(defaults);
    Ok(mounts)
}

/// `None` for one that is in memory.
fn on_disk<'a>(context: &'a Context, volume: &'a PodVolume) -> Result<Option<OnDisk<'a>>> {
    if let Some(claim) = &volume.persistent_volume_claim {
        let (volume, bytes) =
            context.home()?.claims.get(&claim.claim_name).context("its Volume has not been made")?;
        return Ok(Some(OnDisk::Claim { volume, bytes: *bytes }));
    }
    let empty = volume.empty_dir.as_ref().filter(|empty| empty.medium.is_none());
    Ok(empty.map(|empty| OnDisk::EmptyDir {
        name: &volume.name,
        bytes: shared::disk_bytes(empty.size_limit.as_ref()),
    }))
}
