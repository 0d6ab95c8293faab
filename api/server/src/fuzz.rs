//! What must hold for any bytes that a client sends. The fuzzer and the property tests in `tests/parsers` call these.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use hearth_types::{Machine, limits, manifest};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use crate::auth::Identity;
use crate::error::Result;
use crate::kinds;
use crate::names::{Names, Typed};
use crate::query::Query;
use crate::registry::{Registry, Resource};
use crate::request::Call;
use crate::selector::Selector;
use crate::verb::Verb;
use crate::wire::body::Payload;
use crate::wire::patch::Patch;

static REGISTRY: LazyLock<Registry> = LazyLock::new(kinds::registry);

fn resource<K: Typed>() -> Arc<Resource> {
    REGISTRY.find_built_in(&Names::of::<K>()).expect("it is built in")
}

fn payload(media_type: &str, body: &[u8]) -> Payload {
    Payload::new(format!("application/{media_type}"), Bytes::copy_from_slice(body))
}

/// It is refused as the client's fault, or gives an object which its kind's rules can then judge.
fn assert_sound(result: Result<Value>) -> Option<Value> {
    let object = result.inspect_err(|error| assert!(error.code().is_client_error(), "{error:?}")).ok()?;
    assert!(object.is_object());
    assert!(manifest::depth(&object) <= 2 * limits::NESTING);
    for resource in REGISTRY.built_in().iter().filter(|resource| object["kind"] == *resource.kind) {
        let _ = resource.rules.admit(&mut object.clone(), None);
    }
    Some(object)
}

pub fn protobuf(body: &[u8]) {
    assert_sound(payload("vnd.kubernetes.protobuf", body).object());
}

/// As each of the three kinds of patch. A merge patch changes nothing the second time.
pub fn patch(body: &[u8]) {
    let metadata = json!({"name": "a", "namespace": "b", "finalizers": ["a.test/b"], "labels": {"a": "b"}});
    let spec = json!({"image": "host", "env": [{"name": "A", "value": "b"}]});
    let stored =
        json!({"apiVersion": "hearth.dev/v1", "kind": "Machine", "metadata": metadata, "spec": spec});
    for media_type in ["json-patch+json", "merge-patch+json", "strategic-merge-patch+json"] {
        let apply = |document: Value| {
            let kind = resource::<ConfigMap>();
            Patch::parse(&kind, &payload(media_type, body))?.apply(kind.shape(), document)
        };
        if let Some(once) = assert_sound(apply(stored.clone()))
            && media_type == "merge-patch+json"
        {
            assert_eq!(apply(once.clone()).ok(), Some(once));
        }
    }
}

/// As a label selector and as a field selector. Spaces around it change nothing.
pub fn selector(text: &[u8]) {
    let text = String::from_utf8_lossy(text);
    let call = Call::new(Identity::Part("fuzz"), Verb::List, resource::<Machine>(), "", "");
    for parameter in ["labelSelector", "fieldSelector"] {
        let verdict = |text: &str| {
            let query = form_urlencoded::Serializer::new(String::new()).append_pair(parameter, text).finish();
            let parsed = Selector::parse(&call, &Query::parse(&query));
            let parsed = parsed.inspect_err(|error| assert!(error.code().is_client_error(), "{error:?}"));
            parsed.ok().map(|selector| selector.topic().map(String::from))
        };
        assert_eq!(BTreeSet::from([verdict(&text), verdict(&format!(" {text} "))]).len(), 1);
    }
}
