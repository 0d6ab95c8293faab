//! From a [`Project`] to a [`Plan`]. Each service becomes a Deployment or a Job, with all that this needs.

mod bind;
mod build;
mod container;
mod network;
mod service;
mod storage;
mod support;
mod workload;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

pub use self::bind::FOLLOWER;
use self::container::Template;
pub use self::container::{MAIN, literal};
use self::service::Service;
use self::storage::{Mounted, Storage};
use crate::error::Result;
use crate::plan::{Build, Condition, Life, Need, Plan, Unit};
use crate::project::{Project, entries, items, texts};
use crate::{Files, marks};

/// What is to be converted.
pub struct Wishes<'a> {
    /// With none, all that are active.
    pub services: &'a [String],
    /// Whether those that they depend on are added.
    pub with_needs: bool,
    /// What a container calls the result of a build.
    pub image_of: &'a dyn Fn(&Build) -> Result<String>,
}

pub fn convert(project: &Project, files: &dyn Files, wishes: &Wishes<'_>) -> Result<Plan> {
    if project.model.get("models").is_some() {
        return Err(project.places.error(&["models"], "Hearth does not support it"));
    }
    let notes = RefCell::new(project.notes.clone());
    let wanted = if wishes.services.is_empty() { &project.active } else { wishes.services };
    let mut units = Vec::new();
    let mut builds = Vec::new();
    let mut ports = HashMap::new();
    for name in &project.in_order(wanted, wishes.with_needs)? {
        let service = Service { project, files, notes: &notes, name };
        support::check(&service)?;
        let image = match build::of(&service)? {
            Some(build) => {
                let image = (wishes.image_of)(&build)?;
                if !builds.contains(&build) {
                    builds.push(build);
                }
                image
            }
            None => service.text("image").unwrap_or_default().to_owned(),
        };
        if image.contains(char::is_whitespace) || image.ends_with([':', '/']) || image.starts_with([':', '/'])
        {
            return Err(service.refuse("image", format_args!("{image:?} is no name of an image")));
        }
        for port in network::published(&service)? {
            if let Some(number) = port.published
                && let Some(other) = ports.insert((number, port.protocol), name.clone())
            {
                return Err(service.refuse("ports", format_args!("{other} publishes {number} too")));
            }
        }
        units.push(unit(&service, &image)?);
    }
    check_names(project, &units)?;
    mark_order(&mut units);
    Ok(Plan { units, builds, notes: notes.into_inner() })
}

fn unit(service: &Service<'_>, image: &str) -> Result<Unit> {
    let life = service.life()?;
    let mut template = Template::of(service, image)?;
    let Mounted { uploads, externals, holds_data } = mount_all(service, &mut template)?;
    let ports = network::published(service)?;
    let known = network::known_ports(service, &ports);
    let fronts = network::fronts(service, &ports, &known)?;
    let patience = template.check_health(service)?;
    if life == Life::Lasting && patience.is_none() {
        template.await_port(&network::web_port(service).map_or(known.clone(), |port| vec![port]));
    }
    let mut groundwork = std::mem::take(&mut template.objects);
    groundwork.extend([network::name(service, &known)?, network::policy(service)]);
    let workload = match life {
        Life::Lasting => workload::deployment(service, template, holds_data, patience)?,
        Life::Awaited | Life::Unawaited => workload::job(service, template, life)?,
    };
    let (file, line) = service.project.places.find(&["services", service.name]);
    Ok(Unit {
        service: service.name.into(),
        file,
        line,
        life,
        needs: needs(service),
        groundwork,
        uploads,
        workload,
        fronts,
        patience,
        externals,
        has_no_entrypoint: service.has_no_entrypoint(),
        is_attached: *service.get("attach") != false,
    })
}

fn mount_all(service: &Service<'_>, template: &mut Template) -> Result<Mounted> {
    let mut mounts = BTreeMap::new();
    gather_mounts(service, false, &mut mounts)?;
    let mut storage = Storage::new(*service, template);
    for (target, (owner, mount, is_read_only)) in mounts {
        if !target.starts_with('/') {
            return Err(owner
                .refuse("volumes", format_args!("the path {target:?} in the container must start with /")));
        }
        match mount["type"].as_str().unwrap_or_default() {
            "volume" => storage.volume(&owner, mount, is_read_only)?,
            "bind" => bind::mount(&mut storage, &owner, mount, is_read_only)?,
            "tmpfs" => {
                if !mount["tmpfs"]["mode"].is_null() {
                    owner.note(
                        "volumes",
                        format_args!("the mode of {target} has no effect; any user can write there"),
                    );
                }
                storage.memory(
                    "volumes",
                    target,
                    mount["tmpfs"]["size"].as_str().and_then(|size| size.parse().ok()),
                )?;
            }
            other => {
                return Err(owner.refuse("volumes", format_args!("Hearth does not support the type {other}")));
            }
        }
    }
    storage.memories()?;
    storage.grants("secrets")?;
    storage.grants("configs")?;
    bind::finish(&mut storage);
    storage.finish()
}

