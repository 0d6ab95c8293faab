//! A bind is a copy, since the folder may be on another computer than the Pod.
//!
//! The files travel in a Secret, as an archive, and an init container brings the copy up to date with the guest's tool
//! `follow`. So that happens when a service's turn comes, whoever applies it. What is too large for a Secret is left to an [`Upload`].

use std::io::Read;
use std::path::Path;

use hearth_types::kubernetes::container::GUEST_TOOL;
use serde_json::{Value, json};

use super::container::{Template, literal, push};
use super::service::{SECRET_BYTES, Service};
use super::storage::Storage;
use crate::archive::{COPY, Contents, ONLY_FILE};
use crate::error::Result;
use crate::files::{self, Files, Kind};
use crate::marks;
use crate::plan::Upload;
use crate::project::{WRITTEN, items};

/// The init container, whose log has what the user must know.
pub const FOLLOWER: &str = "from-folder";
/// More is not even packed, to see whether it fits.
const MOST_PACKED_BYTES: u64 = 8 << 20;
const MOST_PACKED_ENTRIES: usize = 5000;
const MOST_UPLOAD_BYTES: u64 = 4 << 30;
const UPLOADED_ARCHIVE: &str = "/.hearth-copy/upload";
const UPLOAD_PLACE: &str = "/.hearth-copy";
/// Many files mount these only to have the host's time zone.
const TIME_ZONE_FILES: [&str; 2] = ["/etc/localtime", "/etc/timezone"];

/// The files that a copy starts with.
struct Seed {
    contents: Contents,
    /// `None` if it is too large for a Secret.
    archive: Option<Vec<u8>>,
    /// It has only text, which is no database.
    is_settings: bool,
}

fn source_of(mount: &Value) -> &Path {
    mount["source"].as_str().unwrap_or_default().as_ref()
}

/// What a bind is known by on every computer. `None` for a path of the host.
fn portable_path(folder: &Path, mount: &Value) -> Option<String> {
    let source = files::join(folder, source_of(mount));
    let written = mount[WRITTEN].as_str().unwrap_or_default();
    match written.chars().next() {
        Some('~') => {
            Some(files::join("~".as_ref(), written[1..].trim_start_matches('/')).to_string_lossy().into())
        }
        Some('/') if !source.starts_with(folder) || folder.parent().is_none() => None,
        _ => Some(files::relative(folder, &source)),
    }
}

/// The binds of the services that run, each with its service.
fn all_binds<'a>(service: &Service<'a>) -> impl Iterator<Item = (Service<'a>, &'a Value)> + use<'a> {
    let active = service.all().filter(|other| other.project.active.iter().any(|name| name == other.name));
    active.flat_map(|other| {
        items(other.get("volumes")).filter(|mount| mount["type"] == "bind").map(move |mount| (other, mount))
    })
}

