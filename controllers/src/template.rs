//! What Apps and Tasks share: a template that names other objects, and the Machines that are made from it.

use hearth_client::lifecycle::Namespaced;
use hearth_types::image::ImageRef;
use hearth_types::machine::MachineTemplate;
use hearth_types::{Image, Machine, Outcome};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::{Api, Client, Result};

pub fn follows_image(template: &MachineTemplate, name: &str) -> bool {
    ImageRef::followed(template.spec.image_ref.as_deref()) == Some(name)
}

/// Which build of an Image will do.
#[derive(Clone, Copy, PartialEq)]
pub enum Build {
    Latest,
    /// An earlier one too, if the latest has failed.
    LastGood,
}

/// The template with its Image named by digest, or why it cannot be yet.
pub async fn pinned(
    client: &Client,
    namespace: &str,
    template: &MachineTemplate,
    wanted: Build,
) -> Result<Result<MachineTemplate, Outcome>> {
    let mut pinned = template.clone();
    let Some(name) = ImageRef::followed(template.spec.image_ref.as_deref()) else { return Ok(Ok(pinned)) };
    let image = Api::<Image>::namespaced(client.clone(), namespace).get_opt(name).await?;
    let fall_back = |outcome: Outcome| {
        let last = image.as_ref().and_then(|image| image.status.as_ref()?.digest.clone());
        let last = last.filter(|_| {
            wanted == Build::LastGood && outcome.standing == hearth_types::condition::Standing::Stalled
        });
        last.map(|digest| ImageRef { name: name.into(), digest: Some(digest) }).ok_or(outcome)
    };
    Ok(ImageRef::latest(name, image.as_ref()).or_else(fall_back).map(|latest| {
        pinned.spec.image_ref = Some(latest.to_string());
        pinned
    }))
}

pub fn owner_reference(owner: &impl Namespaced) -> Option<Vec<OwnerReference>> {
    owner
        .controller_owner_ref(&())
        .map(|owner| vec![OwnerReference { block_owner_deletion: Some(true), ..owner }])
}

pub fn is_owned_by(meta: &ObjectMeta, owner: &ObjectMeta) -> bool {
    meta.owner_references.iter().flatten().any(|reference| Some(&reference.uid) == owner.uid.as_ref())
}

pub fn machine(
    owner: &impl Namespaced,
    name: &str,
    template: &MachineTemplate,
    labels: &[(&str, String)],
) -> Machine {
    let own = labels.iter().map(|(label, value)| ((*label).to_owned(), value.clone()));
    let metadata = ObjectMeta {
        name: Some(name.into()),
        labels: Some(template.labels.clone().into_iter().chain(own).collect()),
        annotations: Some(template.annotations.clone()),
        owner_references: owner_reference(owner),
        ..Default::default()
    };
    Machine { metadata, spec: template.spec.clone(), status: None }
}
