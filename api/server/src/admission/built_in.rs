//! The rules of the Kubernetes kinds that Hearth serves.

use hearth_types::labels::NAMESPACE_FINALIZER;
use hearth_types::limits;
use hearth_types::name::{self, Verdict};
use hearth_types::validation::Problems;
use k8s_openapi::ByteString;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Event, Namespace, NamespaceSpec, Secret, ServiceAccount};
use kube::ResourceExt;

use super::Admit;
use super::metadata::hold;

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

impl Admit for Secret {
    const NAME: fn(&str) -> Verdict = name::dns_subdomain;

    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems) {
        let data = self.data.get_or_insert_default();
        data.extend(
            self.string_data.take().into_iter().flatten().map(|(key, text)| (key, ByteString(text.into()))),
        );
        check_data(data.iter().map(|(key, value)| (key, value.0.len())), problems);

        let kind = self.type_.take().filter(|kind| !kind.is_empty()).unwrap_or_else(|| "Opaque".into());
        let needed: &[&str] = match kind.as_str() {
            "kubernetes.io/dockerconfigjson" => &[".dockerconfigjson"],
            "kubernetes.io/tls" => &["tls.crt", "tls.key"],
            _ => &[],
        };
        for key in needed.iter().filter(|key| !data.contains_key(**key)) {
            problems.required(format_args!("data[{key}]"), format_args!("a Secret of type {kind} holds it"));
        }
        self.type_ = Some(kind);
        self.data.take_if(|data| data.is_empty());

        let Some(stored) = stored else { return };
        if self.type_ != stored.type_ {
            problems.forbidden("type", "cannot change");
        }
        check_immutable(stored.immutable, self.immutable, self.data == stored.data, problems);
    }
}

impl Admit for ConfigMap {
    const NAME: fn(&str) -> Verdict = name::dns_subdomain;

    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems) {
        self.data.take_if(|data| data.is_empty());
        self.binary_data.take_if(|data| data.is_empty());
        let texts = self.data.iter().flatten().map(|(key, text)| (key, text.len()));
        let binaries = self.binary_data.iter().flatten().map(|(key, value)| (key, value.0.len()));
        check_data(texts.chain(binaries.clone()), problems);
        for (key, _) in
            binaries.filter(|(key, _)| self.data.as_ref().is_some_and(|data| data.contains_key(*key)))
        {
            problems.invalid("binaryData", key, "is also a key of data");
        }
        if let Some(stored) = stored {
            let is_same = self.data == stored.data && self.binary_data == stored.binary_data;
            check_immutable(stored.immutable, self.immutable, is_same, problems);
        }
    }
}

impl Admit for Event {
    const NAME: fn(&str) -> Verdict = name::dns_subdomain;

    fn admit(&mut self, _: Option<&Self>, problems: &mut Problems) {
        if let Some(other) = self.involved_object.namespace.as_ref().filter(|namespace| !namespace.is_empty())
            && Some(other) != self.metadata.namespace.as_ref()
        {
            problems.invalid("involvedObject.namespace", other, "must be the Event's own namespace");
        }
    }
}

impl Admit for ServiceAccount {
    const NAME: fn(&str) -> Verdict = name::dns_subdomain;

    fn admit(&mut self, _: Option<&Self>, _: &mut Problems) {
        self.secrets.take_if(|secrets| secrets.is_empty());
        self.image_pull_secrets.take_if(|secrets| secrets.is_empty());
    }
}

impl Admit for Lease {
    const NAME: fn(&str) -> Verdict = name::dns_subdomain;

    fn admit(&mut self, _: Option<&Self>, problems: &mut Problems) {
        if let Some(seconds @ ..=0) = self.spec.get_or_insert_default().lease_duration_seconds {
            problems.invalid("spec.leaseDurationSeconds", seconds, "must be greater than 0");
        }
    }
}

fn check_data<'a>(sizes: impl Iterator<Item = (&'a String, usize)>, problems: &mut Problems) {
    let mut total = 0;
    for (key, size) in sizes {
        problems.name("data", key, name::data_key);
        total += size;
    }
    if total > limits::DATA_BYTES {
        problems.forbidden("data", format_args!("{total} bytes is more than the limit of 1 MiB"));
    }
}

fn check_immutable(was: Option<bool>, is: Option<bool>, is_same: bool, problems: &mut Problems) {
    if was == Some(true) && !(is_same && is == Some(true)) {
        problems.forbidden("data", "cannot change once `immutable` is set");
    }
}