/// `owner` is the service under which it is written.
pub fn mount(
    storage: &mut Storage<'_, '_>,
    owner: &Service<'_>,
    mount: &Value,
    is_read_only: bool,
) -> Result<()> {
    let folder = &owner.project.folder;
    let written = mount[WRITTEN].as_str().unwrap_or_default();
    let target = mount["target"].as_str().unwrap_or_default();
    let source = source_of(mount);
    if portable_path(folder, mount).is_none() {
        if TIME_ZONE_FILES.contains(&written) {
            owner.note("volumes", format_args!("{written} is not mounted; set the variable TZ"));
            return Ok(());
        }
        return Err(owner.refuse("volumes", format_args!("{written} is a path of the host, which no container can see; use a named volume, or a path that starts with ./")));
    }
    if mount["bind"]["propagation"].as_str().is_some_and(|mode| !mode.ends_with("private")) {
        return Err(owner.refuse(
            "volumes",
            format_args!("{written} shares its mounts with the host, which no container can"),
        ));
    }
    let unreadable =
        |error: std::io::Error| owner.refuse("volumes", format_args!("cannot read {written}: {error}"));
    let found = owner.files.entry(source).map_err(unreadable)?;
    if found.is_none() && mount["bind"]["create_host_path"] == false {
        return Err(owner.refuse("volumes", format_args!("there is no {written}")));
    }
    let file = found.filter(|found| found.kind == Kind::File);

    // What one service reads, another may write.
    let writers = Vec::from_iter(
        all_binds(owner)
            .filter(|(_, other)| other["read_only"] != true && portable_path(folder, other).is_some()),
    );
    let holds_it = |other: &Path| other == source || (file.is_none() && source.starts_with(other));
    let writer = writers
        .iter()
        .filter(|(_, other)| holds_it(source_of(other)))
        .max_by_key(|(_, other)| source_of(other).as_os_str().len());
    let outer = writers.iter().find(|(other, outer)| {
        other.name != owner.name && source_of(outer) != source && source.starts_with(source_of(outer))
    });
    if let Some((other, outer)) = outer.filter(|_| !is_read_only) {
        let outer = outer[WRITTEN].as_str().unwrap_or_default();
        owner.note(
            "volumes",
            format_args!(
                "{written} is a copy of its own, so {} does not see in {outer} what is written to it",
                other.name
            ),
        );
    }
    if let Some(file) = file.as_ref().filter(|file| writer.is_none() && file.size <= SECRET_BYTES as u64) {
        let contents = files::read(owner.files, source, SECRET_BYTES).map_err(unreadable)?;
        // It will belong to root, and its owner must still be able to read it.
        let mode = if file.owner.0 == 0 {
            file.mode
        } else {
            file.mode | (file.mode & 0o500) >> 6 | (file.mode & 0o500) >> 3
        };
        return storage.file("volumes", &contents, mode, target);
    }

    let whole = writer.map_or(mount, |(_, other)| *other);
    let seed = Seed::of(owner.files, source_of(whole)).map_err(unreadable)?;
    let volume = place(storage, owner, whole, seed.as_ref(), writer.is_some())?;
    let inside = match source.strip_prefix(source_of(whole)) {
        _ if file.is_some() => Path::new(ONLY_FILE),
        inside => inside.unwrap_or(Path::new("")),
    };
    let sub_path = Path::new(COPY).join(inside);
    let is_code =
        source == folder || owner.text("build.context").is_some_and(|context| source == Path::new(context));
    storage.mounted.holds_data |= !is_read_only && !is_code && !seed.is_some_and(|seed| seed.is_settings);
    storage.mount("volumes", &volume, target, sub_path.to_string_lossy().trim_end_matches('/'), is_read_only)
}

