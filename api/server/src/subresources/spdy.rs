//! The frames of SPDY/3, as far as kubectl's port forwarding uses them.

use std::collections::HashMap;
use std::io;

use bytes::{Buf, BufMut, Bytes};
use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress};
use tokio::io::{AsyncRead, AsyncReadExt};

pub type StreamId = u32;

/// The dictionary that the protocol fixes for the compression of headers.
const DICTIONARY: &[u8] = include_bytes!("spdy.dictionary");
/// The bit of a control frame, and the version.
const CONTROL: u32 = 0x8003_0000;
const SYN_STREAM: u32 = CONTROL | 1;
const SYN_REPLY: u32 = CONTROL | 2;
const RST_STREAM: u32 = CONTROL | 3;
const PING: u32 = CONTROL | 6;
const GOAWAY: u32 = CONTROL | 7;
const FLAG_FIN: u32 = 1 << 24;
const REFUSED_STREAM: u32 = 3;
const MOST_FRAME_BYTES: usize = 256 << 10;
const MOST_HEADER_BYTES: usize = 4 << 10;

#[derive(Debug, PartialEq)]
pub enum Frame {
    Open { stream: StreamId, headers: HashMap<String, String> },
    Accept(StreamId),
    Data { stream: StreamId, bytes: Bytes, is_last: bool },
    Reset(StreamId),
    Ping(u32),
}

pub struct Decoder<R> {
    input: R,
    /// All the headers of a connection are one compressed stream.
    headers: Decompress,
}

impl<R: AsyncRead + Unpin> Decoder<R> {
    pub fn new(input: R) -> Self {
        Self { input, headers: Decompress::new(true) }
    }

    /// `None` once the client has taken its leave.
    pub async fn next(&mut self) -> io::Result<Option<Frame>> {
        loop {
            let first = self.input.read_u32().await?;
            let second = self.input.read_u32().await?;
            let length = (second & (FLAG_FIN - 1)) as usize;
            if length > MOST_FRAME_BYTES {
                return Err(io::Error::other("a frame is too long"));
            }
            let mut body = vec![0; length];
            self.input.read_exact(&mut body).await?;
            let mut body = Bytes::from(body);
            return Ok(Some(match first {
                SYN_STREAM => {
                    let stream = body.try_get_u32()?;
                    // Its associated stream, its priority and its slot.
                    body.try_get_uint(6)?;
                    Frame::Open { stream, headers: self.read_headers(&body)? }
                }
                RST_STREAM => Frame::Reset(body.try_get_u32()?),
                PING => Frame::Ping(body.try_get_u32()?),
                GOAWAY => return Ok(None),
                stream @ ..0x8000_0000 => {
                    Frame::Data { stream, bytes: body, is_last: second & FLAG_FIN != 0 }
                }
                _ => continue,
            }));
        }
    }

    fn read_headers(&mut self, packed: &[u8]) -> io::Result<HashMap<String, String>> {
        let mut plain = Vec::with_capacity(MOST_HEADER_BYTES);
        let before = self.headers.total_in();
        if let Err(error) = self.headers.decompress_vec(packed, &mut plain, FlushDecompress::Sync) {
            error.needs_dictionary().ok_or(error)?;
            self.headers.set_dictionary(DICTIONARY)?;
            let rest = &packed[(self.headers.total_in() - before) as usize..];
            self.headers.decompress_vec(rest, &mut plain, FlushDecompress::Sync)?;
        }
        let mut plain = plain.as_slice();
        let mut headers = HashMap::new();
        for _ in 0..plain.try_get_u32()? {
            let name = read_text(&mut plain)?;
            headers.insert(name, read_text(&mut plain)?);
        }
        Ok(headers)
    }
}

fn read_text(input: &mut &[u8]) -> io::Result<String> {
    let length = input.try_get_u32()? as usize;
    let text = input.split_off(..length).ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(String::from_utf8_lossy(text).into())
}

pub struct Encoder {
    headers: Compress,
}

impl Default for Encoder {
    fn default() -> Self {
        Self { headers: Compress::new(Compression::none(), true) }
    }
}

impl Encoder {
    pub fn encode(&mut self, frame: Frame) -> io::Result<Vec<u8>> {
        let mut body = Vec::with_capacity(64);
        let mut flags = 0;
        let first = match frame {
            Frame::Data { stream, bytes, is_last } => {
                body.put(bytes);
                flags = if is_last { FLAG_FIN } else { 0 };
                stream
            }
            Frame::Accept(stream) => {
                body.put_u32(stream);
                let no_headers = 0u32.to_be_bytes();
                self.headers.compress_vec(&no_headers, &mut body, FlushCompress::Sync)?;
                SYN_REPLY
            }
            Frame::Reset(stream) => {
                body.put_u32(stream);
                body.put_u32(REFUSED_STREAM);
                RST_STREAM
            }
            Frame::Ping(id) => {
                body.put_u32(id);
                PING
            }
            Frame::Open { .. } => return Err(io::Error::other("only the client opens streams")),
        };
        Ok([&first.to_be_bytes()[..], &(flags | body.len() as u32).to_be_bytes(), &body].concat())
    }
}
