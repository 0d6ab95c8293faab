//! Deletes Events an hour after they last happened.

use std::sync::Arc;
use std::time::Duration;

use hearth_client::{Guarded, write};
use hearth_types::clock;
use k8s_openapi::api::core::v1::Event;
use k8s_openapi::jiff::SignedDuration;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt, Result};

use crate::framework::{Controller, Manager, Next, Pass};

const KEPT_FOR: SignedDuration = SignedDuration::from_hours(1);
const INTERVAL: Duration = Duration::from_secs(600);
const PAGE: u32 = 64;

struct EventExpiry {
    client: Client,
}

pub fn add(manager: &mut Manager) {
    let client = manager.client("expiry").kube();
    manager.add("expiry", EventExpiry { client }).at_start(());
}

impl Controller for EventExpiry {
    type Key = ();

    async fn reconcile(self: Arc<Self>, (): ()) -> Pass {
        sweep(&self.client).await?;
        Ok(Next::After(INTERVAL))
    }
}

/// Events are too many to keep a copy of, so they are read page by page.
async fn sweep(client: &Client) -> Result<()> {
    let cutoff = clock::now() - KEPT_FOR;
    let is_old = |event: &Event| {
        event
            .last_timestamp
            .as_ref()
            .or(event.metadata.creation_timestamp.as_ref())
            .is_some_and(|time| time.0 < cutoff)
    };
    let delete = async |event: Event| {
        let api: Api<Event> = Api::namespaced(client.clone(), &event.namespace().unwrap_or_default());
        write::delete(&api, &event.metadata).await
    };
    let mut params = ListParams::default().limit(PAGE);
    loop {
        let page = Api::<Guarded<Event>>::all(client.clone()).list(&params).await?;
        let old: Vec<Event> =
            page.items.into_iter().filter_map(|event| event.0.ok()).filter(is_old).collect();
        futures::future::try_join_all(old.into_iter().map(&delete)).await?;
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}
