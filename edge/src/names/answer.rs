//! Decides who answers a question, and answers those about Apps and Services.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use hearth_agent::Policy;
use hearth_agent::resolver::{SEARCHED, Settings};
use hearth_client::watch::{Change, mirror};
use hearth_types::kubernetes::service::{DOMAIN, EGRESS_ADDRESS, RANGE};
use hearth_types::service_name::{REPLICAS, ZONE};
use hearth_types::{ServiceName, ServiceNameSpec};
use hickory_proto::op::{Message, Metadata, OpCode, ResponseCode};
use hickory_proto::rr::rdata::CNAME;
use hickory_proto::rr::{DNSClass, Name, RData, Record, RecordType};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::services::{Found, Services};
use super::wire::Transport;

/// A Machine's address is gone a moment after a rollout has withdrawn it.
const TTL_SECONDS: u32 = 1;
/// With the longest name, this many fit in the 512 bytes that every client takes.
const MOST_ADDRESSES: usize = 12;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Names {
    /// The addresses of each App, by `NAMESPACE/NAME`. `None` until they have been listed.
    apps: Option<BTreeMap<String, ServiceNameSpec>>,
    pub services: Services,
}

pub enum Verdict {
    Answer(Message),
    /// The asker may have no question about this name leave the host.
    Sealed(String),
    Forward(Vec<IpAddr>),
    /// The same, under the name that was meant.
    ForwardAs(Name, Vec<IpAddr>),
}

impl Names {
    pub fn is_complete(&self) -> bool {
        self.apps.is_some() && self.services.is_complete()
    }

    /// Takes from a saved table what has not been listed.
    pub fn fall_back_on(&mut self, saved: Self) {
        self.apps = self.apps.take().or(saved.apps);
        if !self.services.is_complete() && saved.services.is_complete() {
            self.services = saved.services;
        }
    }

    pub fn see(&mut self, change: Change<ServiceName>) {
        mirror(&mut self.apps, change, |name| {
            (format!("{}/{}", name.namespace().unwrap_or_default(), name.name_any()), name.spec)
        });
    }

    /// For a machine of this namespace, with these rules. It learns no address that it could not reach.
    pub fn decide(
        &self,
        request: &Message,
        asker: Ipv4Addr,
        namespace: &str,
        policy: &Policy,
        host: &Settings,
    ) -> Verdict {
        let ([query], OpCode::Query) = (&request.queries[..], request.metadata.op_code) else {
            return Verdict::Answer(reply(request, ResponseCode::NotImp));
        };
        // The host's name server may trust what comes from its own computer with more.
        if query.query_class != DNSClass::IN
            || matches!(query.query_type, RecordType::AXFR | RecordType::IXFR)
        {
            return Verdict::Answer(reply(request, ResponseCode::Refused));
        }
        let asked = query.name.to_ascii().trim_end_matches('.').to_ascii_lowercase();
        let meant = asked.strip_suffix(SEARCHED);
        let name = meant.unwrap_or(&asked);
        let in_cluster =
            name.strip_suffix(DOMAIN).and_then(|rest| rest.strip_suffix('.')).filter(|_| meant.is_none());
        let name = in_cluster.unwrap_or(name);
        if meant.is_none()
            && let Some(verdict) =
                self.about_service(request, name, in_cluster.is_some(), namespace, policy, host)
        {
            return verdict;
        }
        let known = |app: &str| self.apps.as_ref()?.get(&format!("{namespace}/{app}"));
        let app = |app: &str| Some(addresses_of(app, known(app)?, asker, policy));
        let is_guess_at_ours = |domain: &String| {
            let short = meant.and_then(|name| {
                name.strip_suffix(&format!(".{}", domain.trim_end_matches('.').to_ascii_lowercase()))
            });
            short.is_some_and(|short| {
                self.apps.is_none() || app(short).is_some() || short.ends_with(&format!(".{ZONE}"))
            })
        };
        let (found, is_ours) = match name.split('.').collect::<Vec<_>>()[..] {
            _ if host.search.iter().any(is_guess_at_ours) => (None, true),
            [name, asked, ZONE] if asked == namespace => (app(name), true),
            [REPLICAS, name, asked, ZONE] if asked == namespace => {
                (known(name).map(|app| reachable(&app.addresses, policy)), true)
            }
            _ if in_cluster.is_some() => (None, true),
            [.., ZONE] => (None, true),
            // For programs that pay no heed to the search list.
            [name] => (app(name), false),
            _ => (None, false),
        };
        let found = found.or_else(|| (!is_ours && policy.is_relayed(name)).then(|| vec![EGRESS_ADDRESS]));
        let Some(mut addresses) = found.or_else(|| {
            Some(host.listed(name))
                .filter(|listed| !listed.is_empty() && !is_ours)
                .map(|listed| reachable(&listed, policy))
        }) else {
            return match host.servers_for(policy) {
                _ if is_ours && (self.apps.is_none() || (in_cluster.is_some() && !self.is_complete())) => {
                    Verdict::Answer(reply(request, ResponseCode::ServFail))
                }
                _ if is_ours => Verdict::Answer(reply(request, ResponseCode::NXDomain)),
                servers if servers.is_empty() => Verdict::Sealed(name.into()),
                servers => match meant.and_then(|name| Name::from_ascii(format!("{name}.")).ok()) {
                    Some(name) => Verdict::ForwardAs(name, servers),
                    None => Verdict::Forward(servers),
                },
            };
        };
        if !matches!(query.query_type, RecordType::A | RecordType::ANY) {
            addresses.clear();
        }
        let mut answer = reply(request, ResponseCode::NoError);
        let record =
            |address: Ipv4Addr| Record::from_rdata(query.name.clone(), TTL_SECONDS, RData::A(address.into()));
        answer.metadata.authoritative = true;
        answer.add_answers(addresses.into_iter().take(MOST_ADDRESSES).map(record));
        Verdict::Answer(answer)
    }

