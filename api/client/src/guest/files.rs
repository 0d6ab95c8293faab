//! Files and folders in a Machine. Nothing is held in memory whole, and a copy that fails leaves old files whole.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use hearth_sandbox::archive::{self, Links, Policy, Staged};
use hearth_sandbox::files::{Entry, Listing};
use hearth_sandbox::pipe;
use http::Method;

use super::Guest;
use crate::transport::{self, ANSWER_DEADLINE, encoded, within};
use crate::{Body, ByteStream, Error, Result};

/// How often a copy starts again after it has broken off. If the fault is in what is copied, it always will.
const ATTEMPTS: usize = 5;

/// How a file or folder is made in the Machine.
#[derive(Clone, Debug, Default)]
pub struct FileOptions {
    /// For a file. Without it, one that is replaced keeps its mode, and a new one gets 0644.
    pub mode: Option<u32>,
    /// The default is the Machine's user.
    pub user: Option<String>,
}

impl FileOptions {
    pub(super) fn query(&self) -> String {
        let user = self.user.iter().map(|user| format!("&user={}", encoded(user)));
        self.mode.iter().map(|mode| format!("&mode={mode:04o}")).chain(user).collect()
    }
}

/// How many bytes of a copy have been moved. It starts from 0 again if the copy does.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<AtomicU64>);

impl Progress {
    pub fn bytes(&self) -> u64 {
        self.0.load(Relaxed)
    }

    fn count<S: Stream<Item = io::Result<Bytes>>>(
        &self,
        chunks: S,
    ) -> impl Stream<Item = io::Result<Bytes>> + use<S> {
        let total = self.0.clone();
        total.store(0, Relaxed);
        chunks.inspect_ok(move |chunk| _ = total.fetch_add(chunk.len() as u64, Relaxed))
    }
}

/// A relative path in the Machine is taken from its working folder.
impl Guest {
    /// The same Machine, in which relative paths and `~` start at a user's home, and new files are that user's. The default is
    /// the Machine's own user.
    pub fn at_home_of(&self, user: Option<&str>) -> Self {
        Self { home_of: Some(user.unwrap_or_default().into()), ..self.clone() }
    }

    pub(super) fn target(&self, route: &str, path: &str, rest: &str) -> String {
        let home = match self.home_of.as_deref() {
            None => String::new(),
            Some("") => "&home=true".into(),
            Some(user) => format!("&home=true&user={}", encoded(user)),
        };
        format!("guest/v1/fs/{route}?path={}{home}{rest}", encoded(path))
    }

    /// With `follow`, a link is described by what it points at.
    pub async fn stat(&self, path: &str, follow: bool) -> Result<Entry> {
        self.get(&self.target("stat", path, &format!("&follow={follow}"))).await
    }

    pub async fn list(&self, path: &str) -> Result<Vec<Entry>> {
        Ok(self.get::<Listing>(&self.target("list", path, "")).await?.entries)
    }

    /// It is tried once, since a repeat could remove what has been made since.
    pub async fn remove(&self, path: &str, recursive: bool) -> Result<()> {
        self.ask_once(
            Method::DELETE,
            &self.target("file", path, &format!("&recursive={recursive}")),
            Vec::new(),
        )
        .await
    }

    pub async fn read(&self, path: &str) -> Result<ByteStream> {
        self.fetch(&self.target("file", path, "")).await
    }

    /// Folders above it are made.
    pub async fn write(&self, path: &str, bytes: Bytes, options: &FileOptions) -> Result<()> {
        let target = self.target("file", path, &options.query());
        self.client
            .persist(|| self.send(Method::PUT, &target, transport::whole(bytes.clone()), None))
            .await
            .map(drop)
    }

    /// The same for bytes that come in turn, and so is tried once. The file gets these extended `attributes`, under `user.`.
    pub async fn write_stream(
        &self,
        path: &str,
        bytes: ByteStream,
        options: &FileOptions,
        attributes: &BTreeMap<String, String>,
    ) -> Result<()> {
        let attributes = encoded(&serde_json::json!(attributes).to_string());
        let target = self.target("file", path, &format!("{}&attributes={attributes}", options.query()));
        self.send(Method::PUT, &target, transport::streamed(bytes), None).await.map(drop)
    }

