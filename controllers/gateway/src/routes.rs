//! From a host name to an App and its Machines, or to a Machine's exposed port.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use hearth_client::watch::Change;
use hearth_types::machine::Auth;
use hearth_types::{App, Machine, Site};
use kube::ResourceExt;

use crate::preview::Port;
use crate::replicas::{Replicas, Sleeper};
use crate::token::Gate;
use crate::traffic::Tally;

/// An App's namespace and UID. With the namespace in it, a Machine elsewhere gains nothing by naming the App as its owner.
pub type AppId = (String, String);

/// An App that is exposed.
pub struct Route {
    pub id: AppId,
    pub name: String,
    /// `None` if anyone may call.
    pub gate: Option<Arc<Gate>>,
    pub timeout: Duration,
    pub tls_secret: Option<String>,
    /// With no ready Machine, whether one is on its way for the first time.
    pub is_starting: bool,
    pub tally: Arc<Tally>,
}

pub struct Routes {
    site: Site,
    apps: HashMap<String, Arc<Route>>,
    /// The host names that each App, by its UID, has in `apps`.
    claimed: HashMap<String, Vec<String>>,
    replicas: HashMap<AppId, Replicas>,
    /// Which of `replicas` each Machine is in.
    memberships: HashMap<String, AppId>,
    previews: HashMap<String, Port>,
    /// The host names that each Machine has in `previews`.
    exposed: HashMap<String, Vec<String>>,
    has_listed_apps: bool,
    has_listed_machines: bool,
}

