//! Gives each namespace the ServiceAccount that its Pods have by default. It has no rights.

use std::sync::Arc;

use hearth_types::kubernetes::pod::DEFAULT_ACCOUNT;
use hearth_types::labels::HOST_LEASE_NAMESPACE;
use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use kube::api::{ObjectMeta, PartialObjectMeta};
use kube::{Api, Client, ResourceExt};

use crate::framework::{Controller, Index, Key, Manager, Next, Pass};

struct Accounts {
    client: Client,
    namespaces: Arc<Index<PartialObjectMeta<Namespace>>>,
    accounts: Arc<Index<PartialObjectMeta<ServiceAccount>>>,
}

pub fn add(manager: &mut Manager) {
    let accounts = Accounts {
        client: manager.client("accounts").kube(),
        namespaces: manager.index(),
        accounts: manager.index(),
    };
    manager
        .add("default-account", accounts)
        .on::<PartialObjectMeta<Namespace>>(|_, namespace| vec![namespace.name_any()])
        .on::<PartialObjectMeta<ServiceAccount>>(|_, account| Vec::from_iter(account.namespace()));
}

impl Controller for Accounts {
    /// A namespace.
    type Key = String;

    async fn reconcile(self: Arc<Self>, namespace: String) -> Pass {
        let is_open = self.namespaces.get_lasting(&Key::new("", &namespace)).is_some()
            && namespace != HOST_LEASE_NAMESPACE;
        if is_open && self.accounts.get(&Key::new(&namespace, DEFAULT_ACCOUNT)).is_none() {
            let metadata = ObjectMeta { name: Some(DEFAULT_ACCOUNT.into()), ..Default::default() };
            let api = Api::<ServiceAccount>::namespaced(self.client.clone(), &namespace);
            match api.create(&Default::default(), &ServiceAccount { metadata, ..Default::default() }).await {
                // The namespace has been deleted meanwhile.
                Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => {}
                created => self.accounts.reach(&created?.metadata).await,
            }
        }
        Ok(Next::OnChange)
    }
}
