//! Joins blocking file work to an asynchronous stream, with only a few chunks in memory at a time.

use std::future::poll_fn;
use std::io::{self, BufWriter, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures::{Stream, StreamExt, stream};
use http_body::{Body, Frame, SizeHint};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

/// The size of each read and write of a file.
pub const CHUNK_BYTES: usize = 256 << 10;
const CHUNKS_IN_FLIGHT: usize = 4;

/// Runs `write` on a thread, and streams what it writes. Its error is the stream's last item, and
/// dropping the stream makes its next write fail.
pub fn produce(
    write: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
) -> impl Stream<Item = io::Result<Bytes>> + Send {
    let (sender, mut chunks) = mpsc::channel(CHUNKS_IN_FLIGHT);
    spawn_blocking(move || {
        let mut writer = BufWriter::with_capacity(CHUNK_BYTES, Writer(&sender));
        if let Err(error) = write(&mut writer).and_then(|()| writer.flush()) {
            drop(writer.into_parts());
            let _ = sender.blocking_send(Err(error));
        }
    });
    stream::poll_fn(move |context| chunks.poll_recv(context))
}

/// Runs `read` on a thread, and feeds it `chunks`. If this future is dropped, `read` gets an error and
/// never a clean end, so half an upload cannot pass for a whole one.
pub async fn consume<T: Send + 'static>(
    chunks: impl Stream<Item = io::Result<Bytes>>,
    read: impl FnOnce(&mut dyn Read) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (sender, receiver) = mpsc::channel(CHUNKS_IN_FLIGHT);
    let mut reading =
        spawn_blocking(move || read(&mut Reader { chunks: receiver, current: Some(Bytes::new()) }));
    let feeding = async move {
        let mut chunks = std::pin::pin!(chunks);
        while let Some(chunk) = chunks.next().await {
            let is_last = chunk.is_err();
            if sender.send(Some(chunk)).await.is_err() || is_last {
                return;
            }
        }
        let _ = sender.send(None).await;
    };
    tokio::select! {
        result = &mut reading => result?,
        () = feeding => reading.await?,
    }
}

/// Like [`io::copy`], in chunks large enough to be worth a trip between threads.
pub fn copy(from: &mut dyn Read, to: &mut dyn Write) -> io::Result<u64> {
    let mut buffer = vec![0; CHUNK_BYTES];
    let mut total = 0;
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(total),
            count => {
                to.write_all(&buffer[..count])?;
                total += count as u64;
            }
        }
    }
}

struct Writer<'a>(&'a mpsc::Sender<io::Result<Bytes>>);

impl Write for Writer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0
            .blocking_send(Ok(Bytes::copy_from_slice(bytes)))
            .map_err(|_| io::ErrorKind::ConnectionAborted)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Reader {
    /// `None` in the channel is the clean end.
    chunks: mpsc::Receiver<Option<io::Result<Bytes>>>,
    current: Option<Bytes>,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.as_ref().is_some_and(Bytes::is_empty) {
            self.current =
                self.chunks.blocking_recv().ok_or(io::ErrorKind::ConnectionAborted)?.transpose()?;
        }
        self.current.as_mut().map_or(Ok(0), |current| current.reader().read(buffer))
    }
}

/// A request's body that is read on for a moment after it is dropped. Many clients miss a refusal that
/// comes while they are still sending, if the connection closes under them.
pub struct Lingering<B: Body + Send + Unpin + 'static>(Option<B>);

impl<B: Body + Send + Unpin + 'static> Lingering<B> {
    const MOMENT: Duration = Duration::from_secs(1);

    pub fn new(body: B) -> Self {
        Self(Some(body))
    }
}

impl<B: Body + Send + Unpin + 'static> Body for Lingering<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let frame = self.0.as_mut().and_then(|body| match Pin::new(body).poll_frame(context) {
            Poll::Ready(None) => None,
            other => Some(other),
        });
        self.0.take_if(|_| frame.is_none());
        frame.unwrap_or(Poll::Ready(None))
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), B::size_hint)
    }
}

impl<B: Body + Send + Unpin + 'static> Drop for Lingering<B> {
    fn drop(&mut self) {
        if let (Some(mut body), Ok(runtime)) =
            (self.0.take().filter(|body| !body.is_end_stream()), Handle::try_current())
        {
            let mut is_flowing = move |context: &mut Context<'_>| {
                Pin::new(&mut body).poll_frame(context).map(|frame| matches!(frame, Some(Ok(_))))
            };
            runtime.spawn(async move {
                timeout(Self::MOMENT, async { while poll_fn(&mut is_flowing).await {} }).await
            });
        }
    }
}
