//! Tells Hearth's blobs from other people's files, by their keys.

use hearth_types::name;

use super::{BACKUPS, CLUSTER_BACKUPS, CONTENT, DELETING, LOGS, SNAPSHOTS, UNUSED};

pub fn is_ours(key: &str) -> bool {
    match key.split('/').collect::<Vec<_>>()[..] {
        [namespace, SNAPSHOTS, uid] => is_name(namespace) && is_uid(uid),
        [space, CONTENT | UNUSED | DELETING, digest] => is_uid(space) && is_sha256(digest),
        [space, LOGS, machine, uid, piece] => {
            is_uid(space) && is_name(machine) && is_uid(uid) && is_piece(piece)
        }
        _ => false,
    }
}

/// These are Hearth's too, and only their own retention deletes them.
pub fn is_of_backups(key: &str) -> bool {
    match key.split('/').collect::<Vec<_>>()[..] {
        [CLUSTER_BACKUPS, time] => time.parse::<u64>().is_ok(),
        [space, BACKUPS, volume, .., file] => {
            is_uid(space) && is_name(volume) && (file == "config" || is_sha256(file))
        }
        _ => false,
    }
}

pub fn is_name(text: &str) -> bool {
    name::dns_label(text).is_ok()
}

/// Exactly as the server writes one.
pub fn is_uid(text: &str) -> bool {
    uuid::Uuid::try_parse(text).is_ok_and(|uid| uid.get_version_num() == 4 && uid.to_string() == text)
}

fn is_sha256(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn is_piece(text: &str) -> bool {
    (2..=3).contains(&text.split('-').count()) && text.split('-').all(|number| number.parse::<u32>().is_ok())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_key_is_ours_only_if_every_part_of_it_is() {
        let is_ours = |key: &str| {
            super::is_ours(
                &key.replace("UID", "0b1f6f0e-53a4-4b6c-9d0e-7f1a2b3c4d5e").replace("HEX", &"ab".repeat(32)),
            )
        };
        for key in ["shop/snapshots/UID", "UID/content/HEX", "UID/unused/HEX", "UID/logs/web/UID/0-12"] {
            assert!(is_ours(key), "{key}");
        }
        for key in [
            "postgres/snapshots/2026-12-01.dump",
            "postgres/snapshots/UID/dump",
            "My_Disks/snapshots/UID",
            "website/content/HEX",
            "UID/content/index.html",
            "UID/logs/web/UID/access.log",
            "nginx/logs/access.log",
            "UID/backups/logs/snapshots/HEX",
        ] {
            assert!(!is_ours(key), "{key}");
        }
    }
}
