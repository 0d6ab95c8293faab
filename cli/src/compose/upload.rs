//! Copies a bind that is too large for a Secret to its claim, through a Pod that is made for that.

use anyhow::{Context, Result, bail};
use futures::TryStreamExt;
use hearth_client::guest::{Event, FileOptions, Progress, Start};
use hearth_client::write;
use hearth_compose::{Contents, Disk, FOLLOWER, Unit, Upload, marks};
use hearth_types::kubernetes::{Claim, Pod};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::progress::{hindrance, last_failure, obstacle};
use super::source::note;
use super::stack::{PAUSE, Stack};
use crate::output::{self, Coded};

/// Creates a Pod that belongs to a service, and gets none of its traffic. `purpose` is a part of its name.
pub async fn create_pod(stack: &Stack, service: &str, purpose: &str, mut pod: Value) -> Result<Pod> {
    pod["apiVersion"] = "v1".into();
    pod["kind"] = "Pod".into();
    pod["metadata"]["generateName"] = format!("{}-{purpose}-", marks::object_name(service)).into();
    pod["metadata"]["labels"][marks::PROJECT] = marks::label(&stack.project).into();
    pod["metadata"]["labels"][marks::SERVICE] = marks::label(service).into();
    pod["metadata"]["labels"][marks::ROLE] = marks::ONE_OFF.into();
    let created = stack
        .api_of(stack.kinds.of("v1", "Pod")?)
        .create(&Default::default(), &serde_json::from_value(pod)?)
        .await?;
    Ok(Pod { metadata: created.metadata, ..Default::default() })
}

pub async fn until_running(stack: &Stack, name: &str) -> Result<()> {
    let waiting = output::notice("");
    loop {
        let pod = stack.api::<Pod>().get(name).await?;
        if pod
            .status
            .container_statuses
            .iter()
            .any(|status| status.state.running.is_some() || status.state.has_succeeded())
        {
            return Ok(());
        }
        if pod.is_finished() || obstacle(&pod).is_some() {
            let why = last_failure(&pod).map_or(hindrance(&pod).into(), |failure| failure.why);
            bail!(Coded("stalled", format!("the Pod {name} does not run: {why}")));
        }
        waiting.set_message(format!("The Pod {name}: {}", hindrance(&pod)));
        tokio::time::sleep(PAUSE / 3).await;
    }
}

/// It does nothing if the claim has had these files.
pub async fn ensure(stack: &Stack, unit: &Unit, upload: &Upload) -> Result<()> {
    let claims = stack.api::<Claim>();
    let claim = claims.get(&upload.claim).await?;
    // With the claim's UID, since a copy of the claim may lack its data.
    let state = format!("{} {}", claim.uid().unwrap_or_default(), upload.fingerprint);
    if claim.annotations().get(marks::UPLOADED) == Some(&state) {
        return Ok(());
    }
    let source = upload.source.display();
    let _copying = output::notice(format_args!("Copying {source}"));
    let archive = tempfile::NamedTempFile::new().context("cannot make a temporary file; set TMPDIR")?;
    let contents = Contents::of(&Disk, &upload.source)?.context("it has gone")?;
    contents.pack(&Disk, archive.as_file()).with_context(|| format!("cannot read {source}"))?;
    let pod = create_pod(stack, &unit.service, "copy", json!({"spec": upload.pod})).await?;
    let sent = send(stack, &pod.name_any(), upload, archive.path()).await;
    write::delete(&stack.api::<Pod>(), &pod.metadata).await?;
    sent.with_context(|| format!("cannot copy {source} for {}", unit.service))?;
    let patch = Patch::Merge(json!({"metadata": {"annotations": {marks::UPLOADED: state}}}));
    claims.patch(&upload.claim, &PatchParams::default(), &patch).await?;
    Ok(())
}

async fn send(stack: &Stack, pod: &str, upload: &Upload, archive: &std::path::Path) -> Result<()> {
    until_running(stack, pod).await?;
    let guest = stack.cluster.hearth.container(&stack.cluster.namespace, pod, FOLLOWER);
    guest.upload_file(archive, upload.archive, &FileOptions::default(), &Progress::default()).await?;
    let mut events =
        guest.start(Start { command: upload.command.clone(), ..Default::default() }).await?.attach(0);
    let mut said = Vec::new();
    while let Some(event) = events.try_next().await? {
        match event {
            Event::Output { bytes, .. } => said.extend_from_slice(&bytes),
            Event::Exit(exit) if exit.ending.code() != 0 => {
                bail!("{}", String::from_utf8_lossy(&said).trim())
            }
            Event::Exit(_) | Event::Gap(_) => {}
        }
    }
    guest.remove(upload.archive, false).await?;
    String::from_utf8_lossy(&said).lines().for_each(note);
    Ok(())
}
