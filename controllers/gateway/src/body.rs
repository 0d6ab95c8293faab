//! The body of any request or response that the gateway sends.

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Frame, Incoming, SizeHint};

#[derive(Default)]
pub struct Body {
    stream: Option<Incoming>,
    text: Option<Bytes>,
    _held: Option<Box<dyn Any + Send + Sync>>,
}

impl Body {
    /// Passes `stream` on, and keeps `held` for as long as that takes.
    pub fn holding(stream: Incoming, held: impl Any + Send + Sync) -> Self {
        Self { stream: Some(stream), text: None, _held: Some(Box::new(held)) }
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
        Self { text: Some(text.into()), ..Default::default() }
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        match &mut self.stream {
            Some(stream) => Pin::new(stream).poll_frame(context),
            None => Poll::Ready(self.text.take().map(|text| Ok(Frame::data(text)))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.stream.as_ref().map_or(self.text.is_none(), Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let of_text = || SizeHint::with_exact(self.text.as_ref().map_or(0, Bytes::len) as u64);
        self.stream.as_ref().map_or_else(of_text, Incoming::size_hint)
    }
}
