//! Label and field selectors.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use hearth_types::name;

use crate::cache::Object;
use crate::error::{ApiError, Result};
use crate::names::Key;
use crate::query::Query;
use crate::registry::Resource;
use crate::request::Call;

/// Which objects of one resource a request is about.
pub struct Selector {
    resource: Arc<Resource>,
    pub namespace: String,
    /// Hearth's own parts, and those who ask for that, see each object only as the kind that it is.
    skips_other_kinds: bool,
    labels: Vec<(String, Test)>,
    fields: Vec<(Field, Test)>,
}

#[derive(Debug, PartialEq)]
enum Test {
    In(BTreeSet<String>),
    NotIn(BTreeSet<String>),
    Present,
    Absent,
}

enum Field {
    Name,
    Namespace,
    /// A place in [`Resource::selectable`].
    Other(usize),
}

impl Test {
    fn passes(&self, value: Option<&str>) -> bool {
        match self {
            Self::In(values) => value.is_some_and(|value| values.contains(value)),
            Self::NotIn(values) => !value.is_some_and(|value| values.contains(value)),
            Self::Present => value.is_some(),
            Self::Absent => value.is_none(),
        }
    }
}

impl Selector {
    pub fn parse(call: &Call, query: &Query) -> Result<Self> {
        let labels = terms(query.text("labelSelector").unwrap_or_default()).map(label_term);
        let fields = terms(query.text("fieldSelector").unwrap_or_default())
            .map(|term| field_term(&call.resource, term));
        Ok(Self {
            resource: call.resource.clone(),
            namespace: call.namespace.clone(),
            skips_other_kinds: call.resource.also_lists.is_some()
                && (call.identity.is_ours() || query.flag("ownKindOnly")),
            labels: labels.collect::<Result<_>>()?,
            fields: fields.collect::<Result<_>>()?,
        })
    }

