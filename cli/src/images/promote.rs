//! `hearth image promote`. The blobs pass through this computer, so the caller's own rights hold in both namespaces.

use anyhow::{Context, Result, bail};
use futures::TryStreamExt;
use hearth_types::image::ImageRef;
use hearth_types::image::contents::Contents;
use hearth_types::{Image, ImageSpec, labels};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::build::{build, contents, save};
use crate::objects::{Cluster, Connection};
use crate::output::{self, Coded, remark, say, usage};

pub struct Promote {
    pub image: ImageRef,
    /// The namespace that gets it.
    pub to: String,
    /// What it is called there, if not the same.
    pub name: Option<String>,
    pub connection: Connection,
}

impl Promote {
    pub async fn run(self) -> Result<Value> {
        let from = self.connection.open().await?;
        let to = Cluster {
            client: from.client.clone(),
            hearth: from.hearth.clone(),
            namespace: self.to.clone(),
            server: from.server.clone(),
        };
        let name = self.name.as_deref().unwrap_or(&self.image.name);
        let original = format!("{}/{}", from.namespace, self.image.name);
        if from.namespace == to.namespace && name == self.image.name {
            return Err(usage(format_args!("{original} cannot be promoted to itself")));
        }
        let digest = match self.image.digest.clone() {
            Some(digest) => digest,
            None => {
                let image = from.hearth.api::<Image>(&from.namespace).get(&self.image.name).await?;
                // A build that is under way is not one that anybody has tested.
                let built = image.pinned().map_err(|outcome| Coded("failed", outcome.message))?;
                built.digest.context("it has no digest")?
            }
        };
        let contents =
            contents(&from, ImageRef { name: self.image.name.clone(), digest: Some(digest.clone()) }).await?;
        refuse_to_replace_a_build(&to, name).await?;
        require_pull_secret(&to, &contents).await?;
        let change = |stored: Option<Image>| {
            let mut image = stored.unwrap_or_else(|| Image::new(name, Default::default()));
            image.spec = ImageSpec {
                archive: Some(digest.clone()),
                attempt: image.next_attempt(),
                ..Default::default()
            };
            image.annotations_mut().insert(labels::PROMOTED_FROM.into(), original.clone());
            image
        };
        save(&to, name, true, change).await?;

        let spinner = output::spinner(format_args!("Copying {original}"));
        let source = from.hearth.blobs(&from.namespace, &self.image.name);
        let target = to.hearth.blobs(&to.namespace, name);
        for blob in contents.layers.iter().flat_map(|layer| &layer.parts).chain([&digest]) {
            let copy = || async {
                if target.has(blob).await? {
                    return Ok(());
                }
                target.put_unsized(blob, Box::pin(source.get(blob).await?.into_stream())).await
            };
            from.hearth.persist(copy).await.with_context(|| format!("cannot copy the blob {blob}"))?;
        }
        drop(spinner);

        let built = build(&to, &save(&to, name, false, change).await?).await?;
        say(&built)?;
        remark(format_args!("In {}, Apps with `imageRef: {name}` now roll out this build", to.namespace));
        Ok(json!({"namespace": to.namespace, "name": name, "digest": built.digest, "from": original}))
    }
}

/// Its spec would be lost, or put back by whoever keeps it.
async fn refuse_to_replace_a_build(to: &Cluster, name: &str) -> Result<()> {
    let found = to.hearth.api::<Image>(&to.namespace).get_opt(name).await?;
    if found.is_some_and(|image| {
        image.spec.archive.is_none() || image.annotations().contains_key(labels::SHARED_FROM)
    }) {
        let message = format!(
            "the Image {name} in {} is built there, or shared with it; delete it first, or give another --name",
            to.namespace
        );
        bail!(Coded("already_exists", message));
    }
    Ok(())
}

/// A build names the Secret for its base's registry, and no Secret is copied.
async fn require_pull_secret(to: &Cluster, contents: &Contents) -> Result<()> {
    let Some(secret) = contents.base.as_ref().and_then(|base| base.pull_secret.as_ref()) else {
        return Ok(());
    };
    let found = Api::<Secret>::namespaced(to.client.clone(), &to.namespace).get_metadata_opt(secret).await;
    // Someone who may not read Secrets learns it from the Machines.
    if matches!(found, Ok(None)) {
        let message =
            format!("its base is pulled with the Secret {secret}; create that in {} first", to.namespace);
        bail!(Coded("not_found", message));
    }
    Ok(())
}
