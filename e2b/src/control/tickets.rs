//! Tokens for the requests that clients send without their API key. Each holds that key, encrypted, and opens for one purpose.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use hearth_client::Client;
use http::StatusCode;
use k8s_openapi::jiff::Timestamp;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SecureRandom, SystemRandom};
use tokio::sync::OnceCell;

use crate::failure::{Failure, Result};

pub struct Tickets {
    gateway: Client,
    key: OnceCell<LessSafeKey>,
}

fn broken(_: ring::error::Unspecified) -> Failure {
    Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "a token could not be made")
}

impl Tickets {
    pub fn new(gateway: Client) -> Self {
        Self { gateway, key: OnceCell::new() }
    }

    async fn key(&self) -> Result<&LessSafeKey> {
        let fetch = async || {
            Ok(LessSafeKey::new(
                UnboundKey::new(&AES_256_GCM, &self.gateway.gateway_key().await?).map_err(broken)?,
            ))
        };
        self.key.get_or_try_init(fetch).await
    }

    /// It works until the time `expires`, and no longer than the API key.
    pub async fn issue(&self, api_key: &str, purpose: &str, expires: Timestamp) -> Result<String> {
        let mut nonce = [0; NONCE_LEN];
        SystemRandom::new().fill(&mut nonce).map_err(broken)?;
        let mut text = format!("{} {api_key}", expires.as_second()).into_bytes();
        let key = self.key().await?;
        key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(purpose), &mut text)
            .map_err(broken)?;
        Ok(BASE64_URL_SAFE_NO_PAD.encode([&nonce, &text[..]].concat()))
    }

    /// The API key.
    pub async fn redeem(&self, ticket: &str, purpose: &str) -> Result<String> {
        let key = self.key().await?;
        let open = || {
            let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(ticket).ok()?;
            let (nonce, sealed) = bytes.split_first_chunk_mut()?;
            let text =
                key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(purpose), sealed).ok()?;
            let (expires, api_key) = str::from_utf8(text).ok()?.split_once(' ')?;
            (expires.parse::<i64>().ok()? >= Timestamp::now().as_second()).then(|| api_key.to_owned())
        };
        open().ok_or_else(|| {
            Failure::new(StatusCode::UNAUTHORIZED, "the token is not for this, or has expired")
        })
    }
}
