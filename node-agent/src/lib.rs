//! The node agent: registers this host, and makes what runs on it match its Placements.
//!
//! Machines do not depend on the agent. It can be killed at any point, and the next one finds in the
//! [`ledger`] what exists, checks that against the kernel, and carries on.

pub mod authority;
mod cgroup;
mod check;
mod chores;
pub mod compression;
pub mod directory;
mod disk;
mod disk_guard;
pub mod doctor;
mod eviction;
mod files;
mod folder;
mod forwarding;
mod guest;
mod handle;
mod host;
mod image;
mod ledger;
mod linux;
mod locks;
mod logs;
mod network;
mod pod;
mod pod_record;
pub mod ports;
mod programs;
mod random;
mod rates;
pub mod resolver;
pub mod rootless;
mod runner;
mod runtime;
mod service;
mod snapshot;
mod snapshotter;
pub mod sockets;
mod threads;
mod uid;
mod usage;
mod variables;
mod volume;
mod worker;

use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use hearth_client::Client;
use hearth_client::events::Recorder;
use hearth_proto::Renewing;
use hearth_types::host::Capacity;
use hearth_types::{Host, Quantity};
use ipnet::Ipv4Net;
use kube::{Api, Resource};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use self::cgroup::Cgroups;
use self::directory::Directory;
pub use self::eviction::Policy as EvictionPolicy;
pub use self::forwarding::Collector;
use self::handle::Handles;
use self::host::{Facts, Registration};
pub use self::host::{default_name, has_joined};
use self::image::Images;
pub use self::image::{Mirror, Registries};
use self::ledger::Ledger;
use self::network::Network;
pub use self::network::ports::EGRESS_PORT;
pub use self::network::ports::{NAMES_PORT, RELAY_PORT};
pub use self::network::reach::Guarded;
pub use self::network::{Policy, TUNNEL_COMMAND, run_tunnel};
pub use self::runtime::container::Options as ContainerOptions;
pub use self::runtime::microvm::shim::{SHIM_COMMAND, run as run_shim};
pub use self::runtime::microvm::{
    Choice as VmmChoice, Options as VmmOptions, last_options as last_vmm_options,
};
use self::runtime::{container, microvm};

pub struct Config {
    /// The name of this Host.
    pub name: String,
    /// The agent's own folder, as an absolute path.
    pub folder: PathBuf,
    /// The address under which others reach this host.
    pub advertise: IpAddr,
    /// The URLs of the API servers, until the cluster lists them. The one server of an embedded store lists none.
    pub servers: Vec<String>,
    /// What to offer in place of what is discovered.
    pub cpu: Option<Quantity>,
    pub memory: Option<Quantity>,
    pub disk: Option<Quantity>,
    /// Every range from which machines get addresses, on any host.
    pub cluster_ranges: Vec<Ipv4Net>,
    pub registries: Registries,
    /// Its traffic with other hosts is not encrypted.
    pub trusts_network: bool,
    pub containers: ContainerOptions,
    pub vmm: VmmOptions,
    pub eviction: EvictionPolicy,
    /// Where its machines' logs are forwarded to.
    pub collector: Option<Collector>,
    pub metrics: Arc<parking_lot::Mutex<prometheus_client::registry::Registry>>,
    /// It is told the address that this host has among its machines.
    pub own_address: tokio::sync::watch::Sender<Option<Ipv4Addr>>,
    /// A runtime whose threads are on the host's own network. Without root, the agent's are not.
    pub outside: tokio::runtime::Handle,
}

/// What the work on every machine shares.
struct Node {
    name: String,
    folder: PathBuf,
    /// That under which others reach this host.
    address: IpAddr,
    capacity: Capacity,
    credentials: Renewing,
    /// More starts at once than this has room for would only make each one slower.
    starts: Arc<Semaphore>,
    client: Client,
    events: Recorder,
    ledger: Ledger,
    directory: Directory,
    images: Images,
    disks: Arc<disk::Disks>,
    network: Network,
    cgroups: Cgroups,
    containers: container::Containers,
    microvms: microvm::MicroVms,
    snapshots: snapshot::SnapshotCache,
    arrivals: Arc<snapshot::arrival::Arrivals>,
    volumes: Arc<volume::Volumes>,
    /// Told when this host has been taken for lost, and is ready again.
    returned: tokio::sync::watch::Sender<()>,
    handles: Arc<Handles>,
    forwarder: Option<Arc<forwarding::Forwarder>>,
    outside: tokio::runtime::Handle,
}

impl Node {
    /// For what is on this host, and has no object of its own to hold an Event.
    async fn warn_on_host(&self, reason: &str, message: String) {
        tracing::warn!("{message}");
        // It may just have been deleted, and its name is enough.
        let host = Api::<Host>::all(self.client.kube()).get(&self.name).await;
        let host = host.unwrap_or_else(|_| Host::new(&self.name, Default::default()));
        self.events.warning(host.object_ref(&()), reason, message);
    }
}

