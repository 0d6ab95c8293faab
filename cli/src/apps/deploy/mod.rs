//! `hearth deploy`: check, upload, build, roll out. The App changes only once its Image has been built.

mod objects;
mod wait;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hearth_client::write;
use hearth_types::image::Source;
use hearth_types::machine::{HOST_IMAGE, Isolation};
use hearth_types::{App, Digest, Duration, Host, Image, Quantity, labels, manifest};
use kube::api::{ListParams, ObjectMeta};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};

use self::objects::{Project, Variable};
use super::app_name;
use crate::images::dockerfile::{self, Builder};
use crate::images::folder::{self, Listing, note};
use crate::images::{self, Bundle};
use crate::objects::{Cluster, Connection};
use crate::output::{Coded, remark, say};

// What no flag names stays as the App has it.
#[derive(clap::Args)]
pub struct Deploy {
    /// The project's folder
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// The App, and its Image [default: the folder's name]
    #[arg(long, value_parser = app_name)]
    name: Option<String>,
    /// The port that the app listens on, which it is told in $PORT [default: 8080]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// The base: an OCI image, image/NAME, or host [default: the build file's, or else host]
    #[arg(long, value_name = "BASE")]
    image: Option<String>,
    /// Set a variable of the app, or with NAME- remove it
    #[arg(short, long, value_name = "NAME=VALUE")]
    env: Vec<Variable>,
    /// The same for the build; for a Dockerfile, a build argument
    #[arg(long, value_name = "NAME=VALUE")]
    build_env: Vec<Variable>,
    /// Container or MicroVM, for the app and its build [default: Container]
    #[arg(long, value_parser = crate::sandbox::isolation)]
    isolation: Option<Isolation>,
    /// How many Machines to run [default: 1]
    #[arg(long)]
    replicas: Option<u16>,
    /// The share of CPU that each reserves
    #[arg(long, value_name = "QUANTITY")]
    cpu: Option<Quantity>,
    /// The memory that each may use [default: 256Mi]
    #[arg(long, value_name = "QUANTITY")]
    memory: Option<Quantity>,
    /// Suspend each that has had no traffic for this long
    #[arg(long, value_name = "DURATION")]
    suspend_after_idle: Option<Duration>,
    /// How long the new version has to get ready [default: 1m]
    #[arg(long, value_name = "DURATION")]
    deadline: Option<Duration>,
    /// How long the build may take [default: 30m]
    #[arg(long, value_name = "DURATION")]
    build_deadline: Option<Duration>,
    /// A Secret with the credentials for the base's registry
    #[arg(long, value_name = "NAME")]
    image_pull_secret: Option<String>,
    /// Build without what has been cached
    #[arg(long)]
    rebuild: bool,
    /// Take the source from this repository, and only the build file from the folder
    #[arg(long, value_name = "URL")]
    git: Option<String>,
    /// Its branch, tag or commit
    #[arg(long, value_name = "REF", requires = "git")]
    git_ref: Option<String>,
    /// The folder in it
    #[arg(long, value_name = "PATH", requires = "git")]
    git_path: Option<String>,
    /// A Secret with its credentials
    #[arg(long, value_name = "NAME", requires = "git")]
    git_secret: Option<String>,
    /// Go back from a repository to the folder
    #[arg(long, conflicts_with = "git")]
    no_git: bool,
    /// What builds a Dockerfile [default: the first that works]
    #[arg(long)]
    builder: Option<Builder>,
    /// Print the manifests, and contact no cluster
    #[arg(long)]
    dry_run: bool,
    /// The form in which they are printed
    #[arg(short, long, default_value = "yaml", requires = "dry_run")]
    output: Format,
    #[command(flatten)]
    connection: Connection,
    /// The app's command [default: the build file's `start`, or else the base's]
    #[arg(last = true)]
    command: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Yaml,
    Json,
}

/// Where an Image's files come from.
enum Origin {
    Folder(Listing),
    Dockerfile(PathBuf, Builder),
    Repository,
}

impl Deploy {
    pub async fn run(self) -> Result<Value> {
        let path =
            self.folder.canonicalize().with_context(|| format!("cannot read {}", self.folder.display()))?;
        ensure!(path.is_dir(), "{} is not a folder", self.folder.display());
        let name = self.name.clone().map_or_else(|| objects::name_for(&path), Ok)?;
        if self.dry_run {
            let (mut project, origin) = self.read(&name, None)?;
            self.pack(&mut project, &origin)?;
            return self.print(&project);
        }
        let cluster = self.connection.open().await?;
        let earlier = cluster.hearth.api::<Image>(&cluster.namespace).get_opt(&name).await?;
        if earlier.as_ref().is_some_and(|image| image.labels().get(labels::APP) != Some(&name)) {
            bail!(Coded(
                "already_exists",
                format!("the Image {name} was not made by `hearth deploy`, and would be replaced")
            ));
        }
        let (mut project, origin) = self.read(&name, earlier.as_ref())?;
        let stored = self.check(&cluster, &project).await?;
        let had_command = stored.as_ref().is_some_and(|app| !app.spec.template.spec.command.is_empty());
        if had_command && project.is_first_dockerfile && self.command.is_empty() {
            note(
                "the Dockerfile's command replaces the one that the App has; give one after -- to keep your own",
            );
        }
        if let Some(bundle) = self.pack(&mut project, &origin)? {
            bundle.upload(&cluster, &name).await?;
        }
        let image =
            images::save(&cluster, &name, false, |image| self.image(&project, image, stored.as_ref()))
                .await?;
        let built = images::build(&cluster, &image).await?;
        let app =
            images::save(&cluster, &name, false, |app| self.app(&project, app, built.to_string())).await?;
        if stored.is_none() {
            // So that deleting the App frees its Image too.
            let any_version = ObjectMeta { resource_version: None, ..image.metadata };
            let owned = json!({"metadata": {"ownerReferences": [app.owner_ref(&())]}});
            write::merge(&cluster.hearth.api::<Image>(&cluster.namespace), &any_version, owned).await?;
        }
        let is_changed = stored.is_none_or(|stored| stored.metadata.generation != app.metadata.generation);
        let app = wait::until_serving(&cluster, &app).await?;
        let revision = app.history().last().map(|current| current.number);
        let url = app.status.and_then(|status| status.url);
        let state = if is_changed { "is serving" } else { "has not changed, and is serving" };
        let state = if app.spec.replicas() == 0 { "is scaled to 0, at" } else { state };
        remark(format_args!("{name} {state} revision {}", revision.unwrap_or_default()));
        url.iter().try_for_each(say)?;
        Ok(
            json!({"name": name, "url": url, "digest": built.digest, "revision": revision, "changed": is_changed}),
        )
    }

