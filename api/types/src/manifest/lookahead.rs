//! Bounds how far the YAML parser reads ahead. It keeps every token of a `[` or a `{` that might turn out to be a key.

use std::cell::Cell;

use saphyr_parser::{Input, StrInput};

/// The parser asks for so many characters once for each token, and for each word of a scalar that is not a block.
const TOKEN_LOOKAHEAD: usize = 4;
pub const MOST_TOKENS: usize = 200_000;

/// Text that seems to end once `tokens` is past [`MOST_TOKENS`]. Its reader sets that to 0 at each event.
pub struct Bounded<'a> {
    pub text: StrInput<'a>,
    pub tokens: &'a Cell<usize>,
}

impl Input for Bounded<'_> {
    fn lookahead(&mut self, count: usize) {
        if count == TOKEN_LOOKAHEAD && self.tokens.replace(self.tokens.get() + 1) == MOST_TOKENS {
            self.text = StrInput::new("");
        }
        self.text.lookahead(count);
    }

    fn buflen(&self) -> usize {
        self.text.buflen()
    }

    fn bufmaxlen(&self) -> usize {
        self.text.bufmaxlen()
    }

    fn raw_read_ch(&mut self) -> char {
        self.text.raw_read_ch()
    }

    fn raw_read_non_breakz_ch(&mut self) -> Option<char> {
        self.text.raw_read_non_breakz_ch()
    }

    fn skip(&mut self) {
        self.text.skip();
    }

    fn skip_n(&mut self, count: usize) {
        self.text.skip_n(count);
    }

    fn peek(&self) -> char {
        self.text.peek()
    }

    fn peek_opt(&self) -> Option<char> {
        self.text.peek_opt()
    }

    fn peek_nth(&self, count: usize) -> char {
        self.text.peek_nth(count)
    }
}
