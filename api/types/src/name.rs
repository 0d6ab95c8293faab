//! Rules for names. Each check returns what is wrong, worded to follow a field path.

/// The longest DNS label, and so the longest name of most kinds.
pub const MAX_LABEL: usize = 63;
const MAX_SUBDOMAIN: usize = 253;

/// What a name check says about a name that fails it.
pub type Verdict = Result<(), &'static str>;

fn is_word(text: &str, edge: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(edge)
        && bytes.last().is_some_and(edge)
        && bytes.iter().all(|byte| edge(byte) || inner.contains(byte))
}

fn is_dns_word(text: &str) -> bool {
    is_word(text, |byte| byte.is_ascii_lowercase() || byte.is_ascii_digit(), b"-")
}

fn require(holds: bool, rule: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(rule) }
}

/// Checks the name of a role or a binding, such as `system:reader`. It need only be safe as one step of a path.
pub fn path_step(name: &str) -> Verdict {
    let is_plain = !name.contains(|c: char| c == '/' || c == '%' || c.is_control());
    require(
        is_plain && !["", ".", ".."].contains(&name) && name.len() <= MAX_SUBDOMAIN,
        "must have 1 to 253 characters and no '/' or '%', and must not be '.' or '..'",
    )
}

/// Checks one part of a host name, such as `my-app`.
pub fn dns_label(name: &str) -> Verdict {
    require(name.len() <= MAX_LABEL, "must be at most 63 characters")?;
    require(
        is_dns_word(name),
        "must be lower-case letters, digits and '-', with a letter or digit at each end",
    )
}

/// Checks a whole host name, such as `db-1.example.org`.
pub fn dns_subdomain(name: &str) -> Verdict {
    require(name.len() <= MAX_SUBDOMAIN, "must be at most 253 characters")?;
    require(
        name.split('.').all(is_dns_word),
        "must be lower-case letters, digits, '-' and '.', with a letter or digit at each end of each part",
    )
}

/// Checks the value of a label, which may be empty.
pub fn label_value(value: &str) -> Verdict {
    require(value.len() <= MAX_LABEL, "must be at most 63 characters")?;
    require(
        value.is_empty() || is_word(value, u8::is_ascii_alphanumeric, b"-_."),
        "must be letters, digits, '-', '_' and '.', with a letter or digit at each end",
    )
}

/// Checks the key of a label or annotation, or a finalizer: a name with an optional `domain/` before it.
pub fn qualified(key: &str) -> Verdict {
    let name = match key.split_once('/') {
        Some((prefix, name)) => {
            dns_subdomain(prefix).map_err(|_| "must have a lower-case domain name before the '/'")?;
            name
        }
        None => key,
    };
    require(!name.is_empty(), "must not be empty")?;
    label_value(name)
}

/// Checks a key of a Secret or ConfigMap, which has to be usable as a file name.
pub fn data_key(key: &str) -> Verdict {
    require(!key.is_empty() && key.len() <= MAX_SUBDOMAIN, "must be 1 to 253 characters")?;
    require(key != "." && !key.starts_with(".."), "must not be '.' or start with '..'")?;
    require(
        key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)),
        "must be letters, digits, '-', '_' and '.'",
    )
}

/// Joins `base` and `suffix` into one DNS label, shortening `base` as far as that takes.
pub fn derive(base: &str, suffix: &str) -> String {
    let room = MAX_LABEL.saturating_sub(suffix.len() + 1);
    let base: String = base.chars().take(room).collect();
    format!("{}-{suffix}", base.trim_end_matches('-'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_follow_rfc_1123() {
        for good in ["a", "0", "my-app", &"a".repeat(63)] {
            assert_eq!(dns_label(good), Ok(()), "{good}");
        }
        for bad in ["", "-a", "a-", "A", "a.b", "a_b", "é", &"a".repeat(64)] {
            assert!(dns_label(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_qualified_name_has_at_most_one_prefix() {
        assert_eq!(qualified("hearth.dev/App_1"), Ok(()));
        for bad in ["", "a/", "/a", "a/b/c", "Upper.dev/a"] {
            assert!(qualified(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_data_key_cannot_leave_its_folder() {
        assert_eq!(data_key(".dockerconfigjson"), Ok(()));
        for bad in [".", "..", "../a", "a/b", ""] {
            assert!(data_key(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_derived_name_fits_and_keeps_its_suffix() {
        let name = derive(&format!("{}-{}", "a".repeat(53), "b".repeat(9)), "abcdef-1");
        assert_eq!(name, format!("{}-abcdef-1", "a".repeat(53)));
        assert_eq!(dns_label(&name), Ok(()));
    }
}
