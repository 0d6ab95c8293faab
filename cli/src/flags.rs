//! Parsers for the values of flags that several commands have.

use std::time::Duration;

use hearth_types::name;

pub fn dns_name(text: &str) -> Result<String, &'static str> {
    name::dns_subdomain(text).map(|()| text.into())
}

pub fn length(text: &str) -> Result<Duration, String> {
    let length = text.parse::<hearth_types::Duration>().map_err(|error| error.to_string())?.get();
    if length.as_secs() == 0 { Err("must be at least 1s".into()) } else { Ok(length) }
}
