//! From a host name to an App and its Machines, or to a Machine's exposed port.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use hearth_client::watch::Change;
use hearth_types::kubernetes::ingress::wildcard_of;
use hearth_types::labels::HOST_LEASE_NAMESPACE;
use hearth_types::site::{API_LABEL, DOMAIN_SECRET, UID_DIGITS};
use hearth_types::{App, Machine, Site, acme};
use kube::ResourceExt;

use super::app_names::{AppId, AppNames, Paths, Route};
use super::exposed::{Port, Ports};
use super::ingresses::{Ingresses, Upstream};
use super::replicas::{Replicas, Sleeper};
use super::table::{AppEntry, Identity, MachineEntry, Table};
use super::token::Gate;

pub struct Routes {
    pub site: Site,
    /// Both by UID.
    apps: BTreeMap<String, Arc<Route>>,
    machines: BTreeMap<String, MachineEntry>,
    names: AppNames,
    pub ports: Ports,
    replicas: HashMap<AppId, Replicas>,
    /// By UID.
    gates: BTreeMap<String, Arc<Gate>>,
    pub ingresses: Ingresses,
    has_apps: bool,
    has_machines: bool,
}

impl Routes {
    pub fn new(site: Site) -> Self {
        Self {
            site,
            apps: BTreeMap::new(),
            machines: BTreeMap::new(),
            names: AppNames::default(),
            ports: Ports::default(),
            replicas: HashMap::new(),
            gates: BTreeMap::new(),
            ingresses: Ingresses::default(),
            has_apps: false,
            has_machines: false,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.has_apps && self.has_machines && self.ingresses.is_complete()
    }

    /// The Apps that have a host name. A wildcard gives way to a whole name, and covers none of the gateway's own.
    pub fn apps_at(&self, host: &str) -> Option<&Paths> {
        self.names.get(host).or_else(|| {
            let wildcard =
                wildcard_of(host).filter(|_| !self.site.owns(host) && !self.ingresses.names(host))?;
            self.names.get(&wildcard)
        })
    }

    pub fn apps(&self) -> impl Iterator<Item = &Arc<Route>> {
        self.apps.values()
    }

    /// The host names that are served with a Secret.
    pub fn names_with(&self, namespace: &str, tls_secret: &str) -> Vec<String> {
        if (namespace, tls_secret) == (HOST_LEASE_NAMESPACE, DOMAIN_SECRET) {
            // The second stands for every flat name.
            return [API_LABEL.into(), format!("80-{}", "0".repeat(UID_DIGITS))]
                .map(|label| format!("{label}.{}", self.site.domain))
                .into();
        }
        let has_it = |route: &&Arc<Route>| {
            route.app.id.namespace == namespace && route.app.tls_secret.as_deref() == Some(tls_secret)
        };
        let of_apps = self.apps().filter(has_it).flat_map(|route| route.app.hosts.clone());
        // Any name below it stands for a wildcard.
        let of_apps = of_apps.map(|name| name.replacen('*', "any", 1));
        of_apps.chain(self.ingresses.names_with(namespace, tls_secret)).collect()
    }

    /// The namespace and name of each Secret that a host name can be served with, the best first.
    pub fn tls_secrets(&self, host: &str) -> Vec<(String, String)> {
        if self.is_api(host) || self.site.split_flat(host).is_some() {
            return vec![(HOST_LEASE_NAMESPACE.into(), DOMAIN_SECRET.into())];
        }
        let apps = self.apps_at(host);
        let own = apps.map_or_else(|| self.ingresses.tls_secret(host, self.is_free(host)), Paths::tls_secret);
        // An Ingress has to ask for TLS.
        let issued =
            (apps.is_some() || own.is_some()).then(|| (HOST_LEASE_NAMESPACE.into(), acme::secret_name(host)));
        own.into_iter().chain(issued).collect()
    }

    pub fn ingress_backend(&self, host: &str, path: &str) -> Option<Arc<Upstream>> {
        self.ingresses.backend(host, path, self.is_free(host))
    }

    pub fn ingress_stays_plain(&self, host: &str) -> bool {
        self.ingresses.stays_plain(host, self.is_free(host))
    }

    pub fn is_api(&self, host: &str) -> bool {
        self.site.is_api(host) && (self.site.is_reserved(host) || !self.ingresses.has_host(host))
    }

    /// Whether it is only a way to reach the gateway, and no App's, Machine's or Ingress's name.
    pub fn is_unnamed(&self, host: &str) -> bool {
        self.is_free(host) && !self.ingresses.has_host(host)
    }

    /// Whether a rule with no host may have it. Requests for an App or a port that has gone may carry its token.
    fn is_free(&self, host: &str) -> bool {
        host == self.site.domain || !self.site.owns(host)
    }

    pub fn replicas(&self, app: &AppId) -> Option<&Replicas> {
        self.replicas.get(app)
    }

    pub fn port(&self, host: &str) -> Option<Port> {
        self.ports.at(host, &self.site)
    }

    pub fn gates_without_keys(&self) -> Vec<Arc<Gate>> {
        self.gates.values().filter(|gate| gate.known_keys().is_none()).cloned().collect()
    }

    /// Closes the connections that have been idle too long.
    pub fn sweep(&self) {
        self.replicas.values().for_each(Replicas::sweep);
        self.ingresses.sweep();
    }

    /// Without the certificates.
    pub fn table(&self) -> Table {
        Table {
            apps: self.apps().map(|route| route.app.clone()).collect(),
            machines: self.machines.values().cloned().collect(),
            tokens: self.gates.values().filter_map(|gate| gate.known_keys().cloned()).collect(),
            certificates: Vec::new(),
            ingresses: self.ingresses.known(),
        }
    }

    /// Takes from a saved table what has not been listed.
    pub fn restore(&mut self, table: &Table) {
        if !std::mem::replace(&mut self.has_apps, true) {
            for app in &table.apps {
                self.set_app(&app.id.uid, Some(app.clone()));
            }
        }
        if !std::mem::replace(&mut self.has_machines, true) {
            for machine in &table.machines {
                self.set_machine(&machine.id.uid, Some(machine.clone()));
            }
        }
        self.ingresses.restore(table.ingresses.clone());
        for keys in &table.tokens {
            if let Some(gate) = self.gates.get(&keys.uid) {
                gate.restore(keys.clone());
            }
        }
    }

    pub fn see_app(&mut self, change: Change<App>) {
        self.has_apps |= matches!(change, Change::Reset(_));
        let (gone, current) = split(change, self.apps.keys());
        for uid in gone.iter() {
            self.set_app(uid, None);
        }
        for app in current {
            self.set_app(&app.uid().unwrap_or_default(), AppEntry::of(&app, &self.site));
        }
    }

    /// Gives the Machines that have fallen asleep on a request.
    pub fn see_machine(&mut self, change: Change<Machine>) -> Vec<Arc<Sleeper>> {
        self.has_machines |= matches!(change, Change::Reset(_));
        let (gone, current) = split(change, self.machines.keys());
        for uid in gone.iter() {
            self.set_machine(uid, None);
        }
        let update = |machine: Machine| {
            self.set_machine(&machine.uid().unwrap_or_default(), MachineEntry::of(&machine, &self.site))
        };
        current.into_iter().filter_map(update).collect()
    }

    /// An object keeps its gate for as long as it keeps its token.
    fn set_gate(&mut self, uid: &str, id: Option<&Identity>, is_of_app: bool) -> Option<Arc<Gate>> {
        let earlier = self.gates.remove(uid);
        let id = id?;
        let gate = earlier
            .filter(|gate| gate.id == *id)
            .unwrap_or_else(|| Arc::new(Gate::new(id.clone(), is_of_app)));
        self.gates.insert(uid.into(), gate.clone());
        Some(gate)
    }

    /// The server has made sure that no other App has its names.
    fn set_app(&mut self, uid: &str, app: Option<AppEntry>) {
        let earlier = self.apps.remove(uid);
        if let Some(earlier) = &earlier {
            self.names.remove(earlier);
        }
        let gate = self.set_gate(uid, app.as_ref().filter(|app| app.needs_token).map(|app| &app.id), true);
        let Some(app) = app else { return };
        let tally = earlier.map(|earlier| earlier.tally.clone()).unwrap_or_default();
        let route = Arc::new(Route { id: (app.id.namespace.clone(), uid.into()), app, gate, tally });
        self.names.add(&route, &self.site);
        self.apps.insert(uid.into(), route);
    }

    fn set_machine(&mut self, uid: &str, machine: Option<MachineEntry>) -> Option<Arc<Sleeper>> {
        let app_of = |machine: &MachineEntry| Some((machine.id.namespace.clone(), machine.app.clone()?));
        let app = machine.as_ref().and_then(app_of);
        if let Some(earlier) = self.machines.remove(uid) {
            self.ports.remove(&earlier);
            if let Some(left) = app_of(&earlier).filter(|left| Some(left) != app.as_ref()) {
                self.leave(&left, uid);
            }
        }
        let exposed =
            machine.as_ref().filter(|machine| machine.exposure.is_some() || !machine.ports.is_empty());
        let gate = self.set_gate(uid, exposed.map(|machine| &machine.id), false);
        let machine = machine?;
        if let Some(gate) = gate {
            self.ports.add(&machine, gate);
        }
        let sleeper = app.and_then(|app| self.replicas.entry(app).or_default().update(&machine));
        self.machines.insert(uid.into(), machine);
        sleeper
    }

    fn leave(&mut self, app: &AppId, uid: &str) {
        let Some(replicas) = self.replicas.get_mut(app) else { return };
        replicas.remove(uid);
        if replicas.is_empty() {
            self.replicas.remove(app);
        }
    }
}

/// The UIDs that a change takes away from those that are `known`, and the objects that it brings.
fn split<'a, K: ResourceExt>(
    change: Change<K>,
    known: impl Iterator<Item = &'a String>,
) -> (Vec<String>, Vec<K>) {
    match change {
        Change::Reset(all) => {
            let listed: HashSet<String> = all.iter().filter_map(ResourceExt::uid).collect();
            (known.filter(|uid| !listed.contains(*uid)).cloned().collect(), all)
        }
        Change::Put(object) => (Vec::new(), vec![object]),
        Change::Gone(object) => (Vec::from_iter(object.uid()), Vec::new()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::gateway::replicas::tests::machine;

    #[test]
    fn only_an_apps_own_ready_machines_get_its_requests() {
        let mut routes =
            Routes::new(Site { domain: "localhost".into(), port: 80, tls_port: None, has_acme: false });
        let app = json!({"metadata": {"name": "web", "namespace": "default", "uid": "app"}, "spec": {"expose": {}, "template": {}}});
        routes.see_app(Change::Put(serde_json::from_value(app).unwrap()));
        let picked = |routes: &Routes| {
            let replicas =
                routes.replicas(&routes.apps_at("web.default.localhost").unwrap().find("/").unwrap().id);
            let addresses =
                (0..4).filter_map(|_| Some(replicas?.pick(&[], None).0?.backend.address.ip().to_string()));
            Vec::from_iter(addresses.collect::<std::collections::BTreeSet<_>>())
        };
        let all = [
            ("default", 1, "Running"),
            ("default", 2, "Running"),
            ("default", 3, "Starting"),
            ("other", 4, "Running"),
        ];
        routes.see_machine(Change::Reset(
            all.map(|(namespace, number, phase)| machine(namespace, number, phase)).into(),
        ));
        assert_eq!(picked(&routes), ["10.0.0.1", "10.0.0.2"]);
        routes.see_machine(Change::Put(machine("default", 1, "Starting")));
        assert_eq!(picked(&routes), ["10.0.0.2"]);
        routes.see_machine(Change::Reset(vec![]));
        assert!(picked(&routes).is_empty() && routes.apps_at("other.default.localhost").is_none());
    }
}
