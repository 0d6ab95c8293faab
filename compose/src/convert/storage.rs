//! What a service mounts: volumes, binds, memory, secrets and configs.
//!
//! Whatever it can write to is a claim, whose name depends only on the volume's name or on the bind's path. So no other
//! change of the file parts a service from its data.

use std::path::Path;

use hearth_types::{Quantity, name};
use serde_json::{Value, json};

use super::container::{Template, literal, push};
use super::service::{SECRET_BYTES, Service};
use crate::error::{Error, Result};
use crate::plan::Upload;
use crate::project::{items, texts};
use crate::{files, marks, units};

/// It is a limit, and nothing is reserved for it.
const DEFAULT_SIZE: &str = "64Gi";
/// An annotation of a claim: the volume or the bind that it is for.
const SOURCE: &str = "compose.hearth.dev/source";
const MOST_VOLUMES: usize = 64;

pub struct Storage<'a, 't> {
    pub service: Service<'a>,
    pub template: &'t mut Template,
    pub mounted: Mounted,
    /// The mounts of the init container that copies from the image, and its arguments.
    from_image: Vec<(Value, [String; 2])>,
    /// The same for the one that copies from the folder.
    pub from_folder: Vec<([Value; 2], [String; 4])>,
}

#[derive(Default)]
pub struct Mounted {
    pub uploads: Vec<Upload>,
    pub externals: Vec<(&'static str, String, Error)>,
    /// It writes to what two versions of it may not be able to share.
    pub holds_data: bool,
}

impl<'a, 't> Storage<'a, 't> {
    pub fn new(service: Service<'a>, template: &'t mut Template) -> Self {
        Self {
            service,
            template,
            mounted: Mounted::default(),
            from_image: Vec::new(),
            from_folder: Vec::new(),
        }
    }

    /// Gives its name in the Pod. One that is there already is used again.
    pub fn add_volume(&mut self, source: Value, is_own: bool) -> String {
        let volumes = &mut self.template.pod["volumes"];
        let is_same = |volume: &&Value| {
            !is_own && source.as_object().into_iter().flatten().all(|(key, value)| volume[key] == *value)
        };
        if let Some(name) = items(volumes).find(is_same).and_then(|volume| volume["name"].as_str()) {
            return name.into();
        }
        let name = format!("volume-{}", items(volumes).count());
        let mut volume = source;
        volume["name"] = name.as_str().into();
        push(volumes, volume);
        name
    }

    pub fn mount(
        &mut self,
        key: &str,
        volume: &str,
        target: &str,
        sub_path: &str,
        is_read_only: bool,
    ) -> Result<()> {
        let target = files::join("/".as_ref(), target);
        if ["/", "/dev"].map(Path::new).contains(&&*target)
            || target.starts_with("/proc")
            || target.starts_with("/sys")
        {
            return Err(self
                .service
                .refuse(key, format_args!("nothing can be mounted at {}", target.display())));
        }
        let mounts = &mut self.template.container["volumeMounts"];
        let mut mount = json!({"name": volume, "mountPath": target.to_string_lossy()});
        if items(mounts).any(|other| other["mountPath"] == mount["mountPath"]) {
            return Err(self
                .service
                .refuse(key, format_args!("two things are mounted at {}", target.display())));
        }
        if !sub_path.is_empty() {
            mount["subPath"] = sub_path.into();
        }
        if is_read_only {
            mount["readOnly"] = true.into();
        }
        push(mounts, mount);
        Ok(())
    }

