//! Reads what may be compressed. It goes by the first bytes, because names and media types are often wrong.

use std::io::{self, BufRead, Read};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
    Xz,
}

impl Compression {
    pub fn of(head: &[u8]) -> Self {
        match head {
            [0x1f, 0x8b, ..] => Self::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Self::Zstd,
            [0xfd, b'7', b'z', b'X', b'Z', ..] => Self::Xz,
            _ => Self::None,
        }
    }
}

/// What may follow the first compressed stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rest {
    /// More of them, which are read too.
    MoreStreams,
    /// Anything, which is ignored.
    Ignored,
}

/// What is not compressed comes back as it is.
pub fn decompress<'a>(mut from: impl BufRead + 'a, rest: Rest) -> io::Result<Box<dyn Read + 'a>> {
    Ok(match (Compression::of(from.fill_buf()?), rest) {
        (Compression::None, _) => Box::new(from),
        (Compression::Gzip, Rest::MoreStreams) => Box::new(flate2::bufread::MultiGzDecoder::new(from)),
        (Compression::Gzip, Rest::Ignored) => Box::new(flate2::bufread::GzDecoder::new(from)),
        (Compression::Zstd, Rest::MoreStreams) => Box::new(zstd::Decoder::with_buffer(from)?),
        (Compression::Zstd, Rest::Ignored) => Box::new(zstd::Decoder::with_buffer(from)?.single_frame()),
        (Compression::Xz, _) => Box::new(lzma_rust2::XzReader::new(from, rest == Rest::MoreStreams)),
    })
}
