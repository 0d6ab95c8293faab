//! Launches and ends the processes of a container.

use std::fs;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hearth_guest::container::{HOME, IdMap, Job, LAUNCHER, Overlay, PROBE, Sharing, Source, Support, Volume};
use hearth_guest::own_view::Size;
use http::StatusCode;
use rustix::process::Signal;
use tokio::time::timeout;

use super::ranges::Ranges;
use crate::cgroup::{Cgroup, Limits};
use crate::disk::{DISK, RUN};
use crate::files::{self, Survives};
use crate::folder::Folder;
use crate::guest::{self, DAEMON, Guest};
use crate::image::{self, Image};
use crate::ledger::{Life, Record};
use crate::rootless::is_rootless;
use crate::threads;
use crate::uid::Uid;

/// In a container's disk: the upper folder of its root, and how that of each folder of the host starts.
pub const ROOT_UPPER: &str = "root";
pub const HOST_UPPER: &str = "host-";
/// The mount point of the root filesystem, in the folder of the run.
const ROOT: &str = "root";
const JOB: &str = "job.json";
const LAUNCH_DEADLINE: Duration = Duration::from_secs(60);
/// Where the launcher and the daemon say what went wrong.
const ERRORS: &str = "errors";

/// What to run.
pub struct Launch<'a> {
    pub uid: &'a Uid,
    pub hostname: &'a str,
    pub folder: &'a Folder,
    pub limits: Limits,
    /// The file of its network namespace.
    pub network: PathBuf,
    pub image: &'a Image,
    pub cgroup: &'a Cgroup,
    pub ids: Option<&'a IdMap>,
    pub disk: Source,
    pub volumes: Vec<Volume>,
    pub memory_folders: Vec<String>,
    pub memory_files: Vec<String>,
    pub sharing: Option<Sharing>,
    /// For a sandbox.
    pub size: Option<Size>,
}

/// What the operator has said about containers' user namespaces.
#[derive(Clone, Copy, Default)]
pub struct Options {
    /// On a host that has none, containers run with the host's own IDs.
    pub allows_host_root: bool,
    /// Owners are shifted even where they could be mapped.
    pub always_shifts: bool,
}

/// Whose IDs the containers of this host have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Users {
    Own {
        is_shifted: bool,
    },
    /// Those of the agent: an ordinary user's subordinate ones, or by the operator's wish the host's.
    Agents,
    /// Why there can be no containers.
    Unavailable(String),
}

/// What the containers of this host share.
pub struct Containers {
    layers: PathBuf,
    daemon: PathBuf,
    pub users: Users,
    pub ranges: Ranges,
}

