//! Streams a Volume's archive, as it is at one moment.
//!
//! If the host's disk has the room, the archive goes there first, so that the writers do not wait for the network.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::sync::Arc;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::{Stream, stream};
use hearth_disk::Space;
use hearth_sandbox::pipe::{self, CHUNK_BYTES};
use hearth_types::machine::Isolation;
use tokio::sync::mpsc;

use super::archive::pack;
use super::pause::{self, Disturbed};
use crate::disk::room;
use crate::uid::Uid;
use crate::{Node, threads};

const CHUNKS_IN_FLIGHT: usize = 4;
const ATTEMPTS: usize = 3;

/// `None` is the end of a whole archive.
type Sender = mpsc::Sender<Option<io::Result<Bytes>>>;

/// An archive that is not whole, or not of one moment, ends with an error.
pub fn archive(node: Arc<Node>, volume: Uid, isolation: Isolation) -> impl Stream<Item = io::Result<Bytes>> {
    let (sender, mut chunks) = mpsc::channel(CHUNKS_IN_FLIGHT);
    // It is never aborted, since it has machines to let go on. It fails soon after the stream is dropped.
    tokio::spawn(async move {
        let copy = Copy { node, volume, isolation, sender };
        let end = copy.send().await.err().map(|error| Err(io::Error::other(format!("{error:#}"))));
        let _ = copy.sender.send(end).await;
    });
    stream::poll_fn(move |context| {
        chunks
            .poll_recv(context)
            .map(|chunk| chunk.unwrap_or(Some(Err(io::Error::other("the copy broke off")))))
    })
}

struct Copy {
    node: Arc<Node>,
    volume: Uid,
    isolation: Isolation,
    sender: Sender,
}

impl Copy {
    async fn send(&self) -> Result<()> {
        let volumes = &self.node.volumes;
        let path = volumes.path(&self.volume, self.isolation);
        ensure!(path.exists(), "its data is not in {} on its host", path.display());
        let used = volumes.measure(&self.volume).await?;
        if !volumes.is_held(&self.volume) || room::require(volumes.root(), used + used / 4).is_err() {
            return self.pack(Outlet(self.sender.clone())).await;
        }
        let mut spool = self.spool().await?;
        let mut outlet = Outlet(self.sender.clone());
        threads::blocking(move || {
            spool.rewind()?;
            Ok(pipe::copy(&mut spool, &mut outlet).map(drop)?)
        })
        .await
    }

    async fn spool(&self) -> Result<File> {
        let mut attempts = 1;
        loop {
            let file = tempfile::tempfile_in(self.node.volumes.root())?;
            match self.pack(Spool { file: file.try_clone()?, wanted_by: self.sender.clone() }).await {
                Err(error) if error.is::<Disturbed>() && attempts < ATTEMPTS => attempts += 1,
                packed => return packed.map(|()| file),
            }
        }
    }

    async fn pack(&self, out: impl Write + Send + 'static) -> Result<()> {
        let storage = self.node.volumes.storage(&self.volume);
        let disk = self.node.volumes.path(&self.volume, Isolation::MicroVM);
        let isolation = self.isolation;
        let packing = threads::on_own_thread(move || {
            let mut out = BufWriter::with_capacity(CHUNK_BYTES, out);
            match isolation {
                Isolation::MicroVM => pack::disk(&disk, &mut out)?,
                Isolation::Container => {
                    let opened = storage.open()?;
                    crate::files::open_folder(&opened.files())?;
                    threads::confine_thread(&opened.files())?;
                    pack::files("/".as_ref(), &mut out)?;
                }
            }
            Ok(out.flush()?)
        });
        pause::during(&self.node, &self.volume, packing).await
    }
}

fn unwanted() -> io::Error {
    io::Error::other("the copy is no longer wanted")
}

struct Outlet(Sender);

impl Write for Outlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Some(Ok(Bytes::copy_from_slice(bytes)))).map_err(|_| unwanted())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A file with no name, which takes none of the room that the host keeps back.
struct Spool {
    file: File,
    wanted_by: Sender,
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.wanted_by.is_closed() {
            return Err(unwanted());
        }
        if Space::of_file(&self.file)?.spare_bytes() == 0 {
            return Err(io::Error::new(
                io::ErrorKind::StorageFull,
                "its host's disk has no room for the copy",
            ));
        }
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
