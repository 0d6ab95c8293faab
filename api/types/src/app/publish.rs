//! The TCP and UDP ports of the hosts that lead to an App.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::validation::Problems;

const MOST_PORTS: usize = 100;

/// A port on every host whose connections or datagrams go to the App's ready Machines as they are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Published {
    /// The hosts' port.
    pub port: u16,
    /// The Machines' port. The default is the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_port: Option<u16>,
    /// `TCP`, the default, or `UDP`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Transport>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Transport {
    #[default]
    Tcp,
    Udp,
}

pub(super) fn validate(ports: &[Published], problems: &mut Problems) {
    if !problems.at_most("publish", ports.len(), MOST_PORTS) {
        return;
    }
    let mut seen = BTreeSet::new();
    problems.each("publish", ports, |published, problems| {
        for (field, port) in [("port", Some(published.port)), ("targetPort", published.target_port)] {
            if port == Some(0) {
                problems.invalid(field, 0, "must be from 1 to 65535");
            }
        }
        if !seen.insert((published.port, published.protocol.unwrap_or_default())) {
            problems.duplicate("port", published.port);
        }
    });
}
