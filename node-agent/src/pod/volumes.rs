//! Makes the Volumes of a Pod's claims, and works out what each of its containers mounts.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context as _, Result, bail, ensure};
use hearth_guest::container::{Bind, Source, VOLUME_FILES};
use hearth_types::kubernetes::claim::volume_name;
use hearth_types::kubernetes::container::{Container, VolumeMount};
use hearth_types::kubernetes::pod_volume::PodVolume;
use hearth_types::machine::Isolation;
use hearth_types::{Placement, Quantity, Volume};
use kube::ResourceExt;

use super::context::Context;
use super::{names, sandbox};
use crate::disk::{Opened, Storage};
use crate::uid::Uid;
use crate::variables::Scope;
use crate::volume;

/// The most that a container or an `emptyDir` can write, if it names no limit. Nothing is reserved for it.
const DEFAULT_DISK_BYTES: u64 = 16 << 30;
const LEAST_DISK_BYTES: u64 = 1 << 20;
/// In the Pod's folder, beside each filesystem: its top has been opened to all users.
const OPENED: &str = "opened";

pub fn disk_bytes(limit: Option<&Quantity>) -> u64 {
    limit
        .map(Quantity::bytes)
        .filter(|bytes| *bytes > 0)
        .map_or(DEFAULT_DISK_BYTES, |bytes| bytes.max(LEAST_DISK_BYTES))
}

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
        if !node.volumes.path(&uid, Isolation::Container).exists() {
            let folder = node.volumes.folder(&uid);
            ensure!(
                !was_made,
                "the data of the Volume {name} is not in {} on its host; put that folder back, or delete the claim to start empty",
                folder.display()
            );
            node.volumes.make(&uid, Isolation::Container, size, node.disks.has_limits).await?;
        }
        if !was_made {
            open_to_all(&node.disks.open_for_use(&node.volumes.storage(&uid), size).await?)?;
            volume::report_use(&node.client, &found, 0).await?;
        }
        claims.insert(claim.clone(), (uid, size));
    }
    Ok(claims)
}

/// As with Kubernetes, any user can write to a new volume.
fn open_to_all(volume: &Opened) -> Result<()> {
    Ok(fs::set_permissions(volume.files(), Permissions::from_mode(0o777))?)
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

/// The file that a container can leave its last words in.
pub fn message_file(context: &Context, container: &Container) -> PathBuf {
    sandbox::path(&context.folder()).join(format!("message-{}", container.name))
}

pub async fn mounts(context: &Context, container: &Container, scope: &mut Scope) -> Result<Mounts> {
    let shared = sandbox::path(&context.folder());
    let in_memory = |name: String, path: &str, is_read_only: bool| Bind {
        source: Source::Folder(shared.clone()),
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
            sandbox::volume(&volume.name),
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
        if let Some(opened) = open_on_disk(context, volume).await? {
            bind.source = opened.source();
            bind.name = VOLUME_FILES.into();
            bind.is_mapped = true;
            mounts._open.push(opened);
        }
        if !bind.is_read_only {
            mounts.writable.push(bind.path.clone());
        }
        mounts.binds.push(bind);
    }

    let message = message_file(context, container);
    File::create(&message)?;
    sandbox::hand_over(&message, context.home()?.ids.as_ref(), 0, 0o666)?;
    let has_read_only_root = container.security_context.read_only_root_filesystem;
    let mut defaults = Vec::from(
        names::FILES.map(|name| in_memory(name.into(), &format!("/etc/{name}"), has_read_only_root)),
    );
    defaults.push(in_memory(sandbox::SHARED_MEMORY.into(), "/dev/shm", false));
    defaults.push(in_memory(
        format!("message-{}", container.name),
        &container.termination_message_path,
        false,
    ));
    defaults.retain(|default| mounts.binds.iter().all(|own| own.path.trim_end_matches('/') != default.path));
    mounts.binds.extend(defaults);
    Ok(mounts)
}

/// `None` for one that is in memory.
async fn open_on_disk(context: &Context, volume: &PodVolume) -> Result<Option<Opened>> {
    let node = &context.node;
    if let Some(claim) = &volume.persistent_volume_claim {
        let (uid, size) =
            context.home()?.claims.get(&claim.claim_name).context("its Volume has not been made")?;
        return Ok(Some(
            node.disks
                .open_for_use(&node.volumes.storage(uid), *size)
                .await
                .context("cannot open its Volume")?,
        ));
    }
    let Some(empty) = volume.empty_dir.as_ref().filter(|empty| empty.medium.is_none()) else {
        return Ok(None);
    };
    let storage: Storage = context.folder().empty_dir(&volume.name);
    // Containers that start side by side must not each make it.
    let _turn = context.making.lock().await;
    crate::files::private_folder(&storage.home)?;
    let size = disk_bytes(empty.size_limit.as_ref());
    let opened = node.disks.open_for_use(&storage, size).await.context("cannot open its emptyDir")?;
    if !storage.home.join(OPENED).exists() {
        crate::files::open_folder(&opened.files())?;
        open_to_all(&opened)?;
        File::create(storage.home.join(OPENED))?;
    }
    Ok(Some(opened))
}
