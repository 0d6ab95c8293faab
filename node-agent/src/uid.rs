//! The UID of an object.

use std::fmt;

use serde::{Deserialize, Serialize};

/// An object's UID, known to be safe as a file name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Uid(String);

impl Uid {
    pub fn parse(text: &str) -> Option<Self> {
        (text.len() == 36 && text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-'))
            .then(|| Self(text.into()))
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uid_cannot_name_another_folder() {
        assert!(Uid::parse("0b1f6f0e-53a4-4b6c-9d0e-7f1a2b3c4d5e").is_some());
        for bad in ["", "..", "../../../../../../../../../../../etc"] {
            assert!(Uid::parse(bad).is_none(), "{bad}");
        }
    }
}
