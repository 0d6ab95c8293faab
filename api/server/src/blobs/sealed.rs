//! Encrypts Snapshots and the layers of Images on their way to the blob store. Later releases must read this form.
//!
//! A blob starts with [`MARK`] and a random salt, from which and from its key in the store its own AES-256-GCM key is derived. Then come
//! chunks of [`CHUNK_BYTES`], each with its tag, and a shorter one at the end. A chunk's nonce is its number, and says whether it is
//! the last. So a blob cannot be cut, reordered or moved unnoticed. One without the mark is from before blobs were encrypted.

use std::io;

use bytes::{Bytes, BytesMut};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use ring::aead::{Aad, LessSafeKey, MAX_TAG_LEN, NONCE_LEN, Nonce};
use ring::rand::{SecureRandom, SystemRandom};

use crate::keys::Seal;

const MARK: &[u8] = b"\0hearth sealed 1";
const SALT_BYTES: usize = 32;
const CHUNK_BYTES: usize = 64 << 10;

pub type Chunks = BoxStream<'static, io::Result<Bytes>>;

fn nonce(number: u64, is_last: bool) -> Nonce {
    let mut nonce = [0; NONCE_LEN];
    nonce[..8].copy_from_slice(&number.to_be_bytes());
    nonce[8] = is_last.into();
    Nonce::assume_unique_for_key(nonce)
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a blob is damaged, or was not written by this cluster")
}

pub struct Sealer {
    key: LessSafeKey,
    number: u64,
    waiting: BytesMut,
}

impl Sealer {
    /// Also gives the first bytes of the blob.
    pub fn new(seal: &Seal, path: &str) -> io::Result<(Self, Bytes)> {
        let mut salt = [0; SALT_BYTES];
        SystemRandom::new()
            .fill(&mut salt)
            .map_err(|_| io::Error::other("the system gave no random bytes"))?;
        let sealer = Self { key: seal.blob_key(path, &salt)?, number: 0, waiting: BytesMut::new() };
        Ok((sealer, [MARK, &salt].concat().into()))
    }

    /// Gives what can be stored so far.
    pub fn add(&mut self, bytes: &[u8]) -> io::Result<Vec<Bytes>> {
        self.waiting.extend_from_slice(bytes);
        let whole_chunks = self.waiting.len() / CHUNK_BYTES;
        (0..whole_chunks).map(|_| self.take(CHUNK_BYTES)).collect()
    }

    pub fn finish(mut self) -> io::Result<Bytes> {
        self.take(self.waiting.len())
    }

    fn take(&mut self, length: usize) -> io::Result<Bytes> {
        let mut chunk = Vec::with_capacity(length + MAX_TAG_LEN);
        chunk.extend_from_slice(&self.waiting.split_to(length));
        let nonce = nonce(self.number, length < CHUNK_BYTES);
        self.number += 1;
        self.key.seal_in_place_append_tag(nonce, Aad::empty(), &mut chunk).map_err(|_| damaged())?;
        Ok(chunk.into())
    }
}

struct Reader {
    stored: Chunks,
    waiting: BytesMut,
}

impl Reader {
    /// Fewer only at the end.
    async fn take(&mut self, length: usize) -> io::Result<BytesMut> {
        while self.waiting.len() < length
            && let Some(more) = self.stored.try_next().await?
        {
            self.waiting.extend_from_slice(&more);
        }
        Ok(self.waiting.split_to(length.min(self.waiting.len())))
    }
}

/// What was put in the blob at `path`. No byte is given that has not been checked.
pub async fn open(seal: &Seal, path: &str, stored: Chunks) -> io::Result<Chunks> {
    let mut reader = Reader { stored: stored.fuse().boxed(), waiting: BytesMut::new() };
    let start = reader.take(MARK.len() + SALT_BYTES).await?;
    let Some(salt) = start.strip_prefix(MARK) else {
        return Ok(stream::iter([Ok(start.freeze()), Ok(reader.waiting.freeze())])
            .chain(reader.stored)
            .boxed());
    };
    let first = Some((reader, seal.blob_key(path, salt)?, 0));
    let chunks = stream::try_unfold(first, async |state| {
        let Some((mut reader, key, number)) = state else { return Ok(None) };
        let mut chunk: BytesMut = reader.take(CHUNK_BYTES + MAX_TAG_LEN).await?;
        let is_last = chunk.len() < CHUNK_BYTES + MAX_TAG_LEN;
        let length =
            key.open_in_place(nonce(number, is_last), Aad::empty(), &mut chunk).map_err(|_| damaged())?.len();
        chunk.truncate(length);
        Ok(Some((chunk.freeze(), (!is_last).then_some((reader, key, number + 1)))))
    });
    Ok(chunks.boxed())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seal() -> Seal {
        Seal::new(&"ab".repeat(32)).unwrap()
    }

    fn sealed(text: &[u8]) -> Vec<u8> {
        let (mut sealer, start) = Sealer::new(&seal(), "a").unwrap();
        let mut parts = vec![start];
        for part in text.chunks(50_000) {
            parts.extend(sealer.add(part).unwrap());
        }
        parts.push(sealer.finish().unwrap());
        parts.concat()
    }

    async fn opened(path: &str, stored: &[u8]) -> io::Result<Vec<u8>> {
        let parts = Vec::from_iter(stored.chunks(7001).map(|part| Ok(Bytes::copy_from_slice(part))));
        let chunks: Vec<Bytes> =
            open(&seal(), path, stream::iter(parts).boxed()).await?.try_collect().await?;
        Ok(chunks.concat())
    }

    #[tokio::test]
    async fn a_blob_of_any_length_reads_back_and_so_does_a_plain_one() {
        for length in [0, 1, 47, CHUNK_BYTES - 1, CHUNK_BYTES, 2 * CHUNK_BYTES + 5] {
            let text = vec![b'x'; length];
            assert!(!sealed(&text).windows(16).any(|part| part == [b'x'; 16]));
            assert_eq!(opened("a", &sealed(&text)).await.unwrap(), text);
            assert_eq!(opened("a", &text).await.unwrap(), text);
        }
    }

    #[tokio::test]
    async fn a_blob_that_was_cut_changed_or_moved_is_refused() {
        let mut stored = sealed(&vec![0; 2 * CHUNK_BYTES]);
        assert!(opened("b", &stored).await.is_err());
        for cut in [1, MAX_TAG_LEN, CHUNK_BYTES + 2 * MAX_TAG_LEN] {
            assert!(opened("a", &stored[..stored.len() - cut]).await.is_err(), "{cut}");
        }
        stored[1000] ^= 1;
        assert!(opened("a", &stored).await.is_err());
    }
}
