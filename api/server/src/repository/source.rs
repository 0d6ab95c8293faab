//! Shows rustic a stream as a tree with one file, and keeps track of whether all of that was stored.

use std::io::{self, Read};
use std::pin::pin;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use rustic_core::repofile::{Metadata, Node, NodeType};
use rustic_core::{ReadSource, ReadSourceEntry, RusticResult};
use tokio::sync::mpsc;

pub const ARCHIVE: &str = "volume.tar";
const CHUNKS_IN_FLIGHT: usize = 4;

/// Nothing, until the stream has ended or something has failed. The first failure stays.
#[derive(Clone, Default)]
pub struct Verdict(Arc<Mutex<Option<Result<(), String>>>>);

impl Verdict {
    pub fn fail(&self, why: &str) {
        let mut verdict = self.0.lock();
        if !matches!(*verdict, Some(Err(_))) {
            *verdict = Some(Err(why.into()));
        }
    }

    pub fn is_whole(&self) -> bool {
        *self.0.lock() == Some(Ok(()))
    }

    pub fn failure(&self) -> Option<String> {
        self.0.lock().clone()?.err()
    }
}

pub struct Source {
    reader: Mutex<Option<Reader>>,
    verdict: Verdict,
}

impl Source {
    /// Also gives the work of feeding it. If that is dropped before its end, the backup fails.
    pub fn fed_by(archive: impl Stream<Item = io::Result<Bytes>>) -> (Self, impl Future<Output = ()>) {
        let (sender, chunks) = mpsc::channel(CHUNKS_IN_FLIGHT);
        let verdict = Verdict::default();
        let reader = Reader { chunks, current: Some(Bytes::new()), verdict: verdict.clone() };
        let feeding = async move {
            let mut archive = pin!(archive);
            loop {
                let chunk = archive.next().await.transpose();
                let is_last = !matches!(chunk, Ok(Some(_)));
                if sender.send(chunk).await.is_err() || is_last {
                    return;
                }
            }
        };
        (Self { reader: Mutex::new(Some(reader)), verdict }, feeding)
    }

    pub fn verdict(&self) -> Verdict {
        self.verdict.clone()
    }
}

impl ReadSource for Source {
    type Open = Reader;
    type Iter = std::iter::Once<RusticResult<ReadSourceEntry<Reader>>>;

    fn size(&self) -> RusticResult<Option<u64>> {
        Ok(None)
    }

    fn entries(&self) -> Self::Iter {
        let metadata = Metadata { mode: Some(0o600), ..Default::default() };
        let node = Node::new_node(ARCHIVE.as_ref(), NodeType::File, metadata);
        std::iter::once(Ok(ReadSourceEntry { path: ARCHIVE.into(), node, open: self.reader.lock().take() }))
    }
}

pub struct Reader {
    chunks: mpsc::Receiver<io::Result<Option<Bytes>>>,
    /// `None` after the end.
    current: Option<Bytes>,
    verdict: Verdict,
}

impl Read for Reader {
    /// It fills `buffer`, since rustic never again asks for more than it once got.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len()
            && let Some(current) = &mut self.current
        {
            if current.is_empty() {
                let next = self.chunks.blocking_recv().unwrap_or(Err(io::Error::other("the copy broke off")));
                self.current = next.inspect_err(|error| self.verdict.fail(&error.to_string()))?;
            } else {
                filled += current.reader().read(&mut buffer[filled..])?;
            }
        }
        if self.current.is_none() {
            self.verdict.0.lock().get_or_insert(Ok(()));
        }
        Ok(filled)
    }
}
