//! `hearth compose down`.

use anyhow::Result;
use hearth_compose::marks;
use hearth_types::kubernetes::Pod;
use serde_json::{Value, json};

use super::source::Source;
use super::stack::{CLAIM, PARTS, PAUSE, Stack, WORKLOADS, is_among, service_of};
use crate::objects::Connection;
use crate::output::{self, remark};

#[derive(clap::Args)]
pub struct Down {
    /// Only these
    #[arg(value_name = "SERVICE")]
    services: Vec<String>,
    /// Delete the project's volumes too, and its copies of binds
    #[arg(short, long, conflicts_with = "services")]
    volumes: bool,
    /// Delete the Images that it has built too
    #[arg(long, value_name = "WHICH", value_parser = ["local", "all"])]
    rmi: Option<String>,
    /// Remove the services that the file no longer has, which is the default
    #[arg(long)]
    remove_orphans: bool,
}

impl Down {
    pub async fn run(&self, source: &Source, connection: &Connection) -> Result<Value> {
        let stack = Stack::open(source.name()?, connection).await?;
        let images = self.rmi.iter().map(|_| ("hearth.dev/v1", "Image"));
        let mut running = stack.stored(&[&WORKLOADS[..], &[("v1", "Pod")]].concat()).await?;
        let mut parts = stack.stored(&Vec::from_iter(PARTS.into_iter().chain(images))).await?;
        let claims = stack.stored(&[CLAIM]).await?;
        let has_part = |service: &&String| {
            running.iter().chain(&parts).any(|each| service_of(&each.metadata) == marks::label(service))
        };
        if let Some(service) = self.services.iter().find(|service| !has_part(service)) {
            return Err(stack.absent(service));
        }
        running.retain(|each| {
            is_among(&each.metadata, &self.services) && each.metadata.owner_references.is_none()
        });
        parts.retain(|each| is_among(&each.metadata, &self.services));
        let erased = if self.volumes { &claims[..] } else { &[] };
        let all = Vec::from_iter(running.iter().chain(&parts).chain(erased));
        all.iter().try_for_each(|each| each.require_unsynced())?;

        for each in &running {
            stack.delete(each).await?;
        }
        // They keep their names and their policies for as long as they run.
        stack.until_no_pod(|pod: &Pod| is_among(&pod.metadata, &self.services)).await?;
        for each in parts.iter().chain(erased) {
            stack.delete(each).await?;
        }
        let _waiting = output::notice("The claims are being deleted");
        while self.volumes && !stack.stored(&[CLAIM]).await?.is_empty() {
            tokio::time::sleep(PAUSE).await;
        }
        let names = Vec::from_iter(claims.iter().map(|claim| claim.name())).join(", ");
        if all.is_empty() {
            remark(format_args!(
                "Nothing of {} runs in the namespace {}",
                stack.project, stack.cluster.namespace
            ));
        } else {
            remark(format_args!(
                "{} is down",
                if self.services.is_empty() { stack.project.clone() } else { self.services.join(", ") }
            ));
        }
        if self.volumes && !claims.is_empty() {
            remark(format_args!(
                "Deleted: {names}. `hearth volume restore` can bring the data back for 7 days"
            ));
        } else if !claims.is_empty() {
            remark(format_args!("Kept: {names}"));
        }
        let objects = Vec::from_iter(
            all.iter().map(|each| json!({"kind": each.kind.resource.kind, "name": each.name()})),
        );
        Ok(json!({"project": stack.project, "namespace": stack.cluster.namespace, "objects": objects}))
    }
}
