//! One connection to a Machine or a Pod, in HTTP/1.1 or in HTTP/2.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use http::header::{self, HeaderValue};
use http::uri::{self, Scheme};
use http::{Request, Response, Uri, Version};
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::body::{BUFFER_BYTES, Body, MOST_HEADERS};

pub enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

impl Sender {
    /// The connection ends when this and its last answer have been dropped, or hands over to an upgrade.
    pub async fn open(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        is_http2: bool,
    ) -> hyper::Result<Self> {
        if !is_http2 {
            return Self::open_http1(stream, &mut http1::Builder::new()).await;
        }
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.adaptive_window(true).max_header_list_size(BUFFER_BYTES as u32);
        let (sender, driver) = builder.handshake(TokioIo::new(stream)).await?;
        tokio::spawn(driver);
        Ok(Self::Http2(sender))
    }

    pub async fn open_http1(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        builder: &mut http1::Builder,
    ) -> hyper::Result<Self> {
        builder.max_buf_size(BUFFER_BYTES).max_headers(MOST_HEADERS);
        let (sender, driver) = builder.handshake(TokioIo::new(HearingOut(stream))).await?;
        tokio::spawn(driver.with_upgrades());
        Ok(Self::Http1(sender))
    }

    /// `request` has been prepared for HTTP/1.1.
    pub async fn send(
        &mut self,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, TrySendError<Request<Body>>> {
        match self {
            Self::Http1(sender) => {
                // Otherwise a GET of unknown length would be taken to have no body.
                if request.body().size_hint().exact().is_none() {
                    request
                        .headers_mut()
                        .entry(header::TRANSFER_ENCODING)
                        .or_insert(HeaderValue::from_static("chunked"));
                }
                sender.try_send_request(request).await
            }
            Self::Http2(sender) => sender.try_send_request(as_http2(request)).await,
        }
    }
}

fn as_http2(request: Request<Body>) -> Request<Body> {
    let (mut head, body) = request.into_parts();
    let mut parts = uri::Parts::from(head.uri.clone());
    parts.scheme = Some(Scheme::HTTP);
    parts.authority = head.headers.remove(header::HOST).and_then(|host| host.as_bytes().try_into().ok());
    head.uri = Uri::from_parts(parts).unwrap_or(head.uri);
    head.version = Version::HTTP_2;
    head.headers.remove(header::TRANSFER_ENCODING);
    // A gRPC server takes this as the sign that its status will get through.
    head.headers.insert(header::TE, HeaderValue::from_static("trailers"));
    Request::from_parts(head, body)
}

/// A server may answer before it has read a request's body, and close. What is written after that is dropped in silence,
/// so that its answer is still read. If there is none, the read fails.
struct HearingOut<S>(S);

fn or_dropped(written: Poll<io::Result<usize>>, offered: impl FnOnce() -> usize) -> Poll<io::Result<usize>> {
    match written {
        Poll::Ready(Err(error))
            if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) =>
        {
            Poll::Ready(Ok(offered()))
        }
        other => other,
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for HearingOut<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for HearingOut<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        or_dropped(Pin::new(&mut self.0).poll_write(context, bytes), || bytes.len())
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.0).poll_write_vectored(context, parts);
        or_dropped(written, || parts.iter().map(|part| part.len()).sum())
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
