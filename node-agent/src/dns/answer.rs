//! Decides who answers a question, and answers those about Apps.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};

use hearth_client::watch::Change;
use hearth_types::ServiceName;
use hearth_types::service_name::ZONE;
use hickory_proto::op::{Message, Metadata, OpCode, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use kube::ResourceExt;

use super::host::Settings;
use crate::network::Policy;

/// A Machine's address is gone a moment after a rollout has withdrawn it.
const TTL_SECONDS: u32 = 1;
/// With the longest name, this many fit in the 512 bytes that every client takes.
const MOST_ADDRESSES: usize = 12;

/// The addresses of each App, by namespace and name. `None` until they have been listed.
#[derive(Default)]
pub struct Names(Option<HashMap<(String, String), Vec<Ipv4Addr>>>);

pub enum Verdict {
    Answer(Message),
    Forward(Vec<IpAddr>),
}

impl Names {
    pub fn see(&mut self, change: Change<ServiceName>) {
        let entry = |name: ServiceName| {
            ((name.namespace().unwrap_or_default(), name.name_any()), name.spec.addresses)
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
        let name = query.name.to_ascii().trim_end_matches('.').to_ascii_lowercase();
        let app = |app: &str| self.0.as_ref()?.get(&(namespace.into(), app.into())).cloned();
        let (found, is_ours) = match name.split('.').collect::<Vec<_>>()[..] {
            [name, asked, ZONE] if asked == namespace => (app(name), true),
            [.., ZONE] => (None, true),
            // For programs that pay no heed to the search list.
            [name] => (app(name), false),
            _ => (None, false),
        };
        let Some(mut addresses) =
            found.or_else(|| Some(host.listed(&name)).filter(|listed| !listed.is_empty() && !is_ours))
        else {
            return match host.servers_for(policy) {
                _ if is_ours && self.0.is_none() => Verdict::Answer(reply(request, ResponseCode::ServFail)),
                _ if is_ours => Verdict::Answer(reply(request, ResponseCode::NXDomain)),
                servers if servers.is_empty() => Verdict::Answer(reply(request, ResponseCode::Refused)),
                servers => Verdict::Forward(servers),
            };
        };
        addresses.retain(|address| {
            policy.lets_reach(*address) && matches!(query.query_type, RecordType::A | RecordType::ANY)
        });
        fastrand::shuffle(&mut addresses);
        let (mut answer, record) = (reply(request, ResponseCode::NoError), |address: Ipv4Addr| {
            Record::from_rdata(query.name.clone(), TTL_SECONDS, RData::A(address.into()))
        });
        answer.metadata.authoritative = true;
        answer.add_answers(addresses.into_iter().take(MOST_ADDRESSES).map(record));
        Verdict::Answer(answer)
    }
}

pub fn reply(request: &Message, code: ResponseCode) -> Message {
    let mut reply = Message::response(request.metadata.id, request.metadata.op_code);
    reply.metadata = Metadata::response_from_request(&request.metadata);
    (reply.metadata.recursion_available, reply.metadata.response_code) = (true, code);
    reply.add_queries(request.queries.iter().take(1).cloned());
    reply
}
