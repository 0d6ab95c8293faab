//! `hearth deploy`: check, upload, build, roll out. The App changes only once its Image has been built.

mod attachments;
mod env_file;
mod flags;
mod objects;
mod origin;
mod serving;
mod wait;

use anyhow::{Context, Result, bail, ensure};
use hearth_client::write;
use hearth_types::image::ImageRef;
use hearth_types::machine::HOST_IMAGE;
use hearth_types::{App, Digest, Host, Image, labels, manifest};
use kube::api::{ListParams, ObjectMeta};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};

use self::env_file::Values;
pub use self::flags::Deploy;
use self::flags::Format;
use self::objects::{Parts, Upload};
use self::origin::{Origin, Project};
use crate::images::folder::note;
use crate::images::{self, dockerfile};
use crate::objects::Cluster;
use crate::output::{Coded, remark, say};

impl Deploy {
    pub async fn run(self) -> Result<Value> {
        let path =
            self.folder.canonicalize().with_context(|| format!("cannot read {}", self.folder.display()))?;
        ensure!(path.is_dir(), "{} is not a folder", self.folder.display());
        let name = self.name.clone().map_or_else(|| objects::name_for(&path), Ok)?;
        if self.dry_run {
            return self.print(&self.read(&name, None)?);
        }
        let values = if self.env_file.is_empty() { None } else { Some(env_file::read(&self.env_file)?) };
        let cluster = self.connection.open().await?;
        let earlier = cluster.hearth.api::<Image>(&cluster.namespace).get_opt(&name).await?;
        if earlier.as_ref().is_some_and(|image| image.labels().get(labels::APP) != Some(&name)) {
            bail!(Coded(
                "already_exists",
                format!("the Image {name} was not made by `hearth deploy`, and would be replaced")
            ));
        }
        let project = self.read(&name, earlier.as_ref())?;
        let stored = self.check(&cluster, &project, values.as_ref()).await?;
        let had_command = stored.as_ref().is_some_and(|app| !app.spec.template.spec.command.is_empty());
        if had_command && project.is_first_dockerfile && self.command.is_empty() {
            note(
                "the Dockerfile's command replaces the one that the App has; give one after -- to keep your own",
            );
        }
        let built = self.build(&cluster, &project, stored.as_ref()).await?;
        let app = self.save_app(&cluster, &project, stored.as_ref(), &built, values.as_ref()).await?;
        let is_changed = stored.is_none_or(|stored| stored.metadata.generation != app.metadata.generation);
        let app = wait::until_serving(&cluster, &app).await?;
        let revision = app.history().last().map(|current| current.number);
        let url = app.status.and_then(|status| status.url);
        let doing = if app.spec.template.spec.port.is_some() { "serving" } else { "running" };
        let state = match (app.spec.replicas(), is_changed) {
            (0, _) => "is scaled to 0, at".into(),
            (_, true) => format!("is {doing}"),
            (_, false) => format!("has not changed, and is {doing}"),
        };
        remark(format_args!("{name} {state} revision {}", revision.unwrap_or_default()));
        url.iter().try_for_each(say)?;
        Ok(
            json!({"name": name, "url": url, "digest": built.digest, "revision": revision, "changed": is_changed}),
        )
    }

    async fn build(&self, cluster: &Cluster, project: &Project, app: Option<&App>) -> Result<ImageRef> {
        let name = &project.name;
        let digest = match &project.origin {
            Origin::Dockerfile(recipe) => {
                return dockerfile::build(cluster, name, recipe, |image| {
                    self.adjust_image(project, image, app)
                })
                .await;
            }
            Origin::Folder(listing) => {
                let bundle = listing.pack()?;
                bundle.upload(cluster, name).await?;
                bundle.digest()
            }
            Origin::Repository(..) => None,
        };
        let upload = Upload { digest, dockerfile: String::new() };
        let image =
            images::save(cluster, name, false, |image| self.image(project, &upload, image, app)).await?;
        images::build(cluster, &image).await
    }

    /// Writes the App, and before it what it needs.
    async fn save_app(
        &self,
        cluster: &Cluster,
        project: &Project,
        stored: Option<&App>,
        built: &ImageRef,
        values: Option<&Values>,
    ) -> Result<App> {
        let name = &project.name;
        let mut parts = Parts { image_ref: built.to_string(), ..Default::default() };
        if project.origin.is_dockerfile() {
            parts.declared = images::contents(cluster, built.clone()).await?.config.declarations;
        }
        if let Some(values) = values {
            parts.env_secret = Some(env_file::store(cluster, name, stored, values, false).await?);
        }
        for volume in &self.volume {
            volume.save(cluster, false).await?;
        }
        let app = images::save(cluster, name, false, |app| self.app(project, app, &parts)).await?;
        if stored.is_none() {
            // So that deleting the App frees its Image too.
            let image = ObjectMeta { name: Some(name.clone()), ..Default::default() };
            let owned = json!({"metadata": {"ownerReferences": [app.owner_ref(&())]}});
            write::merge(&cluster.hearth.api::<Image>(&cluster.namespace), &image, owned).await?;
        }
        if let Some((values, secret)) = values.zip(parts.env_secret.as_ref()) {
            env_file::note_hidden(&app, values);
            env_file::settle(cluster, &app, secret).await?;
        }
        serving::choice(&app, &parts.declared).iter().for_each(note);
        Ok(app)
    }

