//! What a request asks for, read from its method, path and query.

use std::str::FromStr;

use hearth_store::Revision;
use http::Method;
use http::request::Parts;
use percent_encoding::percent_decode_str;

use crate::auth::Identity;
use crate::cache::Key;
use crate::catalog::{self, Resource, Subresource, VERSION};
use crate::error::{ApiError, Result};
use crate::wire::form::Form;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
    DeleteCollection,
}

impl Verb {
    pub fn name(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Create => "create",
            Self::Update => "update",
            Self::Patch => "patch",
            Self::Delete => "delete",
            Self::DeleteCollection => "deletecollection",
        }
    }
}

/// Who asks, a verb, and the object or collection that it is for.
#[derive(Clone)]
pub struct Call {
    pub identity: Identity,
    pub method: Method,
    pub verb: Verb,
    pub resource: &'static Resource,
    /// Empty for a cluster-scoped kind, and for all namespaces at once.
    pub namespace: String,
    /// Empty for a collection.
    pub name: String,
    pub subresource: Option<Subresource>,
    /// What follows `guest/` or `blobs/` in the path.
    pub tail: String,
    /// As it was given.
    pub field_selector: String,
    /// Whether it asks for no more of objects than their metadata.
    pub wants_metadata: bool,
    /// For a stream of a client on the network.
    pub session: Option<std::sync::Arc<crate::sessions::Session>>,
}

impl Call {
    pub fn new(
        identity: Identity,
        verb: Verb,
        resource: &'static Resource,
        namespace: &str,
        name: &str,
    ) -> Self {
        Self {
            identity,
            method: Method::GET,
            verb,
            resource,
            namespace: namespace.into(),
            name: name.into(),
            subresource: None,
            tail: String::new(),
            field_selector: String::new(),
            wants_metadata: false,
            session: None,
        }
    }

    /// `None` if the path names no resource.
    pub fn parse(identity: &Identity, head: &Parts, query: &Query) -> Result<Option<Self>> {
        let (method, path) = (&head.method, head.uri.path());
        let decoded: Vec<_> = path
            .trim_matches('/')
            .split('/')
            .map(|part| percent_decode_str(part).decode_utf8_lossy())
            .collect();
        let segments: Vec<&str> = decoded.iter().map(AsRef::as_ref).collect();
        let Some(mut call) = Self::locate(&segments) else { return Ok(None) };
        call.field_selector = query.text("fieldSelector").unwrap_or_default().into();
        (call.identity, call.method) = (identity.clone(), method.clone());
        call.wants_metadata = matches!(Form::negotiate(&head.headers, query), Ok(Form::Metadata));
        let has_home = !call.resource.namespaced || !call.namespace.is_empty();
        call.verb = match (method, call.name.is_empty()) {
            (&Method::GET, true) if query.flag("watch") => Verb::Watch,
            (&Method::GET, true) => Verb::List,
            (&Method::GET, false) => Verb::Get,
            (&Method::HEAD, false) if call.subresource == Some(Subresource::Blobs) => Verb::Get,
            (&Method::POST, true) if has_home => Verb::Create,
            (&Method::PUT, false) => Verb::Update,
            (&Method::PATCH, false) => Verb::Patch,
            (&Method::POST, false) if call.subresource.is_some() => Verb::Create,
            (&Method::DELETE, false) => Verb::Delete,
            (&Method::DELETE, true) if has_home => Verb::DeleteCollection,
            _ => return Err(ApiError::wrong_method()),
        };
        if call.subresource.is_some_and(|subresource| !subresource.verbs().contains(&call.verb)) {
            return Err(ApiError::wrong_method());
        }
        Ok(Some(call))
    }

