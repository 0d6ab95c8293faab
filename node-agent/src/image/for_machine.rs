//! Gets the image that a machine names: from a registry, from the host, or from the blob store.

use std::sync::Arc;

use hearth_client::inputs::{self, Inputs};
use hearth_types::image::ImageRef;
use hearth_types::{MachineSpec, Outcome, Placement, Reason, labels};
use kube::ResourceExt;
use tokio_util::task::AbortOnDropHandle;

use super::{Image, ImageError, Login, built};
use crate::Node;

/// It may be cancelled.
pub async fn ensure(node: Arc<Node>, placement: &Placement, inputs: &Inputs) -> Result<Image, Outcome> {
    let namespace = placement.namespace().unwrap_or_default();
    let spec = placement.spec.machine.clone();
    let name = name(&spec);
    let config = inputs.docker_config.clone();
    let is_replica = placement.labels().contains_key(labels::APP);
    let outside = node.outside.clone();
    let pull = async move {
        if let Some(built) = built_image(&spec) {
            return from_blobs(node, &namespace, &spec, built).await;
        }
        let login = config.as_deref().map(|config| Login { namespace: &namespace, config });
        let image = if is_replica {
            node.images.ensure_for_replica(&name, login).await
        } else {
            node.images.ensure(&name, login).await
        };
        image.map_err(|error| error.outcome(&name))
    };
    let pulled = AbortOnDropHandle::new(outside.spawn(pull)).await;
    pulled.unwrap_or_else(|error| Err(Outcome::reconciling(Reason::ImagePullFailed, error.to_string())))
}

/// What a message calls it.
pub fn name(spec: &MachineSpec) -> String {
    built_image(spec).map(|built| built.name).or(spec.image.clone()).unwrap_or_default()
}

fn built_image(spec: &MachineSpec) -> Option<ImageRef> {
    spec.image_ref.as_deref()?.parse().ok()
}

pub async fn from_blobs(
    node: Arc<Node>,
    namespace: &str,
    spec: &MachineSpec,
    ImageRef { name, digest }: ImageRef,
) -> Result<Image, Outcome> {
    let blobs = node.client.blobs(namespace, &name);
    let failed = |error: ImageError| error.outcome(&name);
    let contents = built::contents(&blobs, &digest.ok_or_else(|| failed(ImageError::Collected))?)
        .await
        .map_err(failed)?;
    if contents.is_disk() && !spec.is_microvm() {
        return Err(failed(ImageError::Invalid(
            "it is an ext4 filesystem, and needs `isolation: MicroVM`".into(),
        )));
    }
    if contents.is_on_host() && spec.is_microvm() {
        return Err(failed(ImageError::Invalid(
            "it is built on `host`, which works in containers only".into(),
        )));
    }
    let image_pull_secret =
        spec.image_pull_secret.clone().or_else(|| contents.base.as_ref()?.pull_secret.clone());
    let keys = inputs::fetch(
        &node.client.kube(),
        namespace,
        &MachineSpec { image_pull_secret, ..Default::default() },
    )
    .await;
    let keys = keys
        .map_err(|error| failed(hearth_client::Error::from(error).into()))?
        .map_err(|missing| missing.outcome)?;
    let login = keys.docker_config.as_deref().map(|config| Login { namespace, config });
    node.images.ensure_built(namespace, &blobs, contents, login).await.map_err(failed)
}
