//! Runs all containers of a Pod in one microVM. Its image is theirs side by side, and its disk has all that they write.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use hearth_guest::container::{Sharing, Source};
use hearth_guest::pod_folder::Projection;
use hearth_guest::pod_protocol::{self, CLAIMS_PATH, EMPTY_DIRS_PATH, SHARED_PATH};
use hearth_guest::protocol::{Bootstrap, Main, Restart};
use hearth_types::Quantity;
use hearth_types::kubernetes::PodSpec;
use hearth_types::kubernetes::container::Container;
use hearth_types::kubernetes::pod::MICROVM_KERNEL_BYTES;
use hearth_types::kubernetes::pod_status::State;
use hearth_types::machine::{Isolation, MAX_VCPUS, Resources};
use http::Method;

use super::{Found, Images, OnDisk, Runtime};
use crate::guest::Guest;
use crate::image::{self, Image};
use crate::ledger::Record;
use crate::pod::context::Context;
use crate::pod::{launch, names, shared};
use crate::runner::Runner;
use crate::runtime::microvm;
use crate::uid::Uid;
use crate::{files, random};

/// In the folder of its run. It is written last.
const COMPLETE: &str = "complete";
/// What a container adds to its microVM if it has no limit, and requests no more.
const DEFAULT_MEMORY_BYTES: u64 = 1 << 30;
const DEFAULT_CPU_MILLIS: u64 = 2000;
/// For each container's log, and for the filesystem itself.
const DISK_MARGIN_BYTES: u64 = 32 << 20;

pub struct InMicroVm;

/// What its containers can use at any one time. Of the host it takes only what they do use.
fn size(spec: &PodSpec, host_cpu: &Quantity) -> Resources {
    let most = |resource: &str, default_millis: u64| {
        spec.peak(|container| {
            let requested = container.resources.requests.get(resource).map_or(0, Quantity::millis);
            container.resources.limits.get(resource).map_or(requested.max(default_millis), Quantity::millis)
        })
    };
    let memory = most("memory", DEFAULT_MEMORY_BYTES * 1000) / 1000 + MICROVM_KERNEL_BYTES;
    let cpu = most("cpu", DEFAULT_CPU_MILLIS).min(host_cpu.millis()).clamp(1, MAX_VCPUS * 1000);
    let own_disks = spec.all_containers().map(|each| each.resources.limits.get("ephemeral-storage"));
    let empty_dirs = spec.volumes.iter().filter_map(|volume| volume.empty_dir.as_ref());
    let on_disk = empty_dirs.filter(|empty| empty.medium.is_none()).map(|empty| empty.size_limit.as_ref());
    let disk = own_disks.chain(on_disk).fold(0, |sum: u64, limit| {
        sum.saturating_add(shared::disk_bytes(limit)).saturating_add(DISK_MARGIN_BYTES)
    });
    Resources {
        cpu: Some(Quantity::from_millis(spec.requests().cpu.millis().min(cpu))),
        cpu_limit: Some(Quantity::from_millis(cpu)),
        memory: Some(Quantity::from_bytes(memory.next_multiple_of(2 << 20))),
        disk: Some(Quantity::from_bytes(disk)),
    }
}

fn guest(context: &Context) -> Result<Guest> {
    Ok(Guest::new(context.folder(), &context.home()?.token).within(context.node.microvms.deadline()))
}

/// Its daemon has no command, and runs the containers that it is asked to.
fn bootstrap(context: &Context, record: &Record) -> Result<Bootstrap> {
    Ok(Bootstrap {
        token: record.token.clone(),
        hostname: "pod".into(),
        address: record.slot()?.address,
        resolv_conf: String::new(),
        authority: None,
        keeps_usage: false,
        env: Default::default(),
        files: Vec::new(),
        volumes: record.volumes.iter().map(|volume| format!("{CLAIMS_PATH}/{volume}")).collect(),
        main: Main {
            command: Vec::new(),
            is_sandbox: true,
            cwd: "/".into(),
            folders: Vec::new(),
            user: String::new(),
            restart: Restart::Never,
            restarts: 0,
            stop_signal: String::new(),
            grace_ms: u64::from(context.spec.termination_grace_period_seconds) * 1000,
            served_port: None,
            readiness: None,
            liveness: None,
            pod: None,
        },
        vm: None,
    })
}

#[async_trait]
impl Runtime for InMicroVm {
    async fn is_up(&self, context: &Context, record: &Record) -> Result<bool> {
        let folder = context.folder();
        Ok(folder.run().join(COMPLETE).exists() && record.guest(&folder).is_up().await?)
    }

    async fn provide_volume(&self, context: &Context, volume: &Uid, bytes: u64, _: bool) -> Result<()> {
        let volumes = &context.node.volumes;
        if !volumes.path(volume, Isolation::MicroVM).exists() {
            volumes.make(volume, Isolation::MicroVM, bytes, false).await?;
        }
        volumes.grow(volume, bytes)?;
        volumes.note_writer(volume, &context.uid).await
    }