    /// `None` if the name is no Service's. A name that is `in_cluster` had `cluster.local` after it.
    fn about_service(
        &self,
        request: &Message,
        name: &str,
        in_cluster: bool,
        namespace: &str,
        policy: &Policy,
        host: &Settings,
    ) -> Option<Verdict> {
        let query = request.queries.first()?;
        let may_see = |other: &str| {
            other == namespace
                || policy.is_open_pod()
                || (policy.pod.is_some() && name.starts_with("kubernetes.default."))
        };
        let labels = Vec::from_iter(name.split('.'));
        let found = match &labels[..] {
            [fourth, third, second, first, "in-addr", "arpa"] if query.query_type == RecordType::PTR => {
                let address = [*first, second, third, fourth].join(".").parse().ok()?;
                match self.services.reverse(address, &may_see) {
                    None if RANGE.contains(&address) => {
                        return Some(Verdict::Answer(reply(request, ResponseCode::NXDomain)));
                    }
                    found => found?,
                }
            }
            [.., "pod"] if !in_cluster => return None,
            _ => self.services.find(&labels, query.query_type, &may_see)?,
        };
        let mut answer = reply(request, ResponseCode::NoError);
        answer.metadata.authoritative = true;
        let (owner, mut records) = match found {
            Found::Records(records) => (query.name.clone(), records),
            Found::Alias(alias) => {
                let target = Name::from_ascii(format!("{alias}.")).ok()?;
                let own = alias.strip_suffix(&format!(".{DOMAIN}")).map(|own| Vec::from_iter(own.split('.')));
                let servers = host.servers_for(policy);
                let listed = host.listed(&alias);
                if own.is_none()
                    && listed.is_empty()
                    && !servers.is_empty()
                    && query.query_type != RecordType::CNAME
                {
                    return Some(Verdict::ForwardAs(target, servers));
                }
                answer.add_answer(Record::from_rdata(
                    query.name.clone(),
                    TTL_SECONDS,
                    RData::CNAME(CNAME(target.clone())),
                ));
                match own.and_then(|own| self.services.find(&own, query.query_type, &may_see)) {
                    Some(Found::Records(records)) => (target, records),
                    _ if query.query_type == RecordType::A => {
                        (target, listed.into_iter().map(|address| RData::A(address.into())).collect())
                    }
                    _ => (target, Vec::new()),
                }
            }
        };
        records.retain(|record| !matches!(record, RData::A(address) if !policy.may_learn(address.0)));
        fastrand::shuffle(&mut records);
        answer.add_answers(
            records.into_iter().map(|record| Record::from_rdata(owner.clone(), TTL_SECONDS, record)),
        );
        Some(Verdict::Answer(answer))
    }
}

/// In random order.
fn reachable(addresses: &[Ipv4Addr], policy: &Policy) -> Vec<Ipv4Addr> {
    let mut reachable =
        Vec::from_iter(addresses.iter().copied().filter(|address| policy.may_learn(*address)));
    fastrand::shuffle(&mut reachable);
    reachable
}

/// What the name of an App stands for.
fn addresses_of(name: &str, app: &ServiceNameSpec, asker: Ipv4Addr, policy: &Policy) -> Vec<Ipv4Addr> {
    let mut replicas = reachable(&app.addresses, policy);
    // One of its own replicas may want to listen on that name, or to find its peers.
    if policy.app.as_deref() == Some(name) {
        replicas.retain(|address| *address != asker);
        replicas.insert(0, asker);
        return replicas;
    }
    match app.cluster_ip {
        Some(lasting) if !replicas.is_empty() && replicas.len() == app.addresses.len() => vec![lasting],
        _ => replicas,
    }
}

/// The answer to `request`, from what was `found` for the name that it meant.
pub fn by_alias(request: &Message, meant: Name, found: Message, transport: Transport) -> Option<Vec<u8>> {
    let mut answer = reply(request, found.metadata.response_code);
    answer.metadata.truncation = found.metadata.truncation;
    if !found.answers.is_empty() {
        answer.add_answer(Record::from_rdata(
            request.queries.first()?.name.clone(),
            TTL_SECONDS,
            RData::CNAME(CNAME(meant)),
        ));
        answer.add_answers(found.answers);
    }
    encode(request, answer, transport)
}

/// One that is too large for a datagram tells the client to ask again by TCP.
pub fn encode(request: &Message, answer: Message, transport: Transport) -> Option<Vec<u8>> {
    let bytes = answer.to_vec().ok()?;
    let fits = matches!(transport, Transport::Tcp) || bytes.len() <= request.max_payload().into();
    if fits { Some(bytes) } else { answer.truncate().to_vec().ok() }
}

pub fn reply(request: &Message, code: ResponseCode) -> Message {
    let mut reply = Message::response(request.metadata.id, request.metadata.op_code);
    reply.metadata = Metadata::response_from_request(&request.metadata);
    reply.metadata.recursion_available = true;
    reply.metadata.response_code = code;
    reply.add_queries(request.queries.iter().take(1).cloned());
    reply
}
