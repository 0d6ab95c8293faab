//! Keeps `rules.nft` loaded.
//!
//! Most machines only add elements to its sets. One with rules of its own also adds a chain.

use std::collections::{BTreeSet, HashMap};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use hearth_types::kubernetes::service::{API_ADDRESS, APP_RANGE, EGRESS_ADDRESS, NAME_SERVER_ADDRESS, RANGE};
use hearth_types::machine::{METADATA_RANGES, PRIVATE_RANGES};
use ipnet::Ipv4Net;
use tokio::sync::Mutex;

use super::balancer::Rules;
use super::commands::{nft, try_run};
use super::ports::{API_PORT, EGRESS_PORT, NAMES_PORT, RELAY_PORT};
use super::surroundings::Surroundings;
use super::zones::{Changes, FirewallSets, Set};
use super::{Policy, Slot, forwarding, overlay, passage, tunnel};
use crate::files::{self, Survives};

const RULES: &str = include_str!("rules.nft");
/// In the agent's folder: the rules for Services.
const BALANCING: &str = "balancing.json";
/// Legacy iptables gives no word of its changes.
const REPAIR_INTERVAL: Duration = Duration::from_secs(300);
/// Lets a program that is rewriting its own rules finish.
const SETTLING: Duration = Duration::from_millis(100);

pub struct Firewall {
    agent_folder: PathBuf,
    ranges: Vec<Ipv4Net>,
    zones: FirewallSets,
    host_addresses: Vec<Ipv4Addr>,
    /// What the kernel holds. The lock is held while that is changed, so a reload misses nothing.
    state: Mutex<State>,
}

struct State {
    admitted: HashMap<Slot, Policy>,
    surroundings: Surroundings,
    balancing: Rules,
}

impl State {
    /// Only a host with peers needs them.
    fn tag_commands(&self, surroundings: &Surroundings) -> String {
        let slots = self.admitted.keys().filter(|_| !surroundings.peers.is_empty());
        BTreeSet::from_iter(slots.copied().map(tag_commands)).into_iter().collect()
    }
}

impl Firewall {
    pub async fn open(
        agent_folder: PathBuf,
        ranges: Vec<Ipv4Net>,
        host_addresses: Vec<Ipv4Addr>,
        surroundings: Surroundings,
        admitted: HashMap<Slot, Policy>,
    ) -> Result<Self> {
        let saved = std::fs::read(agent_folder.join(BALANCING))
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let firewall = Self {
            agent_folder,
            ranges,
            host_addresses,
            zones: FirewallSets::open()?,
            state: Mutex::new(State { admitted, surroundings, balancing: saved.unwrap_or_default() }),
        };
        firewall.load().await?;
        passage::ensure().await?;
        Ok(firewall)
    }

    /// Puts these rules in force for a machine.
    pub async fn admit(&self, slot: Slot, policy: &Policy) -> Result<()> {
        let mut state = self.state.lock().await;
        let old = state.admitted.get(&slot);
        if old == Some(policy) {
            return Ok(());
        }
        // This fails if the rules are gone, so no machine starts without them.
        self.zones.add(Set::Members, slot).await.context("cannot add it to the firewall")?;
        if policy.is_sandbox {
            self.zones.add(Set::Sandboxes, slot).await?;
        }
        if policy.is_open_pod() {
            self.zones.add(Set::Pods, slot).await?;
        } else if old.is_some_and(Policy::is_open_pod) {
            self.zones.remove(Set::Pods, slot).await?;
        }
        if policy.is_closed {
            self.zones.remove(Set::Zones, slot).await?;
        } else {
            self.zones.add(Set::Zones, slot).await?;
        }
        let mut script =
            old.map(|old| old.delete_commands(slot)).unwrap_or_default() + &policy.add_commands(slot);
        // Only the first machine of a namespace on a host with peers pays for this.
        let is_first = !state.admitted.keys().any(|other| other.zone == slot.zone && other.tag == slot.tag);
        if is_first && !state.surroundings.peers.is_empty() {
            script += &tag_commands(slot);
        }
        if !script.is_empty() {
            nft(&script).await?;
        }
        state.admitted.insert(slot, policy.clone());
        Ok(())
    }

    /// It skips nothing for a machine that it does not know, whose admission may have failed halfway.
    pub async fn expel(&self, slot: Slot) -> Result<()> {
        let mut state = self.state.lock().await;
        for set in [Set::Pods, Set::Zones, Set::Sandboxes, Set::Members] {
            self.zones.remove(set, slot).await?;
        }
        let script = state.admitted.get(&slot).map(|old| old.delete_commands(slot)).unwrap_or_default();
        if !script.is_empty() {
            nft(&script).await?;
        }
        state.admitted.remove(&slot);
        Ok(())
    }

    /// Whether some machine is a sandbox, or has rules.
    pub async fn confines_any(&self) -> bool {
        let is_confined =
            |policy: &Policy| policy.is_sandbox || policy.rules.is_some() || policy.limit.is_some();
        self.state.lock().await.admitted.values().any(is_confined)
    }

