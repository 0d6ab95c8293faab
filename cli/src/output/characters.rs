//! Keeps a character that lies across two reads in one event, so that valid UTF-8 is never given as base64.

/// One stream of bytes.
#[derive(Default)]
pub struct Characters {
    /// The start of a character whose rest has not come.
    held: Vec<u8>,
}

impl Characters {
    pub fn held_bytes(&self) -> usize {
        self.held.len()
    }

    /// What was held and `bytes`, without a last character that is not whole.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut all = self.finish();
        all.extend_from_slice(bytes);
        if let Err(error) = str::from_utf8(&all)
            && error.error_len().is_none()
        {
            self.held = all.split_off(error.valid_up_to());
        }
        all
    }

    /// For the end of the stream, or a gap in it.
    pub fn finish(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_is_cut_anywhere_stays_text_and_no_other_byte_is_lost() {
        let text = "a€𝄞é".as_bytes();
        for cut in 0..text.len() {
            let mut characters = Characters::default();
            let parts = [characters.push(&text[..cut]), characters.push(&text[cut..])];
            assert!(parts.iter().all(|part| str::from_utf8(part).is_ok()) && parts.concat() == text);
        }
        let mut characters = Characters::default();
        let parts =
            [characters.push(b"a\xe2"), characters.push(b"b"), characters.push(b"\xe2"), characters.finish()];
        assert_eq!(parts.concat(), b"a\xe2b\xe2");
    }
}
