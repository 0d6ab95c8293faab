//! The Revocation kind: credentials that have been taken back.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::machine::validate::exactly_one;
use crate::validation::Problems;

/// What is revoked. It cannot change.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "hearth.dev",
    version = "v1",
    kind = "Revocation",
    doc = "Certificates or join tokens that no server takes, for as long as this exists. `hearth revoke` makes one.",
    derive = "Default",
    derive = "PartialEq",
    printcolumn = r#"{"name":"User","type":"string","jsonPath":".spec.user"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct RevocationSpec {
    /// Every certificate that this user got before `issuedBefore`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The certificates of the public key with this digest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Digest>,
    /// The join token with this digest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub join_token: Option<Digest>,
    /// Every join token that was made before `issuedBefore`.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub all_join_tokens: bool,
    /// The default is the moment at which this is created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issued_before: Option<MicroTime>,
}

impl RevocationSpec {
    pub fn validate(&self, problems: &mut Problems) {
        let given =
            [self.user.is_some(), self.key.is_some(), self.join_token.is_some(), self.all_join_tokens];
        exactly_one("user, key, joinToken and allJoinTokens", &given, problems);
    }
}
