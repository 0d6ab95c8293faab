//! Keeps `rules.nft` loaded, and Hearth's traffic let through the host's own firewall.
//!
//! The rules are the same whatever runs. A machine only adds elements to sets.

use std::collections::{BTreeSet, HashMap};
use std::io::ErrorKind;
use std::net::Ipv4Addr;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ipnet::Ipv4Net;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::Mutex;

use super::links::PREFIX;
use super::zones::{Changes, Zones};
use super::{Policy, Slot, overlay};
use crate::{dns, programs};

const RULES: &str = include_str!("rules.nft");
/// Legacy iptables gives no word of its changes.
const REPAIR_INTERVAL: Duration = Duration::from_secs(300);
/// Every start on this host may be waiting for it.
const NFT_DEADLINE: Duration = Duration::from_secs(120);
/// Lets a program that is rewriting its own rules finish.
const SETTLING: Duration = Duration::from_millis(100);

pub struct Firewall {
    ranges: Vec<Ipv4Net>,
    zones: Zones,
    host_addresses: Vec<Ipv4Addr>,
    /// What the sets hold. The lock is held while the kernel is changed, so a reload misses nothing.
    admitted: Mutex<HashMap<Slot, Policy>>,
    /// The same, for the name server, which must not wait for the kernel.
    shown: parking_lot::Mutex<HashMap<Slot, Policy>>,
    /// The other hosts. It changes under the lock of `admitted`.
    peers: parking_lot::Mutex<BTreeSet<Ipv4Addr>>,
}

impl Firewall {
    pub async fn open(
        ranges: Vec<Ipv4Net>,
        host_addresses: Vec<Ipv4Addr>,
        peers: BTreeSet<Ipv4Addr>,
        admitted: HashMap<Slot, Policy>,
    ) -> Result<Self> {
        let firewall = Self {
            ranges,
            host_addresses,
            zones: Zones::open()?,
            shown: admitted.clone().into(),
            peers: peers.into(),
            admitted: Mutex::new(admitted),
        };
        firewall.load().await?;
        ensure_passage().await?;
        Ok(firewall)
    }

    /// Gives a machine these rules, or with `None` takes it out.
    pub async fn set(&self, slot: Slot, policy: Option<&Policy>) -> Result<()> {
        let mut admitted = self.admitted.lock().await;
        let old = admitted.get(&slot);
        // Taking out is never skipped, because an admission that failed halfway has left no entry here.
        if policy.is_some() {
            if old == policy {
                return Ok(());
            }
            // This fails if the rules are gone, so no machine starts without them.
            self.zones.add("members", slot).await.context("cannot add it to the firewall")?;
        }
        if policy.is_some_and(|policy| !policy.is_closed) {
            self.zones.add("zones", slot).await?
        } else {
            self.zones.remove("zones", slot).await?
        }
        let [gone, new] = [(old, "delete"), (policy, "add")].map(|(policy, verb)| {
            policy.map(|policy| policy.egress_commands(verb, slot)).unwrap_or_default()
        });
        // Only the first machine of a namespace on a host with peers pays for this.
        let needs_tag = policy.is_some()
            && !self.peers.lock().is_empty()
            && !admitted.keys().any(|other| (other.zone, other.tag) == (slot.zone, slot.tag));
        let script = [gone, new, if needs_tag { tag_commands(slot) } else { String::new() }].concat();
        if !script.is_empty() {
            nft(&["--file", "-"], &script).await?;
        }
        match policy {
            Some(policy) => {
                admitted.insert(slot, policy.clone());
                self.shown.lock().insert(slot, policy.clone());
            }
            None => {
                self.zones.remove("members", slot).await?;
                admitted.remove(&slot);
                self.shown.lock().remove(&slot);
            }
        }
        Ok(())
    }

    pub async fn set_peers(&self, peers: BTreeSet<Ipv4Addr>) -> Result<()> {
        let admitted = self.admitted.lock().await;
        if *self.peers.lock() != peers {
            let script =
                String::from("flush set inet hearth peers\n") + &fleet_commands(&peers, admitted.keys());
            nft(&["--file", "-"], &script).await?;
            *self.peers.lock() = peers;
        }
        Ok(())
    }

    pub fn policy(&self, slot: Slot) -> Option<Policy> {
        self.shown.lock().get(&slot).cloned()
    }

    /// Checks the rules after each change that another program makes, without end.
    pub async fn repair(&self) -> Result<()> {
        let mut changes = Changes::other_than(&self.zones)?;
        loop {
            let _ = tokio::time::timeout(REPAIR_INTERVAL, changes.next()).await;
            tokio::time::sleep(SETTLING).await;
            changes.skip_pending();
            let listed = nft(&["list", "chain", "inet", "hearth", "from_machine"], "").await;
            let mut repaired = Ok(());
            if !listed.is_ok_and(|chain| chain.contains("@zones")) {
                tracing::warn!("another program has removed Hearth's firewall rules; loading them again");
                repaired = self.load().await;
            }
            if let Err(error) = repaired.and(ensure_passage().await) {
                tracing::error!("cannot repair the firewall: {error:#}");
            }
        }
    }

