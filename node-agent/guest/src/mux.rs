//! Carries many connections over one serial line. The host opens them, and the guest accepts them.
//!
//! A restored guest goes on at whatever byte it was saved, and has a new host at the other end. Multiplexing
//! libraries need a line that starts clean, so this one starts each session itself: the host sends enough
//! zeros to end any frame that was cut short, then a nonce, and drops all that it reads until the nonce is back.
//!
//! A frame is its kind (1 byte), a stream (4), a length (4), that many bytes, and [`SEAL`]. Saved guests speak
//! this for ever, so it cannot change. The host believes nothing that it reads.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream};
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::task::JoinSet;

/// A frame that was completed with zeros lacks it, and is dropped.
const SEAL: u8 = 0xa5;
const HEADER_BYTES: usize = 9;
const CHUNK_BYTES: usize = 16 << 10;
/// How much of one stream may be on its way. A reader that stalls holds up no other stream.
const WINDOW_BYTES: usize = 256 << 10;
const QUEUED_FRAMES: usize = 16;

const HELLO: u8 = 1;
const OPEN: u8 = 2;
const DATA: u8 = 3;
/// The sender has passed on this many more bytes.
const CREDIT: u8 = 4;
/// The sender has no more to send.
const END: u8 = 5;
/// The sender takes no more.
const STOP: u8 = 6;

/// Either end of any connection.
pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Nonce = [u8; 16];

struct Frame {
    kind: u8,
    stream: u32,
    payload: Vec<u8>,
}

fn encode(kind: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&[kind][..], &stream.to_le_bytes(), &(payload.len() as u32).to_le_bytes(), payload, &[SEAL]].concat()
}

async fn read_frame(line: &mut BufReader<impl AsyncRead + Unpin>) -> io::Result<Frame> {
    loop {
        let kind = skip_zeros(line).await?;
        let stream = line.read_u32_le().await?;
        let length = line.read_u32_le().await? as usize;
        if length > CHUNK_BYTES {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a frame is too long"));
        }
        let mut payload = vec![0; length + 1];
        line.read_exact(&mut payload).await?;
        if payload.pop() == Some(SEAL) {
            return Ok(Frame { kind, stream, payload });
        }
    }
}

/// The next byte that is not zero.
async fn skip_zeros(line: &mut BufReader<impl AsyncRead + Unpin>) -> io::Result<u8> {
    use tokio::io::AsyncBufReadExt;
    loop {
        let zeros = line.fill_buf().await?.iter().take_while(|byte| **byte == 0).count();
        line.consume(zeros);
        if zeros == 0 {
            return line.read_u8().await;
        }
    }
}

/// What the reader of the line shares with the task of one stream.
struct Flow {
    credit: Semaphore,
    stopped: Notify,
    undelivered: AtomicUsize,
}

struct Stream {
    flow: Arc<Flow>,
    /// `None` after the end.
    inbox: Option<mpsc::UnboundedSender<Vec<u8>>>,
}

/// Dropping it breaks off all of its streams.
struct Session {
    out: mpsc::Sender<Vec<u8>>,
    streams: HashMap<u32, Stream>,
    tasks: JoinSet<u32>,
}

impl Session {
    fn new(out: mpsc::Sender<Vec<u8>>) -> Self {
        Self { out, streams: HashMap::new(), tasks: JoinSet::new() }
    }

    fn add(
        &mut self,
        id: u32,
        local: impl AsyncRead + AsyncWrite + Send + 'static,
        opening: Option<Vec<u8>>,
    ) {
        while let Some(Ok(ended)) = self.tasks.try_join_next() {
            self.streams.remove(&ended);
        }
        let flow = Arc::new(Flow {
            credit: Semaphore::new(WINDOW_BYTES),
            stopped: Notify::new(),
            undelivered: 0.into(),
        });
        let (inbox, arrivals) = mpsc::unbounded_channel();
        let out = self.out.clone();
        self.streams.insert(id, Stream { flow: flow.clone(), inbox: Some(inbox) });
        self.tasks.spawn(async move {
            if let Some(frame) = opening {
                let _ = out.send(frame).await;
            }
            let (reader, writer) = tokio::io::split(local);
            let _ = tokio::join!(send(id, reader, &flow, &out), deliver(id, arrivals, writer, &flow, &out));
            id
        });
    }

