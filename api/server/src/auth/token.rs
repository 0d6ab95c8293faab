//! ServiceAccount tokens. They are signed and not stored. Deleting the ServiceAccount, or the Secret or Pod that a token is bound
//! to, revokes it.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use hearth_types::kubernetes::Pod;
use k8s_openapi::api::authentication::v1::TokenRequestSpec;
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use subtle::ConstantTimeEq;

use super::refusal::unauthorised;
use crate::cache::State;
use crate::error::{ApiError, Result};
use crate::keys::Seal;
use crate::names::{Key, Names, Typed};

pub const SERVICE_ACCOUNT_PREFIX: &str = "system:serviceaccount:";
const HEAD: &str = r#"{"alg":"HS256","typ":"JWT"}"#;
const AUDIENCE: &str = "hearth";
const DEFAULT_SECONDS: i64 = 3600;

/// As Kubernetes spells them.
#[derive(Serialize, Deserialize)]
pub struct Claims {
    pub sub: String,
    pub aud: Vec<String>,
    pub iat: i64,
    pub exp: i64,
    #[serde(rename = "kubernetes.io")]
    bound: Bound,
}

#[derive(Serialize, Deserialize)]
struct Bound {
    namespace: String,
    serviceaccount: Anchor,
    #[serde(skip_serializing_if = "Option::is_none")]
    secret: Option<Anchor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pod: Option<Anchor>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Anchor {
    name: String,
    uid: String,
}

fn anchor<K: Typed>(state: &State, namespace: &str, name: &str) -> Result<Anchor> {
    let found = state.get(&Names::of::<K>(), &Key::new(namespace, name)).filter(|found| !found.is_deleting);
    let uid = found.and_then(|found| found.value()["metadata"]["uid"].as_str().map(String::from));
    Ok(Anchor { name: name.into(), uid: uid.ok_or_else(|| ApiError::not_found(&Names::of::<K>(), name))? })
}

/// A Pod keeps its token until it is gone, since it may need that to end.
fn pod_anchor(state: &State, namespace: &str, name: &str, account: &str) -> Result<Anchor> {
    let pods = &Names::of::<Pod>();
    let found = state.table(pods).get(&Key::new(namespace, name)).filter(|found| !found.is_listed_twice);
    let pod = found.and_then(|found| found.parsed::<Pod>()).ok_or_else(|| ApiError::not_found(pods, name))?;
    if pod.spec.service_account_name != account {
        return Err(ApiError::bad_request(format_args!(
            "the Pod {name} does not run as the ServiceAccount {account}"
        )));
    }
    Ok(Anchor { name: name.into(), uid: pod.metadata.uid.clone().unwrap_or_default() })
}

impl Claims {
    pub fn new(state: &State, namespace: &str, account: &str, wanted: &TokenRequestSpec) -> Result<Self> {
        let seconds = wanted.expiration_seconds.unwrap_or(DEFAULT_SECONDS);
        if !(1..=u32::MAX.into()).contains(&seconds) {
            return Err(ApiError::unprocessable("spec.expirationSeconds must be from 1 to 2^32"));
        }
        let mut secret = None;
        let mut pod = None;
        if let Some(object) = &wanted.bound_object_ref {
            let name = object.name.as_deref().unwrap_or_default();
            let (found, kind) = match object.kind.as_deref() {
                Some("Secret") => {
                    (secret.insert(anchor::<Secret>(state, namespace, name)?), Names::of::<Secret>())
                }
                Some("Pod") => (pod.insert(pod_anchor(state, namespace, name, account)?), Names::of::<Pod>()),
                _ => return Err(ApiError::bad_request("a token can be bound only to a Secret or a Pod")),
            };
            if let Some(uid) = object.uid.as_ref().filter(|uid| !uid.is_empty() && **uid != found.uid) {
                return Err(ApiError::conflict(&kind, name, format_args!("its UID is not {uid}")));
            }
        }
        let now = Timestamp::now().as_second();
        Ok(Self {
            sub: format!("{SERVICE_ACCOUNT_PREFIX}{namespace}:{account}"),
            aud: if wanted.audiences.is_empty() { vec![AUDIENCE.into()] } else { wanted.audiences.clone() },
            iat: now,
            exp: now + seconds,
            bound: Bound {
                namespace: namespace.into(),
                serviceaccount: anchor::<ServiceAccount>(state, namespace, account)?,
                secret,
                pod,
            },
        })
    }

    pub fn sign(&self, seal: &Seal) -> String {
        let text = format!("{}.{}", BASE64.encode(HEAD), BASE64.encode(json!(self).to_string()));
        format!("{text}.{}", BASE64.encode(seal.sign_token(&text)))
    }

    /// The Host of the Pod that it is bound to.
    pub fn host_of_pod(&self, state: &State) -> Option<String> {
        let key = Key::new(&self.bound.namespace, &self.bound.pod.as_ref()?.name);
        state.table(&Names::of::<Pod>()).get(&key)?.parsed::<Pod>()?.spec.node_name.clone()
    }

    pub fn account_uid(&self) -> &str {
        &self.bound.serviceaccount.uid
    }

    /// For a call of the API.
    pub fn verify(seal: &Seal, token: &str) -> Result<Self> {
        Self::verify_for(seal, token, &[AUDIENCE.into()])
    }

    pub fn verify_for(seal: &Seal, token: &str, audiences: &[String]) -> Result<Self> {
        let read = || {
            let (text, signature) = token.rsplit_once('.')?;
            bool::from(BASE64.decode(signature).ok()?.ct_eq(seal.sign_token(text).as_ref())).then_some(())?;
            serde_json::from_slice::<Self>(&BASE64.decode(text.split_once('.')?.1).ok()?).ok()
        };
        match read() {
            None => Err(unauthorised("the token is not one that this server knows")),
            Some(claims) if claims.exp <= Timestamp::now().as_second() => {
                Err(unauthorised("the token has expired"))
            }
            Some(claims) if !claims.aud.iter().any(|audience| audiences.contains(audience)) => {
                Err(unauthorised("the token is for another audience"))
            }
            Some(claims) => Ok(claims),
        }
    }

    pub fn is_still_bound(&self, state: &State) -> Result<()> {
        let Bound { namespace, serviceaccount, secret, pod } = &self.bound;
        let holds = anchor::<ServiceAccount>(state, namespace, &serviceaccount.name)
            .is_ok_and(|found| found == *serviceaccount)
            && secret.iter().all(|secret| {
                anchor::<Secret>(state, namespace, &secret.name).is_ok_and(|found| found == *secret)
            })
            && pod.iter().all(|pod| {
                pod_anchor(state, namespace, &pod.name, &serviceaccount.name).is_ok_and(|found| found == *pod)
            });
        if holds {
            Ok(())
        } else {
            Err(unauthorised("the token has been revoked: its ServiceAccount, Secret or Pod was deleted"))
        }
    }
}
