//! Finds a registry's credentials in a Docker configuration.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use oci_client::secrets::RegistryAuth;
use serde::Deserialize;

use super::ImageError;

#[derive(Deserialize)]
struct Config {
    auths: BTreeMap<String, Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    username: String,
    password: String,
    /// `USER:PASSWORD` in base64.
    auth: String,
}

/// The errors quote nothing of `config`, because they end up in a status.
pub fn find(config: &[u8], registry: &str) -> Result<RegistryAuth, ImageError> {
    let invalid = |what: &str| ImageError::Invalid(format!("its imagePullSecret {what}"));
    let config = config.strip_prefix(b"\xef\xbb\xbf").unwrap_or(config);
    let config: Config =
        serde_json::from_slice(config).map_err(|_| invalid("is not a Docker config.json with `auths`"))?;
    let entry =
        config.auths.into_iter().find(|(server, _)| host_of(server).eq_ignore_ascii_case(host_of(registry)));
    let Some((_, entry)) = entry else { return Ok(RegistryAuth::Anonymous) };
    if entry.auth.is_empty() && !entry.username.is_empty() {
        return Ok(RegistryAuth::Basic(entry.username, entry.password));
    }
    let pair = BASE64_STANDARD.decode(entry.auth.trim()).ok().and_then(|pair| String::from_utf8(pair).ok());
    let pair = pair.as_ref().and_then(|pair| pair.trim_end_matches('\n').split_once(':'));
    let (user, password) =
        pair.ok_or_else(|| invalid(&format!("has no user and password for {registry}")))?;
    Ok(RegistryAuth::Basic(user.into(), password.into()))
}

/// `docker login` writes a server as a host name or as a URL, and the default registry under an old name.
fn host_of(server: &str) -> &str {
    let host =
        server.split_once("://").map_or(server, |(_, rest)| rest).split('/').next().unwrap_or_default();
    if ["index.docker.io", "registry-1.docker.io"].contains(&host) { "docker.io" } else { host }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go_only_to_their_own_registry() {
        let config = br#"{"auths": {"https://a.test:5000/v2/": {"auth": "dTpwOnE="}, "b.test": {"username": "x", "password": "y"}}}"#;
        assert_eq!(find(config, "a.test:5000").unwrap(), RegistryAuth::Basic("u".into(), "p:q".into()));
        assert_eq!(find(config, "b.test").unwrap(), RegistryAuth::Basic("x".into(), "y".into()));
        for other in ["a.test", "b.test.example", "test"] {
            assert_eq!(find(config, other).unwrap(), RegistryAuth::Anonymous);
        }
    }

    #[test]
    fn an_error_does_not_quote_the_secret() {
        assert!(!find(br#"{"auths": "hunter2"}"#, "a.test").unwrap_err().to_string().contains("hunter2"));
    }
}
