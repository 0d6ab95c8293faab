//! The host names under which the gateway serves Apps and Machines.

use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::name::{self, MAX_LABEL};
use crate::{App, Machine};

/// Where the gateway is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    pub domain: String,
    pub port: u16,
}

impl Site {
    /// The name that an App has, or would have if it were exposed.
    pub fn host_name(&self, app: &App) -> String {
        format!("{}.{}.{}", app.name_any(), app.namespace().unwrap_or_default(), self.domain)
    }

    pub fn url(&self, app: &App) -> Option<String> {
        app.spec.expose.as_ref().map(|_| self.url_of(&self.host_name(app)))
    }

    /// Whether a host name is one of those that the gateway gives out itself.
    pub fn owns(&self, host: &str) -> bool {
        host.strip_suffix(&self.domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    }

    /// Each exposed port of a Machine, with its host name.
    pub fn previews(&self, machine: &Machine) -> Vec<(u16, String)> {
        let preview = |port: &u16| {
            let mut label = format!("{port}--{}", machine.name_any());
            if label.len() > MAX_LABEL {
                label = name::derive(&label, machine.uid().unwrap_or_default().get(..8).unwrap_or_default());
            }
            (*port, format!("{label}.{}.{}", machine.namespace().unwrap_or_default(), self.domain))
        };
        machine.spec.expose.iter().flat_map(|exposure| &exposure.ports).map(preview).collect()
    }

    pub fn preview_urls(&self, machine: &Machine) -> Vec<String> {
        self.previews(machine).iter().map(|(_, host)| self.url_of(host)).collect()
    }

    fn url_of(&self, host: &str) -> String {
        if self.port == 80 { format!("http://{host}") } else { format!("http://{host}:{}", self.port) }
    }
}

/// Whether a host name starts as those of Machines' ports do. No App may have such a name.
pub fn is_preview_name(name: &str) -> bool {
    name.split_once("--").is_some_and(|(port, _)| port.parse::<u16>().is_ok())
}
