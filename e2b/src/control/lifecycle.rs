//! Kills, pauses and resumes a sandbox, and moves its timeout.

use axum::Json;
use axum::extract::Path;
use hearth_client::write;
use hearth_types::machine::{Lifetime, Resources, State};
use hearth_types::{Duration, Machine};
use http::StatusCode;
use kube::api::PostParams;
use serde::Deserialize;
use serde_json::Value;

use super::caller::{Caller, Sent};
use super::create::size;
use super::sandbox::{self, USUAL_TIMEOUT_SECONDS};
use crate::failure::{Failure, Result};

/// Of a change that loses a race with another write.
const ATTEMPTS: usize = 20;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Change {
    #[serde(alias = "duration")]
    timeout: Option<u32>,
    memory: Option<bool>,
    cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    memory_mb: Option<u32>,
    paused_retention_seconds: Option<u64>,
}

impl Caller {
    /// `change` decides on the sandbox as it is when the write takes effect.
    pub async fn change(
        &self,
        id: &str,
        mut change: impl FnMut(&mut Machine) -> Result<()>,
    ) -> Result<Machine> {
        for _ in 0..ATTEMPTS {
            let stored = self.sandbox(id).await?;
            let mut machine = stored.clone();
            change(&mut machine)?;
            if machine == stored {
                return Ok(machine);
            }
            match self.api::<Machine>().replace(id, &PostParams::default(), &machine).await {
                Err(error) if write::is_conflict(&error) => {}
                written => return Ok(written?),
            }
        }
        Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, "others keep changing the sandbox"))
    }
}

pub async fn kill(caller: Caller, Path(id): Path<String>) -> Result<StatusCode> {
    let found =
        caller.find::<Machine>(&id).await?.filter(|machine| sandbox::is_marked(machine, sandbox::SANDBOX));
    let machine = found.ok_or_else(|| Failure::not_found(format_args!("there is no sandbox {id}")))?;
    write::delete(&caller.api::<Machine>(), &machine.metadata).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn require_running(machine: &Machine) -> Result<()> {
    if machine.spec.is_paused() { Err(Failure::not_found("the sandbox is paused")) } else { Ok(()) }
}

/// It never brings the end nearer.
fn extend(lifetime: &mut Lifetime, seconds: u32) {
    let mut longer = lifetime.clone();
    sandbox::set_timeout(&mut longer, seconds);
    let end = |lifetime: &Lifetime| {
        (
            lifetime.expires_at.as_ref().map(|time| time.0),
            lifetime.suspend_after_idle.as_ref().map(Duration::get),
        )
    };
    if end(&longer) > end(lifetime) {
        *lifetime = longer;
    }
}

pub async fn set_timeout(
    caller: Caller,
    Path(id): Path<String>,
    Sent(wanted): Sent<Change>,
) -> Result<StatusCode> {
    let seconds = wanted.timeout.ok_or_else(|| Failure::invalid("timeout must be given"))?;
    let change = |machine: &mut Machine| {
        sandbox::set_timeout(&mut machine.spec.lifetime, seconds);
        require_running(machine)
    };
    caller.change(&id, change).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn refresh(
    caller: Caller,
    Path(id): Path<String>,
    Sent(wanted): Sent<Change>,
) -> Result<StatusCode> {
    let change = |machine: &mut Machine| {
        extend(&mut machine.spec.lifetime, wanted.timeout.unwrap_or(USUAL_TIMEOUT_SECONDS));
        require_running(machine)
    };
    caller.change(&id, change).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn set_retention(
    caller: Caller,
    Path(id): Path<String>,
    Sent(wanted): Sent<Change>,
) -> Result<StatusCode> {
    let change = |machine: &mut Machine| {
        machine.spec.lifetime.max_suspended = wanted.paused_retention_seconds.map(Duration::from_secs);
        Ok(())
    };
    caller.change(&id, change).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn pause(caller: Caller, Path(id): Path<String>, Sent(wanted): Sent<Change>) -> Result<StatusCode> {
    let state = if wanted.memory == Some(false) { State::Stopped } else { State::Suspended };
    let change = |machine: &mut Machine| {
        if machine.spec.is_paused() {
            return Err(Failure::new(StatusCode::CONFLICT, "the sandbox is paused already"));
        }
        machine.spec.state = Some(state);
        machine.spec.lifetime.expires_at = None;
        Ok(())
    };
    caller.change(&id, change).await?;
    let paused = match state {
        State::Stopped => caller.client.stop(&caller.namespace, &id, |_| {}).await,
        State::Suspended | State::Running => caller.client.suspend(&caller.namespace, &id).await,
    };
    // Clients read 409 as "it was paused already".
    paused.map_err(|error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn connect(
    caller: Caller,
    Path(id): Path<String>,
    Sent(wanted): Sent<Change>,
) -> Result<(StatusCode, Json<Value>)> {
    let before = caller.sandbox(&id).await?;
    let resources = size(wanted.cpu_count, wanted.memory_mb);
    let mut paused_as = before.spec.state.filter(|_| before.spec.is_paused());
    if sandbox::is_paused(&before) {
        let is_resized = resources != Resources::default()
            && resources.inheriting(&before.spec.resources) != before.spec.resources;
        if is_resized && wanted.memory != Some(false) && paused_as != Some(State::Stopped) {
            return Err(Failure::invalid("a sandbox gets another size only as it reboots"));
        }
        if is_resized || wanted.memory == Some(false) {
            caller.client.resize(&caller.namespace, &id, &resources).await?;
            paused_as = Some(State::Stopped);
        }
    }
    let change = |machine: &mut Machine| {
        machine.spec.state = Some(State::Running);
        extend(&mut machine.spec.lifetime, wanted.timeout.unwrap_or(USUAL_TIMEOUT_SECONDS));
        Ok(())
    };
    let machine = caller.change(&id, change).await?;
    if before.is_asleep() {
        caller.client.resume(&caller.namespace, &id, |_| {}).await?;
    }
    let running = if machine.is_ready() && machine.is_observed() {
        Ok(machine)
    } else {
        caller.until_running(&machine, false).await
    };
    if running.is_err() && paused_as.is_some() {
        // Or its timeout would delete a sandbox that its user has not got back.
        let pause_again = |machine: &mut Machine| {
            machine.spec.state = paused_as;
            machine.spec.lifetime.expires_at = None;
            Ok(())
        };
        caller.change(&id, pause_again).await?;
    }
    let status = if sandbox::is_paused(&before) { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, Json(caller.hand_over(&running?).await?)))
}