    /// Reads and checks all that is on this computer. `earlier` is the Image of the last deploy.
    fn read(&self, name: &str, earlier: Option<&Image>) -> Result<(Project, Origin)> {
        let file = folder::build_file(&self.folder)?;
        let found = dockerfile::find(&self.folder);
        let lacks_dockerfile = found.is_none();
        if lacks_dockerfile && self.builder.is_some() {
            note("--builder is passed over, since the folder has no Dockerfile");
        }
        let dockerfile = found.filter(|path| self.builds_dockerfile(path, file.is_some(), earlier));
        let earlier_source = earlier.and_then(|image| image.spec.source.as_ref());
        let mut project = Project {
            name: name.into(),
            takes_dockerfile: lacks_dockerfile || file.is_some(),
            is_first_dockerfile: dockerfile.is_some() && earlier_source.is_some(),
            file: file.unwrap_or_default(),
            build_env: earlier.map(|image| image.spec.env.clone()).unwrap_or_default(),
            source: None,
            archive: None,
        };
        let origin = match (self.repository(earlier_source), dockerfile) {
            (Some(_), Some(_)) => bail!(
                "a Dockerfile is built on this computer, and not from --git; `hearth init` writes a build file"
            ),
            (Some(git), None) => {
                project.source = Some(Source { git: Some(git), blob: None });
                Origin::Repository
            }
            (None, Some(dockerfile)) => Origin::Dockerfile(dockerfile, Builder::choose(self.builder)?),
            (None, None) => Origin::Folder(Listing::of(&self.folder)?),
        };
        // Until it is packed, any digest will do for the checks.
        project.name_blob(&origin, Digest::of(b""));
        Ok((project, origin))
    }

    /// If it is passed over, this says why.
    fn builds_dockerfile(&self, path: &Path, has_build_file: bool, earlier: Option<&Image>) -> bool {
        // What no flag names stays, and that goes for the choice that --image made.
        let was_passed_over = earlier.is_some_and(|image| {
            image.spec.source.is_some() && !image.annotations().contains_key(labels::TAKES_DOCKERFILE)
        });
        let reason = if has_build_file {
            "there is a build file"
        } else if self.image.is_some() {
            "--image names a base"
        } else if was_passed_over && self.builder.is_none() {
            "the last deploy did not build it; --builder does"
        } else {
            return true;
        };
        note(format_args!("{} is passed over, since {reason}", path.display()));
        false
    }

    fn pack(&self, project: &mut Project, origin: &Origin) -> Result<Option<Bundle>> {
        let bundle = match origin {
            Origin::Folder(listing) => listing.pack()?,
            Origin::Dockerfile(dockerfile, builder) => {
                builder.build(dockerfile, &self.folder, &project.name, &self.builder_flags(project))?
            }
            Origin::Repository => return Ok(None),
        };
        project.name_blob(origin, bundle.digest().context("nothing was packed")?);
        Ok(Some(bundle))
    }

    /// Has the cluster check all that it can. Gives the App as it is, if there is one.
    async fn check(&self, cluster: &Cluster, project: &Project) -> Result<Option<App>> {
        let name = &project.name;
        let stored = cluster.hearth.api::<App>(&cluster.namespace).get_opt(name).await?;
        let image =
            images::save(cluster, name, true, |image| self.image(project, image, stored.as_ref())).await?;
        let app = images::save(cluster, name, true, |app| self.app(project, app, name.clone())).await?;

        let mut has_own_command = image.spec.from.as_deref() != Some(HOST_IMAGE);
        if let Some(base) = &image.spec.from_ref {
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
        let mut image = self.image(project, None, None);
        let mut app = self.app(project, None, project.name.clone());
        objects::validate(&image, &app)?;
        image.metadata.namespace = self.connection.namespace.clone();
        app.metadata.namespace = self.connection.namespace.clone();
        let objects = [json!(image), json!(app)];
        match self.output {
            Format::Yaml => say(objects.each_ref().map(manifest::to_yaml).join("---\n").trim_end())?,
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

impl Project {
    fn name_blob(&mut self, origin: &Origin, digest: Digest) {
        match origin {
            Origin::Folder(_) => self.source = Some(Source { blob: Some(digest), git: None }),
            Origin::Dockerfile(..) => self.archive = Some(digest),
            Origin::Repository => {}
        }
    }
}
