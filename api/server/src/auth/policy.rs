//! What each identity may do to resources.

use hearth_types::app::Expose;
use hearth_types::labels::HOST_LEASE_NAMESPACE;

use super::Identity;
use crate::catalog::Subresource::{Blobs, Data, Guest, Log, Preview, Status, Wake};
use crate::request::Call;
use crate::request::Verb::{Create, Delete, DeleteCollection, Get, List, Patch, Update, Watch};

pub fn allows(identity: &Identity, call: &Call) -> bool {
    let action = (call.resource.plural.as_str(), call.subresource, call.verb);
    match identity {
        Identity::Anonymous => false,
        Identity::Admin => true,
        Identity::Gateway => match action {
            ("apps" | "machines", None, Get | List | Watch) | (_, Some(Preview), Get) => true,
            ("machines", Some(Guest), Create) => call.tail == "v1/tcp",
            ("machines", Some(Wake), Create) | ("events", None, Create | Patch) => true,
            ("secrets", None, List | Watch) => {
                call.field_selector.strip_prefix("type=") == Some(Expose::SECRET_TYPE)
            }
            _ => false,
        },
        Identity::Controllers => match action {
            // Garbage collection reads, disowns and deletes objects of any kind.
            (_, None, Get | List | Watch | Patch | Delete | DeleteCollection) => true,
            (plural, None, Create) => matches!(plural, "machines" | "placements" | "events" | "servicenames"),
            (_, Some(Status | Blobs), _) | ("machines", Some(Log), Get) => true,
            (plural, None, Update) => matches!(plural, "placements" | "servicenames"),
            (_, Some(_), _) => false,
        },
        Identity::Node(host) => match action {
            ("hosts", None, Create | List | Watch) => true,
            ("hosts", None | Some(Status), Get | Patch) => call.name == *host,
            ("leases", None, Create) => call.namespace == HOST_LEASE_NAMESPACE,
            ("leases", None, Patch) => call.namespace == HOST_LEASE_NAMESPACE && call.name == *host,
            ("namespaces", None, Get) => call.name == HOST_LEASE_NAMESPACE,
            ("placements" | "volumes", None, Get | List | Watch | Patch)
            | ("servicenames", None, List | Watch)
            | ("machines", None, Get)
            | ("machines" | "snapshots" | "volumes", Some(Status), Patch)
            | ("snapshots", None, Get | List | Watch)
            | ("snapshots", Some(Data), _)
            | ("images", Some(Blobs), _)
            | ("machines", Some(Log), Update)
            | ("secrets" | "configmaps", None, Get | List | Watch)
            | ("events", None, Create | Patch) => true,
            _ => false,
        },
    }
}