    fn receive(&mut self, Frame { kind, stream, payload }: Frame) {
        let Some(Stream { flow, inbox }) = self.streams.get_mut(&stream) else { return };
        match (kind, payload.first_chunk()) {
            (DATA, _) if payload.is_empty() => {}
            (DATA, _)
                if flow.undelivered.fetch_add(payload.len(), Relaxed) + payload.len() <= WINDOW_BYTES =>
            {
                let _ = inbox.as_ref().map(|inbox| inbox.send(payload));
            }
            (DATA | END, _) => *inbox = None,
            (CREDIT, Some(count)) => {
                let room = WINDOW_BYTES.saturating_sub(flow.credit.available_permits());
                flow.credit.add_permits(room.min(u32::from_le_bytes(*count) as usize));
            }
            (STOP, _) => flow.stopped.notify_one(),
            _ => {}
        }
    }
}

type Sent = Result<(), mpsc::error::SendError<Vec<u8>>>;

async fn send(id: u32, mut local: impl AsyncRead + Unpin, flow: &Flow, out: &mpsc::Sender<Vec<u8>>) -> Sent {
    let mut chunk = vec![0; CHUNK_BYTES];
    let sending = async {
        while let Ok(count @ 1..) = local.read(&mut chunk).await
            && let Ok(permits) = flow.credit.acquire_many(count as u32).await
            && out.send(encode(DATA, id, &chunk[..count])).await.is_ok()
        {
            permits.forget();
        }
    };
    tokio::select! {
        () = sending => {}
        () = flow.stopped.notified() => {}
    }
    out.send(encode(END, id, &[])).await
}

async fn deliver(
    id: u32,
    mut arrivals: mpsc::UnboundedReceiver<Vec<u8>>,
    mut local: impl AsyncWrite + Unpin,
    flow: &Flow,
    out: &mpsc::Sender<Vec<u8>>,
) -> Sent {
    let mut owed = 0;
    while let Some(chunk) = arrivals.recv().await {
        if local.write_all(&chunk).await.is_err() {
            return out.send(encode(STOP, id, &[])).await;
        }
        flow.undelivered.fetch_sub(chunk.len(), Relaxed);
        owed += chunk.len();
        if owed >= WINDOW_BYTES / 4 {
            out.send(encode(CREDIT, id, &(std::mem::take(&mut owed) as u32).to_le_bytes())).await?;
        }
    }
    let _ = local.shutdown().await;
    Ok(())
}

async fn write_all(mut frames: mpsc::Receiver<Vec<u8>>, mut line: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut batch = Vec::new();
    while frames.recv_many(&mut batch, QUEUED_FRAMES).await > 0 {
        line.write_all(&std::mem::take(&mut batch).concat()).await?;
    }
    Ok(())
}

/// The host's end. Passes each of `connections` on to the guest, until the line breaks.
pub async fn open(
    line: impl AsyncRead + AsyncWrite,
    nonce: Nonce,
    mut connections: mpsc::Receiver<DuplexStream>,
) -> io::Result<()> {
    let (reader, mut writer) = tokio::io::split(line);
    let (out, frames) = mpsc::channel(QUEUED_FRAMES);
    let session = parking_lot::Mutex::new(Session::new(out));
    let hello = encode(HELLO, 0, &nonce);
    let writing = async {
        writer.write_all(&[&[0; HEADER_BYTES + CHUNK_BYTES + 1][..], &hello].concat()).await?;
        write_all(frames, writer).await
    };
    let reading = async {
        let mut reader = BufReader::with_capacity(4 * CHUNK_BYTES, reader);
        let mut last = vec![0; hello.len()];
        while last != hello {
            last.remove(0);
            last.push(reader.read_u8().await?);
        }
        loop {
            let frame = read_frame(&mut reader).await?;
            session.lock().receive(frame);
        }
    };
    let opening = async {
        let mut id = 0u32;
        while let Some(connection) = connections.recv().await {
            id = id.wrapping_add(1);
            session.lock().add(id, connection, Some(encode(OPEN, id, &[])));
        }
        Ok(())
    };
    tokio::select! {
        ended = writing => ended,
        ended = reading => ended,
        ended = opening => ended,
    }
}