    pub async fn upload_file(
        &self,
        local: &Path,
        path: &str,
        options: &FileOptions,
        progress: &Progress,
    ) -> Result<()> {
        // Files in /proc say that they are empty.
        let size = Some(local.metadata()?.len()).filter(|size| *size > 0);
        let local = local.to_owned();
        let write = move |out: &mut dyn io::Write| match pipe::copy(&mut File::open(&local)?, out)? {
            copied if size.is_some_and(|size| size != copied) => {
                Err(io::Error::other("it changed while it was being read"))
            }
            _ => Ok(()),
        };
        self.upload(&self.target("file", path, &options.query()), size, write, progress).await
    }

    /// Copies what is in the folder `local` into the folder `path`, which must be absolute. Links are kept as they are.
    pub async fn upload_folder(
        &self,
        local: &Path,
        path: &str,
        options: &FileOptions,
        progress: &Progress,
    ) -> Result<()> {
        let local = local.to_owned();
        let write = move |out: &mut dyn io::Write| archive::pack(&local, out);
        self.upload(
            &self.target("tar", path, &format!("&links=keep{}", options.query())),
            None,
            write,
            progress,
        )
        .await
    }

    pub async fn download_file(
        &self,
        path: &str,
        local: &Path,
        mode: u32,
        progress: &Progress,
    ) -> Result<()> {
        let is_stream = local.starts_with("/dev") && !local.starts_with("/dev/shm")
            || local.metadata().is_ok_and(|old| !old.is_file() && !old.is_dir());
        let local = if is_stream {
            local.to_owned()
        } else {
            std::path::absolute(local.canonicalize().as_deref().unwrap_or(local))?
        };
        let store = move |from: &mut dyn io::Read| {
            if is_stream {
                // What has gone into a pipe cannot be taken back, so this must not count as worth another try.
                return pipe::copy(from, &mut File::options().append(true).open(&local)?)
                    .map(drop)
                    .map_err(io::Error::other);
            }
            let folder = File::open(local.parent().unwrap_or(&local))?;
            let mut staged = Staged::new(folder.as_fd(), mode & 0o755, Policy::default())?;
            staged.fill(from, None)?;
            staged.commit(local.file_name().unwrap_or_default())
        };
        self.download(&self.target("file", path, ""), store, progress).await
    }

    /// Copies what is in the folder `path` into the folder `local`. Links are kept as they are, and never followed.
    pub async fn download_folder(&self, path: &str, local: &Path, progress: &Progress) -> Result<()> {
        let local = local.to_owned();
        let store = move |from: &mut dyn io::Read| {
            std::fs::create_dir_all(&local)?;
            archive::extract(from, &local, Links::Keep, Policy::default())
        };
        self.download(&self.target("tar", path, ""), store, progress).await
    }

    async fn fetch(&self, target: &str) -> Result<ByteStream> {
        let attempt = || within(ANSWER_DEADLINE, self.send(Method::GET, target, Body::default(), None));
        Ok(transport::chunks(self.client.persist(attempt).await?))
    }

    async fn upload<W>(&self, target: &str, size: Option<u64>, write: W, progress: &Progress) -> Result<()>
    where
        W: FnOnce(&mut dyn io::Write) -> io::Result<()> + Clone + Send + 'static,
    {
        let mut attempts = 1;
        loop {
            // A failure on our side reaches the transport as a broken body, and must not be taken for one.
            let (failure, mut failed) = tokio::sync::mpsc::channel(1);
            let chunks = progress.count(pipe::produce(write.clone())).map_err(move |error| {
                let _ = failure.try_send(error);
                ErrorKind::Other.into()
            });
            match (self.send(Method::PUT, target, transport::streamed(chunks), size).await, failed.try_recv())
            {
                (_, Ok(error)) => return Err(error.into()),
                (Err(error), _) if error.is_passing() && attempts < ATTEMPTS => self.wake().await?,
                (sent, _) => return sent.map(drop),
            }
            attempts += 1;
        }
    }

    async fn download<S>(&self, target: &str, store: S, progress: &Progress) -> Result<()>
    where
        S: FnOnce(&mut dyn io::Read) -> io::Result<()> + Clone + Send + 'static,
    {
        for _ in 0..ATTEMPTS {
            match pipe::consume(progress.count(self.fetch(target).await?), store.clone()).await {
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                stored => return Ok(stored?),
            }
        }
        Err(Error::Unreachable(format!("the copy broke off {ATTEMPTS} times")))
    }
}
