//! The tokens of URLs. An object has one lasting token, from which any number that expire can be derived.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::jiff::Timestamp;
use ring::hmac;

use crate::labels::TOKEN_ROTATED_AT;

/// What tells the object's token from its earlier ones.
pub fn rotation(metadata: &ObjectMeta) -> &str {
    metadata
        .annotations
        .as_ref()
        .and_then(|annotations| annotations.get(TOKEN_ROTATED_AT))
        .map_or("", String::as_str)
}

/// A token that works for `lifetime` from now on, or until the `lasting` one is rotated.
pub fn expiring(lasting: &str, lifetime: Duration) -> String {
    let seconds = i64::try_from(lifetime.as_secs()).unwrap_or(i64::MAX);
    signed(lasting, Timestamp::now().as_second().saturating_add(seconds))
}

fn signed(lasting: &str, expires: i64) -> String {
    let tag =
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, lasting.as_bytes()), expires.to_string().as_bytes());
    format!("{expires}.{}", hex::encode(&tag.as_ref()[..20]))
}

/// What `shown` has to be, to open the URLs of the object with this `lasting` token. `None` if it has expired.
pub fn expected(lasting: &str, shown: &str) -> Option<String> {
    let Some((expires, _)) = shown.split_once('.') else { return Some(lasting.into()) };
    let expires = expires.parse().ok().filter(|expires| *expires >= Timestamp::now().as_second())?;
    Some(signed(lasting, expires))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_works_until_its_time_and_that_cannot_be_changed() {
        let works = |shown: &str| expected("lasting", shown).as_deref() == Some(shown);
        let fresh = expiring("lasting", Duration::from_secs(3600));
        assert!(works("lasting") && works(&fresh));
        assert!(!works(&signed("lasting", 1000)) && !works(&format!("9{fresh}")) && !works("other"));
        assert!(!works(&expiring("rotated", Duration::from_secs(3600))));
    }
}
