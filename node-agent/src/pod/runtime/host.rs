//! Runs a Pod's containers on the host. They share a network namespace, an IPC namespace, and a folder in memory.
//!
//! The namespaces are mounted in that folder, so they outlast any container and the agent, and one unmount lets go of it all.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use async_trait::async_trait;
use hearth_guest::container::{IdMap, PAUSE, Processes, Sharing, VOLUME_FILES};
use hearth_guest::pod_folder::{self, Layout, Projection};
use hearth_types::kubernetes::container::Container;
use hearth_types::machine::Isolation;
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, mount_bind, unmount};
use rustix::thread::{CapabilitySet, capabilities};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

use super::{Found, Images, OnDisk, Runtime};
use crate::cgroup::{Cgroup, Limits};
use crate::disk::Opened;
use crate::folder::Folder;
use crate::ledger::Record;
use crate::pod::context::{Context, Stage};
use crate::pod::{launch, names, shared};
use crate::runtime::container::{Launch, Users, identity};
use crate::uid::Uid;
use crate::{files, threads};

const NETWORK: &str = "net";
const IPC: &str = "ipc";
/// It is written last.
const COMPLETE: &str = "complete";
/// In the Pod's folder, beside each filesystem: its top has been opened to all users.
const OPENED: &str = "opened";

pub struct OnHost;

fn shared_folder(pod: &Folder) -> PathBuf {
    pod.0.join("shared")
}

/// For the first process of a Pod whose containers share theirs.
fn pause_cgroup(context: &Context) -> Cgroup {
    context.node.cgroups.of(&context.uid.to_string(), &context.folder())
}

fn can_lift_limits() -> bool {
    let is_capable =
        capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_RESOURCE));
    is_capable && !crate::rootless::is_rootless()
}

#[async_trait]
impl Runtime for OnHost {
    async fn is_up(&self, context: &Context, _: &Record) -> Result<bool> {
        Ok(self.shared_folder(context).join(COMPLETE).exists())
    }

    async fn provide_volume(&self, context: &Context, volume: &Uid, bytes: u64, is_new: bool) -> Result<()> {
        let node = &context.node;
        if !node.volumes.path(volume, Isolation::Container).exists() {
            node.volumes.make(volume, Isolation::Container, bytes, node.disks.has_limits).await?;
        }
        if is_new {
            open_to_all(&node.disks.open_for_use(&node.volumes.storage(volume), bytes).await?)?;
        }
        Ok(())
    }

    /// Each container pulls its own when its turn comes.
    async fn fetch_images(&self, _: &Arc<Context>) -> Result<Images> {
        Ok(Images::new())
    }

    /// It gets every ID that its spec and its Volumes name.
    async fn reserve(&self, context: &Context, record: &mut Record, _: &Images) -> Result<()> {
        record.cgroup = context.spec.share_process_namespace.then(|| pause_cgroup(context));
        let containers = &context.node.containers;
        let is_shifted = match &containers.users {
            Users::Own { is_shifted } => *is_shifted,
            Users::Agents => {
                record.ids = None;
                return Ok(());
            }
            Users::Unavailable(why) => {
                bail!("its host has no user namespaces ({why}); see `hearth doctor` there")
            }
        };
        let range = containers.ranges.reserve(&context.uid, &context.namespace, is_shifted)?;
        let mut ids = IdMap { range, is_shifted, ..Default::default() };
        let security = &context.spec.security_context;
        ids.add([security.run_as_user, security.run_as_group, security.fs_group].into_iter().flatten());
        ids.add(security.supplemental_groups.iter().copied());
        for own in context.spec.all_containers().map(|each| &each.security_context) {
            ids.add(own.run_as_user.into_iter().chain(own.run_as_group));
        }
        for volume in &record.volumes {
            ids.add(context.node.volumes.high_ids(volume).await?);
        }
        record.ids = Some(ids);
        Ok(())
    }

    async fn create(&self, context: &Context, record: &Record) -> Result<()> {
        if let Some(cgroup) = &record.cgroup {
            files::private_folder(&context.folder().run())?;
            cgroup.create(Limits { cpu_millis: 0, most_cpu_millis: None, memory_bytes: None })?;
        }
        Ok(())
    }

    async fn complete(&self, context: &Context, record: &Record) -> Result<()> {
        if self.is_up(context, record).await? {
            return Ok(());
        }
        let slot = record.slot()?;
        let network = context.node.network.namespaces.take().await?;
        let folder = self.shared_folder(context);
        let layout = shared::layout(context, slot.address);
        let creating = async {
            create_shared(folder.clone(), layout, record.ids.clone(), network.path()).await?;
            context.observe(|observed| observed.stage = Stage::Made);
            anyhow::Ok(())
        };
        let (created, connected) = tokio::join!(
            creating,
            context.node.network.connect(&context.uid, slot, &record.policy, &network)
        );
        created?;
        connected.context("cannot connect it to the network")?;
        Ok(fs::write(folder.join(COMPLETE), "")?)
    }

    async fn until_lost(&self, _: &Context, _: &Record) -> Result<String> {
        std::future::pending().await
    }

    fn shared_folder(&self, context: &Context) -> PathBuf {
        shared_folder(&context.folder())
    }

    async fn project(&self, context: &Context, name: &str, projection: &Projection) -> Result<()> {
        context.until_sandbox_is(Stage::Made).await;
        Ok(projection.write(&self.shared_folder(context).join(name), context.home()?.ids.as_ref())?)
    }

