//! The store in one file, for one process.
//!
//! One thread owns the file. It takes every transaction that is waiting, and commits them with one
//! sync. History lives in memory only, so opening the file counts as a compaction.

mod file;

use std::path::Path;
use std::thread::JoinHandle;

use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot, watch};

use self::file::File;
use crate::history::{self, History};
use crate::{Commit, Entry, Result, Revision, Store, StoreError, Txn, Watch};

/// The most requests that wait for the thread, and so the most transactions in one sync.
const GROUP: usize = 256;

type Reply<T> = oneshot::Sender<Result<T>>;

enum Request {
    Get(String, Reply<Option<Entry>>),
    /// The thread never waits for the reader of its pieces.
    Scan(mpsc::UnboundedSender<Vec<Entry>>, Reply<Revision>),
    Commit(Txn, Reply<Commit>),
}

pub struct Embedded {
    requests: Option<mpsc::Sender<Request>>,
    history: watch::Sender<History>,
    thread: Option<JoinHandle<()>>,
}

impl Embedded {
    /// Opens the file, or creates it.
    pub fn open(path: &Path) -> Result<Self> {
        let mut file = File::new(path);
        let history = watch::Sender::new(History::starting_at(file.revision()?));
        let (requests, inbox) = mpsc::channel(GROUP);
        let writer = history.clone();
        let thread = std::thread::Builder::new()
            .name("store".into())
            .spawn(move || serve(file, inbox, &writer))
            .map_err(|error| StoreError::Unavailable(error.to_string()))?;
        Ok(Self { requests: Some(requests), history, thread: Some(thread) })
    }

    async fn ask<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.requests.as_ref().ok_or_else(closed)?.send(request(reply)).await.map_err(|_| closed())?;
        answer.await.map_err(|_| closed())?
    }
}

impl Drop for Embedded {
    /// Waits for the thread, so that the file is closed cleanly and can be opened again at once.
    fn drop(&mut self) {
        self.requests = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn closed() -> StoreError {
    StoreError::Unavailable("it has been closed".into())
}

fn serve(mut file: File, mut inbox: mpsc::Receiver<Request>, history: &watch::Sender<History>) {
    let mut requests = Vec::new();
    while inbox.blocking_recv_many(&mut requests, GROUP) > 0 {
        let mut txns = Vec::new();
        let mut replies = Vec::new();
        // A caller that has gone away needs no answer, so failed sends are ignored.
        for request in requests.drain(..) {
            match request {
                Request::Get(key, reply) => drop(reply.send(file.get(&key))),
                Request::Scan(pieces, reply) => drop(reply.send(file.scan(|piece| drop(pieces.send(piece))))),
                Request::Commit(txn, reply) => {
                    txns.push(txn);
                    replies.push(reply);
                }
            }
        }
        let outcomes = match file.commit(&txns) {
            Ok((outcomes, batches)) => {
                // Before the replies: `revision` must cover every acknowledged commit.
                history.send_modify(|history| history.extend(batches));
                outcomes.into_iter().map(Ok).collect()
            }
            Err(error) => {
                // The commit may have reached the disk all the same. If so, watchers must read afresh.
                if let Ok(revision) = file.revision() {
                    history.send_modify(|history| history.skip_to(revision));
                }
                vec![Err(error); replies.len()]
            }
        };
        for (reply, outcome) in replies.into_iter().zip(outcomes) {
            drop(reply.send(outcome));
        }
    }
}

#[async_trait]
impl Store for Embedded {
    async fn revision(&self) -> Result<Revision> {
        Ok(self.history.borrow().newest())
    }

    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        self.ask(|reply| Request::Get(key.into(), reply)).await
    }

    async fn scan(&self, take: &mut (dyn FnMut(Vec<Entry>) + Send)) -> Result<Revision> {
        let (sender, mut pieces) = mpsc::unbounded_channel();
        let taking = async {
            while let Some(piece) = pieces.recv().await {
                take(piece);
            }
        };
        futures::join!(self.ask(|reply| Request::Scan(sender, reply)), taking).0
    }

    async fn commit(&self, txn: Txn) -> Result<Commit> {
        self.ask(|reply| Request::Commit(txn, reply)).await
    }

    async fn watch(&self, after: Revision) -> Result<Watch> {
        Ok(history::watch(self.history.subscribe(), after))
    }

    async fn compact(&self, revision: Revision) -> Result<()> {
        self.history.send_modify(|history| history.compact(revision));
        Ok(())
    }
}
