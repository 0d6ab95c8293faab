//! Whether a call may be made. A node agent's rights depend on objects, so each kind judges those.

use hearth_types::Digest;
use hearth_types::image::contents::Contents;
use http::Method;

use crate::api::Api;
use crate::auth::{self, Access, Identity, denied, roles};
use crate::blobs::Space;
use crate::error::{ApiError, Result};
use crate::registry::{NodeRequest, NodeVerdict};
use crate::request::Call;

pub async fn authorise(api: &Api, call: &Call) -> Result<()> {
    let access = call.access();
    let Identity::Node(host) = &call.identity else {
        return auth::require(&api.cache.read(), &call.identity, &access);
    };
    let request = NodeRequest {
        host,
        verb: call.verb,
        subresource: call.subresource,
        key: call.key(),
        access,
        is_head: call.method == Method::HEAD,
        wants_metadata: call.wants_metadata,
    };
    let judge = || call.resource.strategy.authorise_node(&api.cache.read(), &request);
    if matches!(judge(), NodeVerdict::Allow) || access.is_granted_by(roles::of_everyone()) {
        return Ok(());
    }
    // It may have heard of its Placement from a server that is ahead of this one.
    api.cache.catch_up().await?;
    match judge() {
        NodeVerdict::Allow => Ok(()),
        NodeVerdict::IfNamedBy(builds) if is_named(api, call, &access, &builds).await? => Ok(()),
        NodeVerdict::Hide => Err(ApiError::not_found(&call.resource, &call.name)),
        NodeVerdict::Deny | NodeVerdict::IfNamedBy(_) => Err(denied(&call.identity, &access)),
    }
}

/// Whether the blob that is asked for is part of one of these builds, or the Secret is for the registry of its base.
async fn is_named(api: &Api, call: &Call, access: &Access<'_>, builds: &[Digest]) -> Result<bool> {
    let blob = call.tail.parse::<Digest>().ok();
    if blob.as_ref().is_some_and(|blob| builds.contains(blob)) {
        return Ok(true);
    }
    for build in builds.iter().collect::<std::collections::HashSet<_>>() {
        let space = Space::of(&api.cache.read(), &call.namespace)?;
        let Ok(contents) = serde_json::from_slice::<Contents>(&api.blobs.index(&space, build).await?) else {
            continue;
        };
        let is_named = match call.subresource {
            Some(_) => {
                contents.layers.iter().flat_map(|layer| &layer.parts).any(|part| Some(part) == blob.as_ref())
            }
            None => contents.base.and_then(|base| base.pull_secret).as_deref() == Some(access.name),
        };
        if is_named {
            return Ok(true);
        }
    }
    Ok(false)
}
