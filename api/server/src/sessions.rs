//! The watches, execs and other streams that are open. Each is ended once whoever opened it could not do so again.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::body::Body;
use futures::{StreamExt, future, stream};
use hearth_types::{Host, Placement, Revocation};
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::auth::{self, Certified, Identity};
use crate::cache::{Cache, State};
use crate::error::Result;
use crate::names::{Key, Names};
use crate::overload::Place;
use crate::request::Call;
use crate::verb::Subresource;

/// Between two rounds, however often rights change.
const REST: Duration = Duration::from_millis(250);

/// What one stream was opened on the strength of.
struct Grounds {
    real: Identity,
    certificate: Option<Certified>,
    call: Option<Call>,
    /// The Host of the Machine that it leads into.
    host: Option<String>,
    ended: CancellationToken,
}

impl Grounds {
    fn hold(&self, state: &State) -> bool {
        let is_allowed =
            |call: &Call| call.identity.is_ours() || auth::allows(state, &call.identity, &call.access());
        let exists = |host: &String| state.get(&Names::of::<Host>(), &Key::new("", host)).is_some();
        auth::is_still_signed_in(state, &self.real, self.certificate.as_ref())
            && self.call.as_ref().is_none_or(is_allowed)
            && self.host.as_ref().is_none_or(exists)
    }
}

#[derive(Default)]
pub struct Sessions {
    open: Arc<Mutex<HashMap<u64, Arc<Grounds>>>>,
    next: AtomicU64,
}

/// One open stream. It keeps its place in its lane for as long as it lives.
pub struct Session {
    open: Arc<Mutex<HashMap<u64, Arc<Grounds>>>>,
    number: u64,
    pub ended: CancellationToken,
    _place: Option<Place>,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.open.lock().remove(&self.number);
    }
}

impl Sessions {
    /// For a request that has been authorised.
    pub fn open(
        &self,
        cache: &Cache,
        real: &Identity,
        certificate: Option<&Certified>,
        call: Option<&Call>,
        place: Option<Place>,
    ) -> Result<Arc<Session>> {
        // Under this lock, so that each change of rights is either seen here or in the next round.
        let state = cache.read();
        let into_machine = call.filter(|call| {
            matches!(call.subresource, Some(Subresource::Guest | Subresource::Containers | Subresource::Exec))
        });
        let placement = into_machine.and_then(|call| state.get(&Names::of::<Placement>(), &call.key()));
        let host = placement.as_ref().and_then(|placement| placement.host());
        let grounds = Grounds {
            real: real.clone(),
            certificate: certificate.cloned(),
            call: call.cloned(),
            host: host
                .filter(|host| state.get(&Names::of::<Host>(), &Key::new("", host)).is_some())
                .map(String::from),
            ended: CancellationToken::new(),
        };
        if !grounds.hold(&state) {
            return Err(revoked());
        }
        let number = self.next.fetch_add(1, Ordering::Relaxed);
        let session =
            Session { open: self.open.clone(), number, ended: grounds.ended.clone(), _place: place };
        self.open.lock().insert(number, grounds.into());
        Ok(session.into())
    }

    /// Runs without end.
    pub async fn review(&self, cache: &Cache) {
        let kinds = [
            &Names::of::<Revocation>(),
            &Names::of::<Host>(),
            &Names::of::<ServiceAccount>(),
            &Names::of::<Secret>(),
            &Names::of::<Role>(),
            &Names::of::<RoleBinding>(),
            &Names::of::<ClusterRole>(),
            &Names::of::<ClusterRoleBinding>(),
        ];
        let mut changes = kinds.map(|kind| cache.subscribe(kind));
        loop {
            let _ = future::select_all(changes.iter_mut().map(|changes| Box::pin(changes.changed()))).await;
            for changes in changes.iter_mut() {
                changes.mark_unchanged();
            }
            // The writer tells of a change before it lets go of this lock.
            drop(cache.read());
            let open = Vec::from_iter(self.open.lock().values().cloned());
            for grounds in open.iter().filter(|grounds| !grounds.hold(&cache.read())) {
                grounds.ended.cancel();
            }
            tokio::time::sleep(REST).await;
        }
    }
}

pub fn revoked() -> crate::error::ApiError {
    auth::unauthorised("what this request rested on was revoked or deleted while it ran")
}

impl Session {
    /// The body of its answer. If the session is ended, that fails, so that half a file cannot pass for a whole one.
    pub fn guard(self: Arc<Self>, body: Body) -> Body {
        if axum::body::HttpBody::size_hint(&body).exact().is_some() {
            return crate::overload::holding(body, self);
        }
        let chunks = body.into_data_stream().take_until(self.ended.clone().cancelled_owned());
        let end = stream::once(async move { self.ended.is_cancelled() }).filter_map(|is_ended| {
            future::ready(
                is_ended.then(|| Err(axum::Error::new(io::Error::from(io::ErrorKind::PermissionDenied)))),
            )
        });
        Body::from_stream(chunks.chain(end))
    }
}
