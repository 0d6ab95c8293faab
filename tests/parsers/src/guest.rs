//! What a guest sends to its host: frames on the serial line, the state of its command, and its log.

use hearth_guest::mux;
use hearth_guest::protocol::MainStatus;
use hearth_sandbox::log::{Entry, Query, Reader, Record, Resume};
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};

const NONCE: mux::Nonce = [7; 16];

pub fn check(bytes: &[u8]) {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(line(bytes));
    if let Ok(status) = serde_json::from_slice::<MainStatus>(bytes) {
        assert_eq!(serde_json::from_value::<MainStatus>(serde_json::json!(status)).unwrap(), status);
    }
    log(bytes);
}

fn frame(kind: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = payload.len() as u32;
    [&[kind][..], &stream.to_le_bytes(), &length.to_le_bytes(), payload, &[0xa5]].concat()
}

/// Gives nothing, but lets others run first.
struct Pause(bool);

impl AsyncRead for Pause {
    fn poll_read(
        mut self: std::pin::Pin<&mut Self>,
        context: &mut std::task::Context<'_>,
        _: &mut ReadBuf<'_>,
    ) -> std::task::Poll<std::io::Result<()>> {
        if std::mem::replace(&mut self.0, true) {
            return std::task::Poll::Ready(Ok(()));
        }
        context.waker().wake_by_ref();
        std::task::Poll::Pending
    }
}

/// Both ends stop when the line does, and a connection gets no more than was sent.
async fn line(bytes: &[u8]) {
    let hello = frame(1, 0, &NONCE);
    let said = || {
        let reader = hello[..].chain(Pause(false)).chain(bytes).chain(Pause(false));
        tokio::io::join(reader, tokio::io::sink())
    };
    let (mut ours, theirs) = mux::pair();
    let (opener, connections) = tokio::sync::mpsc::channel(1);
    opener.try_send(theirs).unwrap();
    assert!(mux::open(said(), NONCE, connections).await.is_err());
    let mut received = Vec::new();
    ours.read_to_end(&mut received).await.unwrap();
    assert!(received.len() <= bytes.len());
    assert!(mux::accept(said(), drop).await.is_err());
}

/// Records are read to the last whole one. A client can follow whatever text is made of them.
fn log(bytes: &[u8]) {
    let mut rest = bytes;
    let records = Vec::from_iter(std::iter::from_fn(|| Record::take(&mut rest)));
    let written = Vec::from_iter(records.iter().flat_map(Record::to_bytes));
    assert!(bytes.starts_with(&written));

    let plain = Query { timestamps: true, ..Default::default() };
    for query in [plain, Query { tail_lines: Some(2), ..plain }, Query { previous: true, ..plain }] {
        let mut client = Resume::new(query);
        let entries = || records.iter().cloned().map(Entry::Record).map(Ok);
        let Ok(mut reader) = Reader::open(entries, client.next_query()) else { continue };
        while let text = reader.read().unwrap()
            && !text.is_empty()
        {
            client.read(&text).unwrap();
        }
        client.read(&reader.flush()).unwrap();
    }
    let _ = Resume::new(plain).read(bytes);
}

pub fn samples() -> Vec<Vec<u8>> {
    let frames = [
        frame(2, 1, b""),
        frame(3, 1, b"data"),
        frame(4, 1, &[0, 1, 0, 0]),
        frame(5, 1, b""),
        frame(6, 1, b""),
    ];
    let lines = ["", "one\ntw", "o\n", "", "three"];
    let records = (1..).zip(lines).map(|(micros, text)| Record { micros, text: text.into() }.to_bytes());
    let status = r#"{"version":2,"state":{"phase":"unready","detail":"no"},"restarts":1,
        "last_exit":{"code":137,"signal":"SIGKILL","cause":{"kind":"out_of_memory"}}}"#;
    vec![frames.concat(), records.flatten().collect(), status.into()]
}
