//! What a cluster has of one project. It is found by its label.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use hearth_client::write;
use hearth_compose::{MAIN, marks};
use hearth_manifests::{Kind, Kinds};
use hearth_types::kubernetes::Pod;
use hearth_types::kubernetes::pod_status::ContainerStatus;
use hearth_types::labels::{DEFAULT_NAMESPACE, GIT_SYNC};
use kube::api::{DynamicObject, ListParams, ObjectMeta};
use kube::core::NamespaceResourceScope;
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use crate::objects::{Cluster, Connection};
use crate::output::{self, Coded, usage};

/// Between two looks at what is awaited.
pub const PAUSE: Duration = Duration::from_millis(150);
pub const WORKLOADS: [(&str, &str); 2] = [("apps/v1", "Deployment"), ("batch/v1", "Job")];
/// What a service has beside its workload, its claims and its Image.
pub const PARTS: [(&str, &str); 4] = [
    ("networking.k8s.io/v1", "Ingress"),
    ("v1", "Service"),
    ("networking.k8s.io/v1", "NetworkPolicy"),
    ("v1", "Secret"),
];
pub const CLAIM: (&str, &str) = ("v1", "PersistentVolumeClaim");

/// A kind whose objects are in a namespace. Those of Kubernetes' kinds can only be read.
pub trait Readable:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned
{
}

impl<K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned>
    Readable for K
{
}

pub struct Stack {
    pub cluster: Cluster,
    pub kinds: Kinds,
    pub project: String,
}

pub struct Stored {
    pub kind: Arc<Kind>,
    pub metadata: ObjectMeta,
}

/// As its label has it.
pub fn service_of(metadata: &ObjectMeta) -> &str {
    metadata.labels.as_ref().and_then(|labels| labels.get(marks::SERVICE)).map_or("", String::as_str)
}

/// Whether it is of one of these services. With none, all are meant.
pub fn is_among(metadata: &ObjectMeta, services: &[String]) -> bool {
    services.is_empty() || services.iter().any(|service| marks::label(service) == service_of(metadata))
}

pub fn is_replica(pod: &Pod) -> bool {
    pod.labels().get(marks::ROLE).is_some_and(|role| role == marks::REPLICA)
}

pub fn main_status(pod: &Pod) -> Option<&ContainerStatus> {
    pod.status.of_container(MAIN)
}

pub fn is_running(pod: &Pod) -> bool {
    main_status(pod).is_some_and(|status| status.state.running.is_some())
}

impl Stored {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn label(&self) -> String {
        self.kind.label(self.name())
    }

    /// A GitSync would undo any change at once.
    pub fn require_unsynced(&self) -> Result<()> {
        if let Some(sync) =
            self.metadata.annotations.as_ref().and_then(|annotations| annotations.get(GIT_SYNC))
        {
            let advice = format!("push a commit, or delete the GitSync and the annotation {GIT_SYNC}");
            bail!(Coded(
                "invalid",
                format!("{} is kept applied by the GitSync {sync}; {advice}", self.label())
            ));
        }
        Ok(())
    }
}

impl Stack {
    /// A project has a namespace of its own unless it is told otherwise, since its services call each other by bare names.
    pub async fn open(project: String, connection: &Connection) -> Result<Self> {
        let mut cluster = connection.open().await?;
        if connection.namespace.is_none() && cluster.namespace == DEFAULT_NAMESPACE {
            cluster.namespace = marks::object_name(&project);
        }
        Ok(Self { kinds: Kinds::discover(&cluster.client).await?, cluster, project })
    }

    pub fn api<K: Readable>(&self) -> Api<K> {
        Api::namespaced(self.cluster.client.clone(), &self.cluster.namespace)
    }

    pub fn api_of(&self, kind: &Kind) -> Api<DynamicObject> {
        kind.api(&self.cluster.client, Some(&self.cluster.namespace))
    }

    fn selector(&self) -> ListParams {
        ListParams::default().labels(&format!("{}={}", marks::PROJECT, marks::label(&self.project)))
    }

    /// It waits for a server that is restarting.
    pub async fn list<K: Readable>(&self) -> Result<Vec<K>> {
        let list = || async { Ok(self.api::<K>().list(&self.selector()).await?.items) };
        Ok(self.cluster.hearth.persist(list).await?)
    }

    pub async fn stored(&self, kinds: &[(&str, &str)]) -> Result<Vec<Stored>> {
        let mut stored = Vec::new();
        for (version, name) in kinds {
            let kind = self.kinds.of(version, name)?;
            let listed = self.api_of(kind).list_metadata(&self.selector()).await?;
            stored.extend(
                listed.into_iter().map(|found| Stored { kind: kind.clone(), metadata: found.metadata }),
            );
        }
        Ok(stored)
    }

    /// Of the services that a command names, each of which must have one.
    pub async fn pods(&self, services: &[String]) -> Result<Vec<Pod>> {
        let mut pods = self.list::<Pod>().await?;
        let has_pod =
            |service: &&String| pods.iter().any(|pod| service_of(&pod.metadata) == marks::label(service));
        if let Some(service) = services.iter().find(|service| !has_pod(service)) {
            return Err(self.absent(service));
        }
        pods.retain(|pod| is_among(&pod.metadata, services));
        pods.sort_by_key(|pod| {
            (service_of(&pod.metadata).to_owned(), pod.creation_timestamp(), pod.name_any())
        });
        Ok(pods)
    }

    pub fn absent(&self, service: &str) -> anyhow::Error {
        Coded(
            "not_found",
            format!(
                "the project {} runs no service {service} in the namespace {}",
                self.project, self.cluster.namespace
            ),
        )
        .into()
    }

    pub async fn delete(&self, stored: &Stored) -> Result<()> {
        Ok(write::delete(&self.api_of(&stored.kind), &stored.metadata).await?)
    }

    /// Deletes workloads, and waits until the Pods of their services have gone.
    pub async fn stop(&self, workloads: &[&Stored]) -> Result<()> {
        for workload in workloads {
            self.delete(workload).await?;
        }
        let is_theirs = |pod: &Pod| {
            is_replica(pod)
                && workloads.iter().any(|each| service_of(&each.metadata) == service_of(&pod.metadata))
        };
        self.until_no_pod(is_theirs).await
    }

    pub async fn until_no_pod(&self, is_awaited: impl Fn(&Pod) -> bool) -> Result<()> {
        let waiting = output::notice("");
        while let Some(pod) = self.list::<Pod>().await?.into_iter().find(&is_awaited) {
            waiting.set_message(format!("The Pod {} is stopping", pod.name_any()));
            tokio::time::sleep(PAUSE).await;
        }
        Ok(())
    }
}

/// `NAME=VALUE`, or a name alone for its value here.
pub fn variable(text: &str) -> Result<(String, String)> {
    match text.split_once('=') {
        Some((name, value)) => Ok((name.into(), value.into())),
        None => {
            Ok((text.into(), std::env::var(text).map_err(|_| usage(format_args!("{text} is not set here")))?))
        }
    }
}
