//! From a host name and a path to an App.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use hearth_types::Site;
use hearth_types::kubernetes::ingress::is_below;

use super::counts::Tally;
use super::table::AppEntry;
use super::token::Gate;

/// An App's namespace and UID. With the namespace in it, a Machine elsewhere gains nothing by naming the App as its owner.
pub type AppId = (String, String);

/// An App that is exposed.
pub struct Route {
    pub id: AppId,
    pub app: AppEntry,
    /// `None` if anyone may call.
    pub gate: Option<Arc<Gate>>,
    pub tally: Arc<Tally>,
}

/// The Apps that share one host name, each with a prefix. The longest come first.
#[derive(Default)]
pub struct Paths(Vec<(String, Arc<Route>)>);

impl Paths {
    pub fn find(&self, path: &str) -> Option<&Arc<Route>> {
        self.0.iter().find(|(prefix, _)| prefix.is_empty() || is_below(path, prefix)).map(|(_, route)| route)
    }

    /// Whether the path decides anything.
    pub fn is_divided(&self) -> bool {
        self.0.iter().any(|(prefix, _)| !prefix.is_empty())
    }

    /// Its namespace and name.
    pub fn tls_secret(&self) -> Option<(String, String)> {
        self.0.iter().rev().find_map(|(_, route)| Some((route.id.0.clone(), route.app.tls_secret.clone()?)))
    }
}

#[derive(Default)]
pub struct AppNames(HashMap<String, Paths>);

impl AppNames {
    pub fn get(&self, name: &str) -> Option<&Paths> {
        self.0.get(name)
    }

    pub fn add(&mut self, route: &Arc<Route>, site: &Site) {
        let whole = [String::new()];
        for host in &route.app.hosts {
            let prefixes =
                if site.owns(host) || route.app.paths.is_empty() { &whole[..] } else { &route.app.paths };
            let paths = &mut self.0.entry(host.clone()).or_default().0;
            // A list can show the App that has a path now before the one that had it, so the latest comes first.
            paths.splice(..0, prefixes.iter().map(|prefix| (prefix.clone(), route.clone())));
            paths.sort_by_key(|(prefix, _)| Reverse(prefix.len()));
        }
    }

    pub fn remove(&mut self, route: &Route) {
        for host in &route.app.hosts {
            let Some(paths) = self.0.get_mut(host) else { continue };
            paths.0.retain(|(_, other)| other.id != route.id);
            if paths.0.is_empty() {
                self.0.remove(host);
            }
        }
    }
}
