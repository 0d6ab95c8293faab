//! Firecracker, under its jailer. The SDK supplies the requests, and we send them and own the process.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use firecracker_rs_sdk::events::{
    CreateSnapshot, CreateSyncAction, DescribeInstance, LoadSnapshot, PatchVm, PutEntropyDevice,
    PutGuestBootSource, PutGuestDriveByID, PutGuestNetworkInterfaceByID, PutGuestVsock,
    PutMachineConfiguration, RequestTrait,
};
use firecracker_rs_sdk::firecracker::FirecrackerOption;
use firecracker_rs_sdk::jailer::JailerOption;
use firecracker_rs_sdk::models::{
    ActionType, BackendType, BootSource, Drive, Empty, EntropyDevice, InstanceActionInfo,
    MachineConfiguration, MemoryBackend, NetworkInterface, SnapshotCreateParams, SnapshotLoadParams,
    SnapshotType, VM_STATE_PAUSED, VM_STATE_RESUMED, Vsock,
};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::jail::{API_SOCKET, INITRAMFS, Jail, KERNEL, VSOCK_SOCKET};
use super::toolkit::Toolkit;
use super::vmm::{
    API_DEADLINE, BOOT_TAP, Channel, GUEST_MAC, Invocation, KERNEL_ARGUMENTS, SAVE_DEADLINE, Shape, Start,
    Vmm, volume_names,
};
use crate::cgroup::family;
use crate::disk::generation::{DISK, Generation, IMAGE, MEMORY, STATE};
use crate::files;

const INTERFACE: &str = "eth0";
const JAIL_ID: &str = "vm";
/// The first that is not reserved. Each guest has its own socket, so all can have it.
const GUEST_CID: u32 = 3;
const MAX_ANSWER_BYTES: usize = 4096;
const NEXT_MEMORY: &str = "next-memory";
const NEXT_STATE: &str = "next-state";

pub struct Firecracker;

#[async_trait::async_trait]
impl Vmm for Firecracker {
    fn prepare(&self, toolkit: &Toolkit, jail: &Jail, _: Shape, _: &Start) -> Result<Invocation> {
        let program = &toolkit.program.path;
        let user = jail.user as usize;
        // The jailer chooses this path.
        let root = Path::new(program.file_name().unwrap_or_default()).join(JAIL_ID).join("root");
        files::private_folder(&jail.run.join(&root))?;
        symlink(root, jail.path())?;

        let mut firecracker = FirecrackerOption::new(program);
        firecracker.api_sock(API_SOCKET).level("Error");
        let command = JailerOption::new(
            toolkit.program.jailer.clone().unwrap_or_default(),
            program,
            JAIL_ID,
            user,
            user,
        )
        .chroot_base_dir(Some(&jail.run))
        .new_pid_ns(Some(true))
        .firecracker_option(Some(&firecracker))
        .build_cmd()?;
        Ok(Invocation {
            program: command.get_program().into(),
            arguments: command.get_args().map(Into::into).collect(),
            channel: Channel::Vsock,
        })
    }

    async fn start(&self, jail: &Jail, shape: Shape, start: &Start) -> Result<()> {
        let requests = match start {
            Start::Boot => boot_requests(shape),
            Start::Restore { tap } => vec![restore_request(tap)],
        };
        for request in requests {
            request.send(jail, API_DEADLINE).await?;
        }
        Ok(())
    }

    async fn pause(&self, jail: &Jail) -> Result<()> {
        Request::of(PatchVm(&VM_STATE_PAUSED)).send(jail, API_DEADLINE).await.map(drop)
    }

    async fn run(&self, jail: &Jail) -> Result<()> {
        Request::of(PatchVm(&VM_STATE_RESUMED)).send(jail, API_DEADLINE).await.map(drop)
    }

    /// Each request to resume, even of a running guest, shuts vsock until the guest has confirmed a reset. Only a
    /// save asks the guest for one. So a running guest is left alone, and a paused one is first given a save that fails.
    async fn recover(&self, jail: &Jail) -> Result<()> {
        // It answers nothing while it writes a save, which may be an earlier agent's.
        let deadline = if jail.next().0.exists() { SAVE_DEADLINE } else { API_DEADLINE };
        if Request::of(DescribeInstance(&Empty)).send(jail, deadline).await?["state"] != "Paused" {
            return Ok(());
        }
        // A folder cannot take the state, and that is found out before any memory is written.
        let _ = save_request("/", "/", SnapshotType::Diff).send(jail, API_DEADLINE).await;
        // The guest drops its connections without a word, and their other ends would wait for ever.
        family::signal_head(&jail.run.join(family::HEAD), Signal::HUP);
        self.run(jail).await
    }

