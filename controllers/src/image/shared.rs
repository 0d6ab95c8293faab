//! Keeps in each namespace a copy of the Images that its NamespacePolicy shares with it.
//!
//! Blobs belong to one namespace, so they are copied too. A tenant then never reads from another's.

use std::sync::Arc;

use futures::TryStreamExt;
use hearth_client::blobs::Blobs;
use hearth_client::events::Recorder;
use hearth_client::{Client, Error, Result};
use hearth_types::image::contents::Contents;
use hearth_types::{Digest, Image, ImageSpec, NamespacePolicy, labels};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{PartialObjectMeta, PostParams};
use kube::{Api, Resource, ResourceExt};

use crate::framework::{Collection, Controller, Index, Key, Manager, Next, Pass};

struct Sharing {
    client: Client,
    events: Recorder,
    images: Collection<Image>,
    policies: Arc<Index<NamespacePolicy>>,
    namespaces: Arc<Index<PartialObjectMeta<Namespace>>>,
}

pub fn add(manager: &mut Manager) {
    let sharing = Sharing {
        client: manager.client("image-sharing"),
        events: manager.events(),
        images: manager.collection("image-sharing"),
        policies: manager.index(),
        namespaces: manager.index(),
    };
    manager
        .add("image-sharing", sharing)
        .on_each::<NamespacePolicy>()
        .on_each::<PartialObjectMeta<Namespace>>()
        .on::<Image>(|this, image| {
            let namespace = image.namespace().unwrap_or_default();
            let reference = format!("{namespace}/{}", image.name_any());
            let mut keys = this.policies.keys_where("", |policy| policy.spec.images.contains(&reference));
            keys.push(Key::new("", &namespace));
            keys
        });
}

impl Controller for Sharing {
    type Key = Key;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        if self.namespaces.get(&key).is_none_or(|namespace| namespace.metadata.deletion_timestamp.is_some()) {
            return Ok(Next::OnChange);
        }
        let wanted = |policy: Option<&NamespacePolicy>| {
            policy.map(|policy| policy.spec.images.clone()).unwrap_or_default()
        };
        let references = wanted(self.policies.get(&key).as_deref());
        for reference in &references {
            let Some((namespace, name)) = reference.split_once('/') else { continue };
            if let Some(original) =
                self.images.get(&Key::new(namespace, name)).filter(|_| namespace != key.name)
            {
                self.copy(&original, reference, &key.name).await?;
            }
        }
        let policies: Api<NamespacePolicy> = Api::all(self.client.kube());
        for image in self.images.within(&key.name) {
            let Some(reference) = image.annotations().get(labels::SHARED_FROM) else { continue };
            if !references.contains(reference)
                && !wanted(policies.get_opt(&key.name).await?.as_ref()).contains(reference)
            {
                self.images.delete(&image.metadata).await?;
            }
        }
        Ok(Next::OnChange)
    }
}

impl Sharing {
    async fn copy(&self, original: &Image, reference: &str, namespace: &str) -> Result<()> {
        let name = original.name_any();
        let Some(digest) = original.status.as_ref().and_then(|status| status.digest.clone()) else {
            return Ok(());
        };
        let found = self.images.get(&Key::new(namespace, &name));
        if let Some(own) =
            found.as_ref().filter(|found| !found.annotations().contains_key(labels::SHARED_FROM))
        {
            let message =
                format!("the Image {reference} is shared with this namespace, but this one has its name");
            self.events.warning(own.object_ref(&()), "NotShared", message);
            return Ok(());
        }
        let spec = ImageSpec {
            archive: Some(digest.clone()),
            start: original.spec.start.clone(),
            ready: original.spec.ready.clone(),
            resources: original.spec.resources.clone(),
            ..Default::default()
        };
        if found.as_ref().is_some_and(|found| found.spec == spec) {
            return Ok(());
        }
        let from = self.client.blobs(&original.namespace().unwrap_or_default(), &name);
        let to = self.client.blobs(namespace, &name);
        let contents: Contents =
            from.index(&digest).await?.ok_or_else(|| Error::Garbled("it is no Image".into()))?;
        for part in contents.layers.iter().flat_map(|layer| &layer.parts).chain([&digest]) {
            copy_blob(&from, &to, part).await?;
        }
        let mut copy = found.as_deref().cloned().unwrap_or_else(|| Image::new(&name, ImageSpec::default()));
        copy.spec = spec;
        copy.annotations_mut().insert(labels::SHARED_FROM.into(), reference.into());
        let api = self.images.api(namespace);
        let written = match found {
            Some(_) => api.replace(&name, &PostParams::default(), &copy).await,
            None => api.create(&PostParams::default(), &copy).await,
        };
        self.images.shown(written.map_err(Error::from)).await.map(drop)
    }
}

async fn copy_blob(from: &Blobs, to: &Blobs, digest: &Digest) -> Result<()> {
    if to.has(digest).await? {
        return Ok(());
    }
    to.put_unsized(digest, Box::pin(from.get(digest).await?.into_stream())).await
}
