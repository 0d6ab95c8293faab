//! What a host must have for an ordinary user to run machines on it.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::check::Check;
use crate::programs::is_on_path;

pub const SUBUID: &str = "/etc/subuid";
pub const SUBGID: &str = "/etc/subgid";
/// Enough for `nobody`, which is 65534.
const IDS_NEEDED: u32 = 65_535;

const APPARMOR_RESTRICTION: &str = "kernel.apparmor_restrict_unprivileged_userns";
/// Each setting that shuts ordinary users out when it is 0, and a value that does not.
const SWITCHES: [(&str, &str); 2] =
    [("kernel.unprivileged_userns_clone", "1"), ("user.max_user_namespaces", "15000")];

/// A process of this very program tries it, since AppArmor may allow one program what it refuses others. It may also allow
/// the namespace, and refuse every right in it.
fn try_user_namespace() -> io::Result<()> {
    let mut command = Command::new("/proc/self/exe");
    command.arg("--version").stdout(Stdio::null());
    // SAFETY: between fork and exec this makes two system calls, in a process that has one thread.
    unsafe {
        command.pre_exec(|| {
            unshare_unsafe(UnshareFlags::NEWUSER)?;
            Ok(unshare_unsafe(UnshareFlags::NEWNET)?)
        })
    };
    command.status().map(drop)
}

fn user_namespaces() -> Check {
    let name = "user namespaces";
    let Err(error) = try_user_namespace() else { return Check::passed(name, "this user may make them") };
    let is_set = |setting: &str, value: &str| {
        fs::read_to_string(format!("/proc/sys/{}", setting.replace('.', "/")))
            .is_ok_and(|found| found.trim() == value)
    };
    if let Some((setting, open)) = SWITCHES.into_iter().find(|(setting, _)| is_set(setting, "0")) {
        return Check::failed(
            name,
            format!("{setting} is 0, which keeps ordinary users from using user namespaces"),
            format!("echo {setting}={open} | sudo tee /etc/sysctl.d/60-hearth.conf && sudo sysctl --system"),
        );
    }
    if !is_set(APPARMOR_RESTRICTION, "1") {
        return Check::failed(
            name,
            format!("this user cannot make one: {error}"),
            "leave the container or sandbox that forbids it",
        );
    }
    let program = std::env::current_exe().unwrap_or_default();
    let profile =
        format!("abi <abi/4.0>, profile hearth \"{}\" flags=(unconfined) {{ userns, }}", program.display());
    Check::failed(
        name,
        "AppArmor allows user namespaces only to programs that have a profile for them",
        format!(
            "echo '{}' | sudo tee /etc/apparmor.d/hearth && sudo apparmor_parser -r /etc/apparmor.d/hearth",
            profile.replace('\'', r"'\''")
        ),
    )
}

/// `None` on a host without systemd.
pub fn linger() -> Option<Check> {
    if !Path::new("/run/systemd/system").is_dir() {
        return None;
    }
    Some(if Path::new("/var/lib/systemd/linger").join(user_name()).exists() {
        Check::passed("logout", "machines outlast it")
    } else {
        Check::warning("logout", "systemd ends this user's machines at logout", "loginctl enable-linger")
    })
}

pub fn checks() -> Vec<Check> {
    let ids = if subordinate_range(SUBUID).is_some() && subordinate_range(SUBGID).is_some() {
        Check::passed("subordinate IDs", "images can switch user")
    } else {
        let taken = [SUBUID, SUBGID]
            .into_iter()
            .flat_map(ranges)
            .map(|(_, first, count)| u64::from(first) + u64::from(count));
        let first = taken.max().unwrap_or(0).max(100_000);
        let range = format!("{first}-{}", first + 65_535);
        let user = user_name();
        let detail = format!("{SUBUID} or {SUBGID} has no range of 65,536 IDs for {user}");
        Check::failed(
            "subordinate IDs",
            detail,
            format!("sudo usermod --add-subuids {range} --add-subgids {range} {user}"),
        )
    };
    let program = |name: &'static str, package: &str| {
        if is_on_path(name) {
            Check::passed(name, "it is installed")
        } else {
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
    vec![user_namespaces(), ids, program("newuidmap", "uidmap"), program("pasta", "passt"), tun]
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
