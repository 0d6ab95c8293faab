//! A Volume as a GNU tar archive. Backups are kept, so every later release must read this form.
//!
//! That of a container's Volume has its files, after the top folder `.`. That of a microVM's has only [`DISK_MEMBER`], its
//! filesystem as a sparse file, since no host looks inside a guest's disk.
//!
//! [`DISK_MEMBER`]: hearth_types::backup::DISK_MEMBER

pub mod pack;
#[cfg(test)]
mod tests;
pub mod unpack;

const ACCESS_LISTS: [&str; 2] = ["system.posix_acl_access", "system.posix_acl_default"];

/// Whether an extended attribute goes into an archive, and comes out of one.
fn is_kept(attribute: &str) -> bool {
    hearth_guest::upper::is_safe_attribute(attribute) || ACCESS_LISTS.contains(&attribute)
}
