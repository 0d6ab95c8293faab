//! Runs the controllers, counts their writes, and kills them after a chosen one.

use std::path::PathBuf;
use std::sync::Arc;

use hearth_client::{Body, Client};
use hearth_controllers::GitSettings;
use hearth_server::{Identity, Server};
use hearth_types::Site;
use http::{Method, Request};
use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
pub struct Crashes {
    /// Each as `CONTROLLER METHOD PATH`.
    pub writes: Mutex<Vec<String>>,
    /// The number of the write after which they crash, from 1.
    pub after: Mutex<Option<usize>>,
    /// The watches that the controllers have open or have had since they last started, by path.
    pub watches: Mutex<Vec<String>>,
    pub crash: Notify,
}

pub fn site() -> Site {
    Site { domain: "localhost".into(), port: 7080, tls_port: None, has_acme: false }
}

impl Crashes {
    pub async fn run_controllers(self: Arc<Self>, server: Arc<Server>, folder: PathBuf) {
        let git = GitSettings {
            allows_local: true,
            cluster_ranges: Vec::new(),
            scratch: folder.join("git"),
            memory: folder.join("git-syncs"),
        };
        loop {
            self.watches.lock().clear();
            let crashes = self.clone();
            let server = server.clone();
            let is_dead = Arc::new(Mutex::new(false));
            let client_of = move |name| {
                crashes.clone().client(name, server.client(Identity::Part(name)), is_dead.clone())
            };
            tokio::select! {
                () = hearth_controllers::run(client_of, site(), git.clone(), None) => panic!("a controller has panicked"),
                () = self.crash.notified() => {}
            }
        }
    }

    fn client(self: Arc<Self>, name: &'static str, real: Client, is_dead: Arc<Mutex<bool>>) -> Client {
        let service = tower::service_fn(move |request: Request<Body>| {
            let crashes = self.clone();
            let real = real.clone();
            let is_dead = is_dead.clone();
            async move {
                if *is_dead.lock() {
                    return std::future::pending().await;
                }
                let query = request.uri().query().unwrap_or_default();
                if query.contains("watch=true") && name == "watches" {
                    crashes.watches.lock().push(request.uri().path().into());
                }
                // Events are a courtesy, and a crash may lose them.
                let is_write = ![Method::GET, Method::HEAD].contains(request.method()) && name != "events";
                let write = (is_write && !query.contains("dryRun"))
                    .then(|| format!("{name} {} {}", request.method(), request.uri().path()));
                let response = real.call(request).await;
                if let Some(write) = write
                    && crashes.is_fatal(write)
                {
                    *is_dead.lock() = true;
                    crashes.crash.notify_one();
                    return std::future::pending().await;
                }
                response
            }
        });
        Client::from_service(service, "default")
    }

    fn is_fatal(&self, write: String) -> bool {
        let mut writes = self.writes.lock();
        writes.push(write);
        *self.after.lock() == Some(writes.len())
    }
}
