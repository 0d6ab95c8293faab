//! Runs the containers of a Pod. The agent decides when, and speaks to the daemon of each through this one.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use axum::Json;
use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{Path as Segment, Query, Request, State};
use axum::response::{IntoResponse, Response};
use http::{StatusCode, header};
use hyper_util::rt::TokioIo;
use rustix::process::{Pid, Signal, kill_process};
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};

use crate::container::{HOME, Job, LAUNCHER, Overlay, PAUSE, Processes, Sharing, Source};
use crate::daemon::refusal::{Answer, Refused};
use crate::daemon::{Daemon, Shared};
use crate::failure::doing;
use crate::pod_folder::{self, Projection};
use crate::pod_protocol::{CONNECTION, Container, Removal, SHARED_PATH, Sandbox, USAGE_FILES};
use crate::protocol::STATE_PATH;

const CGROUPS: &str = "/sys/fs/cgroup";
/// The initramfs has the program too, but no mount can be made of that.
const PROGRAM: &str = "/pod/guest";
const EXIT_CHECK: Duration = Duration::from_millis(5);

/// Where the parts of one container are.
struct Parts {
    cgroup: PathBuf,
    /// It outlasts a run.
    state: PathBuf,
    run: PathBuf,
    socket: PathBuf,
}

impl Parts {
    fn of(daemon: &Daemon, id: &str) -> Answer<Self> {
        require_pod(daemon)?;
        Ok(Self {
            cgroup: Path::new(CGROUPS).join(id),
            state: Path::new(STATE_PATH).join("logs").join(id),
            run: Path::new(STATE_PATH).join("runs").join(id),
            socket: Path::new(SHARED_PATH).join(id),
        })
    }

    fn members(&self) -> Vec<Pid> {
        let listed = fs::read_to_string(self.cgroup.join("cgroup.procs")).unwrap_or_default();
        listed.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)).collect()
    }

    fn signal(&self, signal: Signal) {
        for member in self.members() {
            let _ = kill_process(member, signal);
        }
    }
}

fn require_pod(daemon: &Daemon) -> Answer<()> {
    if daemon.bootstrap()?.vm.as_ref().is_some_and(|vm| vm.is_pod) {
        return Ok(());
    }
    Err(Refused::new(StatusCode::CONFLICT, "not_a_pod", "this is not the microVM of a Pod"))
}

