//! A Namespace.

use hearth_store::Txn;
use hearth_types::labels::{DEFAULT_NAMESPACE, HOST_LEASE_NAMESPACE, NAMESPACE_FINALIZER};
use hearth_types::name;
use hearth_types::name::Verdict;
use hearth_types::validation::Problems;
use k8s_openapi::api::core::v1::{Namespace, NamespaceSpec};
use kube::ResourceExt;

use crate::admission::Admit;
use crate::admission::metadata::hold;
use crate::auth::Identity;
use crate::auth::roles::READ;
use crate::cache::{Object, State};
use crate::error::{ApiError, Result};
use crate::layout;
use crate::names::Names;
use crate::registry::{Column, NodeRequest, NodeVerdict, Resource, Rights, Strategy};
use crate::schema::Marker;
use crate::verb::{Subresource, Verb};

pub fn resource() -> Resource {
    Resource {
        short_names: vec!["ns".into()],
        subresources: vec![Subresource::Status],
        selectable: vec!["status.phase".into()],
        columns: vec![Column::name(), Column::path("Status", "string", ".status.phase"), Column::age()],
        markers: &[(".status.conditions", Marker::ByField("type"))],
        stands_for_namespace: |_| true,
        rights: Rights { view: &[(READ, "namespaces"), ("get", "namespaces/status")], edit: &[], admin: &[] },
        strategy: Box::new(NamespaceStrategy),
        ..Resource::kubernetes::<Namespace>()
    }
}

impl Admit for Namespace {
    const NAME: fn(&str) -> Verdict = name::dns_label;

    fn admit(&mut self, stored: Option<&Self>, _: &mut Problems) {
        let name = self.name_any();
        self.labels_mut().insert("kubernetes.io/metadata.name".into(), name);
        self.spec = Some(NamespaceSpec::default());
        let is_deleting = self.metadata.deletion_timestamp.is_some();
        self.status.get_or_insert_default().phase =
            Some(if is_deleting { "Terminating" } else { "Active" }.into());
        if is_deleting && stored.is_some_and(|stored| stored.metadata.deletion_timestamp.is_none()) {
            hold(&mut self.metadata, NAMESPACE_FINALIZER);
        }
    }
}

struct NamespaceStrategy;

impl Strategy for NamespaceStrategy {
    /// The UID of Hearth's own namespace is the cluster's ID.
    fn authorise_node(&self, _: &State, request: &NodeRequest<'_>) -> NodeVerdict {
        NodeVerdict::only_if(
            request.verb == Verb::Get
                && request.subresource.is_none()
                && request.key.name() == HOST_LEASE_NAMESPACE,
        )
    }

    fn guard_delete(&self, txn: Txn, _: &State, _: &Identity, object: &Object) -> Result<Txn> {
        let name = object.key.name();
        if [DEFAULT_NAMESPACE, HOST_LEASE_NAMESPACE].contains(&name) {
            return Err(ApiError::forbidden(&Names::of::<Namespace>(), name, "Hearth needs this namespace"));
        }
        Ok(txn)
    }

    fn on_removal(&self, txn: Txn, _: &State, object: &Object) -> Txn {
        let name = object.key.name();
        txn.delete(layout::zone_key(name))
            .delete(layout::volume_guard(name))
            .delete(layout::eviction_guard(name))
    }
}