    /// The keys that a match can have, from behind `after` on.
    pub fn keys(&self, after: Option<&Key>) -> (Bound<Key>, Bound<Key>) {
        let Some((first, last)) = self.first_and_last() else {
            return (after.cloned().map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        };
        let start = match after {
            Some(after) if *after >= first => Bound::Excluded(after.min(&last).clone()),
            _ => Bound::Included(first),
        };
        (start, Bound::Included(last))
    }

    fn first_and_last(&self) -> Option<(Key, Key)> {
        if self.resource.namespaced && self.namespace.is_empty() {
            return None;
        }
        // As `kubectl wait` and the worker of each Pod ask.
        if let Some(name) = self.only_value(|field| matches!(field, Field::Name)) {
            let key = Key::new(&self.namespace, name);
            return Some((key.clone(), key));
        }
        Some(Key::bounds(&self.namespace))
    }

    /// The name that all matches have, or else the Host that they are all on, if there is one.
    pub fn topic(&self) -> Option<&str> {
        self.only_value(|field| match field {
            Field::Name => true,
            Field::Other(index) => self.resource.host_field == Some(&self.resource.selectable[*index]),
            Field::Namespace => false,
        })
    }

    /// The value that all matches have in one of the chosen fields, if there is one.
    fn only_value(&self, is_chosen: impl Fn(&Field) -> bool) -> Option<&str> {
        self.fields.iter().filter(|(field, _)| is_chosen(field)).find_map(|(_, test)| match test {
            Test::In(values) if values.len() == 1 => {
                values.first().map(String::as_str).filter(|value| !value.is_empty())
            }
            _ => None,
        })
    }

    pub fn matches(&self, object: &Object) -> bool {
        (self.namespace.is_empty() || self.namespace == object.key.namespace())
            && self.matches_in_namespace(object)
    }

    /// For an object that is known to be in the right namespace.
    pub fn matches_in_namespace(&self, object: &Object) -> bool {
        if self.skips_other_kinds && object.is_listed_twice {
            return false;
        }
        let field = |field: &Field| match field {
            Field::Name => object.key.name().into(),
            Field::Namespace => object.key.namespace().into(),
            Field::Other(index) => self.resource.field(object, *index),
        };
        self.fields.iter().all(|(name, test)| test.passes(Some(&field(name))))
            && self.labels.iter().all(|(key, test)| test.passes(object.label(key)))
    }
}

/// Splits at each comma outside brackets.
fn terms(selector: &str) -> impl Iterator<Item = &str> {
    let mut in_brackets = false;
    let ends_term = move |c: char| {
        in_brackets = c == '(' || (in_brackets && c != ')');
        c == ',' && !in_brackets
    };
    selector.split(ends_term).map(str::trim).filter(|term| !term.is_empty())
}

fn comparison(term: &str) -> Option<(&str, Test)> {
    let (key, value) = term.split_once('=')?;
    let one = |value: &str| BTreeSet::from([value.trim().to_owned()]);
    Some(match key.strip_suffix('!') {
        Some(key) => (key.trim(), Test::NotIn(one(value))),
        None => (key.trim(), Test::In(one(value.strip_prefix('=').unwrap_or(value)))),
    })
}

fn membership(term: &str) -> Option<(&str, Test)> {
    let (head, list) = term.strip_suffix(')')?.split_once('(')?;
    let values = list.split(',').map(|value| value.trim().to_owned()).collect();
    match head.trim().rsplit_once(' ')? {
        (key, "in") => Some((key.trim(), Test::In(values))),
        (key, "notin") => Some((key.trim(), Test::NotIn(values))),
        _ => None,
    }
}

fn label_term(term: &str) -> Result<(String, Test)> {
    let (key, test) =
        membership(term).or_else(|| comparison(term)).unwrap_or_else(|| match term.strip_prefix('!') {
            Some(key) => (key.trim(), Test::Absent),
            None => (term, Test::Present),
        });
    let refuse =
        |part: &str, rule| ApiError::bad_request(format_args!("label selector {term:?}: {part} {rule}"));
    name::qualified(key).map_err(|rule| refuse("the key", rule))?;
    if let Test::In(values) | Test::NotIn(values) = &test {
        values
            .iter()
            .try_for_each(|value| name::label_value(value))
            .map_err(|rule| refuse("a value", rule))?;
    }
    Ok((key.into(), test))
}

fn field_term(resource: &Resource, term: &str) -> Result<(Field, Test)> {
    let (name, test) = comparison(term).ok_or_else(|| {
        ApiError::bad_request(format_args!("field selector {term:?}: expected FIELD=VALUE"))
    })?;
    let field = match (name, resource.selectable.iter().position(|known| known == name)) {
        ("metadata.name", _) => Field::Name,
        ("metadata.namespace", _) => Field::Namespace,
        (_, Some(index)) => Field::Other(index),
        (_, None) => return Err(ApiError::bad_request(format_args!("field label not supported: {name}"))),
    };
    Ok((field, test))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(selector: &str, labels: &[(&str, &str)]) -> Result<bool> {
        let tests = terms(selector).map(label_term).collect::<Result<Vec<_>>>()?;
        Ok(tests
            .iter()
            .all(|(key, test)| test.passes(labels.iter().find(|(k, _)| k == key).map(|(_, v)| *v))))
    }

    #[test]
    fn every_operator_has_kubernetes_meaning() {
        let labels = [("tier", "web"), ("a.io/env", "")];
        for yes in [
            "",
            "tier",
            "!x",
            "tier=web",
            "tier == web",
            "x!=y",
            "a.io/env=",
            "tier in (db, web),x notin (a,b)",
        ] {
            assert!(passes(yes, &labels).unwrap(), "{yes}");
        }
        for no in ["x", "!tier", "tier=db", "tier!=web", "x in (a)", "tier notin (web)", "tier,x="] {
            assert!(!passes(no, &labels).unwrap(), "{no}");
        }
    }

    #[test]
    fn any_text_is_read_or_refused_and_a_test_never_agrees_with_its_opposite() {
        let mut random = fastrand::Rng::with_seed(1);
        let words = ["tier", "web", "é", "=", "!", "!=", "(", ")", ",", " ", " in ", " notin ", "/"];
        let machines = crate::kinds::of::<hearth_types::Machine>();
        let mut read = 0;
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..7)).map(|_| words[random.usize(..words.len())]).collect();
            let _ = field_term(&machines, &text);
            let verdict = |selector: String| passes(&selector, &[("tier", "web")]).ok();
            if let Some(is_in) = verdict(format!("tier in ({text})")).filter(|_| !text.contains(')')) {
                assert_eq!(verdict(format!("tier notin ({text})")), Some(!is_in), "{text}");
            }
            read += usize::from(verdict(text).is_some());
        }
        assert!((1000..19_000).contains(&read), "{read}");
    }

    #[test]
    fn a_malformed_selector_is_refused_and_does_not_match_everything() {
        for bad in ["=web", "tier in web", "tier in (a", "tier=a b", "a b", "!", "tier===web", "tier is (a)"]
        {
            assert!(passes(bad, &[]).is_err(), "{bad}");
        }
    }
}
