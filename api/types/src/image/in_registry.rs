//! Reads the name of an image in a registry: `[REGISTRY/]NAME[:TAG][@DIGEST]`.
//!
//! oci-spec has a parser too. It compiles a pattern that takes 7 MiB, for as long as the process lasts.

use oci_spec::distribution::{ParseError, Reference};

const DOCKER_HUB: &str = "docker.io";
const LONGEST_NAME: usize = 255;
const LONGEST_TAG: usize = 128;

pub fn parse(text: &str) -> Result<Reference, ParseError> {
    let (tagged, digest) =
        text.split_once('@').map_or((text, None), |(tagged, digest)| (tagged, Some(digest)));
    let (name, tag) = match tagged.rsplit_once(':') {
        Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
        _ => (tagged, None),
    };
    let has_server = name.split_once('/').is_some_and(|(server, path)| is_server(server) && is_path(path));
    if !(has_server || is_path(name)) || !tag.is_none_or(is_tag) {
        return Err(ParseError::ReferenceInvalidFormat);
    }
    let (registry, repository) = locate(name);
    if repository.len() > LONGEST_NAME {
        return Err(ParseError::NameTooLong);
    }
    let Some(digest) = digest else {
        return Ok(Reference::with_tag(registry, repository, tag.unwrap_or("latest").into()));
    };
    check_digest(digest)?;
    Ok(match tag {
        Some(tag) => Reference::with_tag_and_digest(registry, repository, tag.into(), digest.into()),
        None => Reference::with_digest(registry, repository, digest.into()),
    })
}

/// Its registry and its repository. A first step that looks like no host's name is a user of Docker Hub.
fn locate(name: &str) -> (String, String) {
    let (registry, path) = match name.split_once('/') {
        Some(("index.docker.io", path)) => (DOCKER_HUB, path),
        Some((first, path)) if first.contains(['.', ':']) || first == "localhost" => (first, path),
        _ => (DOCKER_HUB, name),
    };
    let is_official = registry == DOCKER_HUB && !path.contains('/');
    (registry.into(), if is_official { format!("library/{path}") } else { path.into() })
}

fn is_server(server: &str) -> bool {
    let (host, port) = server.split_once(':').unwrap_or((server, "0"));
    let is_label = |label: &str| is_joined(label, |c| c.is_ascii_alphanumeric(), is_dashes);
    host.split('.').all(is_label) && !port.is_empty() && port.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_path(path: &str) -> bool {
    let is_separator = |between: &str| matches!(between, "." | "_" | "__") || is_dashes(between);
    path.split('/')
        .all(|step| is_joined(step, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), is_separator))
}

/// Whether it starts and ends with a letter, and has only separators between its letters.
fn is_joined(text: &str, is_letter: fn(char) -> bool, is_separator: impl Fn(&str) -> bool) -> bool {
    text.starts_with(is_letter) && text.ends_with(is_letter) && text.split(is_letter).all(is_separator)
}

/// Also of none.
fn is_dashes(text: &str) -> bool {
    text.bytes().all(|byte| byte == b'-')
}

fn is_tag(tag: &str) -> bool {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    tag.len() <= LONGEST_TAG
        && tag.starts_with(is_word)
        && tag.chars().all(|c| is_word(c) || c == '.' || c == '-')
}

fn check_digest(digest: &str) -> Result<(), ParseError> {
    let is_hex = |(_, hex): &(&str, &str)| hex.bytes().all(|byte| byte.is_ascii_hexdigit());
    let (algorithm, hex) = digest.split_once(':').filter(is_hex).ok_or(ParseError::DigestInvalidFormat)?;
    let length = match algorithm {
        "sha256" => 64,
        "sha384" => 96,
        "sha512" => 128,
        _ => return Err(ParseError::DigestUnsupported),
    };
    if hex.len() == length { Ok(()) } else { Err(ParseError::DigestInvalidLength) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_every_name_as_the_library_does() {
        let digests = [("sha256", 64), ("sha512", 128), ("sha256", 63), ("md5", 32)]
            .map(|(algorithm, length)| format!("@{algorithm}:{}", "a".repeat(length)));
        let long = "n".repeat(127);
        let words = "a web A 7 5000 / / / : : . _ - @ docker.io index.docker.io localhost ghcr.io/ :v1.2";
        let pieces =
            Vec::from_iter(words.split(' ').chain(digests.iter().map(String::as_str)).chain([&*long]));
        let mut random = fastrand::Rng::with_seed(1);
        let mut valid = 0;
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..7)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let expected = text.parse::<Reference>().ok();
            valid += usize::from(expected.is_some());
            assert_eq!(parse(&text).ok(), expected, "{text}");
        }
        assert!(valid > 1000, "{valid}");
    }
}