/// The guest's end. Gives each connection that the host opens to `accept`, until the line breaks.
/// It must run on a runtime with one thread, so that no frame of an old session follows the nonce.
pub async fn accept(line: impl AsyncRead + AsyncWrite, accept: impl Fn(DuplexStream)) -> io::Result<()> {
    let (reader, writer) = tokio::io::split(line);
    let (out, frames) = mpsc::channel(QUEUED_FRAMES);
    let reading = async {
        let mut reader = BufReader::with_capacity(4 * CHUNK_BYTES, reader);
        let mut session = Session::new(out.clone());
        loop {
            let frame = read_frame(&mut reader).await?;
            match frame.kind {
                HELLO => {
                    session.tasks.shutdown().await;
                    session.streams.clear();
                    let _ = out.send(encode(HELLO, 0, &frame.payload)).await;
                }
                OPEN => {
                    let (ours, theirs) = pair();
                    session.add(frame.stream, ours, None);
                    accept(theirs);
                }
                _ => session.receive(frame),
            }
        }
    };
    tokio::select! {
        ended = write_all(frames, writer) => ended,
        ended = reading => ended,
    }
}

/// The two ends of a connection.
pub fn pair() -> (DuplexStream, DuplexStream) {
    tokio::io::duplex(4 * CHUNK_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A guest that echoes, and the line to it.
    fn guest() -> DuplexStream {
        let (ours, theirs) = tokio::io::duplex(1000);
        tokio::spawn(accept(theirs, |connection| {
            let (mut from, mut to) = tokio::io::split(connection);
            tokio::spawn(async move { tokio::io::copy(&mut from, &mut to).await.and(to.shutdown().await) });
        }));
        ours
    }

    async fn connect(host: &mpsc::Sender<DuplexStream>) -> DuplexStream {
        let (ours, theirs) = pair();
        host.send(theirs).await.unwrap();
        ours
    }

    async fn echo(host: &mpsc::Sender<DuplexStream>, bytes: &[u8]) -> Vec<u8> {
        let (mut from, mut to) = tokio::io::split(connect(host).await);
        let mut back = Vec::new();
        let sending = async { to.write_all(bytes).await.and(to.shutdown().await) };
        tokio::try_join!(sending, from.read_to_end(&mut back)).unwrap();
        back
    }

    #[tokio::test]
    async fn a_stalled_stream_holds_up_no_other() {
        let (host, connections) = mpsc::channel(1);
        tokio::spawn(open(guest(), [7; 16], connections));
        let mut stalled = connect(&host).await;
        let writer = tokio::spawn(async move { stalled.write_all(&vec![1; 10 * WINDOW_BYTES]).await });
        let bytes: Vec<u8> = (0..20 * WINDOW_BYTES).map(|index| (index % 251) as u8).collect();
        assert!(echo(&host, &bytes).await == bytes);
        assert!(!writer.is_finished());
    }

    #[tokio::test]
    async fn a_new_host_starts_clean_wherever_the_last_was_cut_off() {
        let mut line = guest();
        let mut random = fastrand::Rng::with_seed(4);
        for round in 0..60u8 {
            let data = encode(DATA, 1, &vec![SEAL; random.usize(1..=CHUNK_BYTES)]);
            let cut =
                if round < 12 { usize::from(round).min(data.len()) } else { random.usize(..=data.len()) };
            line.write_all(&[&encode(OPEN, 1, &[]), &encode(DATA, 1, b"old"), &data[..cut]].concat())
                .await
                .unwrap();
            let (host, connections) = mpsc::channel(1);
            tokio::select! {
                ended = open(&mut line, [round + 1; 16], connections) => panic!("{ended:?}"),
                back = echo(&host, b"new") => assert_eq!(back, b"new"),
            }
        }
    }
}
