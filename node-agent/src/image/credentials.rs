//! Finds an image's credentials in a Docker configuration, as Kubernetes does.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hearth_registry::Credentials;
use serde::Deserialize;

use super::ImageError;

#[derive(Deserialize)]
struct Config {
    auths: BTreeMap<String, Entry>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct Entry {
    username: String,
    password: String,
    /// `USER:PASSWORD` in base64.
    auth: String,
    identitytoken: String,
}

/// `repository` starts with its registry. The errors quote nothing of `config`, because they end up in a status.
pub fn find(config: &[u8], repository: &str) -> Result<Option<Credentials>, ImageError> {
    let invalid = |what: &str| ImageError::Invalid(format!("its imagePullSecret {what}"));
    let config = config.strip_prefix(b"\xef\xbb\xbf").unwrap_or(config);
    let config: Config =
        serde_json::from_slice(config).map_err(|_| invalid("is not a Docker config.json with `auths`"))?;
    // Docker leaves an empty entry where a credential helper has the login.
    let filled = config.auths.into_iter().filter(|(_, entry)| *entry != Entry::default());
    let matching = filled.filter_map(|(key, entry)| Some((closeness(&key, repository)?, entry)));
    let Some((_, entry)) = matching.max_by_key(|(closeness, _)| *closeness) else { return Ok(None) };
    if !entry.identitytoken.is_empty() {
        return Ok(Some(Credentials::IdentityToken(entry.identitytoken)));
    }
    if entry.auth.is_empty() && !entry.username.is_empty() {
        return Ok(Some(Credentials::Password { user: entry.username, password: entry.password }));
    }
    let pair = BASE64_STANDARD.decode(entry.auth.trim()).ok().and_then(|pair| String::from_utf8(pair).ok());
    let pair = pair.as_ref().and_then(|pair| pair.trim_end_matches('\n').split_once(':'));
    let (user, password) =
        pair.ok_or_else(|| invalid(&format!("has no user and password for {repository}")))?;
    Ok(Some(Credentials::Password { user: user.into(), password: password.into() }))
}

/// Whether a key is for this repository, and if so how well it fits: by the length of its path, and then by having no `*`.
///
/// An entry for another path of the same registry comes last, since Docker takes no notice of paths.
fn closeness(key: &str, repository: &str) -> Option<(Option<usize>, bool)> {
    let (pattern, prefix) = split(key);
    let (host, path) = split(repository);
    let is_same_host = pattern.split('.').count() == host.split('.').count()
        && pattern.split('.').zip(host.split('.')).all(|(pattern, label)| match pattern.split_once('*') {
            Some((start, end)) => label
                .strip_prefix(start)
                .is_some_and(|rest| rest.ends_with(end) && !rest[..rest.len() - end.len()].contains(':')),
            None => pattern == label,
        });
    let prefix = if ["v1", "v2"].contains(&prefix) { "" } else { prefix };
    let is_within = prefix.is_empty() || path == prefix || path.starts_with(&format!("{prefix}/"));
    is_same_host.then(|| (is_within.then_some(prefix.len()), !pattern.contains('*')))
}

/// `docker login` writes a server as a host name or as a URL, and the default registry under an old name.
fn split(server: &str) -> (String, &str) {
    let rest = server.split_once("://").map_or(server, |(_, rest)| rest);
    let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
    let host = if ["index.docker.io", "registry-1.docker.io"].contains(&host) { "docker.io" } else { host };
    (host.to_ascii_lowercase(), path.trim_end_matches('/'))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_closest_entry_wins_and_none_goes_to_another_registry() {
        let login = |user: &str| json!({"username": user, "password": "p"});
        let config = json!({"credsStore": "desktop", "auths": {
            "https://a.test:5000/v2/": {"auth": "dTpwOnE="},
            "b.test": login("any"),
            "b.test/one": login("one"),
            "b.test/two/": login("two"),
            "*.c.test": login("wild"),
            "eu.c.test": login("eu"),
            "d.test/only": login("only"),
            "https://index.docker.io/v1/": login("hub"),
            "empty.test": {},
            "token.test": {"identitytoken": "refresh"},
        }});
        let user = |repository: &str| match find(config.to_string().as_bytes(), repository).unwrap() {
            Some(Credentials::Password { user, .. } | Credentials::IdentityToken(user)) => user,
            None => String::new(),
        };
        let cases = [
            ("a.test:5000/app", "u"),
            ("b.test/two/app", "two"),
            ("b.test/one", "one"),
            ("b.test/oneself/app", "any"),
            ("us.c.test/app", "wild"),
            ("eu.c.test/app", "eu"),
            ("d.test/other", "only"),
            ("docker.io/library/redis", "hub"),
            ("token.test/app", "refresh"),
            ("a.test/app", ""),
            ("b.test.example/app", ""),
            ("c.test/app", ""),
            ("a.b.c.test/app", ""),
            ("empty.test/app", ""),
        ];
        assert_eq!(cases.map(|(repository, _)| user(repository)), cases.map(|(_, user)| user));
    }

    #[test]
    fn an_error_does_not_quote_the_secret() {
        assert!(
            !find(br#"{"auths": "hunter2"}"#, "a.test/app").err().unwrap().to_string().contains("hunter2")
        );
    }
}
