//! The bodies of requests and answers.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use tower::BoxError;

/// The body of a request or a response.
pub type Body = UnsyncBoxBody<Bytes, io::Error>;

/// The bytes of a file or a blob. An error means that they broke off.
pub type ByteStream = BoxStream<'static, io::Result<Bytes>>;

/// Longer than the server's own, so that its answer comes first.
pub(crate) const ANSWER_DEADLINE: Duration = Duration::from_secs(35);

pub(crate) fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(io::Error::other).boxed_unsync()
}

pub(crate) fn streamed(chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Body {
    StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync()
}

pub(crate) fn chunks(body: Body) -> ByteStream {
    body.into_data_stream().boxed()
}

pub(crate) fn broken(error: BoxError) -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, error)
}
