//! Tells a tenant which sandboxes it can have, without showing it the Hosts.

use hearth_types::labels::HOST_LEASE_NAMESPACE;
use hearth_types::machine::Isolation;
use hearth_types::sandbox_options::SandboxOptions;
use hearth_types::site::DOMAIN_SECRET;
use hearth_types::{Host, NamespacePolicy};
use k8s_openapi::api::core::v1::Secret;

use crate::api::Api;
use crate::auth::{self, Access, Identity};
use crate::error::Result;
use crate::names::{Key, Names};

pub fn answer(api: &Api, identity: &Identity, namespace: &str) -> Result<SandboxOptions> {
    let has_tls = has_domain_certificate(api);
    let state = api.cache.read();
    let access = Access {
        verb: "create",
        group: hearth_types::GROUP,
        resource: "machines",
        namespace,
        ..Access::default()
    };
    auth::require(&state, identity, &access)?;
    let policy = state.get(&Names::of::<NamespacePolicy>(), &Key::new("", namespace));
    let policy = policy.map(|policy| policy.typed::<NamespacePolicy>()).transpose()?.unwrap_or_default().spec;
    let allows = |isolation| policy.check_isolation(namespace, isolation).is_ok();
    let hosts: Vec<&Host> =
        state.table(&Names::of::<Host>()).objects().filter_map(|host| host.parsed()).collect();
    let has_microvms = hosts.iter().any(|host| host.is_ready() && host.offers(Isolation::MicroVM));
    let gets_microvms = allows(Isolation::MicroVM) && (has_microvms || !allows(Isolation::Container));
    Ok(SandboxOptions {
        isolation: if gets_microvms { Isolation::MicroVM } else { Isolation::Container },
        is_unsettled: !gets_microvms
            && allows(Isolation::MicroVM)
            && hosts.iter().any(|host| host.is_checking_vmm()),
        has_host_image: policy.check_host_image(namespace).is_ok() && allows(Isolation::Container),
        site: api.settings.site.clone(),
        has_tls,
    })
}

pub fn has_domain_certificate(api: &Api) -> bool {
    let key = Key::new(HOST_LEASE_NAMESPACE, DOMAIN_SECRET);
    api.settings.site.tls_port.is_some() && api.cache.read().get(&Names::of::<Secret>(), &key).is_some()
}
