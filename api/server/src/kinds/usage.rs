//! What Pods and Nodes use at the moment, for `kubectl top` and for autoscalers. None of it is stored.

use hearth_types::kubernetes::usage::{GROUP, VERSION};

use crate::auth::roles::READ;
use crate::names::Names;
use crate::registry::{Nature, Resource, Rights};

pub fn resources() -> [Resource; 2] {
    let measured = |kind: &'static str, plural: &'static str| Resource {
        version: VERSION.into(),
        nature: Nature::Measured,
        ..Resource::new(
            Names { group: GROUP.into(), plural: plural.into(), kind: kind.into() },
            "The CPU and the memory in use.",
        )
    };
    [
        Resource {
            rights: Rights { view: &[(READ, "pods")], edit: &[], admin: &[] },
            ..measured("PodMetrics", "pods")
        },
        Resource { namespaced: false, ..measured("NodeMetrics", "nodes") },
    ]
}