/// Runs the agent, and calls `registered` once its Host is ready. It returns only with an error that
/// trying again cannot mend.
pub async fn run(
    config: Config,
    client: Client,
    listener: TcpListener,
    credentials: Renewing,
    registered: impl FnOnce(),
) -> Result<()> {
    // Asked now, while /proc is in reach: a thread that is confined to an image cannot find out.
    rootless::is_rootless();
    let ledger = Ledger::open(&config.folder)?;
    host::check_cluster(&client.kube(), &config, !ledger.uids()?.is_empty()).await?;
    let records = ledger.inspect_all()?;
    let cgroups = Cgroups::open(&config.folder)?;
    let microvms = microvm::MicroVms::open(&config.folder, config.vmm.clone(), &cgroups).await?;
    let network =
        Network::open(&config, records.iter().filter_map(|(_, record)| record.placed()).collect()).await?;
    let (events, writing) = Recorder::on_host(client.kube(), "node-agent", Some(config.name.clone()));
    let facts = Facts::discover(&config, listener.local_addr()?.port(), network.tunnel_key())?;
    let forwarder = config.collector.map(|collector| {
        forwarding::Forwarder::new(collector, ledger.clone(), config.name.clone(), config.outside.clone())
    });
    let node = Arc::new(Node {
        forwarder: forwarder.transpose()?.map(Arc::new),
        images: Images::open(&config.folder, config.registries).await?,
        containers: container::Containers::open(&config.folder, config.containers, &records).await?,
        disks: disk::Disks::open(&config.folder).await?,
        snapshots: snapshot::SnapshotCache::open(&config.folder).await?,
        arrivals: snapshot::arrival::Arrivals::open(&config.folder, client.clone()).await?,
        returned: Default::default(),
        volumes: volume::Volumes::open(&config.folder, &records).await?.into(),
        directory: Directory::open(&config.folder, &records)?,
        cgroups,
        microvms,
        handles: Arc::default(),
        folder: config.folder.clone(),
        outside: config.outside,
        name: config.name,
        address: config.advertise,
        capacity: facts.status.capacity.clone(),
        credentials: credentials.clone(),
        starts: Semaphore::new(2 * std::thread::available_parallelism()?.get()).into(),
        client,
        events,
        ledger,
        network,
    });

    if let container::Users::Unavailable(why) = &node.containers.users {
        tracing::warn!(
            "this host runs no containers, since it has no user namespaces ({why}); see `hearth doctor`"
        );
    }
    usage::register(&node, &mut config.metrics.lock());
    let mut registration = Registration::new(node.clone(), facts, config.folder.clone());
    registration.establish().await;
    registered();
    // Tasks of their own, so that no amount of work on machines delays the Lease.
    let mut tasks = tokio::task::JoinSet::new();
    tasks.spawn(writing);
    tasks.spawn(registration.maintain());
    tasks.spawn(network::follow_peers(node.clone(), config.advertise));
    tasks.spawn(snapshotter::supervise(node.clone()));
    tasks.spawn(node.arrivals.clone().run());
    tasks.spawn(network::follow_services(node.clone()));
    tasks.spawn(network::follow_gateways(node.clone()));
    if let Some(forwarder) = node.forwarder.clone() {
        tasks.spawn(forwarder.run());
    }
    tasks.spawn(volume::supervise(node.clone()));
    tasks.spawn(volume::deleted::supervise(node.clone()));
    tasks.spawn(disk_guard::pressure::run(node.clone()));
    tasks.spawn(disk_guard::sizes::run(node.clone()));
    tasks.spawn(eviction::run(node.clone(), config.eviction));
    tasks.spawn(network::balancer::follow(node.clone()));
    tasks.spawn(network::refusals::report(node.clone()));
    tasks.spawn(network::api_relay::run(node.clone(), config.servers));
    let known =
        records.into_iter().filter(|(_, record)| record.runs().is_none()).map(|(uid, _)| uid).collect();
    let host = node.clone();
    let run_pod: worker::RunPod = Box::new(move |uid, orders| Box::pin(pod::run(host.clone(), uid, orders)));
    tasks.spawn(worker::supervise(worker::Shared::on(node.clone()).into(), known, run_pod));
    tokio::select! {
        ended = tasks.join_next() => bail!("a part of the node agent ended: {ended:?}"),
        result = ports::serve_visits(&config.folder, node.handles.clone()) => result,
        result = node.network.repair() => result,
        () = node.microvms.examine(&node.cgroups) => bail!("the search for a VMM ended"),
        result = service::serve(node.clone(), listener, credentials) => result,
    }
}

/// Stops every machine of an agent that is not running, and removes its links, routes, rules and
/// cgroups. Disks are kept. Returns how many machines were stopped.
pub async fn down(folder: &Path) -> Result<usize> {
    if !folder.exists() {
        return Ok(0);
    }
    let ledger = Ledger::open(folder)?;
    let links = network::Links::open()?;
    let is_sandbox =
        |(_, record): &(uid::Uid, ledger::Record)| matches!(record.pod, Some(pod_record::Part::Sandbox(_)));
    let (sandboxes, records): (Vec<_>, Vec<_>) = ledger.inspect_all()?.into_iter().partition(is_sandbox);
    let stop = async |(uid, record): &(uid::Uid, ledger::Record)| {
        let halted =
            runtime::halt(&links, uid, &ledger.folder(uid), record, worker::BRIEF_LINGER, true).await;
        halted.with_context(|| format!("cannot stop {}/{}", record.namespace, record.name))
    };
    let results = futures::future::join_all(records.iter().map(stop)).await;
    let stopped = results.into_iter().collect::<Result<Vec<bool>>>()?;
    // Only now, since a Pod's containers may need their network to end.
    for (uid, record) in sandboxes {
        pod::remove_sandbox(&links, &uid, &ledger.folder(&uid), &record).await?;
    }
    microvm::down(folder).await?;
    // Only now: a machine that would not stop must not lose the rules that confine it.
    network::dismantle(&links, folder).await?;
    Ok(stopped.into_iter().filter(|was_up| *was_up).count())
}