    fn locate(segments: &[&str]) -> Option<Self> {
        if segments.iter().any(|segment| segment.is_empty() || segment.contains('/')) {
            return None;
        }
        let (group, rest) = match segments {
            ["api", VERSION, rest @ ..] => ("", rest),
            ["apis", group, VERSION, rest @ ..] => (*group, rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !matches!(rest, [] | ["status"]) => (*namespace, rest),
            _ => ("", rest),
        };
        let resource = catalog::find(group, rest.first()?)?;
        let (name, subresource, tail) = match rest {
            [_] => ("", None, &[][..]),
            [_, name] => (*name, None, &[][..]),
            [_, name, wanted, tail @ ..] => {
                (*name, Some(*resource.subresources.iter().find(|sub| sub.name() == *wanted)?), tail)
            }
            [] => return None,
        };
        // The tail is passed on, so it must mean to the daemon just what it meant to the authoriser.
        let is_plain = |step: &&str| {
            step.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte)) && *step != ".."
        };
        if matches!(subresource, Some(Subresource::Guest | Subresource::Blobs)) == tail.is_empty()
            || !tail.iter().all(is_plain)
        {
            return None;
        }
        let is_in_scope =
            if resource.namespaced { !namespace.is_empty() || name.is_empty() } else { namespace.is_empty() };
        is_in_scope.then(|| Self {
            subresource,
            tail: tail.join("/"),
            ..Self::new(Identity::Anonymous, Verb::Get, resource, namespace, name)
        })
    }

    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }
}

/// A request's query parameters. An empty value counts as absent.
#[derive(Default)]
pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(query: &str) -> Self {
        Self(form_urlencoded::parse(query.as_bytes()).into_owned().collect())
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.as_str())
    }

    pub fn all(&self, name: &str) -> Vec<String> {
        self.0.iter().filter(|(key, _)| key == name).map(|(_, value)| value.clone()).collect()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.text(name).is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let refuse =
            |text: &str| ApiError::bad_request(format_args!("{name} must be a whole number, not {text:?}"));
        self.text(name).map(|text| text.parse().map_err(|_| refuse(text))).transpose()
    }

    pub fn resource_version(&self) -> Result<Option<Revision>> {
        Ok(self.number("resourceVersion")?.map(Revision))
    }

    pub fn dry_run(&self) -> Result<bool> {
        match self.text("dryRun") {
            None => Ok(false),
            Some("All") => Ok(true),
            Some(other) => Err(ApiError::bad_request(format_args!("dryRun must be All, not {other:?}"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(method: Method, target: &str) -> String {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let (head, ()) = http::Request::builder().method(method).uri(path).body(()).unwrap().into_parts();
        match Call::parse(&Identity::Anonymous, &head, &Query::parse(query)) {
            Ok(Some(call)) => {
                let subresource = call.subresource.map_or("", Subresource::name);
                format!(
                    "{} {} {}/{}/{subresource}",
                    call.verb.name(),
                    call.resource,
                    call.namespace,
                    call.name
                )
            }
            Ok(None) => "nothing".into(),
            Err(error) => error.code().as_str().into(),
        }
    }

    #[test]
    fn paths_name_their_resource() {
        let cases = [
            (Method::GET, "/api/v1/namespaces", "list namespaces //"),
            (Method::GET, "/api/v1/namespaces/a", "get namespaces /a/"),
            (Method::PUT, "/api/v1/namespaces/a/status", "update namespaces /a/status"),
            (Method::GET, "/api/v1/secrets?&watch=true", "watch secrets //"),
            (
                Method::PATCH,
                "/apis/hearth.dev/v1/namespaces/a/apps/b/scale",
                "patch apps.hearth.dev a/b/scale",
            ),
            (
                Method::POST,
                "/apis/hearth.dev/v1/namespaces/a/machines/b/guest/v1/tcp",
                "create machines.hearth.dev a/b/guest",
            ),
            (Method::GET, "/apis/hearth.dev/v1/namespaces/a/machines/b/guest/v1/tcp%3F", "nothing"),
            (Method::GET, "/apis/hearth.dev/v1/namespaces/a/machines/b/log/more", "nothing"),
            (Method::DELETE, "/apis/hearth.dev/v1/namespaces/a/machines/b/status", "405"),
            (Method::POST, "/api/v1/secrets", "405"),
            (Method::PUT, "/apis/hearth.dev/v1/namespaces/a/machines/b/wake", "405"),
            (Method::GET, "/api/v1/secrets/b", "nothing"),
            (Method::GET, "/api/v1/namespaces/a%2Fb/secrets", "nothing"),
            (Method::GET, "/api/v1/namespaces//secrets", "nothing"),
            (Method::GET, "/apis/hearth.dev/v1/namespaces/a/hosts", "nothing"),
            (Method::GET, "/apis/hearth.dev/v1/namespaces/a/machines/b/scale", "nothing"),
        ];
        for (method, target, expected) in cases {
            assert_eq!(read(method, target), expected, "{target}");
        }
    }
}
