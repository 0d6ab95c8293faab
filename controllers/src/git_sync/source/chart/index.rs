//! Finds one chart in a repository's `index.yaml`. That can list tens of thousands, so it is read as a stream.

use anyhow::{Context, Result};
use hearth_types::text;
use saphyr_parser::{Event, Parser};

#[derive(Debug, Default, PartialEq)]
pub struct Entry {
    pub url: String,
    /// It may be empty.
    pub digest: String,
    version: String,
}

/// A map or a list that is being read.
enum Within {
    /// With the key whose value comes next, if that has been read.
    Map(Option<String>),
    List,
}

pub fn find(index: &[u8], name: &str, version: &str) -> Result<Option<Entry>> {
    let text = text::decode(index).text;
    let mut open: Vec<Within> = Vec::new();
    let mut entry = Entry::default();
    for event in Parser::new_from_str(&text) {
        match event.context("its repository's index.yaml is not YAML")?.0 {
            Event::MappingStart(..) => open.push(Within::Map(None)),
            Event::SequenceStart(..) => open.push(Within::List),
            Event::Scalar(key, ..) if matches!(open.last(), Some(Within::Map(None))) => {
                open.pop();
                open.push(Within::Map(Some(key.into())));
            }
            Event::Scalar(value, ..) => {
                match path(&open)[..] {
                    ["entries", chart, "", "version"] if chart == name => entry.version = value.into(),
                    ["entries", chart, "", "digest"] if chart == name => entry.digest = value.into(),
                    ["entries", chart, "", "urls", ""] if chart == name && entry.url.is_empty() => {
                        entry.url = value.into()
                    }
                    _ => {}
                }
                end_value(&mut open);
            }
            Event::MappingEnd | Event::SequenceEnd => {
                open.pop();
                if path(&open) == ["entries", name, ""] {
                    let whole = std::mem::take(&mut entry);
                    if whole.version.trim_start_matches('v') == version.trim_start_matches('v') {
                        return Ok(Some(whole));
                    }
                }
                end_value(&mut open);
            }
            Event::Alias(_) => end_value(&mut open),
            _ => {}
        }
    }
    Ok(None)
}

/// The keys that lead to what is being read, with an empty one for each list. It is cut short where nothing matters.
fn path(open: &[Within]) -> Vec<&str> {
    let steps = open.iter().take(6);
    steps.map(|within| if let Within::Map(Some(key)) = within { key.as_str() } else { "" }).collect()
}

fn end_value(open: &mut [Within]) {
    if let Some(Within::Map(key)) = open.last_mut() {
        *key = None;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_version_is_not_confused_with_that_of_a_dependency_or_another_chart() {
        let index = b"entries:
  cache:
  - {version: 1.0.0, urls: [cache.tgz]}
  db:
  - dependencies: [{name: common, version: 1.0.0}]
    urls: [new.tgz]
    version: 2.0.0
  - urls: [old.tgz, mirror.tgz]
    annotations: {version: 3.0.0}
    digest: abc
    version: v1.0.0
";
        let found =
            |version| super::find(index, "db", version).unwrap().map(|entry| entry.url + &entry.digest);
        assert_eq!(
            [found("1.0.0"), found("2.0.0"), found("3.0.0")],
            [Some("old.tgzabc".into()), Some("new.tgz".into()), None]
        );
    }
}
