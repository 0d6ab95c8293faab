//! The arguments with which `get`, `describe` and `delete` choose objects.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use hearth_manifests::{Kind, Kinds, check_name};
use kube::api::{DynamicObject, ListParams};

use super::connection::Cluster;
use crate::output::remark;

#[derive(clap::Args)]
pub struct Selection {
    /// KIND, KIND,KIND, KIND NAME.. or KIND/NAME..
    #[arg(value_name = "WHAT")]
    pub words: Vec<String>,
    /// Only objects with these labels, such as tier=web
    #[arg(short = 'l', long, value_name = "LABELS")]
    pub selector: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    pub all_namespaces: bool,
}

/// Some objects of one kind.
#[derive(Clone)]
pub struct Target {
    pub kind: Arc<Kind>,
    /// `None` for all namespaces.
    pub namespace: Option<String>,
    /// With none, all that match `selector`.
    pub names: Vec<String>,
    pub selector: String,
}

impl Selection {
    pub fn targets(&self, cluster: &Cluster, kinds: &Kinds) -> Result<Vec<Target>> {
        let groups: Vec<(&str, Vec<String>)> = match self.words.split_first() {
            None => bail!("name a kind, such as apps, machines or all"),
            Some((first, names)) if !first.contains('/') => {
                first.split(',').map(|kind| (kind, names.to_vec())).collect()
            }
            Some(_) => {
                let pairs = self
                    .words
                    .iter()
                    .map(|word| word.split_once('/').map(|(kind, name)| (kind, vec![name.to_owned()])));
                pairs
                    .collect::<Option<_>>()
                    .ok_or_else(|| anyhow::anyhow!("write every argument as KIND/NAME, or none"))?
            }
        };
        let mut targets = Vec::new();
        for (word, names) in groups {
            ensure!(
                names.is_empty() || (self.selector.is_none() && !self.all_namespaces),
                "a name cannot be given with -l or -A"
            );
            names.iter().try_for_each(|name| check_name(name))?;
            targets.extend(kinds.named(word)?.into_iter().map(|kind| Target {
                kind,
                namespace: (!self.all_namespaces).then(|| cluster.namespace.clone()),
                names: names.clone(),
                selector: self.selector.clone().unwrap_or_default(),
            }));
        }
        Ok(targets)
    }
}

impl Target {
    pub async fn fetch(&self, cluster: &Cluster) -> kube::Result<Vec<DynamicObject>> {
        let api = self.kind.api(&cluster.client, self.namespace.as_deref());
        let mut objects = if self.names.is_empty() {
            api.list(&ListParams::default().labels(&self.selector)).await?.items
        } else {
            futures::future::try_join_all(self.names.iter().map(|name| api.get(name))).await?
        };
        // Like kubectl, since they would bury the rest.
        for object in objects.iter_mut() {
            object.metadata.managed_fields = None;
        }
        Ok(objects)
    }
}

pub fn report_nothing(targets: &[Target]) {
    match targets
        .iter()
        .filter(|target| target.kind.is_namespaced)
        .find_map(|target| target.namespace.as_ref())
    {
        Some(namespace) => remark(format_args!("Nothing found in the namespace {namespace}.")),
        None => remark("Nothing found."),
    }
}