    async fn load(&self) -> Result<()> {
        let admitted = self.admitted.lock().await;
        let ranges =
            self.ranges.iter().map(|range| format!("add element inet hearth cluster {{ {range} }}\n"));
        let host = self
            .host_addresses
            .iter()
            .map(|address| format!("add element inet hearth host {{ {address} }}\n"));
        let machines = admitted.iter().map(|(slot, policy)| {
            let add =
                |set: &str| format!("add element inet hearth {set} {{ {} . {} }}\n", slot.zone, slot.address);
            add("members")
                + &if policy.is_closed { String::new() } else { add("zones") }
                + &policy.egress_commands("add", *slot)
        });
        let script: String = std::iter::once(format!(
            "define dns_port = {}\ndefine vxlan_port = {}\ndefine vxlan = \"{}\"\n{RULES}",
            dns::PORT,
            overlay::PORT,
            overlay::LINK
        ))
        .chain([fleet_commands(&self.peers.lock(), admitted.keys())])
        .chain(ranges)
        .chain(host)
        .chain(machines)
        .collect();
        nft(&["--file", "-"], &script).await.map(drop)
    }
}

fn tag_commands(Slot { zone, tag, .. }: Slot) -> String {
    if tag == 0 {
        return String::new();
    }
    format!(
        "add element inet hearth tags {{ {zone} : {tag} }}\nadd element inet hearth homes {{ {tag} . {zone} }}\n"
    )
}

fn fleet_commands<'a>(peers: &BTreeSet<Ipv4Addr>, slots: impl Iterator<Item = &'a Slot>) -> String {
    let tags = BTreeSet::from_iter(slots.filter(|_| !peers.is_empty()).copied().map(tag_commands));
    peers.iter().map(|peer| format!("add element inet hearth peers {{ {peer} }}\n")).chain(tags).collect()
}

pub async fn remove() -> Result<()> {
    for (chain, rules) in passages() {
        for rule in rules {
            while iptables("--delete", chain, &rule).await?.is_some() {}
        }
    }
    nft(&["--file", "-"], "table inet hearth\ndelete table inet hearth\n").await.map(drop)
}

/// A packet must pass every table, and Docker and ufw drop what is forwarded or comes in. These rules leave
/// machines' traffic, their questions for the name server, and VXLAN, to our own table.
fn passages() -> [(&'static str, Vec<String>); 2] {
    let for_names =
        |protocol| format!("-i {PREFIX}+ -p {protocol} -m {protocol} --dport {} -j ACCEPT", dns::PORT);
    [
        ("FORWARD", ["-i", "-o"].map(|side| format!("{side} {PREFIX}+ -j ACCEPT")).into()),
        (
            "INPUT",
            vec![
                for_names("udp"),
                for_names("tcp"),
                format!("-p udp -m udp --dport {} -j ACCEPT", overlay::PORT),
            ],
        ),
    ]
}

async fn ensure_passage() -> Result<()> {
    for (chain, rules) in passages() {
        let listed = iptables("--list-rules", chain, "").await?;
        let Some(listed) = listed.filter(|listed| listed.trim() != format!("-P {chain} ACCEPT")) else {
            continue;
        };
        for rule in rules.iter().filter(|rule| !listed.contains(*rule)) {
            iptables("--insert", chain, rule)
                .await?
                .context("iptables refuses a rule for machines' traffic")?;
        }
    }
    Ok(())
}

/// What it printed, or `None` if it failed or is not installed.
async fn iptables(action: &str, chain: &str, rule: &str) -> Result<Option<String>> {
    match program("iptables")
        .args(["--wait", "5", action, chain])
        .args(rule.split_whitespace())
        .output()
        .await
    {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        output => {
            let output = output.context("cannot run iptables")?;
            Ok(output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into()))
        }
    }
}

async fn nft(arguments: &[&str], input: &str) -> Result<String> {
    let spawned = program("nft")
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    let mut child = spawned.context("cannot run nft; install the package nftables")?;
    let exchange = async {
        if let Some(mut stdin) = child.stdin.take() {
            stdin.write_all(input.as_bytes()).await?;
        }
        child.wait_with_output().await
    };
    let output = tokio::time::timeout(NFT_DEADLINE, exchange).await.context("nft hangs")??;
    if !output.status.success() {
        bail!("nft failed: {}", String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or_default());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

fn program(name: &str) -> Command {
    let mut command = Command::new(name);
    command.env("PATH", programs::search_path()).kill_on_drop(true);
    command
}
