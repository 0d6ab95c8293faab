//! Services, of which there are none. They are served so that `kubectl get all` and Helm work.

use crate::auth::roles::{READ, WRITE};
use crate::names::Names;
use crate::registry::{Nature, Resource, Rights};

const NO_SERVICES: &str = "Hearth has no Services: an App's own name resolves in its namespace, and its `expose` serves it through the gateway";

pub fn resource() -> Resource {
    Resource {
        short_names: vec!["svc".into()],
        nature: Nature::Empty(NO_SERVICES),
        rights: Rights { view: &[(READ, "services")], edit: &[(WRITE, "services")], admin: &[] },
        ..Resource::new(Names::of::<k8s_openapi::api::core::v1::Service>(), NO_SERVICES)
    }
}
