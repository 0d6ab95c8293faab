//! A sandbox's network rules, as Hearth's. The values of headers go to a Secret, and never into the Machine's spec.

use std::collections::BTreeMap;
use std::net::IpAddr;

use axum::extract::Path;
use hearth_types::Machine;
use hearth_types::machine::{self, Destination, Egress, Header, KeyRef, Verdict};
use http::StatusCode;
use ipnet::{IpNet, Ipv4Net};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams};
use kube::{Resource, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::caller::{Caller, Sent};
use super::sandbox::{self, Record};
use super::secrets;
use crate::failure::{Failure, Result};

const PLACEHOLDER: &str = "${e2b.";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Network {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_public_traffic: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mask_request_host: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    allow_out: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    deny_out: Vec<String>,
    /// By host name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    rules: BTreeMap<String, Vec<Rule>>,
    /// Only an update has it here.
    #[serde(skip_serializing, rename = "allow_internet_access")]
    allow_internet_access: Option<bool>,
    #[serde(skip_serializing, flatten)]
    others: BTreeMap<String, Value>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Rule {
    transform: Transform,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Transform {
    headers: BTreeMap<String, String>,
}

pub struct Translated {
    pub network: machine::Network,
    /// For the sandbox's own Secret.
    values: BTreeMap<String, String>,
}

pub fn secret_name(id: &str) -> String {
    format!("{id}-headers")
}

/// `None` for a host name.
fn range(text: &str) -> Option<IpNet> {
    text.parse::<IpNet>().ok().or_else(|| Some(text.parse::<IpAddr>().ok()?.into()))
}

fn destinations(ranges: &[Ipv4Net]) -> Vec<Destination> {
    ranges.iter().map(|range| Destination { cidr: range.to_string(), ..Default::default() }).collect()
}

impl Network {
    pub fn translate(&self, id: &str, allows_internet: Option<bool>) -> Result<Translated> {
        let is_unset = |value: &Value| value.is_null() || *value == json!([]);
        let is_as_it_is = |name: &str, value: &Value| name == "exposeLocalhostPorts" && *value == true;
        if let Some((name, _)) =
            self.others.iter().find(|(name, value)| !is_unset(value) && !is_as_it_is(name, value))
        {
            return Err(Failure::invalid(format_args!("network.{name} is not supported by Hearth")));
        }
        let mut values = BTreeMap::new();
        let mut headers = Vec::new();
        for (host, rules) in &self.rules {
            for (name, value) in rules.iter().flat_map(|rule| &rule.transform.headers) {
                let (prefix, secret_key_ref) = match value.find(PLACEHOLDER) {
                    Some(start) => (&value[..start], secrets::of_placeholder(&value[start..])?),
                    None => {
                        // A rule that is replaced must never meet the value of another.
                        let key = uuid::Uuid::new_v4().simple().to_string();
                        values.insert(key.clone(), value.clone());
                        ("", KeyRef { name: secret_name(id), key, optional: false })
                    }
                };
                headers.push(Header {
                    host: host.to_ascii_lowercase(),
                    name: name.clone(),
                    prefix: prefix.into(),
                    secret_key_ref,
                });
            }
        }
        let egress = self.egress(allows_internet)?;
        Ok(Translated {
            network: machine::Network { ingress: None, egress: Some(egress), headers: Some(headers) },
            values,
        })
    }

    /// With E2B, what is allowed always wins. Sandboxes have no IPv6.
    fn egress(&self, allows_internet: Option<bool>) -> Result<Egress> {
        let only_v4 = |range: IpNet| if let IpNet::V4(range) = range { Some(range) } else { None };
        let allowed: Vec<Ipv4Net> = self.allow_out.iter().filter_map(|text| only_v4(range(text)?)).collect();
        let mut denied = Vec::new();
        for text in &self.deny_out {
            let range = range(text).ok_or_else(|| {
                Failure::invalid(format_args!("denyOut takes addresses and ranges, and not {text:?}"))
            })?;
            denied.extend(only_v4(range));
        }
        let denies_all = allows_internet == Some(false) || denied.iter().any(|range| range.prefix_len() == 0);
        denied.retain(|range| !denies_all && !allowed.iter().any(|wider| wider.contains(range)));
        let hosts =
            self.allow_out.iter().filter(|text| range(text).is_none()).map(|host| host.to_ascii_lowercase());
        let hosts: Vec<String> = hosts.collect();
        if !hosts.is_empty() && !denies_all {
            return Err(Failure::invalid(
                "host names in allowOut limit nothing unless denyOut has 0.0.0.0/0",
            ));
        }
        Ok(Egress {
            default: Some(if denies_all { Verdict::Deny } else { Verdict::Allow }),
            allow: destinations(&allowed),
            deny: destinations(&denied),
            hosts,
        })
    }

    /// As it may be shown to whoever can see the Machine.
    pub fn without_values(&self) -> Self {
        let mut shown = self.clone();
        for value in shown.rules.values_mut().flatten().flat_map(|rule| rule.transform.headers.values_mut()) {
            if !value.contains(PLACEHOLDER) {
                value.clear();
            }
        }
        shown
    }
}

impl Translated {
    pub async fn store_values(&self, caller: &Caller, machine: &Machine) -> Result<()> {
        if self.values.is_empty() {
            return Ok(());
        }
        let data = self
            .values
            .iter()
            .map(|(key, value)| (key.clone(), k8s_openapi::ByteString(value.clone().into())));
        store(caller, machine, Secret { data: Some(data.collect()), ..Default::default() }).await
    }
}

/// Makes these the values of a sandbox's headers. The Secret goes when the Machine does.
pub async fn store(caller: &Caller, machine: &Machine, values: Secret) -> Result<()> {
    let name = secret_name(&machine.name_any());
    let mut secret = Secret { data: values.data, ..Default::default() };
    secret.metadata.name = Some(name.clone());
    secret.owner_references_mut().extend(machine.owner_ref(&()));
    caller.api::<Secret>().patch(&name, &PatchParams::apply("e2b").force(), &Patch::Apply(&secret)).await?;
    Ok(())
}

/// It replaces all rules, and answers once they are in force.
pub async fn update(
    caller: Caller,
    Path(id): Path<String>,
    Sent(wanted): Sent<Network>,
) -> Result<StatusCode> {
    let rules = wanted.translate(&id, wanted.allow_internet_access)?;
    let change = |machine: &mut Machine| {
        let old: Record = sandbox::record_of(machine);
        let network = Network {
            allow_public_traffic: old.network.allow_public_traffic,
            mask_request_host: old.network.mask_request_host.clone(),
            ..wanted.without_values()
        };
        sandbox::mark(
            machine,
            sandbox::SANDBOX,
            &Record { network, allow_internet_access: wanted.allow_internet_access, ..old },
        );
        machine.spec.network.egress = rules.network.egress.clone();
        machine.spec.network.headers = rules.network.headers.clone();
        Ok(())
    };
    let machine = caller.change(&id, change).await?;
    rules.store_values(&caller, &machine).await?;
    caller
        .client
        .until(&machine, |found| found.is_none_or(|found| found.is_observed()).then_some(Ok(())))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translate(network: Value) -> Result<Translated> {
        serde_json::from_value::<Network>(network).unwrap().translate("box", None)
    }

    #[test]
    fn what_is_allowed_wins_over_a_narrower_denial() {
        let rules = translate(
            json!({"allowOut": ["192.0.2.0/24"], "denyOut": ["192.0.2.7", "198.51.100.7", "::/0"]}),
        )
        .unwrap();
        let expected = json!({"default": "Allow", "allow": [{"cidr": "192.0.2.0/24"}], "deny": [{"cidr": "198.51.100.7/32"}]});
        assert_eq!(json!(rules.network.egress), expected);
    }

    #[test]
    fn no_value_of_a_header_is_in_the_spec_or_the_record() {
        let network =
            json!({"rules": {"api.test": [{"transform": {"headers": {"Authorization": "hunter2"}}}]}});
        let rules = translate(network.clone()).unwrap();
        let shown = serde_json::from_value::<Network>(network).unwrap().without_values();
        assert!(!json!([rules.network, shown]).to_string().contains("hunter2"));
        assert_eq!(Vec::from_iter(rules.values.values()), ["hunter2"]);
    }

    #[test]
    fn a_promise_that_cannot_be_kept_is_refused() {
        for network in [
            json!({"egressProxy": {"address": "a:1"}}),
            json!({"exposeLocalhostPorts": false}),
            json!({"allowOut": ["a.test"]}),
        ] {
            assert!(translate(network.clone()).is_err(), "{network}");
        }
    }
}