/// By its target: each mount, the service under which it is written, and whether it is read-only.
type Mounts<'a> = BTreeMap<&'a str, (Service<'a>, &'a Value, bool)>;

fn gather_mounts<'a>(service: &Service<'a>, is_read_only: bool, mounts: &mut Mounts<'a>) -> Result<()> {
    for mount in items(service.get("volumes")) {
        let target = mount["target"].as_str().unwrap_or_default();
        mounts.entry(target).or_insert((*service, mount, is_read_only || mount["read_only"] == true));
    }
    for written in texts(service.get("volumes_from")) {
        let (name, mode) = written.split_once(':').unwrap_or((written, "rw"));
        let lender = service.other(name);
        if !["ro", "rw"].contains(&mode) || lender.has("volumes_from") {
            return Err(service.refuse(
                "volumes_from",
                format_args!("{written} must be a service of this project that has no `volumes_from` itself"),
            ));
        }
        gather_mounts(&lender, mode == "ro", mounts)?;
    }
    Ok(())
}

fn needs(service: &Service<'_>) -> Vec<Need> {
    let mut needs = Vec::new();
    for (name, need) in
        entries(service.get("depends_on")).filter(|(name, _)| service.project.active.contains(name))
    {
        let condition = match need["condition"].as_str() {
            Some("service_healthy") => Condition::Healthy,
            Some("service_completed_successfully") => Condition::Completed,
            _ => Condition::Started,
        };
        if condition == Condition::Healthy && service.other(name).health_command().is_none() {
            service.note("depends_on", format_args!("{name} has no healthcheck here, and an image's own is not run; it counts as healthy once it listens"));
        }
        if need["restart"] == true && !service.has("links") {
            service.note(
                "depends_on",
                format_args!("the service is not restarted with {name}, whose address stays the same"),
            );
        }
        needs.push(Need { service: name.clone(), condition, is_required: need["required"] == true });
    }
    needs
}

/// Docker tells `a_b` from `a-b`, and Kubernetes has only one name for both.
fn check_names(project: &Project, units: &[Unit]) -> Result<()> {
    let mut seen = HashMap::new();
    for unit in units {
        for object in unit.objects() {
            let [kind, name] =
                [&object["kind"], &object["metadata"]["name"]].map(|text| text.as_str().unwrap_or_default());
            if let Some((other, _)) =
                seen.insert((kind, name), (&unit.service, object)).filter(|(_, earlier)| *earlier != object)
            {
                let why = format!(
                    "it needs a {kind} called {name}, and {other} needs a different one; rename a service or a volume"
                );
                return Err(project.places.error(&["services", &unit.service], why));
            }
        }
    }
    Ok(())
}

/// Writes on each workload, and on what changes with it, all that it waits for.
fn mark_order(units: &mut [Unit]) {
    // By service: its workload, and each that it waits for with whether that must succeed.
    let mut known = HashMap::<String, (String, BTreeMap<String, bool>)>::new();
    for unit in units {
        let mut awaited = BTreeMap::new();
        for need in &unit.needs {
            let Some((workload, indirect)) = known.get(&need.service) else { continue };
            for (other, is_required) in indirect.iter().chain([(workload, &true)]) {
                *awaited.entry(other.clone()).or_default() |= *is_required && need.is_required;
            }
        }
        let listed = Vec::from_iter(
            awaited
                .iter()
                .map(|(other, is_required)| format!("{other}{}", if *is_required { "" } else { "?" })),
        );
        for object in unit.fronts.iter_mut().chain([&mut unit.workload]).filter(|_| !listed.is_empty()) {
            object["metadata"]["annotations"][marks::AFTER] = listed.join(" ").into();
        }
        let [kind, name] = [&unit.workload["kind"], &unit.workload["metadata"]["name"]]
            .map(|text| text.as_str().unwrap_or_default());
        known.insert(unit.service.clone(), (format!("{kind}/{name}"), awaited));
    }
}
