//! The parts of OCI's manifests and indexes that we use. Builders differ in what else they write.

use hearth_types::image::contents::platform_name;
use oci_spec::image::{Arch, Os};
use serde::Deserialize;

/// An index has `manifests`, and an image has the rest.
#[derive(Deserialize)]
pub struct Manifest {
    pub manifests: Option<Vec<Descriptor>>,
    pub config: Option<Descriptor>,
    #[serde(default)]
    pub layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
pub struct Descriptor {
    pub digest: String,
    pub size: u64,
    platform: Option<Platform>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

pub fn own_platform() -> String {
    format!("{}/{}", Os::default(), Arch::default())
}

/// Of several variants for our architecture, the lowest runs on every processor. An entry that names no platform comes last.
pub fn choose(entries: &[Descriptor]) -> Option<&str> {
    let named = entries.iter().filter_map(|entry| Some((entry, entry.platform.as_ref()?)));
    let ours = named.filter(|(_, found)| platform_name(&found.os, &found.architecture) == own_platform());
    let best = ours.min_by_key(|(_, found)| &found.variant).map(|(entry, _)| entry);
    let chosen = best.or_else(|| entries.iter().find(|entry| entry.platform.is_none()))?;
    Some(&chosen.digest)
}
