//! A VMM with no Hearth around it, doing the same as Hearth has it do, with the same guest and the same devices.
//!
//! It has no jail, cgroup, firewall, route or records, and saves in the quickest way that the VMM itself offers.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use hearth_guest::mux;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::figures::timed;
use crate::microvm::{FORKS, MEMORY_MIB, Timings, proportional_memory};

/// The first argument with which the benchmark runs itself on the host under test.
pub const COMMAND: &str = "bare";

/// Taken from a running Hearth.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub rounds: usize,
    pub template: PathBuf,
    /// Empty for Firecracker.
    pub qemu_arguments: Vec<String>,
    pub kernel_arguments: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Start {
    Boot,
    Restore,
    /// QEMU then writes its memory straight to the file, and has nothing to do for it in a save.
    RestoreAlone,
}

struct Vm<'a> {
    setup: &'a Setup,
    folder: tempfile::TempDir,
    process: Child,
    line: Option<(tokio::runtime::Runtime, tokio::sync::mpsc::Sender<tokio::io::DuplexStream>)>,
}

fn connect(path: &Path) -> UnixStream {
    loop {
        match UnixStream::connect(path) {
            Ok(stream) => return stream,
            Err(_) => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}

fn copy(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("--sparse=always").args([from, to]).status().unwrap().success());
}

fn http(method: &str, path: &str, body: &Value) -> String {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    let headers =
        "Host: vm\r\nConnection: close\r\nAuthorization: Bearer token\r\nContent-Type: application/json";
    format!("{method} {path} HTTP/1.1\r\n{headers}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

fn moment() -> Value {
    json!({"unix_micros": std::time::UNIX_EPOCH.elapsed().unwrap().as_micros() as i64, "entropy": vec![fastrand::u8(..); 32]})
}

fn identity() -> Value {
    let main = json!({"command": [], "is_sandbox": true, "cwd": "/", "user": "", "restart": "never", "restarts": 0, "stop_signal": "", "grace_ms": 0});
    let vm = json!({"gateway": "10.214.0.1", "machine_id": "0", "memory_folders": [], "moment": moment()});
    json!({"token": "token", "hostname": "bare", "address": "10.214.0.2", "resolv_conf": "", "env": {"PATH": "/bin"}, "files": [], "main": main, "vm": vm})
}

impl<'a> Vm<'a> {
    /// Its files, which is the part that a timing may leave out.
    fn folder(setup: &Setup, from: &Path, start: Start) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        let here = folder.path();
        let toolkit = setup.template.join("../..");
        for (source, name) in
            [(&*toolkit, "kernel"), (&toolkit, "initramfs"), (&setup.template, "image"), (from, "state")]
        {
            symlink(source.join(name), here.join(name)).unwrap();
        }
        copy(&from.join("data"), &here.join("data"));
        match start {
            Start::Boot => File::create(here.join("memory")).unwrap().set_len(MEMORY_MIB << 20).unwrap(),
            Start::Restore => symlink(from.join("memory"), here.join("memory")).unwrap(),
            Start::RestoreAlone => copy(&from.join("memory"), &here.join("memory")),
        }
        folder
    }

    fn start(setup: &'a Setup, from: &Path, start: Start) -> Self {
        let folder = Self::folder(setup, from, start);
        let mut command = Command::new("unshare");
        command.arg("--net").current_dir(&folder).stdin(Stdio::null()).stdout(Stdio::null());
        if setup.qemu_arguments.is_empty() {
            command.args(["firecracker", "--api-sock", "api.sock"]);
        } else {
            let sharing = if start == Start::RestoreAlone { "share=on" } else { "share=off" };
            let adapt = |word: &String| match word {
                _ if word.starts_with("tap,") => "tap,id=link,script=no,downscript=no".into(),
                _ if word.starts_with("socket,id=line") => "socket,id=line,path=line.sock,server=on".into(),
                _ if word.starts_with("memory-backend") => {
                    format!("memory-backend-file,id=ram,size={MEMORY_MIB}M,mem-path=memory,{sharing}")
                }
                _ => word.clone(),
            };
            command
                .args(setup.qemu_arguments.iter().take_while(|word| *word != "-S").map(adapt))
                .stderr(Stdio::null());
            match start {
                Start::Boot => command.args([
                    "-kernel",
                    "kernel",
                    "-initrd",
                    "initramfs",
                    "-append",
                    &setup.kernel_arguments,
                ]),
                Start::Restore | Start::RestoreAlone => command.args(["-incoming", "unix:incoming.sock"]),
            };
        }
        let mut vm = Self { setup, folder, process: command.spawn().unwrap(), line: None };
        if vm.is_qemu() {
            vm.start_qemu(start)
        } else {
            vm.start_firecracker(start)
        }
        vm
    }

    fn is_qemu(&self) -> bool {
        !self.setup.qemu_arguments.is_empty()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn start_qemu(&mut self, start: Start) {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let line = connect(&self.path("line.sock"));
        let (sender, connections) = tokio::sync::mpsc::channel(1);
        line.set_nonblocking(true).unwrap();
        runtime.spawn(async {
            mux::open(tokio::net::UnixStream::from_std(line)?, fastrand::u128(..).to_le_bytes(), connections)
                .await
        });
        self.line = Some((runtime, sender));
        if start != Start::Boot {
            let mut incoming = connect(&self.path("incoming.sock"));
            incoming.write_all(&fs::read(self.path("state")).unwrap()).unwrap();
        }
    }

    fn start_firecracker(&self, start: Start) {
        if start != Start::Boot {
            let memory = json!({"backend_type": "File", "backend_path": "memory"});
            return self.put(
                "PUT",
                "/snapshot/load",
                json!({"snapshot_path": "state", "mem_backend": memory, "resume_vm": true}),
            );
        }
        let drive = |name: &str| json!({"drive_id": name, "path_on_host": name, "is_root_device": false, "is_read_only": name == "image"});
        for (path, body) in [
            ("/machine-config", json!({"vcpu_count": 1, "mem_size_mib": MEMORY_MIB})),
            (
                "/boot-source",
                json!({"kernel_image_path": "kernel", "initrd_path": "initramfs", "boot_args": self.setup.kernel_arguments}),
            ),
            ("/drives/image", drive("image")),
            ("/drives/data", drive("data")),
            ("/network-interfaces/eth0", json!({"iface_id": "eth0", "host_dev_name": "tap0"})),
            ("/vsock", json!({"guest_cid": 3, "uds_path": "vsock.sock"})),
            ("/entropy", json!({})),
            ("/actions", json!({"action_type": "InstanceStart"})),
        ] {
            self.put("PUT", path, body);
        }
    }

    /// A request to Firecracker.
    fn put(&self, method: &str, path: &str, body: Value) {
        let mut stream = connect(&self.path("api.sock"));
        let mut status = String::new();
        stream.write_all(http(method, path, &body).as_bytes()).unwrap();
        BufReader::new(stream).read_line(&mut status).unwrap();
        assert!(status.contains(" 204"), "{path}: {status}");
    }

    /// Commands to QEMU.
    fn execute(&self, commands: &[Value]) {
        let mut stream = connect(&self.path("api.sock"));
        write!(
            stream,
            "{}{}",
            json!({"execute": "qmp_capabilities"}),
            commands.iter().map(Value::to_string).collect::<String>()
        )
        .unwrap();
        let answers = BufReader::new(stream)
            .lines()
            .map(Result::unwrap)
            .inspect(|line| assert!(!line.contains("\"error\""), "{line}"));
        answers.filter(|line| line.contains("\"return\"")).nth(commands.len()).unwrap();
    }

    /// A request to the guest's daemon.
    fn ask(&self, method: &str, path: &str, body: Value) {
        use tokio::io::{AsyncReadExt, AsyncWriteExt};
        let request = http(method, path, &body);
        let mut answer = String::new();
        if let Some((runtime, line)) = &self.line {
            let (mut ours, theirs) = mux::pair();
            line.blocking_send(theirs).unwrap();
            runtime
                .block_on(async {
                    ours.write_all(request.as_bytes()).await.and(ours.read_to_string(&mut answer).await)
                })
                .unwrap();
        }
        while answer.is_empty() {
            let mut stream = BufReader::new(connect(&self.path("vsock.sock")));
            stream.get_mut().write_all(b"CONNECT 1024\n").unwrap();
            match stream.read_line(&mut String::new()) {
                Ok(1..) => drop(
                    stream
                        .get_mut()
                        .write_all(request.as_bytes())
                        .and_then(|()| stream.read_to_string(&mut answer)),
                ),
                _ => std::thread::sleep(Duration::from_millis(5)),
            }
        }
        assert!(answer.starts_with("HTTP/1.1 20"), "{path}: {answer}");
    }

    fn first_exec(self) -> Self {
        self.ask("POST", "/v1/bootstrap", identity());
        self.exec("first");
        self
    }

    fn exec(&self, id: &str) {
        self.ask("POST", "/v1/exec/start", json!({"exec_id": id, "command": ["true"]}));
        self.ask("GET", &format!("/v1/exec/{id}/stream"), Value::Null);
    }

    /// Gives the time that it took.
    fn suspend(&mut self) -> Duration {
        rustix::fs::sync();
        timed(|| {
            for file in fs::read_dir(self.save(false)).unwrap() {
                File::open(file.unwrap().path()).unwrap().sync_all().unwrap();
            }
            self.end();
        })
    }

    /// Leaves the guest paused, and gives a folder with all that it takes to go on.
    fn save(&self, is_copied: bool) -> PathBuf {
        let saved = self.path("saved");
        fs::create_dir(&saved).unwrap();
        self.ask("POST", "/v1/freeze", Value::Null);
        let keep = |name: &str| {
            if is_copied {
                copy(&self.path(name), &saved.join(name))
            } else {
                fs::hard_link(self.path(name), saved.join(name)).unwrap()
            }
        };
        if self.is_qemu() {
            let devices = json!({"execute": "xen-save-devices-state", "arguments": {"filename": "saved/state", "live": false}});
            self.execute(&[json!({"execute": "stop"}), devices]);
            keep("memory");
        } else {
            self.put("PATCH", "/vm", json!({"state": "Paused"}));
            self.put(
                "PUT",
                "/snapshot/create",
                json!({"snapshot_path": "saved/state", "mem_file_path": "saved/memory"}),
            );
        }
        keep("data");
        saved
    }

    fn go_on(&self) {
        if self.is_qemu() {
            self.execute(&[json!({"execute": "cont"})])
        } else {
            self.put("PATCH", "/vm", json!({"state": "Resumed"}))
        }
        self.ask("POST", "/v1/renew", json!({"moment": moment()}));
    }

    fn end(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Drop for Vm<'_> {
    fn drop(&mut self) {
        self.end();
    }
}

/// Times `work`, and not the dropping of what it gives.
fn timed_keeping<T>(work: impl FnOnce() -> T) -> (Duration, T) {
    let start = Instant::now();
    let result = work();
    (start.elapsed(), result)
}

pub fn measure(setup: &Setup) -> Timings {
    // SAFETY: this installs no handler. The shell of an emulated host leaves the signal ignored.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    let mut timings = Timings::default();
    let template = &setup.template;
    for _ in 0..setup.rounds {
        timings.cold_boot.push(timed_keeping(|| Vm::start(setup, template, Start::Boot).first_exec()).0);
        timings.first_exec.push(timed_keeping(|| Vm::start(setup, template, Start::Restore).first_exec()).0);

        let mut vm = Vm::start(setup, template, Start::RestoreAlone).first_exec();
        timings.suspend.push(vm.suspend());
        let mut vm = Vm::start(setup, &vm.path("saved"), Start::RestoreAlone);
        vm.ask("POST", "/v1/renew", json!({"moment": moment()}));
        vm.exec("second");
        timings.later_suspend.push(vm.suspend());

        let parent = Vm::start(setup, template, Start::RestoreAlone).first_exec();
        let (time, children) = timed_keeping(|| {
            let saved = parent.save(true);
            parent.go_on();
            let fork = || {
                let child = Vm::start(setup, &saved, Start::Restore);
                child.ask("POST", "/v1/renew", json!({"moment": moment(), "identity": identity()}));
                child
            };
            std::thread::scope(|scope| {
                [(); FORKS].map(|()| scope.spawn(fork)).map(|thread| thread.join().unwrap())
            })
        });
        timings.fork.push(time);
        drop(parent);
        let rollup = |child: &Vm<'_>| {
            fs::read_to_string(format!("/proc/{}/smaps_rollup", child.process.id())).unwrap()
        };
        timings
            .clone_kib
            .push(proportional_memory(&children.iter().map(rollup).collect::<String>()) / FORKS as u64);
    }
    timings
}
