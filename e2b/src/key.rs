//! An API key is a ServiceAccount's token, in the form that E2B's clients insist on.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::Value;

const PREFIX: &str = "e2b_";

pub fn of_token(token: &str) -> String {
    format!("{PREFIX}{}", hex::encode(token))
}

/// The token, and the namespace that it claims. The API server judges whether it is real.
pub(crate) fn read(key: &str) -> Option<(String, String)> {
    let token = String::from_utf8(hex::decode(key.trim().strip_prefix(PREFIX)?).ok()?).ok()?;
    let claims: Value =
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()?;
    let namespace = claims["kubernetes.io"]["namespace"].as_str()?.to_owned();
    hearth_types::name::dns_label(&namespace).ok()?;
    Some((token, namespace))
}
