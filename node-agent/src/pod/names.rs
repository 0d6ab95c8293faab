//! A Pod's host name, its `/etc/hosts` and its `/etc/resolv.conf`.

use std::net::Ipv4Addr;

use hearth_types::kubernetes::Pod;
use hearth_types::kubernetes::pod::DnsPolicy;
use hearth_types::kubernetes::service::{DOMAIN, NAME_SERVER_ADDRESS};
use hearth_types::name::MAX_LABEL;
use kube::ResourceExt;

use crate::resolver;

/// In the Pod's folder in memory, and in each container's `/etc`.
pub const FILES: [&str; 3] = ["hostname", "hosts", "resolv.conf"];

fn short_name(pod: &Pod) -> String {
    let name: String =
        pod.spec.hostname.clone().unwrap_or_else(|| pod.name_any()).chars().take(MAX_LABEL).collect();
    name.trim_end_matches(['-', '.']).into()
}

fn full_name(pod: &Pod) -> Option<String> {
    Some(format!("{}.{}.{}.svc.{DOMAIN}", short_name(pod), pod.spec.subdomain.as_ref()?, pod.namespace()?))
}

pub fn hostname(pod: &Pod) -> String {
    full_name(pod).filter(|_| pod.spec.set_hostname_as_fqdn).unwrap_or_else(|| short_name(pod))
}

pub fn files(pod: &Pod, address: Ipv4Addr) -> Vec<(String, String)> {
    let own_names = Vec::from_iter(full_name(pod).into_iter().chain([short_name(pod)])).join("\t");
    let mut hosts =
        format!("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n{address}\t{own_names}\n");
    for alias in &pod.spec.host_aliases {
        hosts += &format!("{}\t{}\n", alias.ip, alias.hostnames.join("\t"));
    }
    FILES.into_iter().map(String::from).zip([hostname(pod) + "\n", hosts, resolv_conf(pod)]).collect()
}

fn resolv_conf(pod: &Pod) -> String {
    let spec = &pod.spec;
    let mut servers = Vec::new();
    let mut search = Vec::new();
    let mut options = Vec::new();
    if spec.dns_policy == DnsPolicy::ClusterFirst {
        search = vec![
            format!("{}.svc.{DOMAIN}", pod.namespace().unwrap_or_default()),
            format!("svc.{DOMAIN}"),
            DOMAIN.into(),
        ];
        options.push("ndots:5".to_owned());
    }
    if spec.dns_policy != DnsPolicy::None {
        servers.push(NAME_SERVER_ADDRESS.into());
        search.extend(resolver::search_domains());
    }
    servers.extend(&spec.dns_config.nameservers);
    search.extend(spec.dns_config.searches.iter().cloned());
    for option in &spec.dns_config.options {
        options.retain(|earlier| earlier.split(':').next() != Some(&option.name));
        options.push(
            option.value.as_ref().map_or(option.name.clone(), |value| format!("{}:{value}", option.name)),
        );
    }
    let mut text: String =
        servers.iter().map(|server: &std::net::IpAddr| format!("nameserver {server}\n")).collect();
    for (keyword, words) in [("search", search), ("options", options)] {
        if !words.is_empty() {
            text += &format!("{keyword} {}\n", words.join(" "));
        }
    }
    text
}
