//! Has systemd run `hearth down` when the host shuts down, however Hearth was started.
//!
//! Machines outlive Hearth's own unit, so they are in none. Left to the end of a shutdown, every process would get SIGTERM at
//! once, and SIGKILL soon after. So a unit that does nothing else stops them, while the network and the disks are still there.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use hearth_disk::Survives;

const UNIT: &str = "hearth-machines.service";
/// What is here lasts until the next boot.
const RUNTIME_UNITS: &str = "/run/systemd/system";

/// Only for the Hearth that has this host's machines, since there is one such unit. It returns at once. Without root or systemd it does nothing.
pub fn stop_machines_at_shutdown(folder: &Path) {
    // In a PID namespace, the host's /run can be in sight without its systemd being ours.
    let has_systemd = Path::new(RUNTIME_UNITS).is_dir()
        && std::fs::read("/proc/1/comm").is_ok_and(|name| name == b"systemd\n");
    if !has_systemd || hearth_agent::rootless::is_rootless() {
        return;
    }
    let folder = folder.to_owned();
    tokio::task::spawn_blocking(move || {
        if let Err(error) = start_unit(&folder) {
            tracing::warn!("cannot start {UNIT}, so run `hearth down` before a reboot: {error:#}");
        }
    });
}

fn start_unit(folder: &Path) -> Result<()> {
    let path = Path::new(RUNTIME_UNITS).join(UNIT);
    let text = unit(&std::env::current_exe()?, folder);
    if !std::fs::read(&path).is_ok_and(|found| found == text.as_bytes()) {
        hearth_disk::replace(&path, text.as_bytes(), 0o644, Survives::Kill)?;
        systemctl(&["daemon-reload"])?;
    }
    systemctl(&["start", "--no-block", UNIT])
}

fn systemctl(arguments: &[&str]) -> Result<()> {
    let output = Command::new("systemctl").args(arguments).output().context("cannot run systemctl")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}

/// Units stop in the reverse of their order, so this one goes after Hearth's own, and before the network.
fn unit(program: &Path, folder: &Path) -> String {
    let mounts = format!("{} {}", as_setting(program), as_setting(folder));
    let program = quoted(program);
    let folder = quoted(folder);
    format!(
        "[Unit]\n\
         Description=Hearth's machines\n\
         Before=hearth-up.service hearth-node.service\n\
         After=network.target network-online.target remote-fs.target\n\
         RequiresMountsFor={mounts}\n\
         \n\
         [Service]\n\
         Type=oneshot\n\
         RemainAfterExit=yes\n\
         ExecStop=:{program} down --data-dir {folder}\n\
         TimeoutStopSec=infinity\n"
    )
}

/// As one item of a list of paths. That has no escapes, so a name with a control character gives way to the folder above it.
fn as_setting(path: &Path) -> String {
    let mut names = path.ancestors().filter_map(Path::to_str);
    let name = names.find(|name| !name.contains(|c: char| c.is_control() || c == '"' || c == '\\'));
    format!("\"{}\"", name.unwrap_or("/").replace('%', "%%"))
}

/// As one word of a unit's command. The `:` in front of that keeps `$` as it is.
fn quoted(path: &Path) -> String {
    let escape = |byte: &u8| match byte {
        b'%' => "%%".into(),
        b'/' | b'.' | b'-' | b'_' => char::from(*byte).to_string(),
        _ if byte.is_ascii_alphanumeric() => char::from(*byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    };
    path.as_os_str().as_encoded_bytes().iter().map(escape).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_stays_one_word_and_cannot_add_a_line() {
        let unit = super::unit("/opt/my tools/hearth".as_ref(), "/srv/100%\n$HOME".as_ref());
        assert!(
            unit.contains("\nExecStop=:/opt/my\\x20tools/hearth down --data-dir /srv/100%%\\x0a\\x24HOME\n"),
            "{unit}"
        );
        assert!(unit.contains("\nRequiresMountsFor=\"/opt/my tools/hearth\" \"/srv\"\n"), "{unit}");
    }
}
