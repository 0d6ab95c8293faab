//! The files in a volume. A small Machine with no network mounts it for that, and goes once it is idle.

use std::path::Component;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{FromRequestParts, Path};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, TryStreamExt};
use hearth_client::guest::{Entry, FileOptions, Guest, Kind};
use hearth_client::write;
use hearth_types::machine::{Egress, Isolation, Lifetime, Mount, Network, Resources, Verdict};
use hearth_types::{Duration, Machine, MachineSpec, Quantity, Volume};
use http::request::Parts;
use http::{StatusCode, header};
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, json};

use super::caller::{Asked, Caller, Origin, Sent, Shared};
use super::catalog::DEFAULT_TEMPLATE;
use crate::failure::{Failure, Result};

const MOUNT: &str = "/volume";
const IDLE_SECONDS: u64 = 60;
/// Of a Machine that is going as a request comes.
const ATTEMPTS: usize = 3;

pub fn purpose(id: &str) -> String {
    format!("volumes/{id}")
}

fn machine_name(id: &str) -> String {
    format!("volume-files-{id}")
}

pub async fn dismiss(caller: &Caller, id: &str) -> Result<()> {
    match caller.api::<Machine>().get_opt(&machine_name(id)).await? {
        Some(machine) => Ok(caller.client.delete(&machine).await?),
        None => Ok(()),
    }
}

/// For a sandbox that is about to have this mount.
pub async fn make_way(caller: &Caller, mount: &Mount) -> Result<()> {
    if caller.find::<Volume>(&mount.name).await?.is_none() {
        return Err(Failure::not_found(format_args!("there is no volume {}", mount.name)));
    }
    if mount.shared { Ok(()) } else { dismiss(caller, &mount.name).await }
}

async fn new_machine(caller: &Caller, id: &str) -> Result<Machine> {
    let volume = caller
        .find::<Volume>(id)
        .await?
        .ok_or_else(|| Failure::not_found(format_args!("there is no volume {id}")))?;
    let base = caller.spec_of(&caller.template(DEFAULT_TEMPLATE).await?).await?;
    let isolation = volume.status.as_ref().and_then(|status| status.isolation).or(base.isolation);
    let spec = MachineSpec {
        sandbox: true,
        image_ref: base.image_ref,
        isolation,
        volumes: vec![Mount {
            name: id.into(),
            path: MOUNT.into(),
            shared: isolation == Some(Isolation::Container),
            read_only: false,
        }],
        resources: Resources {
            memory: Some(Quantity::from_bytes(256 << 20)),
            disk: Some(Quantity::from_bytes(64 << 20)),
            ..Default::default()
        },
        network: Network {
            egress: Some(Egress { default: Some(Verdict::Deny), ..Default::default() }),
            ..Default::default()
        },
        lifetime: Lifetime {
            suspend_after_idle: Some(Duration::from_secs(IDLE_SECONDS)),
            max_suspended: Some(Duration::from_secs(IDLE_SECONDS)),
            ..Default::default()
        },
        ..Default::default()
    };
    let mut machine = Machine::new(&machine_name(id), spec);
    machine.owner_references_mut().extend(volume.owner_ref(&()));
    Ok(machine)
}

async fn ensure_machine(caller: &Caller, id: &str) -> Result<Guest> {
    let name = machine_name(id);
    for _ in 0..ATTEMPTS {
        let machine = match caller.api::<Machine>().get_opt(&name).await? {
            Some(machine)
                if machine.metadata.deletion_timestamp.is_some() || machine.phase().is_finished() =>
            {
                caller.client.delete(&machine).await?;
                continue;
            }
            Some(machine) => machine,
            None => {
                match caller.api().create(&PostParams::default(), &new_machine(caller, id).await?).await {
                    Err(error) if write::is_conflict(&error) => continue,
                    created => created?,
                }
            }
        };
        if !machine.is_ready()
            && let Err(failure) = caller.until_running(&machine, true).await
        {
            // It would take the Volume unasked, once that is free.
            write::delete(&caller.api::<Machine>(), &machine.metadata).await?;
            return Err(failure);
        }
        return Ok(caller.client.guest(&caller.namespace, &name));
    }
    Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, "the volume is busy"))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Options {
    path: String,
    depth: Option<u32>,
    uid: Option<u32>,
    gid: Option<u32>,
    mode: Option<u32>,
    force: bool,
}

impl Options {
    /// What is not given stays as it is in `current`.
    fn for_file(&self, current: &Entry) -> FileOptions {
        let has_owner = self.uid.is_some() || self.gid.is_some();
        let user = has_owner
            .then(|| format!("{}:{}", self.uid.unwrap_or(current.uid), self.gid.unwrap_or(current.gid)));
        FileOptions { mode: self.mode, user }
    }
}