    /// Has the cluster check all that it can. Gives the App as it is, if there is one.
    async fn check(
        &self,
        cluster: &Cluster,
        project: &Project,
        values: Option<&Values>,
    ) -> Result<Option<App>> {
        let name = &project.name;
        let stored = cluster.hearth.api::<App>(&cluster.namespace).get_opt(name).await?;
        // Until it is packed, any digest will do.
        let upload = Upload { digest: Some(Digest::of(b"")), dockerfile: dockerfile_text(project)? };
        let image =
            images::save(cluster, name, true, |image| self.image(project, &upload, image, stored.as_ref()))
                .await?;
        let parts = Parts { image_ref: name.clone(), ..Default::default() };
        let app = images::save(cluster, name, true, |app| self.app(project, app, &parts)).await?;
        if let Some(values) = values {
            env_file::store(cluster, name, stored.as_ref(), values, true).await?;
        }
        for secret in &self.secret {
            secret.check(cluster).await?;
        }
        for volume in &self.volume {
            volume.save(cluster, true).await?;
        }

        let mut has_own_command =
            project.origin.is_dockerfile() || image.spec.from.as_deref() != Some(HOST_IMAGE);
        if let Some(base) = image.spec.from_ref.as_ref().filter(|_| !project.origin.is_dockerfile()) {
            let reference = base.parse().map_err(anyhow::Error::msg)?;
            let contents = images::contents(cluster, reference).await.context("cannot use the base")?;
            ensure!(
                !contents.is_disk(),
                "the base {base} is an ext4 filesystem, to which nothing can be added"
            );
            has_own_command = (contents.base.is_some() && !contents.is_on_host())
                || contents.config.cmd.is_some()
                || contents.config.entrypoint.is_some();
        }
        objects::require_command(&image, &app, has_own_command)?;

        let isolation = app.spec.template.spec.isolation.unwrap_or_default();
        // Someone who may not list Hosts learns it from the build.
        let hosts = Api::<Host>::all(cluster.client.clone()).list(&ListParams::default()).await;
        if hosts.is_ok_and(|hosts| !hosts.iter().any(|host| host.offers(isolation) || host.is_checking_vmm()))
        {
            bail!(Coded(
                "unplaceable",
                format!("no host offers the isolation {isolation:?}; `hearth doctor` on a host says why")
            ));
        }
        Ok(stored)
    }

    fn print(&self, project: &Project) -> Result<Value> {
        let digest = match &project.origin {
            Origin::Folder(listing) => listing.pack()?.digest(),
            Origin::Dockerfile(recipe) => recipe.pack(&project.name)?.digest(),
            Origin::Repository(..) => None,
        };
        let mut image =
            self.image(project, &Upload { digest, dockerfile: dockerfile_text(project)? }, None, None);
        let mut app =
            self.app(project, None, &Parts { image_ref: project.name.clone(), ..Default::default() });
        // It is only for later deploys.
        app.metadata.annotations = None;
        objects::validate(&image, &app)?;
        image.metadata.namespace = self.connection.namespace.clone();
        app.metadata.namespace = self.connection.namespace.clone();
        let mut objects = vec![json!(image), json!(app)];
        for flag in self.volume.iter().filter(|flag| !flag.is_removal()) {
            let mut volume = flag.volume(None);
            volume.metadata.namespace = self.connection.namespace.clone();
            objects.push(json!(volume));
        }
        if project.origin.is_dockerfile() {
            remark(
                "hearth: EXPOSE and HEALTHCHECK are read only by a deploy; --port and --health-path set them here",
            );
        }
        match self.output {
            Format::Yaml => {
                say(Vec::from_iter(objects.iter().map(manifest::to_yaml)).join("---\n").trim_end())?
            }
            Format::Json => {
                say(format_args!("{:#}", json!({"apiVersion": "v1", "kind": "List", "items": objects})))?
            }
        }
        if self.git.is_none() {
            remark(
                "hearth: the Image names a blob, which only a deploy uploads; with --git URL it builds from a repository",
            );
        }
        Ok(json!({"objects": objects}))
    }
}

fn dockerfile_text(project: &Project) -> Result<String> {
    match &project.origin {
        Origin::Dockerfile(recipe) => recipe.text(),
        Origin::Folder(_) | Origin::Repository(..) => Ok(String::new()),
    }
}
