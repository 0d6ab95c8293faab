//! Follows one of the ConfigMaps in which the cluster tells hosts about itself.

use std::collections::BTreeMap;

use futures::{Stream, StreamExt, future};
use hearth_client::watch::{Change, changes};
use hearth_types::labels::HOST_LEASE_NAMESPACE;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::runtime::watcher::Config;

use crate::Node;

/// Its data, at first and after each change.
pub fn follow(node: &Node, name: &str) -> impl Stream<Item = BTreeMap<String, String>> + use<> {
    let named = Config::default().fields(&format!("metadata.name={name}"));
    let data = |list: Option<ConfigMap>| list.and_then(|list| list.data).unwrap_or_default();
    changes::<ConfigMap>(Api::namespaced(node.client.kube(), HOST_LEASE_NAMESPACE), named).filter_map(
        move |change| {
            future::ready(match change {
                Change::Reset(found) => Some(data(found.into_iter().next())),
                Change::Put(list) => Some(data(Some(list))),
                // It is written again.
                Change::Gone(_) => None,
            })
        },
    )
}
