//! A backup is a tar archive, compressed with zstd, of a cluster at one revision. Every later release must read it.
//!
//! | Member, in this order | Holds |
//! |---|---|
//! | `backup.json` | the store's format and revision |
//! | `keys/FILE` | a key file of the data folder |
//! | `blobs/KEY` | a blob |
//! | `store/NUMBER` | a key of the store, a line break, and its value |
//! | `end` | nothing |

pub(crate) mod copies;
mod read;
mod recover;
mod write;

use serde::{Deserialize, Serialize};

pub use self::read::{Summary, restore, verify};
pub use self::recover::{Recovered, recover};
pub(crate) use self::write::stream;

const MANIFEST: &str = "backup.json";
const END: &str = "end";
const KEY_FILES: [&str; 4] = ["pki/ca.key", "pki/ca.crt", "pki/secrets.key", "admin.token"];

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    revision: u64,
}
