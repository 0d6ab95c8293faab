//! Takes a backup, and deletes one. The schedule's controller asks for them as any client does.

use std::sync::Arc;

use hearth_proto::Command;
use hearth_types::backup::{Backup, BackupPolicy, Subject};
use hearth_types::kubernetes::Pod;
use hearth_types::kubernetes::claim::volume_name;
use hearth_types::kubernetes::condition::stored_time;
use hearth_types::kubernetes::pod::container_id;
use hearth_types::machine::Phase;
use hearth_types::{Machine, Placement, Volume, clock, labels};
use kube::ResourceExt;

use super::catalogue::{Catalogue, failed};
use super::{host, status};
use crate::api::Api;
use crate::backup::copies;
use crate::cache::State;
use crate::error::{ApiError, Result};
use crate::guards::volumes;
use crate::names::{Key, Names};
use crate::query::Query;
use crate::request::Call;
use crate::subresources::locate;

/// Once it has begun, the Volume's status says how it went.
pub async fn take(api: &Arc<Api>, call: &Call) -> Result<Backup> {
    let volume: Volume = locate::object(api, call).await?;
    host::require_data(&volume)?;
    if volume.transfer().is_some() {
        return Err(ApiError::conflict(&call.resource, &call.name, "it is being restored or moved"));
    }
    let catalogue = Catalogue::of(api, &call.namespace, None, &call.name)?;
    let _turn = catalogue.take_turn(api)?;
    let taken = store(api, &catalogue, &volume).await;
    let error = taken.as_ref().err().map(status::summary);
    let noted = status::change(api, call, |_, status| {
        let backup = status.backup.get_or_insert_default();
        let time = if error.is_some() { &mut backup.last_failed_at } else { &mut backup.last_succeeded_at };
        *time = Some(stored_time(clock::now()));
        backup.error = error.clone();
        Ok(())
    });
    let noted = noted.await;
    if let Some(error) = error {
        status::warn(api, &volume, "BackupFailed", format!("its backup has failed: {error}")).await;
    }
    let backup = taken?;
    noted.map(|_| backup)
}

async fn store(api: &Arc<Api>, catalogue: &Catalogue, volume: &Volume) -> Result<Backup> {
    let policy = volume.spec.backup.as_ref();
    let before = match policy {
        Some(policy) if !policy.before.is_empty() => command(policy, runners(&api.cache.read(), volume))?,
        _ => None,
    };
    let archive = host::read(api, volume, before).await?;
    let isolation = host::isolation(volume).unwrap_or_default();
    let subject = Subject { isolation, size: volume.spec.size.clone(), is_import: false };
    let backup = catalogue.repository.add(subject, archive).await.map_err(failed)?;
    let saved = copies::save(api).await;
    saved.map_err(|error| {
        failed(format_args!("its data is stored, but the cluster's objects are not: {error}"))
    })?;
    // Only after a good backup, so that no run of failures wears the earlier ones away.
    if let Err(error) = catalogue.repository.thin_out(policy.map(BackupPolicy::keep)).await {
        status::warn(api, volume, "PruneFailed", format!("its old backups stay for now: {error:#}")).await;
    }
    Ok(backup)
}

/// A running Machine or container that has the Volume.
struct Runner {
    /// What its host knows it by.
    id: String,
    /// Those by which a policy can mean it.
    names: Vec<String>,
    is_read_only: bool,
}

/// `None` if nothing runs that has the Volume. Its files are then at rest.
fn command(policy: &BackupPolicy, mut runners: Vec<Runner>) -> Result<Option<Command>> {
    if runners.is_empty() {
        return Ok(None);
    }
    runners.retain(|runner| policy.container.as_ref().is_none_or(|wanted| runner.names.contains(wanted)));
    let runner = runners.into_iter().min_by_key(|runner| runner.is_read_only).ok_or_else(|| {
        let wanted = policy.container.as_deref().unwrap_or_default();
        failed(format_args!(
            "what is to run before the backup needs {wanted}, and none of that name runs with the Volume"
        ))
    })?;
    let timeout_seconds = policy.timeout_seconds();
    Ok(Some(Command { machine_uid: runner.id, words: policy.before.clone(), timeout_seconds }))
}

fn runners(state: &State, volume: &Volume) -> Vec<Runner> {
    let mut runners = Vec::new();
    for placement in volumes::holders(state, volume) {
        let Ok(Placement { metadata, spec }) = placement.typed() else { continue };
        if metadata.deletion_timestamp.is_some() {
            continue;
        }
        let key: &Key = &placement.key;
        if spec.pod {
            let pod = state.get(&Names::of::<Pod>(), key).and_then(|pod| pod.typed().ok());
            runners.extend(pod.iter().flat_map(|pod| containers(pod, volume)));
        } else if let Some(machine) =
            state.get(&Names::of::<Machine>(), key).and_then(|found| found.typed::<Machine>().ok())
            && machine.phase() == Phase::Running
        {
            let app = machine.labels().get(labels::APP).cloned();
            let mut mounts = spec.machine.volumes.iter().filter(|mount| mount.name == volume.name_any());
            runners.push(Runner {
                names: app.into_iter().chain([machine.name_any()]).collect(),
                is_read_only: mounts.all(|mount| mount.read_only),
                id: spec.machine_uid,
            });
        }
    }
    runners
}

fn containers(pod: &Pod, volume: &Volume) -> Vec<Runner> {
    let is_ours = |name: &String| {
        let mut named = pod.spec.volumes.iter().filter(|listed| listed.name == *name);
        let claim = named.find_map(|listed| listed.persistent_volume_claim.as_ref());
        claim.is_some_and(|claim| volume_name(&claim.claim_name) == volume.name_any())
    };
    let mut runners = Vec::new();
    for container in pod.spec.lasting_containers() {
        let mounts = Vec::from_iter(container.volume_mounts.iter().filter(|mount| is_ours(&mount.name)));
        let runs =
            pod.status.of_container(&container.name).is_some_and(|status| status.state.running.is_some());
        if runs && !mounts.is_empty() {
            runners.push(Runner {
                id: container_id(&pod.uid().unwrap_or_default(), &container.name),
                names: vec![container.name.clone()],
                is_read_only: mounts.iter().all(|mount| mount.read_only),
            });
        }
    }
    runners
}

pub async fn forget(api: &Api, catalogue: &Catalogue, query: &Query) -> Result<()> {
    let _turn = catalogue.take_turn(api)?;
    let forgotten = match query.text("backup") {
        Some(id) => catalogue.repository.forget(catalogue.find(id).await?.id).await,
        None if query.flag("all") => catalogue.repository.erase().await,
        None => return Err(ApiError::bad_request("name a backup, or say all=true")),
    };
    forgotten.map_err(failed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_runs_in_the_one_that_is_named_or_else_in_a_writer() {
        let chosen = |container: Option<&str>, runners: &[(&str, bool)]| {
            let policy = BackupPolicy { container: container.map(String::from), ..Default::default() };
            let runner = |(name, is_read_only): &(&str, bool)| Runner {
                id: name.to_string(),
                names: vec![name.to_string()],
                is_read_only: *is_read_only,
            };
            let found = command(&policy, runners.iter().map(runner).collect());
            found.map(|command| command.map(|command| command.machine_uid)).map_err(drop)
        };
        let both = [("web", true), ("db", false)];
        assert_eq!(chosen(None, &both), Ok(Some("db".into())));
        assert_eq!(chosen(Some("web"), &both), Ok(Some("web".into())));
        assert_eq!(chosen(Some("dv"), &both), Err(()));
        assert_eq!(chosen(Some("db"), &[]), Ok(None));
    }
}
