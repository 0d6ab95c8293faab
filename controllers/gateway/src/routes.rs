//! From a host name to the addresses of an App's ready Machines, or to a Machine's exposed port.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};

use hearth_client::watch::Change;
use hearth_types::Site;
use hearth_types::machine::Auth;
use hearth_types::{App, Machine};
use kube::ResourceExt;

use crate::preview::Port;

/// How many Machines one request may try.
const ATTEMPTS: usize = 3;

/// An App's namespace and UID. With the namespace in it, a Machine elsewhere gains nothing by naming the App as its owner.
type AppId = (String, String);

pub struct Routes {
    site: Site,
    apps: HashMap<String, (AppId, AtomicUsize)>,
    /// The UID and address of each ready Machine.
    backends: HashMap<AppId, Vec<(String, SocketAddr)>>,
    /// Which of `backends` each Machine is in.
    memberships: HashMap<String, AppId>,
    previews: HashMap<String, Port>,
    /// The host names that each Machine has in `previews`.
    exposed: HashMap<String, Vec<String>>,
    has_listed_apps: bool,
    has_listed_machines: bool,
}

impl Routes {
    pub fn new(site: Site) -> Self {
        let (apps, backends, memberships, previews, exposed) = Default::default();
        Self {
            site,
            apps,
            backends,
            memberships,
            previews,
            exposed,
            has_listed_apps: false,
            has_listed_machines: false,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.has_listed_apps && self.has_listed_machines
    }

    /// The addresses to try, starting with the Machine whose turn it is. `None` if no App has this name.
    pub fn pick(&self, host: &str) -> Option<Vec<SocketAddr>> {
        let (app, turn) = self.apps.get(host)?;
        let ready = self.backends.get(app).map_or(&[][..], Vec::as_slice);
        let first = turn.fetch_add(1, Ordering::Relaxed) % ready.len().max(1);
        Some(
            ready[first..]
                .iter()
                .chain(&ready[..first])
                .take(ATTEMPTS)
                .map(|(_, address)| *address)
                .collect(),
        )
    }

    pub fn preview(&self, host: &str) -> Option<Port> {
        self.previews.get(host).cloned()
    }

    pub fn see_app(&mut self, change: Change<App>) {
        match change {
            Change::Reset(apps) => {
                self.has_listed_apps = true;
                self.apps.clear();
                apps.into_iter().for_each(|app| self.see_app(Change::Put(app)));
            }
            Change::Put(app) if app.spec.expose.is_some() => {
                let id = (app.namespace().unwrap_or_default(), app.uid().unwrap_or_default());
                self.apps.entry(self.site.host_name(&app)).or_default().0 = id;
            }
            Change::Put(app) | Change::Gone(app) => drop(self.apps.remove(&self.site.host_name(&app))),
        }
    }

    pub fn see_machine(&mut self, change: Change<Machine>) {
        match change {
            Change::Reset(machines) => {
                self.has_listed_machines = true;
                self.backends.clear();
                self.memberships.clear();
                self.previews.clear();
                self.exposed.clear();
                machines.iter().for_each(|machine| self.offer(machine));
            }
            Change::Put(machine) => {
                self.withdraw(&machine);
                self.offer(&machine);
            }
            Change::Gone(machine) => self.withdraw(&machine),
        }
    }

    fn offer(&mut self, machine: &Machine) {
        let (namespace, uid) = (machine.namespace().unwrap_or_default(), machine.uid().unwrap_or_default());
        let is_open = machine.spec.expose.as_ref().is_some_and(|exposure| exposure.auth == Some(Auth::None));
        for (number, host) in self.site.previews(machine) {
            let port = Port {
                namespace: namespace.clone(),
                name: machine.name_any(),
                uid: uid.clone(),
                number,
                token: (!is_open).then(Default::default),
            };
            self.previews.insert(host.clone(), port);
            self.exposed.entry(uid.clone()).or_default().push(host);
        }
        let owner = machine.owner_references().iter().find(|owner| owner.controller == Some(true));
        let address =
            machine.status.as_ref().and_then(|status| status.address).filter(|_| machine.is_ready());
        if let (Some(owner), Some(address), Some(port), Some(uid)) =
            (owner, address, machine.spec.port, machine.uid())
        {
            let app = (machine.namespace().unwrap_or_default(), owner.uid.clone());
            self.backends.entry(app.clone()).or_default().push((uid.clone(), (address, port).into()));
            self.memberships.insert(uid, app);
        }
    }

    fn withdraw(&mut self, machine: &Machine) {
        for host in machine.uid().and_then(|uid| self.exposed.remove(&uid)).into_iter().flatten() {
            self.previews.remove(&host);
        }
        let Some((uid, app)) = machine.uid().and_then(|uid| self.memberships.remove_entry(&uid)) else {
            return;
        };
        let ready = self.backends.entry(app.clone()).or_default();
        ready.retain(|(member, _)| *member != uid);
        if ready.is_empty() {
            self.backends.remove(&app);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const HOST: &str = "web.default.localhost";

    fn routes() -> Routes {
        let mut routes = Routes::new(Site { domain: "localhost".into(), port: 80 });
        let app = json!({"metadata": {"name": "web", "namespace": "default", "uid": "app"}, "spec": {"expose": {}, "template": {}}});
        routes.see_app(Change::Put(serde_json::from_value(app).unwrap()));
        routes
    }

    fn machine(namespace: &str, number: u8, ready: &str) -> Machine {
        let owner = json!({"apiVersion": "hearth.dev/v1", "kind": "App", "name": "web", "uid": "app", "controller": true});
        let condition = json!({"type": "Ready", "status": ready, "reason": "", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        serde_json::from_value(json!({
            "metadata": {"namespace": namespace, "uid": number.to_string(), "ownerReferences": [owner]},
            "spec": {"port": 80},
            "status": {"address": format!("10.0.0.{number}"), "conditions": [condition]},
        }))
        .unwrap()
    }

    fn picked(routes: &Routes) -> Vec<String> {
        routes.pick(HOST).unwrap().iter().map(|address| address.ip().to_string()).collect()
    }

    #[test]
    fn ready_machines_take_turns_and_others_get_nothing() {
        let mut routes = routes();
        let all =
            [("default", 1, "True"), ("default", 2, "True"), ("default", 3, "False"), ("other", 4, "True")];
        routes
            .see_machine(Change::Reset(all.map(|(namespace, n, ready)| machine(namespace, n, ready)).into()));
        assert_eq!(picked(&routes), ["10.0.0.1", "10.0.0.2"]);
        assert_eq!(picked(&routes), ["10.0.0.2", "10.0.0.1"]);

        routes.see_machine(Change::Put(machine("default", 1, "False")));
        assert_eq!(picked(&routes), ["10.0.0.2"]);
        routes.see_machine(Change::Reset(vec![]));
        assert_eq!(routes.pick(HOST), Some(vec![]));
        assert_eq!(routes.pick("other.default.localhost"), None);
    }
}