fn answer(result: io::Result<()>) -> Answer<StatusCode> {
    result.map_err(|error| Refused::new(StatusCode::INTERNAL_SERVER_ERROR, "io_error", error))?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn prepare(
    State(daemon): Shared,
    body: Result<Json<Sandbox>, JsonRejection>,
) -> Answer<StatusCode> {
    require_pod(&daemon)?;
    daemon.wait_until_prepared().await;
    answer(make_sandbox(&body?.0))
}

fn make_sandbox(sandbox: &Sandbox) -> io::Result<()> {
    sandbox.layout.create(Path::new(SHARED_PATH), None)?;
    sandbox.layout.set_sysctls()?;
    fs::copy("/proc/self/exe", PROGRAM)?;
    let controllers = fs::write(format!("{CGROUPS}/cgroup.subtree_control"), "+cpu +memory +pids");
    doing("use the guest kernel's cpu, memory and pids controllers", controllers)?;
    for volume in &sandbox.volumes {
        fs::create_dir_all(volume)?;
        // As with Kubernetes, any user can write to a new volume.
        let top = fs::metadata(volume)?;
        if top.uid() == 0 && top.gid() == 0 && fs::read_dir(volume)?.next().is_none() {
            fs::set_permissions(volume, Permissions::from_mode(0o777))?;
        }
    }
    Ok(())
}

pub async fn project(
    State(daemon): Shared,
    Segment(name): Segment<String>,
    body: Result<Json<Projection>, JsonRejection>,
) -> Answer<StatusCode> {
    require_pod(&daemon)?;
    answer(body?.write(&Path::new(SHARED_PATH).join(name), None))
}

pub async fn launch(
    State(daemon): Shared,
    Segment(id): Segment<String>,
    body: Result<Json<Container>, JsonRejection>,
) -> Answer<StatusCode> {
    let parts = Parts::of(&daemon, &id)?;
    answer(run_launcher(&daemon, &parts, body?.0).await)
}

async fn run_launcher(daemon: &Daemon, parts: &Parts, container: Container) -> io::Result<()> {
    for folder in [&parts.cgroup, &parts.state, &parts.run.join("disk")] {
        fs::create_dir_all(folder)?;
    }
    for (file, value) in &container.limits {
        doing(format_args!("set {file} to {value}"), fs::write(parts.cgroup.join(file), value))?;
    }
    pod_folder::clear_message(&Path::new(SHARED_PATH).join(&container.message_file), None)?;
    let job_file = parts.run.join("job.json");
    fs::write(&job_file, serde_json::to_vec(&job(parts, container))?)?;

    let errors = parts.run.join("errors");
    let mut launcher = Command::new(PROGRAM);
    launcher.arg0(LAUNCHER).arg(job_file).env_clear().process_group(0);
    launcher.stdin(OwnedFd::from(UnixListener::bind(&parts.socket)?)).stderr(File::create(&errors)?);
    match daemon.children.spawn(launcher)?.wait().await {
        (0, _) => Ok(()),
        (code, _) => Err(io::Error::other(format!(
            "the launcher ended with {code}: {}",
            fs::read_to_string(errors)?.trim()
        ))),
    }
}

/// The microVM keeps the Pod from the host, so its containers have the guest's own user IDs.
fn job(parts: &Parts, container: Container) -> Job {
    let home = parts.run.join(HOME);
    let root = Overlay {
        lower: vec![container.image],
        upper: format!("{}/upper", home.display()),
        work: format!("{}/work", home.display()),
        target: parts.run.join("root"),
        is_rootless: false,
    };
    let processes = container.shares_processes.then(|| Processes {
        head: Path::new(SHARED_PATH).join(PAUSE),
        cgroup_join_files: vec![Path::new(CGROUPS).join("cgroup.procs")],
    });
    Job {
        hostname: container.hostname,
        size: None,
        cgroup_join_files: vec![parts.cgroup.join("cgroup.procs")],
        cgroup_folders: vec![(String::new(), parts.cgroup.clone())],
        head: None,
        network: "/proc/self/ns/net".into(),
        ids: None,
        run: parts.run.clone(),
        home: Source::Folder(parts.run.join("disk")),
        host_folders: Vec::new(),
        layers: "/".into(),
        overlays: vec![root],
        daemon: PROGRAM.into(),
        state: parts.state.clone(),
        hidden: Vec::new(),
        volumes: Vec::new(),
        memory_folders: Vec::new(),
        memory_files: Vec::new(),
        sharing: Some(Sharing { processes, ..container.sharing }),
    }
}

/// Safe to repeat. Afterwards all that the container wrote to its volumes is on disk.
pub async fn remove(
    State(daemon): Shared,
    Segment(id): Segment<String>,
    query: Result<Query<Removal>, QueryRejection>,
) -> Answer<StatusCode> {
    let parts = Parts::of(&daemon, &id)?;
    parts.signal(Signal::TERM);
    let ended = async {
        while !parts.members().is_empty() {
            sleep(EXIT_CHECK).await;
        }
    };
    let _ = timeout(Duration::from_millis(query?.linger_ms), ended).await;
    while fs::remove_dir(&parts.cgroup).is_err_and(|error| error.kind() == ErrorKind::ResourceBusy) {
        parts.signal(Signal::KILL);
        sleep(EXIT_CHECK).await;
    }
    let erase = move || {
        let _ = fs::remove_file(&parts.socket);
        if parts.run.exists() {
            fs::remove_dir_all(&parts.run)?;
            rustix::fs::sync();
        }
        Ok(())
    };
    answer(tokio::task::spawn_blocking(erase).await.unwrap_or_else(|error| Err(error.into())))
}

pub async fn connect(
    State(daemon): Shared,
    Segment(id): Segment<String>,
    request: Request,
) -> Answer<Response> {
    let mut inner = match UnixStream::connect(Parts::of(&daemon, &id)?.socket).await {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Err(ErrorKind::NotFound.into()),
        connected => connected,
    }
    .map_err(|error| Refused::io("the container", &error))?;
    tokio::spawn(async move {
        if let Ok(outer) = hyper::upgrade::on(request).await {
            let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(outer), &mut inner).await;
        }
    });
    let headers = [(header::CONNECTION, "upgrade"), (header::UPGRADE, CONNECTION)];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}

pub async fn usage(
    State(daemon): Shared,
    Segment(id): Segment<String>,
) -> Answer<Json<BTreeMap<&'static str, String>>> {
    let cgroup = Parts::of(&daemon, &id)?.cgroup;
    Ok(Json(USAGE_FILES.map(|file| (file, fs::read_to_string(cgroup.join(file)).unwrap_or_default())).into()))
}
