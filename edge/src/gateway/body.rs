//! The body of any request or response that the gateway sends.

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Frame, Incoming, SizeHint};
use tokio::sync::oneshot;
use tokio::time::{Sleep, sleep};

use super::headers;
use super::streams::Unread;

/// Of what waits to be written to one client or read from one Machine, and of the head of a request or an answer.
pub const BUFFER_BYTES: usize = 128 << 10;

/// How long a client may pause in its body, where no App sets that.
pub const UPLOAD_PATIENCE: Duration = Duration::from_secs(300);

type Error = Box<dyn std::error::Error + Send + Sync>;

#[derive(Default)]
pub struct Body {
    stream: Option<Incoming>,
    /// What the gateway has made itself.
    own: axum::body::Body,
    upload: Option<Upload>,
    /// For an answer that shares its connection with others.
    pub unread: Option<Unread>,
    _held: Option<Box<dyn Any + Send + Sync>>,
}

/// What a client's body has beside its stream.
struct Upload {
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
        let upload = Upload { patience, silence: None, given_up: Some(given_up) };
        (Self { stream: Some(stream), upload: Some(upload), ..Default::default() }, word)
    }

    pub fn into_stream(self) -> Option<Incoming> {
        self.stream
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
    fn poll_silence(&mut self, context: &mut Context<'_>) -> Poll<Error> {
        ready!(self.silence.get_or_insert_with(|| Box::pin(sleep(self.patience))).as_mut().poll(context));
        if let Some(given_up) = self.given_up.take() {
            let _ = given_up.send(());
        }
        Poll::Ready("the client has stopped sending".into())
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
        let mut polled = match &mut this.stream {
            Some(stream) => Pin::new(stream).poll_frame(context).map_err(Error::from),
            None => Pin::new(&mut this.own).poll_frame(context).map_err(Error::from),
        };
        if let Some(unread) = &this.unread {
            unread.note(polled.is_ready());
        }
        let Some(upload) = &mut this.upload else { return polled };
        let Poll::Ready(frame) = &mut polled else {
            return upload.poll_silence(context).map(|error| Some(Err(error)));
        };
        upload.silence = None;
        if let Some(trailers) = frame.as_mut().and_then(|frame| frame.as_mut().ok()?.trailers_mut()) {
            headers::remove_forwarding(trailers);
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.stream.as_ref().map_or_else(|| self.own.is_end_stream(), Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.stream.as_ref().map_or_else(|| self.own.size_hint(), Incoming::size_hint)
    }
}
