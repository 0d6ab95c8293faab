//! Decides who answers a question, and answers those about Apps.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use hearth_agent::Policy;
use hearth_agent::resolver::{SEARCHED, Settings};
use hearth_client::watch::Change;
use hearth_types::ServiceName;
use hearth_types::service_name::ZONE;
use hickory_proto::op::{Message, Metadata, OpCode, ResponseCode};
use hickory_proto::rr::rdata::CNAME;
use hickory_proto::rr::{DNSClass, Name, RData, Record, RecordType};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::wire::Transport;

/// A Machine's address is gone a moment after a rollout has withdrawn it.
const TTL_SECONDS: u32 = 1;
/// With the longest name, this many fit in the 512 bytes that every client takes.
const MOST_ADDRESSES: usize = 12;

/// The addresses of each App, by `NAMESPACE/NAME`. `None` until they have been listed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Names(Option<BTreeMap<String, Vec<Ipv4Addr>>>);

pub enum Verdict {
    Answer(Message),
    Forward(Vec<IpAddr>),
    /// The same, under the name that was meant.
    ForwardAs(Name, Vec<IpAddr>),
}

impl Names {
    pub fn is_complete(&self) -> bool {
        self.0.is_some()
    }

    pub fn see(&mut self, change: Change<ServiceName>) {
        let entry = |name: ServiceName| {
            (format!("{}/{}", name.namespace().unwrap_or_default(), name.name_any()), name.spec.addresses)
        };
        match change {
            Change::Reset(all) => self.0 = Some(all.into_iter().map(entry).collect()),
            Change::Put(name) => self.0.get_or_insert_default().extend([entry(name)]),
            Change::Gone(name) => drop(self.0.get_or_insert_default().remove(&entry(name).0)),
        }
    }

    /// For a machine of this namespace, with these rules. It learns no address that it could not reach.
    pub fn decide(&self, request: &Message, namespace: &str, policy: &Policy, host: &Settings) -> Verdict {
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
        let app = |app: &str| self.0.as_ref()?.get(&format!("{namespace}/{app}")).cloned();
        let is_guess_at_ours = |domain: &String| {
            let short = meant.and_then(|name| {
                name.strip_suffix(&format!(".{}", domain.trim_end_matches('.').to_ascii_lowercase()))
            });
            short.is_some_and(|short| {
                self.0.is_none() || app(short).is_some() || short.ends_with(&format!(".{ZONE}"))
            })
        };
        let (found, is_ours) = match name.split('.').collect::<Vec<_>>()[..] {
            _ if host.search.iter().any(is_guess_at_ours) => (None, true),
            [name, asked, ZONE] if asked == namespace => (app(name), true),
            [.., ZONE] => (None, true),
            // For programs that pay no heed to the search list.
            [name] => (app(name), false),
            _ => (None, false),
        };
        let Some(mut addresses) =
            found.or_else(|| Some(host.listed(name)).filter(|listed| !listed.is_empty() && !is_ours))
        else {
            return match host.servers_for(policy) {
                _ if is_ours && self.0.is_none() => Verdict::Answer(reply(request, ResponseCode::ServFail)),
                _ if is_ours => Verdict::Answer(reply(request, ResponseCode::NXDomain)),
                servers if servers.is_empty() => Verdict::Answer(reply(request, ResponseCode::Refused)),
                servers => match meant.and_then(|name| Name::from_ascii(format!("{name}.")).ok()) {
                    Some(name) => Verdict::ForwardAs(name, servers),
                    None => Verdict::Forward(servers),
                },
            };
        };
        addresses.retain(|address| {
            policy.may_learn(*address) && matches!(query.query_type, RecordType::A | RecordType::ANY)
        });
        fastrand::shuffle(&mut addresses);
        let mut answer = reply(request, ResponseCode::NoError);
        let record =
            |address: Ipv4Addr| Record::from_rdata(query.name.clone(), TTL_SECONDS, RData::A(address.into()));
        answer.metadata.authoritative = true;
        answer.add_answers(addresses.into_iter().take(MOST_ADDRESSES).map(record));
        Verdict::Answer(answer)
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
