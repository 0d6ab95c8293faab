//! What a request asks for, read from its method, path and query.

use std::any::Any;
use std::sync::Arc;

use http::Method;
use http::request::Parts;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use tokio_util::sync::CancellationToken;

use crate::auth::{Access, Identity};
use crate::error::{ApiError, Result};
use crate::names::Key;
use crate::query::Query;
use crate::registry::Resource;
use crate::reviews::Reviews;
use crate::verb::{Subresource, Verb};
use crate::wire::form::Form;

/// Finds what is served under a group, a version and a plural.
pub type Find<'a> = &'a dyn Fn(&str, &str, &str) -> Option<Arc<Resource>>;

/// What a stream keeps for as long as it is open.
#[derive(Clone)]
pub struct Standing {
    /// Whoever opened it could no longer do so.
    pub ended: CancellationToken,
    pub _held: Arc<dyn Any + Send + Sync>,
}

/// Who asks, a verb, and the object or collection that it is for.
#[derive(Clone)]
pub struct Call {
    pub identity: Identity,
    pub method: Method,
    pub verb: Verb,
    pub resource: Arc<Resource>,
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
    pub standing: Option<Standing>,
    pub reviews: Arc<Mutex<Reviews>>,
}

impl Call {
    pub fn new(identity: Identity, verb: Verb, resource: Arc<Resource>, namespace: &str, name: &str) -> Self {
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
            standing: None,
            reviews: Arc::default(),
        }
    }

    /// `None` if the path names no resource.
    pub fn parse(identity: &Identity, head: &Parts, query: &Query, find: Find<'_>) -> Result<Option<Self>> {
        let method = &head.method;
        let path = head.uri.path();
        let decoded: Vec<_> = path
            .trim_matches('/')
            .split('/')
            .map(|part| percent_decode_str(part).decode_utf8_lossy())
            .collect();
        let segments: Vec<&str> = decoded.iter().map(AsRef::as_ref).collect();
        let Some(mut call) = Self::locate(&segments, find) else { return Ok(None) };
        call.field_selector = query.text("fieldSelector").unwrap_or_default().into();
        call.identity = identity.clone();
        call.method = method.clone();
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

    fn locate(segments: &[&str], find: Find<'_>) -> Option<Self> {
        if segments.iter().any(|segment| segment.is_empty() || segment.contains('/')) {
            return None;
        }
        let (group, version, rest) = match segments {
            ["api", version, rest @ ..] => ("", *version, rest),
            ["apis", group, version, rest @ ..] => (*group, *version, rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !matches!(rest, [] | ["status"]) => (*namespace, rest),
            _ => ("", rest),
        };
        let resource = find(group, version, rest.first()?)?;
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
        if matches!(subresource, Some(Subresource::Guest | Subresource::Containers | Subresource::Blobs))
            == tail.is_empty()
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

    /// The right that it needs.
    pub fn access(&self) -> Access<'_> {
        let (verb, subresource) = match self.subresource {
            Some(Subresource::Guest) => in_guest(self),
            Some(Subresource::Containers) => (Verb::Create, "exec"),
            // Over WebSocket these are a GET, and must not pass for a read.
            Some(stream @ (Subresource::Exec | Subresource::Attach | Subresource::PortForward)) => {
                (Verb::Create, stream.name())
            }
            other => (self.verb, other.map_or("", Subresource::name)),
        };
        let selected = self
            .field_selector
            .strip_prefix("metadata.name=")
            .filter(|name| matches!(verb, Verb::List | Verb::Watch) && !name.contains(','));
        Access {
            verb: verb.name(),
            group: &self.resource.group,
            resource: &self.resource.plural,
            subresource,
            namespace: if (self.resource.stands_for_namespace)(verb) { &self.name } else { &self.namespace },
            name: selected.unwrap_or(&self.name),
            field_selector: &self.field_selector,
            path: "",
        }
    }
}

/// The routes of a Machine's daemon count as several subresources. One that a later daemon adds needs the widest right.
fn in_guest(call: &Call) -> (Verb, &'static str) {
    match (call.tail.split('/').collect::<Vec<_>>().as_slice(), call.verb) {
        // They tell little, but any request wakes a Machine.
        (["v1", "health" | "schema" | "main"], Verb::Get) => (Verb::Create, "wake"),
        (["v1", "fs", "watch", ..], _) => (Verb::Get, "files"),
        // Each of these writes, as an upload does, and a move can replace a file.
        (["v1", "fs", ..], Verb::Create) => (Verb::Update, "files"),
        (["v1", "fs", ..], verb) => (verb, "files"),
        (["v1", "tcp"], _) => (Verb::Create, "portforward"),
        _ => (Verb::Create, "exec"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(method: Method, target: &str) -> String {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let (head, ()) = http::Request::builder().method(method).uri(path).body(()).unwrap().into_parts();
        let registry = crate::kinds::registry();
        let find = |group: &str, version: &str, plural: &str| {
            registry.find(&Default::default(), group, version, plural)
        };
        match Call::parse(&Identity::Anonymous, &head, &Query::parse(query), &find) {
            Ok(Some(call)) => {
                let subresource = call.subresource.map_or("", Subresource::name);
                format!(
                    "{} {} {}/{}/{subresource}",
                    call.verb.name(),
                    call.resource.names,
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
