//! Makes the Service `kubernetes` again when it has been deleted, as `kubectl delete all --all` does.

use std::sync::Arc;

use hearth_types::kubernetes::Service;
use hearth_types::kubernetes::service::{API_SERVICE, api_service};
use hearth_types::labels::DEFAULT_NAMESPACE;
use kube::ResourceExt;

use crate::framework::{Collection, Controller, Key, Manager, Next, Pass};

struct ApiService(Collection<Service>);

pub fn add(manager: &mut Manager) {
    let controller = ApiService(manager.collection("services"));
    manager
        .add("api-service", controller)
        .at_start(())
        .on::<Service>(|_, service| if service.name_any() == API_SERVICE { vec![()] } else { Vec::new() });
}

impl Controller for ApiService {
    type Key = ();

    async fn reconcile(self: Arc<Self>, (): ()) -> Pass {
        if self.0.get(&Key::new(DEFAULT_NAMESPACE, API_SERVICE)).is_none() {
            self.0.create_from(DEFAULT_NAMESPACE, &api_service()).await?;
        }
        Ok(Next::OnChange)
    }
}
