//! Gets the image that a machine names: from a registry, from the host, or from the blob store.

use std::sync::Arc;

use hearth_client::inputs::{self, Inputs};
use hearth_types::image::ImageRef;
use hearth_types::{MachineSpec, Outcome, Placement, labels};
use kube::ResourceExt;
use tokio_util::task::AbortOnDropHandle;

use super::worker::Worker;
use crate::Node;
use crate::image::{Image, ImageError, Login, built};

impl Worker {
    pub(super) async fn image(&self, placement: &Placement, inputs: &Inputs) -> Result<Image, Outcome> {
        // What shows of the host may have changed since the last start. Any other disk fits only the image that it had.
        if let Some(image) = self.record.image.clone().filter(|image| image.host_folders.is_empty()) {
            return Ok(image);
        }
        let (node, namespace, spec) =
            (self.node.clone(), self.record.namespace.clone(), placement.spec.machine.clone());
        let built = spec.image_ref.as_deref().and_then(|reference| reference.parse::<ImageRef>().ok());
        let name = built.as_ref().map(|built| built.name.clone()).or(spec.image.clone()).unwrap_or_default();
        // A retry keeps showing why the last attempt failed.
        if !self.has_reported() {
            self.report_waiting(Outcome::reconciling("Starting", format!("getting the image {name}")));
        }
        let config = inputs.docker_config.clone();
        let is_replica = placement.labels().contains_key(labels::APP);
        let pull = async move {
            match built {
                Some(built) => from_blobs(node, &namespace, &spec, built).await,
                None => {
                    let login = config.as_deref().map(|config| Login { namespace: &namespace, config });
                    let image = if is_replica {
                        node.images.ensure_for_replica(&name, login).await
                    } else {
                        node.images.ensure(&name, login).await
                    };
                    image.map_err(|error| error.outcome(&name))
                }
            }
        };
        let pulled = AbortOnDropHandle::new(self.node.outside.spawn(pull)).await;
        pulled.unwrap_or_else(|error| Err(Outcome::reconciling("ImagePullFailed", error.to_string())))
    }
}

async fn from_blobs(
    node: Arc<Node>,
    namespace: &str,
    spec: &MachineSpec,
    ImageRef { name, digest }: ImageRef,
) -> Result<Image, Outcome> {
    let (blobs, failed) = (node.client.blobs(namespace, &name), |error: ImageError| error.outcome(&name));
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