/// Adds the volume that has the copy, and the way in which that is filled. Gives its name.
fn place(
    storage: &mut Storage<'_, '_>,
    owner: &Service<'_>,
    mount: &Value,
    seed: Option<&Seed>,
    is_written: bool,
) -> Result<String> {
    let folder = &owner.project.folder;
    let path = portable_path(folder, mount).unwrap_or_default();
    let claim = marks::hashed(&marks::object_name(&format!("bind-{path}")), &path);
    let is_large = seed.is_some_and(|seed| seed.archive.is_none());
    let source = if is_written || is_large {
        let has_settings = |(_, other): &(Service<'_>, &Value)| {
            source_of(other) == source_of(mount) && !other["x-hearth"].is_null()
        };
        let (writer, with_settings) = all_binds(owner).find(has_settings).unwrap_or((*owner, mount));
        storage.add_claim(
            &claim,
            &path,
            &with_settings["x-hearth"],
            &["services", writer.name, "volumes"],
        )?;
        json!({"persistentVolumeClaim": {"claimName": claim}})
    } else {
        // Each version of the service has its own.
        json!({"emptyDir": {}})
    };
    let volume = storage.add_volume(source, !is_written && !is_large);
    let Some(seed) = seed.filter(|_| storage.from_folder.iter().all(|([_, copy], _)| copy["name"] != volume))
    else {
        return Ok(volume);
    };
    let is_file = seed.contents.is_file();
    let name = if is_file { path } else { format!("{path}/") };
    let on_conflict = if is_file && seed.is_settings { "replace" } else { "keep" };
    let Some(archive) = &seed.archive else {
        if seed.contents.bytes() > MOST_UPLOAD_BYTES {
            return Err(owner.refuse(
                "volumes",
                format_args!("{name} is larger than the limit of 4 GiB; import it into a named volume"),
            ));
        }
        let fingerprint = seed.contents.fingerprint();
        // So that the service starts anew with the new files.
        storage.template.annotations[format!("compose.hearth.dev/bind-{}", marks::hash(&claim))] =
            fingerprint.as_str().into();
        let pod = uploader(&claim, storage.template);
        storage.mounted.uploads.push(Upload {
            pod,
            claim,
            source: source_of(mount).into(),
            fingerprint,
            archive: UPLOADED_ARCHIVE,
            command: [GUEST_TOOL[0], GUEST_TOOL[1], "follow", &name, UPLOADED_ARCHIVE, UPLOAD_PLACE, on_conflict].map(String::from).into(),
            refusal: owner.refuse("volumes", format_args!("{name} packs to more than 900 KiB, so only `hearth compose up` can copy it; put it in the image")),
        });
        return Ok(volume);
    };
    let (secret_name, secret) = storage.service.secret("bind", [("archive", &archive[..])]);
    storage.template.objects.push(secret);
    let carrier = storage.add_volume(json!({"secret": {"secretName": secret_name}}), false);
    let number = storage.from_folder.len();
    let [from, to] = ["archives", "copies"].map(|part| format!("/.hearth-{part}/{number}"));
    let mounts = [json!({"name": carrier, "mountPath": from}), json!({"name": volume, "mountPath": to})];
    storage.from_folder.push((mounts, [literal(&name), format!("{from}/archive"), to, on_conflict.into()]));
    Ok(volume)
}

fn uploader(claim: &str, template: &Template) -> Value {
    let mounts = vec![json!({"name": "copy", "mountPath": UPLOAD_PLACE})];
    let mut pod = json!({
        "containers": [template.tool(FOLLOWER, "hold", Vec::new(), mounts)],
        "volumes": [{"name": "copy", "persistentVolumeClaim": {"claimName": claim}}],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": false,
    });
    for field in ["imagePullSecrets", "nodeSelector"] {
        if let Some(value) = template.pod.get(field) {
            pod[field] = value.clone();
        }
    }
    pod
}

/// Adds the init container that copies.
pub fn finish(storage: &mut Storage<'_, '_>) {
    if storage.from_folder.is_empty() {
        return;
    }
    let (mounts, arguments): (Vec<_>, Vec<_>) = std::mem::take(&mut storage.from_folder).into_iter().unzip();
    let follower = storage.template.tool(FOLLOWER, "follow", arguments.concat(), mounts.concat());
    push(&mut storage.template.pod["initContainers"], follower);
}

impl Seed {
    /// `None` if there is nothing to copy.
    fn of(files: &dyn Files, source: &Path) -> std::io::Result<Option<Self>> {
        let Some(contents) = Contents::of(files, source)?.filter(|contents| !contents.entries.is_empty())
        else {
            return Ok(None);
        };
        if contents.bytes() > MOST_PACKED_BYTES || contents.entries.len() > MOST_PACKED_ENTRIES {
            return Ok(Some(Self { contents, archive: None, is_settings: false }));
        }
        let mut archive = Vec::new();
        contents.pack(files, &mut archive)?;
        let mut is_settings = false;
        for (path, entry) in contents.entries.iter().filter(|(_, entry)| entry.kind == Kind::File) {
            let mut start = Vec::new();
            files.open(&contents.path_of(path))?.take(8192).read_to_end(&mut start)?;
            if start.contains(&0) {
                is_settings = false;
                break;
            }
            // Such a file only keeps a folder for data in Git.
            let is_placeholder = entry.size == 0
                || path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            is_settings |= !is_placeholder;
        }
        Ok(Some(Self {
            contents,
            archive: Some(archive).filter(|archive| archive.len() <= SECRET_BYTES),
            is_settings,
        }))
    }
}
