//! Asks for each Volume's backup when its schedule says so. The server takes it, and writes how that went to the status.

use std::sync::Arc;
use std::time::Duration;

use hearth_client::{Client, write};
use hearth_types::kubernetes::condition::stored_time;
use hearth_types::{Volume, clock};
use k8s_openapi::jiff::Timestamp;

use crate::framework::{Collection, Controller, Key, Manager, Next, Pass};

/// A backup that has failed is tried again this much later, unless its schedule comes first.
const RETRY: Duration = Duration::from_secs(600);
/// For a server that has no turn free.
const BUSY_PAUSE: Duration = Duration::from_secs(2);

struct Backups {
    volumes: Collection<Volume>,
    client: Client,
}

pub fn add(manager: &mut Manager) {
    let backups = Backups { volumes: manager.collection("backups"), client: manager.client("backups") };
    manager.add("backup", backups).on_each::<Volume>();
}

impl Controller for Backups {
    type Key = Key;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        let Some(volume) = self.volumes.get_lasting(&key) else { return Ok(Next::OnChange) };
        let due = due(&volume);
        let mut status = volume.status.clone().unwrap_or_default();
        let next_at = due.map(stored_time);
        if status.backup.as_ref().and_then(|backup| backup.next_at.as_ref()) != next_at.as_ref() {
            status.backup.get_or_insert_default().next_at = next_at;
            write::unless_gone(self.volumes.set_status(&volume.metadata, &status).await)?;
            return Ok(Next::OnChange);
        }
        if due.is_none_or(|due| due > clock::now()) {
            return Ok(Next::at(due));
        }
        if volume.transfer().is_some() {
            return Ok(Next::OnChange);
        }
        // The index may not show the last one yet.
        let live = self.volumes.fetch(&key).await?;
        if live.is_some_and(|live| self::due(&live) == due)
            && let Err(error) = self.client.volume(&key.namespace, &key.name).back_up().await
        {
            tracing::debug!("the Volume {key:?} is not backed up: {error}");
            // Even a change of the Volume brings no new try before this.
            tokio::time::sleep(BUSY_PAUSE).await;
        }
        Ok(Next::After(BUSY_PAUSE))
    }
}

/// When the next backup is due. Ticks that were missed count as one, and a Volume that has no data is owed none.
fn due(volume: &Volume) -> Option<Timestamp> {
    let schedule = volume.spec.backup.as_ref()?.schedule().filter(|_| volume.was_made())?;
    let status = volume.status.as_ref()?.backup.clone().unwrap_or_default();
    if let Some(failed) = status.last_failed_at.filter(|_| status.error.is_some()) {
        return schedule.next(failed.0).map(|tick| tick.min(failed.0 + RETRY));
    }
    schedule.next(status.last_succeeded_at.or(volume.metadata.creation_timestamp.clone())?.0)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    fn due(status: Value) -> Option<String> {
        let volume = json!({
            "metadata": {"creationTimestamp": "2027-01-01T12:00:00Z"},
            "spec": {"size": "1Gi", "backup": {"schedule": "30 2 * * *"}},
            "status": status,
        });
        super::due(&serde_json::from_value(volume).unwrap()).map(|time| time.to_string())
    }

    fn after(backup: Value) -> String {
        due(json!({"host": "a", "used": "1Mi", "backup": backup})).unwrap()
    }

    #[test]
    fn a_backup_is_due_at_the_first_tick_after_the_last_and_sooner_after_a_failure() {
        assert_eq!(due(json!({})), None);
        assert_eq!(after(json!({})), "2027-01-02T02:30:00Z");
        let mut backup =
            json!({"lastSucceededAt": "2027-01-05T02:31:00Z", "lastFailedAt": "2027-01-04T02:30:00Z"});
        assert_eq!(after(backup.clone()), "2027-01-06T02:30:00Z");
        backup["error"] = "no room".into();
        backup["lastFailedAt"] = "2027-01-06T02:30:00Z".into();
        assert_eq!(after(backup.clone()), "2027-01-06T02:40:00Z");
        backup["lastFailedAt"] = "2027-01-07T02:25:00Z".into();
        assert_eq!(after(backup), "2027-01-07T02:30:00Z");
    }
}
