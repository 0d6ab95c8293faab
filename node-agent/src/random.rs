//! Bytes that nobody can guess.

use anyhow::{Result, anyhow};
use ring::rand::{SecureRandom, SystemRandom};

pub fn bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| anyhow!("the system gave no random bytes"))?;
    Ok(bytes)
}

pub fn token() -> Result<String> {
    bytes::<24>().map(hex::encode)
}
