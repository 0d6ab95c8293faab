//! The labels and annotations by which a project's objects are found and ordered.

use hearth_types::{Digest, name};

/// A label of every object.
pub const PROJECT: &str = "compose.hearth.dev/project";
/// A label of every object but the claims, which services share.
pub const SERVICE: &str = "compose.hearth.dev/service";
/// A label of a Pod: [`REPLICA`] or [`ONE_OFF`]. Only replicas get traffic.
pub const ROLE: &str = "compose.hearth.dev/role";
pub const REPLICA: &str = "replica";
pub const ONE_OFF: &str = "one-off";
/// An annotation of a Pod: a hash of its template.
pub const VERSION: &str = "compose.hearth.dev/version";
/// An annotation of an object: the workloads that must be ready or complete before it is applied, each as `KIND/NAME`,
/// with spaces between. One with a `?` after it may also have failed.
pub const AFTER: &str = "compose.hearth.dev/after";
/// An annotation of a Job whose end nothing waits for.
pub const UNAWAITED: &str = "compose.hearth.dev/unawaited";
/// An annotation of a claim: the state of the folder that was last uploaded to it.
pub const UPLOADED: &str = "compose.hearth.dev/uploaded";

const HASH_DIGITS: usize = 10;
/// With a hash and what a controller adds, a name is still a DNS label.
const MOST_CHARS: usize = 40;

pub fn hash(bytes: impl AsRef<[u8]>) -> String {
    Digest::of(bytes.as_ref()).hex()[..HASH_DIGITS].into()
}

/// A name of Docker's, as a part of an object's name. Two can give the same.
pub fn object_name(text: &str) -> String {
    let plain = text.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let plain = plain.trim_matches('-');
    match plain.len() {
        1..=MOST_CHARS => plain.into(),
        0 => hash(text),
        _ => format!("{}{}", &plain[..MOST_CHARS - HASH_DIGITS], hash(text)),
    }
}

/// A project's or a service's name, as the value of a label. Two never give the same.
pub fn label(text: &str) -> String {
    if name::label_value(text).is_ok() { text.into() } else { hashed(&object_name(text), text) }
}

/// The name of an object that is replaced, and never changed.
pub fn hashed(stem: &str, contents: impl AsRef<[u8]>) -> String {
    format!("{stem}-{}", hash(contents))
}

/// What the names of all versions of an object have in common.
pub fn stem(name: &str) -> &str {
    let is_hash = |end: &str| end.len() == HASH_DIGITS && end.bytes().all(|byte| byte.is_ascii_hexdigit());
    name.rsplit_once('-').filter(|(_, end)| is_hash(end)).map_or(name, |(stem, _)| stem)
}
