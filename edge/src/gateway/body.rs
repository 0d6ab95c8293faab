//! The body of any request or response that the gateway sends.

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame, Incoming, SizeHint};
use tokio::sync::oneshot;
use tokio::time::{Sleep, sleep, timeout};

use super::access_log::Entry;
use super::headers;
use super::streams::Unread;

/// Of what waits to be written to one client or read from one Machine, and of the head of a request or an answer.
pub const BUFFER_BYTES: usize = 128 << 10;

/// Of a request or an answer.
pub const MOST_HEADERS: usize = 512;
/// How long the rest of an upload is read and dropped once it has been answered, in all and between two parts.
const LINGERING: Duration = Duration::from_secs(30);
const LINGERING_PAUSE: Duration = Duration::from_secs(5);

/// How long a client may pause in its body, where no App sets that.
pub const UPLOAD_PATIENCE: Duration = Duration::from_secs(300);

type Error = Box<dyn std::error::Error + Send + Sync>;

#[derive(Default)]
pub struct Body {
    stream: Option<Incoming>,
    /// What the gateway has made itself.
    own: axum::body::Body,
    upload: Option<Box<Upload>>,
    /// For an answer that shares its connection with others.
    pub unread: Option<Unread>,
    pub logged: Option<Box<Entry>>,
    _held: Option<Box<dyn Any + Send + Sync>>,
}

/// A client's body.
struct Upload {
    /// `None` once it has ended, or has been taken back.
    stream: Option<Incoming>,
    patience: Duration,
    /// While the client's next bytes are waited for.
    silence: Option<Pin<Box<Sleep>>>,
    /// Told if the client falls silent, and otherwise dropped with the body.
    given_up: Option<oneshot::Sender<()>>,
}

impl Body {
    /// Passes an answer on, and keeps `held` for as long as that takes.
    pub fn holding(stream: Incoming, held: impl Any + Send + Sync) -> Self {
        Self { stream: Some(stream), _held: Some(Box::new(held)), ..Default::default() }
    }

    /// Passes a client's body on, and fails if that pauses for `patience`. The receiver then gets word, and otherwise an error
    /// once the body is done with.
    pub fn of_client(stream: Incoming, patience: Duration) -> (Self, oneshot::Receiver<()>) {
        let (given_up, word) = oneshot::channel();
        let upload = Upload { stream: Some(stream), patience, silence: None, given_up: Some(given_up) };
        (Self { upload: Some(upload.into()), ..Default::default() }, word)
    }

    /// Takes back a client's body that has not been read.
    pub fn into_stream(self) -> Option<Incoming> {
        self.upload?.stream.take()
    }

    fn source(&self) -> Option<&Incoming> {
        self.upload.as_ref().map_or(self.stream.as_ref(), |upload| upload.stream.as_ref())
    }
}

impl From<Incoming> for Body {
    fn from(stream: Incoming) -> Self {
        Self { stream: Some(stream), ..Default::default() }
    }
}

impl From<String> for Body {
    fn from(text: String) -> Self {
        axum::body::Body::from(text).into()
    }
}

impl From<axum::body::Body> for Body {
    fn from(own: axum::body::Body) -> Self {
        Self { own, ..Default::default() }
    }
}

impl Upload {
    fn poll_frame(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Some(stream) = &mut self.stream else { return Poll::Ready(None) };
        let Poll::Ready(mut frame) = Pin::new(stream).poll_frame(context) else {
            return self.poll_silence(context).map(|error| Some(Err(error)));
        };
        self.silence = None;
        match &mut frame {
            Some(Ok(frame)) => frame.trailers_mut().into_iter().for_each(headers::remove_forwarding),
            Some(Err(_)) | None => self.stream = None,
        }
        Poll::Ready(frame.map(|frame| frame.map_err(Error::from)))
    }

    fn poll_silence(&mut self, context: &mut Context<'_>) -> Poll<Error> {
        ready!(self.silence.get_or_insert_with(|| Box::pin(sleep(self.patience))).as_mut().poll(context));
        if let Some(given_up) = self.given_up.take() {
            let _ = given_up.send(());
        }
        self.stream = None;
        Poll::Ready("the client has stopped sending".into())
    }
}

/// To close on a client that is still sending would reset its connection, and it might never read the answer.
impl Drop for Upload {
    fn drop(&mut self) {
        let Some(mut rest) = self.stream.take().filter(|rest| !rest.is_end_stream()) else { return };
        // It ends with its deadline.
        tokio::spawn(timeout(LINGERING, async move {
            while let Ok(Some(Ok(_))) = timeout(LINGERING_PAUSE, rest.frame()).await {}
        }));
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let this = self.get_mut();
        let polled = match (&mut this.upload, &mut this.stream) {
            (Some(upload), _) => upload.poll_frame(context),
            (None, Some(stream)) => Pin::new(stream).poll_frame(context).map_err(Error::from),
            (None, None) => Pin::new(&mut this.own).poll_frame(context).map_err(Error::from),
        };
        if let Some(unread) = &this.unread {
            unread.note(polled.is_ready());
        }
        if let (Some(entry), Poll::Ready(Some(Ok(frame)))) = (&mut this.logged, &polled) {
            entry.line.bytes += frame.data_ref().map_or(0, Bytes::len);
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.source().map_or_else(|| self.own.is_end_stream(), Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.source().map_or_else(|| self.own.size_hint(), Incoming::size_hint)
    }
}