    async fn save(&self, jail: &Jail, baseline: &Path, next: &Generation) -> Result<()> {
        jail.lend(NEXT_MEMORY, &next.file(MEMORY))?;
        jail.lend(NEXT_STATE, &next.file(STATE))?;
        // Firecracker writes the pages that changed since it last saved. If we do not see this save through,
        // no file is that baseline any more, and the next save has to write all pages.
        let extent = if fs::remove_file(baseline).is_ok() { SnapshotType::Diff } else { SnapshotType::Full };
        let saved = save_request(NEXT_STATE, NEXT_MEMORY, extent).send(jail, SAVE_DEADLINE).await;
        [NEXT_MEMORY, NEXT_STATE].into_iter().try_for_each(|name| jail.hide(name))?;
        saved?;
        Ok(fs::hard_link(next.file(MEMORY), baseline)?)
    }
}

fn boot_requests(shape: Shape) -> Vec<Request> {
    let drive = |name: &str| {
        let mut request = Request::of(PutGuestDriveByID(&Drive {
            drive_id: name.into(),
            path_on_host: name.into(),
            is_read_only: name == IMAGE,
            is_root_device: false,
            partuuid: None,
            cache_type: None,
            rate_limiter: None,
            io_engine: None,
            socket: None,
        }));
        // So that the guest's fsync reaches the host's disk. The SDK misspells it.
        request.body["cache_type"] = json!("Writeback");
        request
    };
    let mut requests = vec![
        Request::of(PutMachineConfiguration(&MachineConfiguration {
            vcpu_count: shape.vcpus as isize,
            mem_size_mib: shape.memory_mib as isize,
            track_dirty_pages: Some(true),
            cpu_template: None,
            smt: None,
            huge_pages: None,
        })),
        Request::of(PutGuestBootSource(&BootSource {
            kernel_image_path: KERNEL.into(),
            initrd_path: Some(INITRAMFS.into()),
            boot_args: Some(format!("{KERNEL_ARGUMENTS} reboot=k")),
        })),
        drive(IMAGE),
        drive(DISK),
        Request::of(PutGuestNetworkInterfaceByID(&NetworkInterface {
            iface_id: INTERFACE.into(),
            host_dev_name: BOOT_TAP.into(),
            guest_mac: Some(GUEST_MAC.into()),
            rx_rate_limiter: None,
            tx_rate_limiter: None,
        })),
        Request::of(PutGuestVsock(&Vsock {
            guest_cid: GUEST_CID,
            uds_path: VSOCK_SOCKET.into(),
            vsock_id: None,
        })),
        Request::of(PutEntropyDevice(&EntropyDevice { rate_limiter: None })),
    ];
    requests.extend(volume_names().take(shape.volumes).map(|name| drive(&name)));
    requests
        .push(Request::of(CreateSyncAction(&InstanceActionInfo { action_type: ActionType::InstanceStart })));
    requests
}

fn save_request(state: &str, memory: &str, extent: SnapshotType) -> Request {
    Request::of(CreateSnapshot(&SnapshotCreateParams {
        mem_file_path: memory.into(),
        snapshot_path: state.into(),
        snapshot_type: Some(extent),
        version: None,
    }))
}

fn restore_request(tap: &str) -> Request {
    let mut request = Request::of(LoadSnapshot(&SnapshotLoadParams {
        snapshot_path: STATE.into(),
        mem_backend: Some(MemoryBackend { backend_type: BackendType::File, backend_path: MEMORY.into() }),
        resume_vm: Some(false),
        enable_diff_snapshots: None,
        mem_file_path: None,
    }));
    // The SDK knows it only under a name that is deprecated.
    request.body["track_dirty_pages"] = json!(true);
    // The SDK does not know it.
    request.body["network_overrides"] = json!([{"iface_id": INTERFACE, "host_dev_name": tap}]);
    request
}

struct Request {
    method: &'static str,
    path: String,
    body: Value,
}

impl Request {
    fn of(request: impl RequestTrait) -> Self {
        Self { method: request.method(), path: request.path(), body: json!(request.payload()) }
    }

    async fn send(&self, jail: &Jail, deadline: Duration) -> Result<Value> {
        let exchange = async {
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(TokioIo::new(jail.connect(API_SOCKET).await?)).await?;
            // It ends when the sender is dropped.
            tokio::spawn(connection);
            let request = http::Request::builder().method(self.method).uri(&self.path);
            let body = if self.body.is_null() { Bytes::new() } else { self.body.to_string().into() };
            let (head, answer) = sender.send_request(request.body(Full::new(body))?).await?.into_parts();
            let answer =
                Limited::new(answer, MAX_ANSWER_BYTES).collect().await.map_err(|error| anyhow!(error))?;
            let answer: Value = serde_json::from_slice(&answer.to_bytes()).unwrap_or_default();
            ensure!(
                head.status.is_success(),
                "{}",
                answer["fault_message"].as_str().unwrap_or("it gave no reason")
            );
            Ok(answer)
        };
        let answered = tokio::time::timeout(deadline, exchange)
            .await
            .unwrap_or_else(|_| Err(anyhow!("it gave no answer")));
        answered.with_context(|| format!("Firecracker failed {} {}", self.method, self.path))
    }
}