    async fn fetch_images(&self, context: &Arc<Context>) -> Result<Images> {
        let mut images = Images::new();
        for container in context.spec.all_containers() {
            let pulled = launch::image(context, container).await;
            context.observe(|observed| {
                let Some(status) = observed.containers.get_mut(&container.name) else { return };
                match &pulled {
                    Err(error) if status.container_id.is_empty() => {
                        status.state = State::waiting(launch::PULL_FAILED, format!("{error:#}"));
                    }
                    Ok(_) if status.container_id.is_empty() => status.state = State::default(),
                    _ => {}
                }
            });
            images.insert(container.name.clone(), pulled?);
        }
        Ok(images)
    }

    async fn reserve(&self, context: &Context, record: &mut Record, images: &Images) -> Result<()> {
        let node = &context.node;
        ensure!(
            images.values().all(|image| image.host_folders.is_empty()),
            "a microVM cannot have the image `host`"
        );
        let toolkit =
            node.microvms.toolkit().await.context("its host runs no microVMs; see `hearth doctor` there")?;
        let stacks = images.values().map(|image| image.layers.clone()).collect();
        let disk =
            node.images.layers.disk_of_several(stacks).await.context("cannot make a disk of its images")?;
        record.image = Some(Image { layers: vec![disk], is_disk: true, ..Default::default() });
        // The records of its containers have it too, so a next guest gets the same.
        if record.token.is_empty() {
            record.token = random::token()?;
        }
        record.cgroup = Some(node.cgroups.of(&context.uid.to_string(), &context.folder()));
        record.vm = Some(Runner::new(&toolkit, record.slot));
        Ok(())
    }

    async fn create(&self, context: &Context, record: &Record) -> Result<()> {
        let node = &context.node;
        let size = size(&context.spec, &node.capacity.cpu);
        let bootstrap = bootstrap(context, record)?;
        let mut volumes = bootstrap.volumes.clone();
        let guest = microvm::pod::start(node, &context.uid, record, &size, bootstrap).await?;
        let empty_dirs = context.spec.volumes.iter().filter(|volume| volume.empty_dir.is_some());
        volumes.extend(empty_dirs.map(|volume| format!("{EMPTY_DIRS_PATH}/{}", volume.name)));
        let sandbox =
            pod_protocol::Sandbox { layout: shared::layout(context, record.slot()?.address), volumes };
        guest.call(Method::PUT, "/v1/pod", serde_json::to_vec(&sandbox)?).await?;
        Ok(std::fs::write(context.folder().run().join(COMPLETE), "")?)
    }

    async fn complete(&self, _: &Context, _: &Record) -> Result<()> {
        Ok(())
    }

    async fn until_lost(&self, context: &Context, record: &Record) -> Result<String> {
        Ok(microvm::pod::until_failed(&context.node, &context.uid, record).await?.to_string())
    }

    fn shared_folder(&self, _: &Context) -> PathBuf {
        SHARED_PATH.into()
    }

    async fn project(&self, context: &Context, name: &str, projection: &Projection) -> Result<()> {
        let path = format!("/v1/pod/volumes/{name}");
        guest(context)?.call(Method::PUT, &path, serde_json::to_vec(projection)?).await.map(drop)
    }

    async fn read_shared(&self, context: &Context, name: &str, most: usize) -> Result<Vec<u8>> {
        let path = format!("/v1/fs/file?path={SHARED_PATH}/{name}");
        let bytes = guest(context)?.call(Method::GET, &path, Vec::new()).await?;
        Ok(bytes[..most.min(bytes.len())].into())
    }

    async fn open_volume(&self, _: &Context, volume: OnDisk<'_>) -> Result<Found> {
        let (folder, name) = match volume {
            OnDisk::Claim { volume, .. } => (CLAIMS_PATH, volume.to_string()),
            OnDisk::EmptyDir { name, .. } => (EMPTY_DIRS_PATH, name.into()),
        };
        Ok(Found { source: Source::Folder(folder.into()), name, opened: None })
    }

    async fn reserve_container(&self, context: &Context, _: &Uid, record: &mut Record) -> Result<()> {
        record.token = context.home()?.token.clone();
        Ok(())
    }

    async fn launch(
        &self,
        context: &Context,
        container: &Container,
        uid: &Uid,
        record: &Record,
        sharing: Sharing,
    ) -> Result<()> {
        let state = context.node.ledger.folder(uid).state();
        files::private_folder(&state)?;
        hearth_guest::state::make_room_for_result(&state)?;
        let wanted = pod_protocol::Container {
            hostname: names::hostname(&context.pod()),
            image: image::stack_name(&record.image()?.layers),
            limits: launch::limits(container).as_v2_files(),
            message_file: shared::message_file(container),
            shares_processes: context.spec.share_process_namespace,
            sharing,
        };
        let path = format!("/v1/pod/containers/{uid}");
        guest(context)?.call(Method::PUT, &path, serde_json::to_vec(&wanted)?).await.map(drop)
    }
}
