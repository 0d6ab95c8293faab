//! Cuts a long text to its start and its end, which is what a model has room for.

use std::collections::VecDeque;

const START_BYTES: usize = 10_000;
/// Errors come last.
const END_BYTES: usize = 20_000;
pub const BYTES: usize = START_BYTES + END_BYTES;

#[derive(Default)]
pub struct Excerpt {
    start: Vec<u8>,
    end: VecDeque<u8>,
    left_out: u64,
}

impl Excerpt {
    pub fn push(&mut self, bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(START_BYTES - self.start.len()));
        self.start.extend(first);
        self.end.extend(rest);
        let excess = self.end.len().saturating_sub(END_BYTES);
        self.end.drain(..excess);
        self.left_out += excess as u64;
    }

    /// For bytes that never arrived. What came between the start and them goes too, so that there is one cut.
    pub fn skip(&mut self, count: u64) {
        self.left_out += count + self.end.len() as u64;
        self.end.clear();
    }

    /// `advice` says how to see the rest.
    pub fn into_text(mut self, advice: &str) -> String {
        if self.left_out == 0 {
            self.start.extend(self.end);
            return String::from_utf8_lossy(&self.start).into();
        }
        format!(
            "{}\n[... cut: {} bytes are left out here, from byte {} on. {advice} ...]\n{}",
            String::from_utf8_lossy(&self.start),
            self.left_out,
            self.start.len(),
            String::from_utf8_lossy(self.end.make_contiguous())
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn excerpt(text: &str) -> String {
        let mut excerpt = Excerpt::default();
        text.as_bytes().chunks(777).for_each(|chunk| excerpt.push(chunk));
        excerpt.into_text("Ask.")
    }

    #[test]
    fn what_fits_is_whole_and_what_does_not_says_how_much_is_missing() {
        let fits = "€".repeat(BYTES / 3);
        assert_eq!(excerpt(&fits), fits);
        let (start, end) = ("a".repeat(START_BYTES), "z".repeat(END_BYTES));
        let note = "[... cut: 5 bytes are left out here, from byte 10000 on. Ask. ...]";
        assert_eq!(excerpt(&format!("{start}12345{end}")), format!("{start}\n{note}\n{end}"));
    }
}
