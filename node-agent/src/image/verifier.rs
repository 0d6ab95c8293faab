//! Checks bytes against a digest such as `sha256:…`.

use std::io;

use ring::digest;

use super::ImageError;

pub struct Verifier {
    expected: String,
    hash: digest::Context,
}

impl Verifier {
    pub fn new(expected: &str) -> Result<Self, ImageError> {
        let algorithm = match expected
            .split_once(':')
            .filter(|(_, hex)| hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
        {
            Some(("sha256", _)) => &digest::SHA256,
            Some(("sha512", _)) => &digest::SHA512,
            _ => return Err(ImageError::Invalid(format!("{expected:?} is not a SHA-256 or SHA-512 digest"))),
        };
        Ok(Self { expected: expected.into(), hash: digest::Context::new(algorithm) })
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.hash.update(bytes);
    }

    pub fn finish(self) -> Result<(), ImageError> {
        if self.expected.ends_with(&format!(":{}", hex::encode(self.hash.finish()))) {
            return Ok(());
        }
        Err(ImageError::Invalid(format!(
            "what the registry sent does not match the digest {}",
            self.expected
        )))
    }
}

impl io::Write for Verifier {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