    pub async fn change(&self, change: impl FnOnce(&mut Surroundings)) -> Result<()> {
        let mut state = self.state.lock().await;
        let mut changed = state.surroundings.clone();
        change(&mut changed);
        if changed != state.surroundings {
            changed.save(&self.agent_folder);
            nft(&(changed.commands() + &state.tag_commands(&changed))).await?;
            state.surroundings = changed;
        }
        Ok(())
    }

    /// Puts these rules for Services in the place of the earlier ones.
    /// Gives the endpoints that have gone.
    pub async fn balance(&self, rules: Rules) -> Result<std::collections::BTreeSet<std::net::Ipv4Addr>> {
        let mut state = self.state.lock().await;
        let gone = &state.balancing.endpoints() - &rules.endpoints();
        if rules != state.balancing {
            // What cannot be brought up to date must not be started from.
            let path = self.agent_folder.join(BALANCING);
            if files::replace(&path, &serde_json::to_vec(&rules)?, 0o600, Survives::Kill).is_err() {
                let _ = std::fs::remove_file(&path);
            }
            nft(&rules.commands_after(&state.balancing)).await?;
            state.balancing = rules;
        }
        Ok(gone)
    }

    pub async fn ensure_forwarding(&self) -> Result<()> {
        forwarding::ensure(|change| self.change(|known| change(&mut known.routers))).await
    }

    /// Checks the rules, and forwarding, after each change that another program makes, without end.
    pub async fn repair(&self) -> Result<()> {
        let mut rule_changes = Changes::other_than(&self.zones)?;
        let mut link_changes = forwarding::Changes::subscribe()?;
        // What changed before we listened.
        let mut repaired = self.ensure_forwarding().await;
        loop {
            if let Err(error) = repaired {
                tracing::error!("cannot repair the firewall: {error:#}");
            }
            let are_rules_in_doubt = tokio::select! {
                _ = tokio::time::timeout(REPAIR_INTERVAL, rule_changes.next()) => true,
                () = link_changes.next() => false,
            };
            tokio::time::sleep(SETTLING).await;
            link_changes.skip_pending();
            repaired = Ok(());
            if are_rules_in_doubt {
                rule_changes.skip_pending();
                repaired = self.ensure_loaded().await.and(passage::ensure().await);
            }
            repaired = repaired.and(self.ensure_forwarding().await);
        }
    }

    async fn ensure_loaded(&self) -> Result<()> {
        let listed = try_run("nft", "list chain inet hearth from_machine").await?;
        if listed.is_some_and(|chain| chain.contains("@zones")) {
            return Ok(());
        }
        tracing::warn!("another program has removed Hearth's firewall rules; loading them again");
        self.load().await
    }

    async fn load(&self) -> Result<()> {
        let state = self.state.lock().await;
        let list = |ranges: &[Ipv4Net]| {
            format!("{{ {} }}", Vec::from_iter(ranges.iter().map(Ipv4Net::to_string)).join(", "))
        };
        let definitions = [
            ("relay_port", RELAY_PORT.to_string()),
            ("api_port", API_PORT.to_string()),
            ("api_address", API_ADDRESS.to_string()),
            ("dns_address", NAME_SERVER_ADDRESS.to_string()),
            ("cluster_ips", RANGE.to_string()),
            ("app_ips", APP_RANGE.to_string()),
            ("egress_address", EGRESS_ADDRESS.to_string()),
            ("egress_port", EGRESS_PORT.to_string()),
            ("dns_port", NAMES_PORT.to_string()),
            ("vxlan", format!("\"{}*\"", overlay::CLEAR.link)),
            ("vxlan_port", overlay::CLEAR.port.to_string()),
            ("tunnel", format!("\"{}\"", tunnel::LINK)),
            ("tunnel_vxlan_port", overlay::ENCRYPTED.port.to_string()),
            ("private", list(&PRIVATE_RANGES)),
            ("metadata", list(&METADATA_RANGES)),
        ];
        let mut script: String =
            definitions.map(|(name, value)| format!("define {name} = {value}\n")).concat();
        script += RULES;
        script += &state.surroundings.commands();
        script += &state.tag_commands(&state.surroundings);
        script += &state.balancing.commands_after(&Rules::default());
        for range in self.ranges.iter().chain([&RANGE]) {
            script += &format!("add element inet hearth cluster {{ {range} }}\n");
        }
        for address in &self.host_addresses {
            script += &format!("add element inet hearth host {{ {address} }}\n");
        }
        for (slot, policy) in &state.admitted {
            script += &Set::Members.add_command(*slot);
            if !policy.is_closed {
                script += &Set::Zones.add_command(*slot);
            }
            if policy.is_sandbox {
                script += &Set::Sandboxes.add_command(*slot);
            }
            if policy.is_open_pod() {
                script += &Set::Pods.add_command(*slot);
            }
            script += &policy.add_commands(*slot);
        }
        nft(&script).await
    }
}

fn tag_commands(Slot { zone, tag, .. }: Slot) -> String {
    format!(
        "add element inet hearth tags {{ {zone} : {tag} }}\nadd element inet hearth homes {{ {tag} . {zone} }}\n"
    )
}

pub async fn remove(agent_folder: &std::path::Path) -> Result<()> {
    let _ = std::fs::remove_file(agent_folder.join(BALANCING));
    passage::remove().await?;
    nft("table inet hearth\ndelete table inet hearth\n").await
}
