//! What an App's Machines are to run. All Machines of a revision run one digest of its image.
//!
//! Only hosts talk to registries. So a revision that names a tag begins with one Machine, whose host looks the tag up.
//! All others are given the digest that it found.

use std::collections::BTreeSet;

use hearth_types::app::Revision;
use hearth_types::machine::Restart;
use hearth_types::{App, Machine, labels};
use kube::ResourceExt;

use super::replica::Replica;
use crate::template;

pub struct Target {
    /// With the revision's template.
    pub app: App,
    pub hash: String,
    pub image_digest: Option<String>,
    /// No Machine has said yet what the tag stands for.
    pub awaits_digest: bool,
    /// While its revision has a check to pass: how many Machines it may have. They replace none.
    pub limit: Option<usize>,
}

impl Target {
    pub fn new(app: App, revision: &Revision) -> Self {
        Self {
            app,
            hash: revision.hash.clone(),
            image_digest: revision.image_digest.clone(),
            awaits_digest: false,
            limit: None,
        }
    }

    pub fn learn_digest(&mut self, replicas: &[Replica]) {
        if self.image_digest.is_some() || !self.app.spec.template.spec.follows_tag() {
            return;
        }
        let own = replicas.iter().filter(|replica| replica.revision == self.hash);
        let mut found: BTreeSet<&String> = own.filter_map(|replica| replica.image_digest.as_ref()).collect();
        self.awaits_digest = found.is_empty();
        // Machines from before digests were recorded may differ, and rightly so if their hosts' processors do.
        if found.len() == 1 {
            self.image_digest = found.pop_first().cloned();
        }
    }

    pub fn machine(&self, name: &str) -> Machine {
        let labels = [(labels::APP, self.app.name_any()), (labels::TEMPLATE, self.hash.clone())];
        let mut machine = template::machine(&self.app, name, &self.app.spec.template, &labels);
        machine.spec.restart = Some(Restart::Always);
        machine.spec.lifetime.suspend_after_idle = self.app.spec.suspend_after_idle.clone();
        if let (Some(image), Some(digest)) = (&mut machine.spec.image, &self.image_digest) {
            *image = format!("{image}@{digest}");
        }
        machine
    }
}