impl Routes {
    pub fn new(site: Site) -> Self {
        let (apps, claimed, replicas, memberships, previews, exposed) = Default::default();
        Self {
            site,
            apps,
            claimed,
            replicas,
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

    pub fn app(&self, host: &str) -> Option<&Arc<Route>> {
        self.apps.get(host)
    }

    /// Each once for each of its host names.
    pub fn apps(&self) -> impl Iterator<Item = &Arc<Route>> {
        self.apps.values()
    }

    /// The host names that are served with a Secret.
    pub fn names_with(&self, namespace: &str, tls_secret: &str) -> Vec<String> {
        let has_it =
            |route: &Route| route.id.0 == namespace && route.tls_secret.as_deref() == Some(tls_secret);
        self.apps.iter().filter(|(_, route)| has_it(route)).map(|(name, _)| name.clone()).collect()
    }

    pub fn replicas(&self, app: &AppId) -> Option<&Replicas> {
        self.replicas.get(app)
    }

    pub fn preview(&self, host: &str) -> Option<Port> {
        self.previews.get(host).cloned()
    }

    /// Closes the connections that have been idle too long.
    pub fn sweep(&self) {
        self.replicas.values().for_each(Replicas::sweep);
    }

    pub fn see_app(&mut self, change: Change<App>) {
        match change {
            Change::Reset(apps) => {
                (self.has_listed_apps, self.apps, self.claimed) = (true, HashMap::new(), HashMap::new());
                apps.iter().for_each(|app| self.claim(app, None));
            }
            Change::Put(app) => {
                let earlier = self.app(&self.site.host_name(&app)).cloned();
                self.release(&app);
                self.claim(
                    &app,
                    earlier.as_deref().filter(|route| Some(&route.id.1) == app.metadata.uid.as_ref()),
                );
            }
            Change::Gone(app) => self.release(&app),
        }
    }

    /// The server has made sure that no other App has its names. Its counts and its token carry over from its `earlier` route.
    fn claim(&mut self, app: &App, earlier: Option<&Route>) {
        let Some(expose) = &app.spec.expose else { return };

        let is_stalled = app.status.as_ref().is_some_and(|status| {
            hearth_types::condition::is_true(&status.conditions, hearth_types::condition::STALLED)
        });
        let gate = || {
            let new = || Gate::new(format!("app/{}", app.name_any()), &app.metadata).into();
            earlier
                .and_then(|earlier| earlier.gate.clone())
                .filter(|gate| gate.is_current(&app.metadata))
                .unwrap_or_else(new)
        };
        let route = Arc::new(Route {
            id: (app.namespace().unwrap_or_default(), app.uid().unwrap_or_default()),
            name: app.name_any(),
            gate: (expose.auth == Some(Auth::Token)).then(gate),
            tally: earlier.map(|earlier| earlier.tally.clone()).unwrap_or_default(),
            timeout: expose.timeout(),
            tls_secret: expose.tls_secret.clone(),
            is_starting: !is_stalled
                && app.spec.replicas() > 0
                && app.history().last().is_none_or(|current| !current.completed),
        });
        // `--domain` may have changed since a name was claimed.
        let names: Vec<String> = expose
            .hosts
            .iter()
            .filter(|name| !self.site.owns(name))
            .cloned()
            .chain([self.site.host_name(app)])
            .collect();
        self.apps.extend(names.iter().map(|name| (name.clone(), route.clone())));
        self.claimed.insert(route.id.1.clone(), names);
    }

    fn release(&mut self, app: &App) {
        for name in app.uid().and_then(|uid| self.claimed.remove(&uid)).into_iter().flatten() {
            self.apps.remove(&name);
        }
    }

    /// Gives the Machines that have fallen asleep on a request.
    pub fn see_machine(&mut self, change: Change<Machine>) -> Vec<Arc<Sleeper>> {
        let (gone, current) = match change {
            Change::Reset(machines) => {
                self.has_listed_machines = true;
                let listed: HashSet<String> = machines.iter().filter_map(ResourceExt::uid).collect();
                let known = self.memberships.keys().chain(self.exposed.keys());
                (known.filter(|uid| !listed.contains(*uid)).cloned().collect(), machines)
            }
            Change::Put(machine) => (Vec::new(), vec![machine]),
            Change::Gone(machine) => (Vec::from_iter(machine.uid()), Vec::new()),
        };
        for uid in gone {
            self.close_ports(&uid);
            self.leave(&uid);
        }
        current.iter().filter_map(|machine| self.update(machine)).collect()
    }

    fn update(&mut self, machine: &Machine) -> Option<Arc<Sleeper>> {
        let (namespace, uid) = (machine.namespace().unwrap_or_default(), machine.uid().unwrap_or_default());
        self.close_ports(&uid);
        let is_open = machine.spec.expose.as_ref().is_some_and(|exposure| exposure.auth == Some(Auth::None));
        for (number, host) in self.site.previews(machine) {
            let port = Port {
                namespace: namespace.clone(),
                name: machine.name_any(),
                number,
                gate: (!is_open).then(|| Gate::new(machine.name_any(), &machine.metadata).into()),
            };
            self.previews.insert(host.clone(), port);
            self.exposed.entry(uid.clone()).or_default().push(host);
        }
        let owner = machine.owner_references().iter().find(|owner| owner.controller == Some(true));
        let app = owner
            .filter(|_| machine.is_ready() || machine.is_asleep())
            .map(|owner| (namespace, owner.uid.clone()));
        if self.memberships.get(&uid) != app.as_ref() {
            self.leave(&uid);
        }
        self.memberships.insert(uid, app.clone()?);
        self.replicas.entry(app?).or_default().update(machine)
    }

    fn close_ports(&mut self, uid: &str) {
        for host in self.exposed.remove(uid).into_iter().flatten() {
            self.previews.remove(&host);
        }
    }

    fn leave(&mut self, uid: &str) {
        let Some(app) = self.memberships.remove(uid) else { return };
        let replicas = self.replicas.entry(app.clone()).or_default();
        replicas.remove(uid);
        if replicas.is_empty() {
            self.replicas.remove(&app);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::replicas::tests::machine;

    #[test]
    fn only_an_apps_own_ready_machines_get_its_requests() {
        let mut routes = Routes::new(Site { domain: "localhost".into(), port: 80 });
        let app = json!({"metadata": {"name": "web", "namespace": "default", "uid": "app"}, "spec": {"expose": {}, "template": {}}});
        routes.see_app(Change::Put(serde_json::from_value(app).unwrap()));
        let picked = |routes: &Routes| {
            let replicas = routes.replicas(&routes.app("web.default.localhost").unwrap().id);
            let addresses =
                (0..4).filter_map(|_| Some(replicas?.pick(&[]).0?.backend.address.ip().to_string()));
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
        assert!(picked(&routes).is_empty() && routes.app("other.default.localhost").is_none());
    }
}