/// A path in a volume, for a request that has that volume's token.
pub struct Place {
    guest: Guest,
    /// In the Machine.
    path: String,
    options: Options,
}

impl FromRequestParts<Arc<Shared>> for Place {
    type Rejection = Failure;

    async fn from_request_parts(head: &mut Parts, shared: &Arc<Shared>) -> Result<Self> {
        let Path(id) = Path::<String>::from_request_parts(head, shared).await.map_err(Failure::invalid)?;
        let Asked::<Options>(options) = Asked::from_request_parts(head, shared).await?;
        let ticket = head
            .headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let key = shared.tickets.redeem(ticket.unwrap_or_default(), &purpose(&id)).await?;
        let mut path = String::from(MOUNT);
        for part in std::path::Path::new(&options.path).components() {
            match part {
                Component::Normal(name) => path += &format!("/{}", name.to_string_lossy()),
                Component::ParentDir => return Err(Failure::invalid("the path must not have `..` in it")),
                Component::RootDir | Component::CurDir | Component::Prefix(_) => {}
            }
        }
        Ok(Self {
            guest: ensure_machine(&Caller::new(shared, &key, Origin::default())?, &id).await?,
            path,
            options,
        })
    }
}

impl Place {
    /// How something new is to be made here. Only with `force` are the folders above it made.
    async fn for_new(&self) -> Result<FileOptions> {
        let above = self.path.rsplit_once('/').map_or(MOUNT, |(above, _)| above);
        Ok(self
            .options
            .for_file(&self.guest.stat(if self.options.force { MOUNT } else { above }, true).await?))
    }
}

fn describe(entry: &Entry) -> Value {
    let kind = match entry.kind {
        Kind::File => "file",
        Kind::Directory => "directory",
        Kind::Symlink => "symlink",
        Kind::Other => "unknown",
    };
    let time = Timestamp::from_second(entry.modified_at).unwrap_or_default().to_string();
    let mut described = json!({
        "name": entry.name,
        "type": kind,
        "path": entry.path.strip_prefix(MOUNT).filter(|path| !path.is_empty()).unwrap_or("/"),
        "size": entry.size,
        "mode": u32::from_str_radix(&entry.mode, 8).unwrap_or_default(),
        "uid": entry.uid,
        "gid": entry.gid,
        "atime": time,
        "mtime": time,
        "ctime": time,
    });
    if let Some(target) = &entry.target {
        described["target"] = json!(target);
    }
    described
}

pub async fn stat(place: Place) -> Result<Json<Value>> {
    Ok(Json(describe(&place.guest.stat(&place.path, false).await?)))
}

pub async fn list(place: Place) -> Result<Json<Vec<Value>>> {
    let entries = place.guest.list_tree(&place.path, place.options.depth.unwrap_or(1)).await?;
    Ok(Json(entries.iter().map(describe).collect()))
}

pub async fn change(place: Place, Sent(wanted): Sent<Options>) -> Result<Json<Value>> {
    let current = place.guest.stat(&place.path, true).await?;
    Ok(Json(describe(&place.guest.change(&place.path, &wanted.for_file(&current)).await?)))
}

pub async fn remove(place: Place) -> Result<StatusCode> {
    if place.path == MOUNT {
        return Err(Failure::invalid("the top of a volume cannot be removed"));
    }
    place.guest.remove(&place.path, true).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn make_folder(place: Place) -> Result<(StatusCode, Json<Value>)> {
    let entry = match place.guest.make_folder(&place.path, &place.for_new().await?).await {
        Err(error) if error.code() == "already_exists" && place.options.force => {
            place.guest.stat(&place.path, true).await?
        }
        made => made?,
    };
    Ok((StatusCode::CREATED, Json(describe(&entry))))
}

pub async fn read(place: Place) -> Result<Response> {
    let bytes = place.guest.read(&place.path).await?;
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], Body::from_stream(bytes)).into_response())
}

pub async fn write(place: Place, body: Body) -> Result<(StatusCode, Json<Value>)> {
    if !place.options.force && place.guest.stat(&place.path, false).await.is_ok() {
        return Err(Failure::new(StatusCode::CONFLICT, "the file exists; `force` replaces it"));
    }
    let bytes = body.into_data_stream().map_err(std::io::Error::other).boxed();
    place.guest.write_stream(&place.path, bytes, &place.for_new().await?, &Default::default()).await?;
    Ok((StatusCode::CREATED, Json(describe(&place.guest.stat(&place.path, true).await?))))
}
