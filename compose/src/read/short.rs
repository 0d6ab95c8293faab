//! The short forms of ports, mounts and commands.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use serde_json::{Value, json};

const MOST_PORTS: usize = 1000;

/// `[[ADDRESS:]PUBLISHED:]TARGET[/PROTOCOL]`. A range gives one for each port.
pub fn ports(text: &str) -> Result<Vec<Value>, String> {
    let malformed = || format!("{text:?} is no port such as 8080:80, 127.0.0.1:8080:80 or 53:53/udp");
    let (rest, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
    let protocol = protocol.to_ascii_lowercase();
    let (rest, targets) = rest.rsplit_once(':').unwrap_or(("", rest));
    let (address, published) = rest.rsplit_once(':').unwrap_or(("", rest));
    let address = address.trim_start_matches('[').trim_end_matches(']');
    if !["tcp", "udp", "sctp"].contains(&&*protocol)
        || (!address.is_empty() && address.parse::<IpAddr>().is_err())
    {
        return Err(malformed());
    }
    let targets = range(targets).filter(|targets| *targets.start() > 0).ok_or_else(malformed)?;
    let outer = if published.is_empty() { None } else { Some(range(published).ok_or_else(malformed)?) };
    if targets.len() > MOST_PORTS {
        return Err(format!("{text:?} has more than the limit of {MOST_PORTS} ports"));
    }
    if targets.len() > 1 && outer.as_ref().is_some_and(|outer| outer.len() != targets.len()) {
        return Err(format!("the two ranges of {text:?} must be equally long"));
    }
    let long = |target: u16| {
        let mut port = json!({"mode": "ingress", "target": target, "protocol": protocol});
        if !address.is_empty() {
            port["host_ip"] = address.into();
        }
        match &outer {
            Some(outer) if outer.len() > targets.len() => port["published"] = published.into(),
            Some(outer) => {
                port["published"] = (outer.start() + (target - targets.start())).to_string().into()
            }
            None => {}
        }
        port
    };
    Ok(targets.clone().map(long).collect())
}

fn range(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.parse().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())
}

/// `[SOURCE:]TARGET[:OPTIONS]`.
pub fn mount(text: &str) -> Result<Value, String> {
    let (source, target, options) = match Vec::from_iter(text.split(':'))[..] {
        [target] if !target.is_empty() => {
            return Ok(json!({"type": "volume", "target": target, "volume": {}}));
        }
        [source, target] if !source.is_empty() && !target.is_empty() => (source, target, ""),
        [source, target, options] if !source.is_empty() && !target.is_empty() => (source, target, options),
        _ => return Err(format!("{text:?} is no mount such as data:/data or ./site:/srv:ro")),
    };
    let kind = if source.starts_with(['.', '/', '~']) { "bind" } else { "volume" };
    let mut mount = json!({"type": kind, "source": source, "target": target, kind: {}});
    for option in options.split(',') {
        match option {
            "ro" => mount["read_only"] = true.into(),
            "nocopy" => mount["volume"]["nocopy"] = true.into(),
            "z" | "Z" => mount["bind"]["selinux"] = option.into(),
            "private" | "rprivate" | "shared" | "rshared" | "slave" | "rslave" => {
                mount["bind"]["propagation"] = option.into()
            }
            "" | "rw" | "cached" | "delegated" | "consistent" => {}
            _ => return Err(format!("{text:?} has the option {option:?}, which no mount takes")),
        }
    }
    Ok(mount)
}

/// Splits a command into words. No shell runs it, so Docker ends it at the first operator of one. Gives that too.
pub fn words(text: &str) -> Result<(Vec<String>, Option<char>), String> {
    let mut words = Vec::new();
    let mut word = None::<String>;
    let mut quote = None;
    let mut operator = None;
    // Within backticks or `$(…)`, which stay in their word.
    let mut closer = None;
    let mut characters = text.chars();
    while let Some(c) = characters.next() {
        match (c, quote) {
            ('\\', None | Some('"')) => match characters.next() {
                Some('n') => word.get_or_insert_default().push('\n'),
                Some('t') => word.get_or_insert_default().push('\t'),
                Some(next) => word.get_or_insert_default().push(next),
                None => return Err("it ends with a backslash".into()),
            },
            _ if Some(c) == quote => quote = None,
            (_, Some(_)) => word.get_or_insert_default().push(c),
            _ if closer.is_some() => {
                closer.take_if(|closer| *closer == c);
                word.get_or_insert_default().push(c);
            }
            ('"' | '\'', None) => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            (' ' | '\t' | '\n' | '\r', None) => words.extend(word.take()),
            (';' | '&' | '|' | '<' | '>', None) => {
                // The number of a descriptor, as in `2>`.
                word.take_if(|word| c == '>' && word.starts_with(|c: char| c.is_ascii_digit()));
                operator = Some(c);
                break;
            }
            _ => {
                let word = word.get_or_insert_default();
                closer = match c {
                    '`' => Some('`'),
                    '(' if word.ends_with('$') => Some(')'),
                    _ => None,
                };
                word.push(c);
            }
        }
    }
    if let Some(open) = quote.or(closer) {
        return Err(format!("a closing {open} is missing"));
    }
    words.extend(word);
    Ok((words, operator))
}
