//! What a host must have for an ordinary user to run machines on it.

use std::fs::{self, File};
use std::process::Command;

use crate::doctor::Check;
use crate::programs::is_on_path;

pub const SUBUID: &str = "/etc/subuid";
pub const SUBGID: &str = "/etc/subgid";
/// Enough for `nobody`, which is 65534.
const IDS_NEEDED: u32 = 65_535;

/// Each setting, the value with which it shuts ordinary users out, and one that does not.
const RESTRICTIONS: [(&str, &str, &str); 3] = [
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "15000"),
];

pub fn checks() -> Vec<Check> {
    let setting =
        |name: &str| fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/"))).unwrap_or_default();
    let namespaces = match RESTRICTIONS.into_iter().find(|(name, shut, _)| setting(name).trim() == *shut) {
        Some((name, shut, open)) => Check::failed(
            "user namespaces",
            format!("{name} is {shut}, which keeps ordinary users from using user namespaces"),
            format!("echo {name}={open} | sudo tee /etc/sysctl.d/60-hearth.conf && sudo sysctl --system"),
        ),
        None => Check::passed("user namespaces", "ordinary users may make them"),
    };
    let ids = if subordinate_range(SUBUID).is_some() && subordinate_range(SUBGID).is_some() {
        Check::passed("subordinate IDs", "images can switch user")
    } else {
        let taken = [SUBUID, SUBGID]
            .into_iter()
            .flat_map(ranges)
            .map(|(_, first, count)| u64::from(first) + u64::from(count));
        let first = taken.max().unwrap_or(0).max(100_000);
        let (range, user) = (format!("{first}-{}", first + 65_535), user_name());
        let detail = format!("{SUBUID} or {SUBGID} has no range of 65,536 IDs for {user}");
        Check::failed(
            "subordinate IDs",
            detail,
            format!("sudo usermod --add-subuids {range} --add-subgids {range} {user}"),
        )
    };
    let program = |name: &'static str, package: &str| match is_on_path(name) {
        true => Check::passed(name, "it is installed"),
        false => {
            Check::failed(name, format!("{name} is not installed"), format!("sudo apt-get install {package}"))
        }
    };
    let tun = match File::options().read(true).write(true).open("/dev/net/tun") {
        Ok(_) => Check::passed("tun", "pasta can make its link"),
        Err(error) => Check::failed(
            "tun",
            format!("cannot open /dev/net/tun: {error}"),
            "sudo modprobe tun && sudo chmod 666 /dev/net/tun",
        ),
    };
    vec![namespaces, ids, program("newuidmap", "uidmap"), program("pasta", "passt"), tun]
}

/// The first of this user's subordinate IDs, and how many there are.
pub fn subordinate_range(file: &str) -> Option<(u32, u32)> {
    let names = [user_name(), rustix::process::geteuid().as_raw().to_string()];
    ranges(file)
        .into_iter()
        .find(|(owner, _, count)| names.contains(owner) && *count >= IDS_NEEDED)
        .map(|(_, first, count)| (first, count))
}

fn ranges(file: &str) -> Vec<(String, u32, u32)> {
    let range = |line: &str| match line.trim().split(':').collect::<Vec<_>>()[..] {
        [owner, first, count] => Some((owner.to_owned(), first.parse().ok()?, count.parse().ok()?)),
        _ => None,
    };
    fs::read_to_string(file).unwrap_or_default().lines().filter_map(range).collect()
}

/// `id` knows users from LDAP and the like too.
fn user_name() -> String {
    Command::new("id")
        .arg("-un")
        .output()
        .map(|output| String::from_utf8_lossy(&output.stdout).trim().into())
        .unwrap_or_default()
}