    /// `settings` is an `x-hearth`, and `keys` say where that is.
    pub fn add_claim(&mut self, name: &str, source: &str, settings: &Value, keys: &[&str]) -> Result<()> {
        let project = self.service.project;
        let refuse = |key: &str, why: String| project.places.error(&[keys, &["x-hearth", key]].concat(), why);
        let size = settings["size"].as_str().unwrap_or(DEFAULT_SIZE);
        // Docker's `500m` would be half a byte to Kubernetes.
        let bytes = units::bytes(size).filter(|bytes| *bytes >= 1 << 20);
        let bytes = bytes.ok_or_else(|| refuse("size", format!("must be such as 20Gi, and is {size:?}")))?;
        let mut annotations = json!({SOURCE: source});
        for (key, value) in settings["annotations"].as_object().into_iter().flatten() {
            name::qualified(key).map_err(|rule| refuse("annotations", format!("{key:?} {rule}")))?;
            annotations[key] = value.clone();
        }
        self.template.objects.push(json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": name, "labels": {marks::PROJECT: marks::label(&project.name)}, "annotations": annotations},
            "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": Quantity::from_bytes(bytes).canonical()}}},
        }));
        Ok(())
    }

    /// A named volume, or one without a name, which belongs to `owner`.
    pub fn volume(&mut self, owner: &Service<'_>, mount: &Value, is_read_only: bool) -> Result<()> {
        let project = self.service.project;
        let target = mount["target"].as_str().unwrap_or_default();
        let claim = match mount["source"].as_str().filter(|source| !source.is_empty()) {
            None => {
                let claim = marks::hashed(&owner.object_name(), target);
                self.add_claim(
                    &claim,
                    &format!("{}:{target}", owner.name),
                    &mount["x-hearth"],
                    &["services", owner.name, "volumes"],
                )?;
                claim
            }
            Some(key) if !mount["x-hearth"].is_null() => {
                return Err(owner.refuse(
                    "volumes",
                    format_args!("the x-hearth of {key} belongs under the top-level `volumes`"),
                ));
            }
            Some(key) => {
                let volume = &project.model["volumes"][key];
                let written = volume["name"].as_str().unwrap_or(key);
                let written = written
                    .strip_prefix(&format!("{}_", project.name))
                    .filter(|_| volume["external"] != true)
                    .unwrap_or(written);
                let claim = marks::object_name(written);
                if volume["external"] == true {
                    self.expect("PersistentVolumeClaim", &claim, &["volumes", key, "external"]);
                    if !volume["x-hearth"].is_null() {
                        return Err(project.places.error(
                            &["volumes", key, "x-hearth"],
                            "the volume is external, so set this on its claim",
                        ));
                    }
                } else {
                    self.add_claim(&claim, written, &volume["x-hearth"], &["volumes", key])?;
                }
                claim
            }
        };
        let volume = self.add_volume(json!({"persistentVolumeClaim": {"claimName": claim}}), false);
        let sub_path = mount["volume"]["subpath"].as_str().unwrap_or_default();
        if sub_path.starts_with('/') || sub_path.split('/').any(|step| step == "..") {
            return Err(
                owner.refuse("volumes", format_args!("the subpath {sub_path} leads out of its volume"))
            );
        }
        self.mount("volumes", &volume, target, sub_path, is_read_only)?;
        self.mounted.holds_data |= !is_read_only;
        if mount["volume"]["nocopy"] != true && sub_path.is_empty() {
            let place = format!("/.hearth-volumes/{}", self.from_image.len());
            self.from_image.push((json!({"name": volume, "mountPath": place}), [literal(target), place]));
        }
        Ok(())
    }

    fn expect(&mut self, kind: &'static str, name: &str, keys: &[&str]) {
        let missing =
            self.service.project.places.error(keys, format_args!("the namespace has no {kind} {name}"));
        self.mounted.externals.push((kind, name.into(), missing));
    }

    pub fn memory(&mut self, key: &str, target: &str, bytes: Option<u64>) -> Result<()> {
        let mut source = json!({"emptyDir": {"medium": "Memory"}});
        if let Some(bytes) = bytes.filter(|bytes| *bytes > 0) {
            source["emptyDir"]["sizeLimit"] = Quantity::from_bytes(bytes).canonical().into();
        }
        let volume = self.add_volume(source, true);
        self.mount(key, &volume, target, "", false)
    }

    /// Those of the keys `tmpfs` and `shm_size`.
    pub fn memories(&mut self) -> Result<()> {
        let service = self.service;
        for written in texts(service.get("tmpfs")) {
            let (target, options) = written.split_once(':').unwrap_or((written, ""));
            let mut bytes = None;
            for option in
                options.split(',').filter(|option| !["", "rw", "exec", "nosuid", "nodev"].contains(option))
            {
                match option.strip_prefix("size=").and_then(units::bytes) {
                    Some(size) => bytes = Some(size),
                    None => service
                        .note("tmpfs", format_args!("{option} has no effect; any user can write there")),
                }
            }
            self.memory("tmpfs", target, bytes)?;
        }
        match service.text("shm_size") {
            Some(bytes) => self.memory("shm_size", "/dev/shm", bytes.parse().ok()),
            None => Ok(()),
        }
    }

    /// One file that cannot be written to.
    pub fn file(&mut self, key: &str, contents: &[u8], mode: u32, target: &str) -> Result<()> {
        let (name, secret) = self.service.secret("file", [("file", contents)]);
        self.template.objects.push(secret);
        let volume =
            self.add_volume(json!({"secret": {"secretName": name, "defaultMode": mode & 0o777}}), false);
        self.mount(key, &volume, target, "file", true)
    }

    /// `section` is `secrets` or `configs`.
    pub fn grants(&mut self, section: &'static str) -> Result<()> {
        let service = self.service;
        for grant in items(service.get(section)) {
            let key = grant["source"].as_str().unwrap_or_default();
            let folder = if section == "secrets" { "/run/secrets" } else { "/" };
            let target = files::join(folder.as_ref(), grant["target"].as_str().unwrap_or(key));
            let target = &target.to_string_lossy();
            let mut mode =
                grant["mode"].as_str().and_then(|mode| u32::from_str_radix(mode, 8).ok()).unwrap_or(0o444);
            if ["uid", "gid"].into_iter().any(|id| grant[id].as_str().is_some_and(|id| id != "0")) {
                service.note(
                    section,
                    format_args!("{key} belongs to root whatever its uid and gid, so every user may read it"),
                );
                mode |= 0o444;
            }
            let source = &service.project.model[section][key];
            if source["external"] != true {
                let contents = contents_of(&service, source)
                    .map_err(|why| service.project.places.error(&[section, key], why))?;
                self.file(section, &contents, mode, target)?;
                continue;
            }
            let data_key = source["name"].as_str().unwrap_or(key);
            let name = marks::object_name(data_key);
            let files = json!([{"key": data_key, "path": "file", "mode": mode & 0o777}]);
            let (kind, volume) = match section {
                "secrets" => ("Secret", json!({"secret": {"secretName": name, "items": files}})),
                _ => ("ConfigMap", json!({"configMap": {"name": name, "items": files}})),
            };
            self.expect(kind, &name, &[section, key, "external"]);
            let volume = self.add_volume(volume, false);
            self.mount(section, &volume, target, "file", true)?;
        }
        Ok(())
    }

    /// Adds the init container that fills new volumes from the image.
    pub fn finish(self) -> Result<Mounted> {
        if items(&self.template.pod["volumes"]).count() > MOST_VOLUMES {
            return Err(self.service.refuse(
                "volumes",
                format_args!(
                    "with its secrets and configs, they need more than the limit of {MOST_VOLUMES} volumes"
                ),
            ));
        }
        if self.template.pod["volumes"].is_null()
            && let Some(fields) = self.template.pod.as_object_mut()
        {
            fields.remove("volumes");
        }
        if !self.from_image.is_empty() {
            let (mounts, pairs): (Vec<_>, Vec<_>) = self.from_image.into_iter().unzip();
            let filler = self.template.tool("from-image", "fill", pairs.concat(), mounts);
            push(&mut self.template.pod["initContainers"], filler);
        }
        Ok(self.mounted)
    }
}

fn contents_of(service: &Service<'_>, source: &Value) -> Result<Vec<u8>, String> {
    let contents = match ["file", "environment", "content"].map(|key| source[key].as_str()) {
        [Some(path), None, None] => {
            files::read(service.files, path.as_ref(), SECRET_BYTES).map_err(|error| {
                format!("cannot read {}: {error}", files::relative(&service.project.folder, path.as_ref()))
            })?
        }
        [None, Some(variable), None] => service
            .project
            .variables
            .get(variable)
            .ok_or(format!("the variable {variable} is not set"))?
            .clone()
            .into_bytes(),
        [None, None, Some(text)] => text.into(),
        _ => return Err("it needs one of `file`, `environment`, `content` and `external`".into()),
    };
    if contents.len() > SECRET_BYTES {
        return Err("it is larger than the limit of 900 KiB".into());
    }
    Ok(contents)
}
