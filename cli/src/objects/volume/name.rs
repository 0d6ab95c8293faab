//! How a command names a Volume.

use hearth_types::kubernetes::claim::volume_name;
use hearth_types::name;

use crate::objects::Connection;

#[derive(clap::Args)]
pub struct Named {
    /// The Volume, or pvc/NAME for that of a claim
    #[arg(value_parser = parse)]
    pub name: String,
    #[command(flatten)]
    pub connection: Connection,
}

pub fn parse(text: &str) -> Result<String, &'static str> {
    match text.strip_prefix("pvc/") {
        Some(claim) => name::dns_subdomain(claim).map(|()| volume_name(claim)),
        None => name::dns_label(text).map(|()| text.into()),
    }
}