    async fn read_shared(&self, context: &Context, name: &str, most: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        File::open(self.shared_folder(context).join(name))?.take(most as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    async fn open_volume(&self, context: &Context, volume: OnDisk<'_>) -> Result<Found> {
        let node = &context.node;
        let opened = match volume {
            OnDisk::Claim { volume, bytes } => node
                .disks
                .open_for_use(&node.volumes.storage(volume), bytes)
                .await
                .context("cannot open its Volume")?,
            OnDisk::EmptyDir { name, bytes } => open_empty_dir(context, name, bytes).await?,
        };
        Ok(Found { source: opened.source(), name: VOLUME_FILES.into(), opened: Some(opened) })
    }

    /// It has the Pod's IDs, and any that only its image has.
    async fn reserve_container(&self, context: &Context, uid: &Uid, record: &mut Record) -> Result<()> {
        let node = &context.node;
        let home = context.home()?;
        record.token = crate::random::token()?;
        record.cgroup = Some(node.cgroups.of(&uid.to_string(), &node.ledger.folder(uid)));
        record.volumes = home.claims.values().map(|(volume, _)| volume.clone()).collect();
        node.volumes.pauses.until_over(&record.volumes).await;
        let mut ids = home.ids.clone();
        if let Some(ids) = &mut ids {
            let image = record.image()?;
            ids.add(image.user.split(':').filter_map(|part| part.parse().ok()));
            ids.add(node.images.high_ids(image).await?);
            for volume in &record.volumes {
                node.volumes.note_high_ids(volume, &ids.extra).await?;
            }
        }
        record.ids = ids;
        Ok(())
    }

    async fn launch(
        &self,
        context: &Context,
        container: &Container,
        uid: &Uid,
        record: &Record,
        mut sharing: Sharing,
    ) -> Result<()> {
        let node = &context.node;
        if sharing.may_lock_memory && !can_lift_limits() {
            sharing.may_lock_memory = false;
            let message = format!(
                "IPC_LOCK lets {} lock no more memory than Hearth may, since Hearth lacks SYS_RESOURCE on this host",
                container.name
            );
            node.events.warning(context.about(), "LockedMemoryLimited", message);
        }
        if context.spec.share_process_namespace {
            let cgroup = pause_cgroup(context);
            let head = if let Cgroup::Absent(head) = &cgroup {
                head.clone()
            } else {
                context.folder().run().join(PAUSE)
            };
            sharing.processes = Some(Processes { head, cgroup_join_files: cgroup.join_files() });
        }
        let folder = node.ledger.folder(uid);
        let image = record.image()?;
        let size = shared::disk_bytes(container.resources.limits.get("ephemeral-storage"));
        let disk = node.disks.open_for_use(&folder.storage(), size).await.context("cannot make its disk")?;
        identity::shift_files(node, folder.storage(), record, image).await?;
        context.until_sandbox_is(Stage::Made).await;
        let shared = self.shared_folder(context);
        pod_folder::clear_message(
            &shared.join(shared::message_file(container)),
            context.home()?.ids.as_ref(),
        )?;
        let launch = Launch {
            uid,
            size: None,
            hostname: &names::hostname(&context.pod()),
            folder: &folder,
            image,
            cgroup: record.cgroup.as_ref().context("it has no cgroup")?,
            limits: launch::limits(container),
            ids: record.ids.as_ref(),
            network: shared.join(NETWORK),
            disk: disk.source(),
            volumes: Vec::new(),
            memory_folders: Vec::new(),
            memory_files: Vec::new(),
            sharing: Some(Sharing { ipc: Some(shared.join(IPC)), ..sharing }),
        };
        node.containers.launch(&launch).await?;
        node.disks.restock(size);
        Ok(())
    }
}

async fn create_shared(folder: PathBuf, layout: Layout, ids: Option<IdMap>, network: PathBuf) -> Result<()> {
    threads::on_own_thread(move || {
        layout.create(&folder, ids.as_ref())?;
        // SAFETY: the table of descriptors stays shared, and only unsharing that can break other threads.
        unsafe { unshare_unsafe(UnshareFlags::NEWIPC) }.context("cannot make an IPC namespace")?;
        for (namespace, name) in [(Path::new("/proc/thread-self/ns/ipc"), IPC), (&network, NETWORK)] {
            File::create(folder.join(name))?;
            mount_bind(namespace, folder.join(name)).context("cannot keep its namespaces")?;
        }
        move_into_link_name_space(File::open(&network)?.as_fd(), Some(LinkNameSpaceType::Network))?;
        Ok(layout.set_sysctls()?)
    })
    .await
}

/// Safe to repeat.
pub async fn remove_shared(pod: &Folder) -> Result<()> {
    let folder = shared_folder(pod);
    threads::blocking(move || match unmount(&folder, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
        Ok(()) | Err(Errno::INVAL | Errno::NOENT) => Ok(()),
        Err(error) => Err(error).context("cannot unmount its folder in memory"),
    })
    .await
}

async fn open_empty_dir(context: &Context, name: &str, bytes: u64) -> Result<Opened> {
    let storage = context.folder().empty_dir(name);
    // Containers that start side by side must not each make it.
    let _turn = context.making.lock().await;
    files::private_folder(&storage.home)?;
    let opened =
        context.node.disks.open_for_use(&storage, bytes).await.context("cannot open its emptyDir")?;
    if !storage.home.join(OPENED).exists() {
        files::open_folder(&opened.files())?;
        open_to_all(&opened)?;
        File::create(storage.home.join(OPENED))?;
    }
    Ok(opened)
}

/// As with Kubernetes, any user can write to a new volume.
fn open_to_all(volume: &Opened) -> Result<()> {
    Ok(fs::set_permissions(volume.files(), Permissions::from_mode(0o777))?)
}
