//! Finds a user in the image's own `/etc/passwd` and `/etc/group`. A static program cannot ask the C library.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

const MAX_FILE_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub home: String,
    pub name: Option<String>,
}

/// The image does not have it.
#[derive(Debug, PartialEq, Eq)]
pub enum Unknown {
    User(String),
    Group(String),
}

impl fmt::Display for Unknown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(name) => write!(f, "the image has no user {name:?}"),
            Self::Group(name) => write!(f, "the image has no group {name:?}"),
        }
    }
}

/// The names of the machine's users and groups.
pub struct Names {
    pub users: HashMap<u32, String>,
    pub groups: HashMap<u32, String>,
}

impl Names {
    pub fn read() -> Self {
        let by_id = |path| {
            let file = read(path);
            rows(&file, 3).filter_map(|row| Some((row[2].parse().ok()?, row[0].into()))).collect()
        };
        Self { users: by_id("/etc/passwd"), groups: by_id("/etc/group") }
    }
}

/// An image may have neither file, and numbers work without them. A FIFO in its place must not hold the daemon up.
fn read(path: &str) -> String {
    let mut bytes = Vec::new();
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    let _ = file.and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}

impl User {
    pub fn find(wanted: &str) -> Result<Self, Unknown> {
        Self::resolve(wanted, &read("/etc/passwd"), &read("/etc/group"))
    }

    /// A path that is relative, or starts with `~`, from its home.
    pub fn path_from_home(&self, path: &str) -> PathBuf {
        let rest = if path == "~" { "" } else { path.strip_prefix("~/").unwrap_or(path) };
        Path::new(&self.home).join(rest)
    }

    fn resolve(wanted: &str, passwd: &str, group: &str) -> Result<Self, Unknown> {
        let (user, wanted_group) = wanted.split_once(':').unwrap_or((wanted, ""));
        let user = if user.is_empty() { "0" } else { user };
        // The kernel reads the highest ID as "leave it as it is", which would leave the command as root.
        let id = |text: &str| text.parse::<u32>().ok().filter(|id| *id != u32::MAX);
        let account =
            rows(passwd, 6).find(|row| if id(user).is_some() { row[2] == user } else { row[0] == user });
        let uid = id(account.as_ref().map_or(user, |row| row[2])).or((user == "root").then_some(0));
        let uid = uid.ok_or_else(|| Unknown::User(user.into()))?;

        let (gid, mut groups) = if wanted_group.is_empty() {
            let is_member = |row: &Vec<&str>| {
                account.as_ref().is_some_and(|own| row[3].split(',').any(|name| name == own[0]))
            };
            let gid = account.as_ref().and_then(|row| id(row[3])).unwrap_or(0);
            (gid, rows(group, 4).filter(is_member).filter_map(|row| id(row[2])).collect())
        } else {
            let gid = id(wanted_group).or_else(|| id(rows(group, 4).find(|row| row[0] == wanted_group)?[2]));
            (gid.ok_or_else(|| Unknown::Group(wanted_group.into()))?, Vec::new())
        };
        groups.retain(|other| *other != gid);
        groups.insert(0, gid);
        let name = account.as_ref().map(|row| row[0].into());
        Ok(Self { uid, gid, groups, name, home: account.map_or("/", |row| row[5]).into() })
    }
}

fn rows(file: &str, fields: usize) -> impl Iterator<Item = Vec<&str>> {
    file.lines().map(|line| line.trim().split(':').collect::<Vec<_>>()).filter(move |row| row.len() >= fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(wanted: &str) -> Result<(u32, Vec<u32>, String), String> {
        let passwd = "# users\nroot:x:0:0:root:/root:/bin/sh\r\nweb:x:33:34::/srv:/bin/false\nodd:x:4294967295:0::/:\n";
        User::resolve(wanted, passwd, "web:x:34:\nssl:x:101:db,web\n")
            .map(|user| (user.uid, user.groups, user.home))
            .map_err(|unknown| unknown.to_string())
    }

    #[test]
    fn names_and_numbers_resolve_as_in_docker() {
        assert_eq!(resolve(""), Ok((0, vec![0], "/root".into())));
        assert_eq!(resolve("web"), Ok((33, vec![34, 101], "/srv".into())));
        assert_eq!(resolve("33"), resolve("web"));
        assert_eq!(resolve("web:ssl"), Ok((33, vec![101], "/srv".into())));
        assert_eq!(resolve("1000:1000"), Ok((1000, vec![1000], "/".into())));
    }

    #[test]
    fn an_unknown_user_never_falls_back_to_root() {
        for wanted in ["nobody", "web:nogroup", "odd", "4294967295"] {
            assert!(resolve(wanted).is_err(), "{wanted}");
        }
    }
}
