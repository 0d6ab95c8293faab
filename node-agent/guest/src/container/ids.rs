//! Which of the host's user and group IDs a container has, and the user namespace that gives it those.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;

use rustix::process::{Pid, WaitOptions, waitpid};
use rustix::thread::{self, CapabilitiesSecureBits, Gid, Uid, UnshareFlags};
use serde::{Deserialize, Serialize};

/// Above the IDs of people, of their subordinate ranges, and of systemd's containers.
const FIRST_RANGE: u32 = 0x7000_0000;
const RANGE_IDS: u32 = 1 << 17;
/// One for each address that a host has. They end below 2^31, which some programs take for a negative number.
pub const RANGES: u32 = 2047;
/// The IDs that every container has, from 0.
pub const COMMON_IDS: u32 = 1 << 16;
/// A whole map must fit in one page.
const MOST_EXTRA_IDS: usize = 128;

/// The same map serves for users and for groups.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct IdMap {
    /// Which of the [`RANGES`] it has.
    pub range: u32,
    /// The higher IDs that it has too, because its image, its files or its spec name them. The list only grows.
    pub extra: Vec<u32>,
    /// The files of its disk and its layers have the host's IDs, since this host cannot map an overlay.
    pub is_shifted: bool,
}

impl IdMap {
    pub fn add(&mut self, ids: impl IntoIterator<Item = u32>) {
        for id in ids {
            let is_extra = (COMMON_IDS..u32::MAX).contains(&id);
            if is_extra && self.extra.len() < MOST_EXTRA_IDS && !self.extra.contains(&id) {
                self.extra.push(id);
            }
        }
    }

    /// The host's ID for the container's root.
    pub fn root(&self) -> u32 {
        FIRST_RANGE + self.range * RANGE_IDS
    }

    /// An ID of its range that no process in it can take on.
    pub(super) fn keeper(&self) -> u32 {
        self.root() + RANGE_IDS - 1
    }

    /// `None` for an ID that the container does not have.
    pub fn on_host(&self, id: u32) -> Option<u32> {
        if id < COMMON_IDS {
            return Some(self.root() + id);
        }
        let index = self.extra.iter().position(|extra| *extra == id)?;
        Some(self.root() + COMMON_IDS + index as u32)
    }

    /// What the container sees for the owner of a file that may have been shifted, into this range or any other.
    pub fn unshifted(&self, id: u32) -> u32 {
        if !(FIRST_RANGE..FIRST_RANGE + RANGES * RANGE_IDS).contains(&id) || self.extra.contains(&id) {
            return id;
        }
        let offset = id % RANGE_IDS;
        match offset.checked_sub(COMMON_IDS) {
            None => offset,
            Some(index) => self.extra.get(index as usize).copied().unwrap_or(id),
        }
    }

    fn as_text(&self) -> String {
        let mut text = format!("0 {} {COMMON_IDS}\n", self.root());
        for (id, on_host) in self.extra.iter().zip(self.root() + COMMON_IDS..) {
            text += &format!("{id} {on_host} 1\n");
        }
        text
    }

    /// Makes the user namespace. The process must have one thread, and keeps its rights through any later change of its IDs.
    pub(super) fn create_namespace(&self) -> io::Result<OwnedFd> {
        thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP)?;
        let (mut ours, mut theirs) = std::os::unix::net::UnixStream::pair()?;
        // SAFETY: with one thread, no lock is held at the fork.
        let child = unsafe { libc::fork() };
        if child == 0 {
            drop(ours);
            // The kernel counts inotify watches and the like against a namespace's maker, which must not be the host's root.
            let made = thread::set_thread_uid(Uid::from_raw(self.keeper()))
                // SAFETY: this process has one thread.
                .and_then(|()| unsafe { thread::unshare_unsafe(UnshareFlags::NEWUSER) });
            let code = made.map_or_else(|error| error.raw_os_error(), |()| 0);
            let _ = theirs.write_all(&code.to_ne_bytes()).and_then(|()| theirs.read(&mut [0]));
            // SAFETY: it ends the process, and runs nothing of the parent's.
            unsafe { libc::_exit(0) }
        }
        let child = Pid::from_raw(child.max(0)).ok_or_else(io::Error::last_os_error)?;
        drop(theirs);
        let namespace = self.map_namespace_of(child, &mut ours);
        drop(ours);
        waitpid(Some(child), WaitOptions::empty())?;
        namespace
    }

    fn map_namespace_of(&self, child: Pid, from_child: &mut impl Read) -> io::Result<OwnedFd> {
        let mut code = [0; 4];
        from_child.read_exact(&mut code)?;
        if code != [0; 4] {
            return Err(io::Error::from_raw_os_error(i32::from_ne_bytes(code)));
        }
        let map = self.as_text();
        fs::write(format!("/proc/{child}/uid_map"), &map)?;
        fs::write(format!("/proc/{child}/gid_map"), &map)?;
        Ok(File::open(format!("/proc/{child}/ns/user"))?.into())
    }

    /// From now on, what this process makes belongs to the container's root. An overlay that it mounts does its work so too.
    pub(super) fn act_as_root(&self) -> io::Result<()> {
        thread::set_thread_groups(&[Gid::from_raw(self.keeper())])?;
        // SAFETY: these calls take no pointer. They report no error, and cannot fail for a process that has mapped these IDs.
        unsafe {
            libc::setfsgid(self.root());
            libc::setfsuid(self.root());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_ranges_share_an_id_and_shifting_can_be_undone_from_any() {
        let mut first = IdMap::default();
        first.add([5, 1_000_650_000, u32::MAX, 2_000_000_000, 1_000_650_000]);
        assert_eq!(first.extra, [1_000_650_000, 2_000_000_000]);
        let last = IdMap { range: RANGES - 1, ..first.clone() };
        assert!(first.keeper() < IdMap { range: 1, ..first.clone() }.root() && last.keeper() < 1 << 31);
        for id in [0, 65_535, 1_000_650_000, 2_000_000_000] {
            assert_eq!(first.unshifted(id), id);
            assert_eq!(first.unshifted(last.on_host(id).unwrap()), id);
        }
        assert_eq!(first.on_host(70_000), None);
    }

    #[test]
    fn the_longest_map_fits_in_a_page_and_leaves_out_the_keeper() {
        let mut map = IdMap { range: RANGES - 1, ..Default::default() };
        map.add(4_000_000_000..4_000_001_000);
        assert!(map.as_text().len() < 4096);
        assert!(!map.as_text().contains(&map.keeper().to_string()));
    }
}
