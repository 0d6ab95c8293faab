//! Encrypts Secrets for the store: a tag that names the method, a random nonce, then AES-256-GCM.

use anyhow::anyhow;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};

use crate::error::{ApiError, Result};

const METHOD: &[u8] = b"aes256gcm:";

#[derive(Clone)]
pub struct Seal {
    key: LessSafeKey,
    /// For values that are derived from the key, each under its own label.
    signer: hmac::Key,
}

impl Seal {
    pub(crate) fn new(key_in_hex: &str) -> anyhow::Result<Self> {
        let bytes = hex::decode(key_in_hex.trim())?;
        let key = UnboundKey::new(&AES_256_GCM, &bytes).map_err(|_| anyhow!("the key is not 32 bytes"))?;
        Ok(Self { key: LessSafeKey::new(key), signer: hmac::Key::new(hmac::HMAC_SHA256, &bytes) })
    }

    /// Tells keys apart without giving one away.
    pub(crate) fn fingerprint(&self) -> String {
        hex::encode(hmac::sign(&self.signer, b"fingerprint"))
    }

    /// The token of a Machine's preview URLs. Derived, it costs no write and every server gives the same.
    pub(crate) fn preview_token(&self, uid: &str, rotation: &str) -> String {
        let label =
            if rotation.is_empty() { format!("preview {uid}") } else { format!("preview {uid} {rotation}") };
        hex::encode(&hmac::sign(&self.signer, label.as_bytes()).as_ref()[..20])
    }

    /// What a gateway shows a Machine's host, to reach that Machine's exposed ports.
    pub(crate) fn relay_key(&self, uid: &str) -> String {
        hex::encode(&hmac::sign(&self.signer, format!("relay {uid}").as_bytes()).as_ref()[..20])
    }

    /// With this, E2B's clients run commands in a Machine.
    pub(crate) fn access_token(&self, uid: &str, rotation: &str) -> String {
        hex::encode(&hmac::sign(&self.signer, format!("access {uid} {rotation}").as_bytes()).as_ref()[..20])
    }

    /// For what one gateway hands out and any other must read.
    pub(crate) fn gateway_key(&self) -> Vec<u8> {
        hmac::sign(&self.signer, b"gateway key").as_ref().into()
    }

    /// The key of one blob.
    pub(crate) fn blob_key(&self, path: &str, salt: &[u8]) -> std::io::Result<LessSafeKey> {
        let derived = hmac::sign(&self.signer, format!("blob {path} {}", hex::encode(salt)).as_bytes());
        let key =
            UnboundKey::new(&AES_256_GCM, derived.as_ref()).map_err(|_| std::io::ErrorKind::InvalidInput)?;
        Ok(LessSafeKey::new(key))
    }

    /// The 64 bytes that encrypt and sign the backups in one place.
    pub(crate) fn repository_key(&self, path: &str) -> Vec<u8> {
        let half = |number: u8| hmac::sign(&self.signer, format!("repository {path} {number}").as_bytes());
        [half(0).as_ref(), half(1).as_ref()].concat()
    }

    /// For the head and claims of a JSON web token. In base64, they are like no label here.
    pub(crate) fn sign_token(&self, text: &str) -> hmac::Tag {
        hmac::sign(&self.signer, text.as_bytes())
    }

    /// The result opens only under the same `path`, so a value cannot be moved to another Secret.
    pub(crate) fn close(&self, path: &str, mut text: Vec<u8>) -> Result<Vec<u8>> {
        let mut nonce = [0; NONCE_LEN];
        SystemRandom::new()
            .fill(&mut nonce)
            .and_then(|()| {
                self.key.seal_in_place_append_tag(
                    Nonce::assume_unique_for_key(nonce),
                    Aad::from(path),
                    &mut text,
                )
            })
            .map_err(|_| ApiError::internal("the Secret could not be encrypted"))?;
        Ok([METHOD, &nonce, &text].concat())
    }

    pub(crate) fn open(&self, path: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, sealed) = sealed.strip_prefix(METHOD)?.split_first_chunk()?;
        let mut text = sealed.to_vec();
        let length = self
            .key
            .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(path), &mut text)
            .ok()?
            .len();
        text.truncate(length);
        Some(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_value_opens_only_with_its_key_and_at_its_path() {
        let [ours, other] = ["11", "22"].map(|byte| Seal::new(&byte.repeat(32)).unwrap());
        let sealed = ours.close("a", b"hunter2".to_vec()).unwrap();
        assert_eq!(ours.open("a", &sealed).unwrap(), b"hunter2");
        assert_eq!(ours.open("b", &sealed), None);
        assert_eq!(other.open("a", &sealed), None);
        assert_eq!(ours.open("a", &sealed[..12]), None);
    }
}