/// Tries out user namespaces, with files in a folder of its own under `scratch`.
pub async fn probe(daemon: &Path, scratch: &Path) -> Result<Support> {
    let folder = tempfile::Builder::new().prefix(".hearth-probe").tempdir_in(scratch)?;
    let mut command = tokio::process::Command::new(daemon);
    let output = command.arg0(PROBE).arg(folder.path()).env_clear().output().await;
    let output = output.context("cannot run the launcher; is the data folder mounted noexec?")?;
    serde_json::from_slice(&output.stdout)
        .with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

impl Containers {
    /// The folder of layers must be there.
    pub async fn open(agent_folder: &Path, options: Options, records: &[(Uid, Record)]) -> Result<Self> {
        // Running containers keep the file that they have mounted, so replacing it does not touch them.
        let daemon = agent_folder.join("guest");
        if fs::read(&daemon).ok().as_deref() != Some(DAEMON) {
            files::replace(&daemon, DAEMON, 0o555, Survives::Kill)?;
        }
        let users = if is_rootless() {
            Users::Agents
        } else {
            // A full disk would pass for one that cannot be mapped.
            let scratch = image::scratch_folder(agent_folder);
            if hearth_disk::Space::of(&scratch)?.is_full() {
                hearth_disk::reserve::make_room(&scratch);
            }
            match probe(&daemon, &scratch).await? {
                Support::Mapping => Users::Own { is_shifted: options.always_shifts },
                Support::Shifting => Users::Own { is_shifted: true },
                Support::None(_) if options.allows_host_root => Users::Agents,
                Support::None(why) => Users::Unavailable(why),
            }
        };
        Ok(Self { layers: image::layers_folder(agent_folder), daemon, users, ranges: Ranges::new(records) })
    }

    /// Starts the daemon, which then waits for its bootstrap. After an error, [`halt`] clears up.
    pub async fn launch(&self, container: &Launch<'_>) -> Result<()> {
        let folder = container.folder.clone();
        let cgroup = container.cgroup.clone();
        let limits = container.limits;
        let job = serde_json::to_vec(&self.job(container))?;
        let (listener, errors) = threads::blocking(move || {
            cgroup.create(limits)?;
            files::open_folder(&folder.state())?;
            files::open_folder(&folder.run())?;
            fs::write(folder.run().join(JOB), job)?;
            Ok((guest::listen(&folder)?, fs::File::create(folder.run().join(ERRORS))?))
        })
        .await?;

        let mut launcher = tokio::process::Command::new(&self.daemon)
            .arg0(LAUNCHER)
            .arg(container.folder.run().join(JOB))
            .env_clear()
            .stdin(OwnedFd::from(listener))
            .stdout(Stdio::null())
            .stderr(errors)
            // Out of reach of the terminal's Ctrl-C.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .context("cannot run the launcher; is the data folder mounted noexec?")?;
        let status = timeout(LAUNCH_DEADLINE, launcher.wait()).await.context("the launcher hangs")??;
        ensure!(status.success(), "the launcher ended with {status}{}", last_words(container.folder));
        // Only now, so that a low ceiling does not slow the launcher.
        container.cgroup.limit_cpu(limits)
    }

    fn job(&self, container: &Launch<'_>) -> Job {
        let Launch { hostname, folder, image, cgroup, ids, .. } = *container;
        Job {
            hostname: hostname.into(),
            cgroup_join_files: cgroup.join_files(),
            cgroup_folders: cgroup
                .folders()
                .into_iter()
                .map(|(name, path)| (name.into(), path.into()))
                .collect(),
            head: if let Cgroup::Absent(head) = cgroup { Some(head.clone()) } else { None },
            network: container.network.clone(),
            ids: ids.cloned(),
            run: folder.run(),
            home: container.disk.clone(),
            host_folders: image.host_folders.clone(),
            layers: self.layers.clone(),
            overlays: overlays(container, &self.layers),
            daemon: self.daemon.clone(),
            state: folder.state(),
            hidden: Vec::from_iter((!image.host_folders.is_empty()).then(|| "/usr/local/etc".into())),
            volumes: container.volumes.clone(),
            memory_folders: container.memory_folders.clone(),
            memory_files: container.memory_files.clone(),
            sharing: container.sharing.clone(),
            size: container.size,
        }
    }
}

/// The root, and for the image `host` each of the host's folders, under a writable layer of the machine's own.
fn overlays(Launch { uid, image, ids, .. }: &Launch<'_>, layers: &Path) -> Vec<Overlay> {
    let stack = image.layers_for(*ids);
    // Relative to the folder of layers. Mount options cannot hold just any path, and must fit in a page.
    let overlay = |name: &str, lower: Vec<String>, target: &str| Overlay {
        lower,
        upper: format!("../machines/{uid}/run/{HOME}/{DISK}/{name}"),
        work: format!("../machines/{uid}/run/{HOME}/{RUN}/work-{name}"),
        target: format!("../machines/{uid}/run/{ROOT}/{target}").into(),
        is_rootless: is_rootless(),
    };
    let shown = image.host_folders.iter().map(|name| {
        let built = stack
            .iter()
            .skip(1)
            .map(|layer| format!("{layer}/{name}"))
            .filter(|folder| layers.join(folder).is_dir());
        overlay(&format!("{HOST_UPPER}{name}"), [format!("/{name}")].into_iter().chain(built).collect(), name)
    });
    std::iter::once(overlay(ROOT_UPPER, stack.clone(), "")).chain(shown).collect()
}

/// What the launcher or the daemon printed, ready to be added to a message.
pub fn last_words(folder: &Folder) -> String {
    let mut text = String::new();
    let _ =
        fs::File::open(folder.run().join(ERRORS)).and_then(|file| file.take(2048).read_to_string(&mut text));
    if text.is_empty() { text } else { format!(": {}", text.trim()) }
}

/// Ends a machine's container, politely and then not, and removes its cgroup. The daemon gets `linger` to
/// finish its answers. Safe to repeat. Returns whether it was up.
pub async fn halt(folder: &Folder, record: &Record, linger: Duration) -> Result<bool> {
    let Some(cgroup) = &record.cgroup else { return Ok(false) };
    // A frozen process hears no request, and on v1 not even SIGKILL.
    cgroup.thaw()?;
    let guest = Guest::new(folder.clone(), &record.token);
    let was_up = guest.is_up().await.unwrap_or(true);
    // Otherwise there is no command, and a launch that was cut short holds the socket without ever answering.
    let has_command = record.life == Life::Started;
    if was_up {
        let stopped = if has_command { guest.stop(record.grace_seconds).await.map(drop) } else { Ok(()) };
        let patience = match stopped {
            Ok(()) => Some(linger),
            // Its token went with its record. The daemon also stops its command on SIGTERM.
            Err(error) if guest::refusal(&error) == Some(StatusCode::UNAUTHORIZED) => {
                Some(Duration::from_secs(record.grace_seconds))
            }
            Err(_) => None,
        };
        if let Some(patience) = patience {
            let _ = timeout(patience, cgroup.signal_and_wait(Signal::TERM)).await;
        }
    }
    cgroup.remove().await?;
    files::remove_tree(&folder.run()).await?;
    Ok(was_up)
}
