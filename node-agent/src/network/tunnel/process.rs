//! WireGuard in a process of its own, by BoringTun, for a kernel that has none.
//!
//! It listens on an abstract socket, which like its link belongs to one network namespace. Each line there is a whole [`Config`],
//! or `null` to end it. Both sides make sure that the other is root.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::fd::IntoRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use boringtun::device::{DeviceConfig, DeviceHandle};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Mutex;

use super::{Config, Key, LINK, PORT, Peer};

/// The first argument with which the agent runs its own program to reach [`run`].
pub const TUNNEL_COMMAND: &str = "wireguard";
/// It reads packets from anyone, and so does not stay root. This is beside the IDs of the VMMs.
const USER: u32 = 0x4854_ffff;
const MOST_THREADS: usize = 4;
const DEADLINE: Duration = Duration::from_secs(30);

fn address() -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name("hearth/wireguard")
}

fn is_root(other_end: &UnixStream) -> bool {
    rustix::net::sockopt::socket_peercred(other_end).is_ok_and(|credentials| credentials.uid.is_root())
}

/// The process. It closes its standard error once it listens.
pub fn run() -> Result<()> {
    let listener = UnixListener::bind_addr(&address()?)?;
    let (ours, theirs) = UnixStream::pair()?;
    let config = DeviceConfig {
        n_threads: std::thread::available_parallelism()?.get().min(MOST_THREADS),
        // Each would open something after we have given up root.
        use_connected_socket: false,
        use_multi_queue: false,
        uapi_fd: theirs.into_raw_fd(),
    };
    let _threads =
        DeviceHandle::new(LINK, config).context("cannot make its link; is the module tun loaded?")?;
    let mut device = Device { api: BufReader::new(ours), private_key: None, peers: Vec::new() };
    // BoringTun panics at a packet that comes before it has a key, and other hosts may be sending already.
    device.apply(Config { private_key: crate::random::bytes()?, peers: Vec::new() })?;
    device
        .set(&format!("listen_port={PORT}\n"))
        .with_context(|| format!("cannot listen on UDP port {PORT}"))?;
    // SAFETY: the one pointer is not read, since its length is 0. Unlike the system calls, these change every thread.
    let has_left_root = unsafe {
        libc::setgroups(0, std::ptr::null()) == 0 && libc::setgid(USER) == 0 && libc::setuid(USER) == 0
    };
    ensure!(has_left_root, "cannot give up root: {}", io::Error::last_os_error());
    rustix::stdio::dup2_stderr(std::fs::File::options().write(true).open("/dev/null")?)?;

    for agent in listener.incoming().flatten().filter(is_root) {
        for line in BufReader::new(&agent).lines().map_while(Result::ok) {
            // A line is cut short when its agent is killed.
            let Ok(config) = serde_json::from_str::<Option<Config>>(&line) else { break };
            // Its threads cannot be asked to end.
            let Some(config) = config else { std::process::exit(0) };
            if device.apply(config).is_err() {
                std::process::exit(1);
            }
            let _ = (&agent).write_all(b".");
        }
    }
    Ok(())
}

/// BoringTun, through WireGuard's protocol for userspace implementations.
struct Device {
    api: BufReader<UnixStream>,
    private_key: Option<Key>,
    peers: Vec<Peer>,
}

impl Device {
    /// BoringTun cannot change a peer, so one that differs is removed and added.
    fn apply(&mut self, config: Config) -> Result<()> {
        if self.private_key.replace(config.private_key) != Some(config.private_key) {
            self.set(&format!("replace_peers=true\nprivate_key={}\n", hex::encode(config.private_key)))?;
            self.peers.clear();
        }
        for old in std::mem::take(&mut self.peers) {
            if config.peers.contains(&old) {
                self.peers.push(old);
            } else {
                self.set(&format!("public_key={}\nremove=true\n", hex::encode(old.key)))?;
            }
        }
        for new in config.peers {
            if self.peers.iter().all(|known| known.key != new.key) {
                let key = hex::encode(new.key);
                self.set(&format!(
                    "public_key={key}\nendpoint={}:{PORT}\nallowed_ip={}/32\n",
                    new.endpoint, new.address
                ))?;
                self.peers.push(new);
            }
        }
        Ok(())
    }

    fn set(&mut self, lines: &str) -> Result<()> {
        self.api.get_mut().write_all(format!("set=1\n{lines}\n").as_bytes())?;
        let mut answer = String::new();
        self.api.read_line(&mut answer)?;
        self.api.read_line(&mut String::new())?;
        ensure!(answer.trim() == "errno=0", "BoringTun says {}", answer.trim());
        Ok(())
    }
}

/// The agent's connection to the process.
#[derive(Default)]
pub struct Handle(Mutex<Option<tokio::net::UnixStream>>);

/// `None` if there is no such process.
fn connect() -> Result<Option<tokio::net::UnixStream>> {
    let stream = match UnixStream::connect_addr(&address()?) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => return Ok(None),
        stream => stream?,
    };
    ensure!(is_root(&stream), "a program of another user has taken the socket hearth/wireguard");
    stream.set_nonblocking(true)?;
    Ok(Some(tokio::net::UnixStream::from_std(stream)?))
}

async fn spawn() -> Result<tokio::net::UnixStream> {
    let mut command = tokio::process::Command::new("/proc/self/exe");
    command.arg0("hearth").arg(TUNNEL_COMMAND).env_clear().current_dir("/").process_group(0);
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let mut complaint = String::new();
    child.stderr.take().context("no pipe")?.read_to_string(&mut complaint).await?;
    // So that it leaves no zombie.
    tokio::spawn(async move { child.wait().await });
    ensure!(complaint.is_empty(), "{}", complaint.trim());
    connect()?.context("its process has ended")
}

impl Handle {
    /// Whether there is one, of this agent or of an earlier one.
    pub async fn is_running(&self) -> bool {
        let mut connection = self.0.lock().await;
        if connection.is_none() {
            *connection = connect().ok().flatten();
        }
        connection.is_some()
    }

    /// Starts the process if there is none.
    pub async fn configure(&self, config: &Config) -> Result<()> {
        let mut connection = self.0.lock().await;
        let exchange = async {
            let mut stream = match connection.take() {
                Some(stream) => stream,
                None => spawn().await?,
            };
            stream.write_all(format!("{}\n", serde_json::json!(config)).as_bytes()).await?;
            stream.read_u8().await.context("its process has ended")?;
            anyhow::Ok(stream)
        };
        *connection = Some(tokio::time::timeout(DEADLINE, exchange).await.context("its process hangs")??);
        Ok(())
    }

    pub async fn ended(&self) {
        let mut connection = self.0.lock().await;
        let Some(stream) = connection.as_mut() else { return std::future::pending().await };
        let _ = stream.read_u8().await;
        *connection = None;
    }

    /// It serves one connection at a time.
    pub async fn let_go(&self) {
        *self.0.lock().await = None;
    }
}

/// Ends the process, if there is one, and waits for that.
pub async fn stop() -> Result<()> {
    let Ok(Some(mut stream)) = connect() else { return Ok(()) };
    stream.write_all(b"null\n").await?;
    tokio::time::timeout(DEADLINE, stream.read_u8())
        .await
        .context("WireGuard's process does not end")
        .map(drop)
}
