//! The blobs that Images and Snapshots are made of. Each is named by its digest, and belongs to one namespace.

use futures::TryStreamExt;
use hearth_types::{Digest, limits};
use http::Method;

use crate::transport::{self, ANSWER_DEADLINE, within};
use crate::{Body, ByteStream, Client, Error, Result};

#[derive(Clone)]
pub struct Blobs {
    client: Client,
    /// The path in the API of the object whose rights apply.
    object: String,
}

impl Client {
    /// The blobs of a namespace, with the rights that the caller has on this Image. It need not exist yet.
    pub fn blobs(&self, namespace: &str, image: &str) -> Blobs {
        Blobs { client: self.clone(), object: transport::path_of("images", namespace, image) }
    }

    /// The same blobs, with the rights that the caller has on this Snapshot.
    pub fn snapshot_blobs(&self, namespace: &str, snapshot: &str) -> Blobs {
        Blobs { client: self.clone(), object: transport::path_of("snapshots", namespace, snapshot) }
    }
}

impl Blobs {
    async fn send(&self, method: Method, digest: &Digest, body: Body, length: Option<u64>) -> Result<Body> {
        self.client.send(method, &format!("{}/blobs/{digest}", self.object), body, length).await
    }

    /// If it is there, it is kept as long as if it had just been uploaded.
    pub async fn has(&self, digest: &Digest) -> Result<bool> {
        match within(ANSWER_DEADLINE, self.send(Method::HEAD, digest, Body::default(), None)).await {
            Err(Error::Refused { status: 404, .. }) => Ok(false),
            answer => answer.map(|_| true),
        }
    }

    /// The server refuses data that has another digest.
    pub async fn put(&self, digest: &Digest, data: ByteStream, length: u64) -> Result<()> {
        self.send(Method::PUT, digest, transport::streamed(data), Some(length)).await.map(drop)
    }

    /// The same, for data whose length is not known.
    pub async fn put_unsized(&self, digest: &Digest, data: ByteStream) -> Result<()> {
        self.send(Method::PUT, digest, transport::streamed(data), None).await.map(drop)
    }

    /// Stores a small blob, unless it is there.
    pub async fn store(&self, bytes: Vec<u8>) -> Result<Digest> {
        let digest = Digest::of(&bytes);
        if !self.has(&digest).await? {
            within(ANSWER_DEADLINE, self.send(Method::PUT, &digest, transport::whole(bytes), None)).await?;
        }
        Ok(digest)
    }

    pub async fn get(&self, digest: &Digest) -> Result<ByteStream> {
        Ok(transport::chunks(
            within(ANSWER_DEADLINE, self.send(Method::GET, digest, Body::default(), None)).await?,
        ))
    }

    /// A blob that names others. `None` if it is not JSON of this type.
    pub async fn index<T: serde::de::DeserializeOwned>(&self, digest: &Digest) -> Result<Option<T>> {
        let mut chunks = self.get(digest).await?;
        let mut bytes = Vec::new();
        while let Some(chunk) = chunks.try_next().await.map_err(|error| Error::unreachable(&error))? {
            bytes.extend_from_slice(&chunk);
            if bytes.first().is_some_and(|first| *first != b'{') || bytes.len() > limits::INDEX_BYTES {
                return Ok(None);
            }
        }
        Ok(serde_json::from_slice(&bytes).ok())
    }
}
