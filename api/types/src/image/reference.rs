//! How other objects name an Image.

use std::fmt;
use std::str::FromStr;

use super::Image;
use crate::{Digest, Outcome, Reason, name};

/// `NAME`, which follows the Image, or `NAME@DIGEST`, which is one build and outlasts it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageRef {
    pub name: String,
    pub digest: Option<Digest>,
}

impl ImageRef {
    /// The name in a reference that has no digest.
    pub fn followed(reference: Option<&str>) -> Option<&str> {
        reference.filter(|reference| !reference.contains('@'))
    }

    /// The latest build of `found`, which is the Image called `name` if there is one.
    pub fn latest(name: &str, found: Option<&Image>) -> Result<Self, Outcome> {
        let message = || format!("the Image {name} does not exist; it is used as soon as it has been built");
        found.ok_or_else(|| Outcome::stalled(Reason::ImageNotFound, message()))?.pinned()
    }
}

impl FromStr for ImageRef {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
        name::dns_label(name)?;
        let digest =
            digest.map(str::parse).transpose().map_err(|_| "must have a SHA-256 digest after the '@'")?;
        Ok(Self { name: name.into(), digest })
    }
}

impl fmt::Display for ImageRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.digest.iter().try_for_each(|digest| write!(f, "@{digest}"))
    }
}
