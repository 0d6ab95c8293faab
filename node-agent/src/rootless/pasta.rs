//! pasta, which turns the packets that leave the holder's network into ordinary sockets on the host.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

const PID_FILE: &str = "pasta.pid";
/// No port is forwarded either way, and no address stands for the host's loopback. The addresses are from
/// a range that is set aside for links inside one host.
const OPTIONS: &str = "--quiet --config-net --ipv4-only --no-map-gw -t none -u none -T none -U none -a 192.0.0.6 -n 30 -g 192.0.0.5";

pub fn ensure(agent_folder: &Path, holder: Pid) -> Result<()> {
    if running(agent_folder).is_some_and(|(_, command)| command.ends_with(&format!("\0{holder}\0"))) {
        return Ok(());
    }
    stop(agent_folder);
    let Some(link) = outbound_link() else {
        tracing::warn!(
            "this host has no network, so machines cannot reach the outside until the next `hearth up`"
        );
        return Ok(());
    };
    let log = agent_folder.join("pasta.log");
    let mut pasta = Command::new("pasta");
    pasta
        .args(OPTIONS.split(' '))
        .args(["-i", &link, "--pid"])
        .arg(agent_folder.join(PID_FILE))
        .arg(holder.to_string());
    let status = pasta
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(File::create(&log)?)
        .process_group(0)
        .status();
    ensure!(
        status.context("cannot run pasta")?.success(),
        "pasta failed: {}",
        fs::read_to_string(log)?.lines().next().unwrap_or_default()
    );
    Ok(())
}

pub fn stop(agent_folder: &Path) {
    if let Some((pid, _)) = running(agent_folder) {
        let _ = kill_process(pid, Signal::KILL);
    }
}

/// Its ID and its command line, which shows that the ID has not passed to another program.
fn running(agent_folder: &Path) -> Option<(Pid, String)> {
    let file = agent_folder.join(PID_FILE);
    let pid = Pid::from_raw(fs::read_to_string(&file).ok()?.trim().parse().ok()?)?;
    let command = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
    command.contains(&*file.to_string_lossy()).then_some((pid, command))
}

/// The link with the widest route. pasta wants one named, but reaches whatever the host does.
fn outbound_link() -> Option<String> {
    let table = fs::read_to_string("/proc/net/route").ok()?;
    let routes = table
        .lines()
        .skip(1)
        .map(|line| line.split_whitespace().collect::<Vec<_>>())
        .filter(|route| route.len() > 7 && route[0] != "*");
    routes
        .min_by_key(|route| u32::from_str_radix(route[7], 16).map_or(u32::MAX, u32::count_ones))
        .map(|route| route[0].into())
}
