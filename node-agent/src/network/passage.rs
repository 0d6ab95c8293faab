//! Lets Hearth's traffic through the host's other firewalls.
//!
//! A packet must pass every table, and Docker, ufw and firewalld drop what is forwarded or comes in. They are told to leave machines'
//! traffic, their questions for the name server, and the traffic between hosts, to our own table.

use anyhow::{Context, Result};
use serde_json::Value;

use super::commands::try_run;
use super::links::PREFIX;
use super::ports::{API_PORT, NAMES_PORT, RELAY_PORT};
use super::{overlay, tunnel};

pub async fn ensure() -> Result<()> {
    ensure_in_iptables().await.and(ensure_in_firewalld().await)
}

pub async fn remove() -> Result<()> {
    for (chain, rules) in iptables_rules() {
        for rule in rules {
            while iptables("--delete", chain, &rule).await?.is_some() {}
        }
    }
    if firewalld_rules().await?.is_some() {
        tell_firewalld("remove").await?;
    }
    Ok(())
}

fn iptables_rules() -> [(&'static str, Vec<String>); 2] {
    let for_names =
        |protocol| format!("-i {PREFIX}+ -p {protocol} -m {protocol} --dport {} -j ACCEPT", NAMES_PORT);
    let for_hosts = |port| format!("-p udp -m udp --dport {port} -j ACCEPT");
    let input = vec![
        for_names("udp"),
        for_names("tcp"),
        format!("-i {PREFIX}+ -p tcp -m tcp --dport {API_PORT} -j ACCEPT"),
        format!("-i {}+ -p tcp -m tcp --dport {RELAY_PORT} -j ACCEPT", overlay::CLEAR.link),
        for_hosts(overlay::CLEAR.port),
        for_hosts(tunnel::PORT),
        format!("-i {} -j ACCEPT", tunnel::LINK),
    ];
    [("FORWARD", ["-i", "-o"].map(|side| format!("{side} {PREFIX}+ -j ACCEPT")).into()), ("INPUT", input)]
}

async fn ensure_in_iptables() -> Result<()> {
    for (chain, rules) in iptables_rules() {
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

async fn iptables(action: &str, chain: &str, rule: &str) -> Result<Option<String>> {
    try_run("iptables", &format!("--wait 5 {action} {chain} {rule}")).await
}

/// `None` unless firewalld is in charge. Asking it takes a hundred times as long.
async fn firewalld_rules() -> Result<Option<String>> {
    if !crate::programs::is_on_path("firewall-cmd") {
        return Ok(None);
    }
    try_run("nft", "list table inet firewalld").await
}

/// It forgets this at each reload, which changes nftables and so brings us here again.
async fn ensure_in_firewalld() -> Result<()> {
    match firewalld_rules().await? {
        Some(rules) if !rules.contains(&format!("\"{PREFIX}*\"")) => tell_firewalld("add").await,
        _ => Ok(()),
    }
}

async fn tell_firewalld(verb: &str) -> Result<()> {
    let Some(default) = try_run("firewall-cmd", "--get-default-zone").await? else { return Ok(()) };
    let active = try_run("firewall-cmd", "--get-active-zones").await?.unwrap_or_default();
    let listed = active.lines().chain(default.lines()).filter(|line| !line.starts_with(' '));
    let zones = std::collections::BTreeSet::from_iter(listed.filter_map(|line| line.split(' ').next()));
    for zone in zones {
        let ports = format!("--{verb}-port={}/udp --{verb}-port={}/udp", overlay::CLEAR.port, tunnel::PORT);
        try_run("firewall-cmd", &format!("--zone={zone} {ports}")).await?;
    }
    // Last, since it is what says that all is done.
    let links = format!("--zone=trusted --{verb}-interface=hearth-+ --{verb}-interface={PREFIX}+");
    try_run("firewall-cmd", &links).await?.context("firewalld refuses to trust machines' links").map(drop)
}

/// The nftables tables, other than those that we can open, which drop what is forwarded or comes in.
pub async fn blocking_tables() -> Vec<String> {
    let listed = try_run("nft", "--json list chains").await.ok().flatten().unwrap_or_default();
    let listed: Value = serde_json::from_str(&listed).unwrap_or_default();
    let mut tables = Vec::new();
    for chain in listed["nftables"].as_array().into_iter().flatten().map(|entry| &entry["chain"]) {
        let is_in_the_way =
            chain["policy"] == "drop" && (chain["hook"] == "forward" || chain["hook"] == "input");
        // Those of iptables have their names in capitals.
        let is_ours_to_open =
            chain["name"] == "FORWARD" || chain["name"] == "INPUT" || chain["table"] == "firewalld";
        if is_in_the_way && !is_ours_to_open && chain["family"] != "ip6" {
            tables.extend(chain["table"].as_str().map(String::from));
        }
    }
    tables.dedup();
    tables
}
