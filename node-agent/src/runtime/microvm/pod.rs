//! The microVM of a Pod, and the containers in it.

use std::fs::File;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use hearth_guest::protocol::{self, Bootstrap};
use hearth_types::machine::{Isolation, Resources};

use super::disk;
use super::template::Recipe;
use super::vm::{Restore, Vm};
use crate::disk::generation::DISK;
use crate::folder::Folder;
use crate::guest::{self, Guest};
use crate::ledger::{Life, Record};
use crate::network::link_name;
use crate::runtime::GuestFailure;
use crate::uid::Uid;
use crate::{Node, threads};

/// Beside its disk, once that is whole. The disk has the Pod's `emptyDir` volumes, and so is kept for the next start.
const HAS_DISK: &str = "made";

/// The record must name its VMM, its image and its address. Gives the way to its daemon.
pub async fn start(
    node: &Node,
    uid: &Uid,
    record: &Record,
    resources: &Resources,
    mut bootstrap: Bootstrap,
) -> Result<Guest> {
    let folder = node.ledger.folder(uid);
    let toolkit = node.microvms.toolkit().await?;
    let deadline = node.microvms.deadline();
    let mut vm = Vm::of(&folder, record).context("it has no VMM")?;
    vm.volumes = record.volumes.iter().map(|volume| node.volumes.path(volume, Isolation::MicroVM)).collect();
    let image = record.image()?;
    let template = toolkit.template(&record.namespace, image, resources, &vm.volume_sizes()?);
    let recipe = Recipe { toolkit: &toolkit, images: &node.images, image, resources, deadline };
    node.microvms.templates.ensure(&template, recipe, &vm).await?;

    let blank = template.file(DISK);
    let own = folder.clone();
    threads::blocking(move || {
        if !own.disk().join(HAS_DISK).exists() {
            disk::replace(&own, &blank)?;
            disk::sync(&own)?;
            File::create(own.disk().join(HAS_DISK))?;
            disk::sync(&own)?;
        }
        Ok(())
    })
    .await?;
    let namespace = node.network.namespaces.take().await?;
    let restore = Restore { saved: template.clone(), arrival: None, tap: link_name(uid) };
    match vm.restore(&toolkit, resources, restore, &namespace).await {
        Err(error) if error.is::<GuestFailure>() => {
            template.retire()?;
            bail!("its template does not load, and is made again: {error}");
        }
        restored => restored?,
    }
    let slot = record.slot()?;
    let connected = node.network.connect_tap(uid, slot, &record.policy, &namespace).await;
    connected.context("cannot connect it to the network")?;
    vm.run().await?;

    bootstrap.vm = Some(protocol::Vm {
        gateway: slot.gateway(),
        machine_id: uid.to_string().replace('-', ""),
        memory_folders: Vec::new(),
        memory_files: Vec::new(),
        moment: guest::moment()?,
        first_log_segment: 0,
        is_pod: true,
        docker: None,
    });
    let guest = record.guest(&folder).within(deadline);
    if let Err(error) = guest.bootstrap(&bootstrap).await {
        bail!(vm.failure(&error).await);
    }
    Ok(guest)
}

/// Keeps its clock right. Returns when it has crashed or fallen silent, and has been ended.
pub async fn until_failed(node: &Node, uid: &Uid, record: &Record) -> Result<GuestFailure> {
    let folder = node.ledger.folder(uid);
    let vm = Vm::of(&folder, record).context("it has no VMM")?;
    let guest = record.guest(&folder).within(node.microvms.deadline());
    loop {
        // No status is that new, so this ends early only with the connection.
        let _ = tokio::time::timeout(node.microvms.deadline() / 2, guest.main_after(u64::MAX)).await;
        let asked = tokio::time::Instant::now();
        let answer = guest.renew(None).await;
        if answer.is_err() && node.volumes.pauses.explain_silence_since(asked, &record.volumes).await {
            continue;
        }
        match answer {
            Err(error) if guest::is_silence(&error) || !guest.is_up().await? => {
                return Ok(vm.failure(&error).await);
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            Ok(()) => {}
        }
    }
}

/// Ends a container, politely and then not, and brings its log and its result to the host. Safe to repeat. Returns whether it was up.
pub async fn halt_container(folder: &Folder, record: &Record, linger: Duration) -> Result<bool> {
    let guest = record.guest(folder);
    let was_up = guest.is_up().await?;
    if was_up && record.life == Life::Started {
        // It may have finished while no agent was there to hear it.
        if let Ok(last) = guest.stop(record.grace_seconds).await
            && let Ok(Some(result)) = hearth_guest::state::write_result(&folder.state(), &last)
        {
            result.sync_all()?;
        }
        let _ = guest.copy_whole_log().await;
    }
    guest.remove_container(linger).await?;
    Ok(was_up)
}
