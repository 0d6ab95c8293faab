//! Turns the files that people write into text. All of them are read here: as UTF-8, or as their byte-order mark says.

use std::borrow::Cow;

use crate::manifest::ManifestError;

/// A file's text, in which U+FFFD stands for what could not be decoded.
pub struct Decoded<'a> {
    pub text: Cow<'a, str>,
    pub has_errors: bool,
}

pub fn decode(file: &[u8]) -> Decoded<'_> {
    let (mut text, _, has_errors) = encoding_rs::UTF_8.decode(file);
    // Files that were joined with `cat` have a byte-order mark at the start of each part.
    if text.contains('\u{feff}') {
        text = text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n").into();
    }
    Decoded { text, has_errors }
}

impl<'a> Decoded<'a> {
    /// The text, if all of the file was text.
    pub fn whole(self) -> Result<Cow<'a, str>, ManifestError> {
        let line_at = |offset: usize| 1 + self.text[..offset].matches('\n').count();
        if self.has_errors {
            let line = line_at(self.text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0));
            return Err(ManifestError::new(line, "the text is not UTF-8; save the file as UTF-8"));
        }
        // A parser would take it for the end of the file, and drop the rest without a word.
        if let Some(offset) = self.text.find('\0') {
            return Err(ManifestError::new(line_at(offset), "a NUL byte; save the file as UTF-8 text"));
        }
        Ok(self.text)
    }
}

/// `text` without the login and the query of each URL in it, where passwords, tokens and signatures are.
pub fn without_credentials(mut text: &str) -> String {
    let mut cleaned = String::with_capacity(text.len());
    while let Some(start) = text.find("://") {
        let (before, rest) = text.split_at(start + "://".len());
        let length = rest.find(|c: char| c.is_whitespace() || "\"'`<>()\\".contains(c)).unwrap_or(rest.len());
        let (url, query) =
            rest[..length].split_once('?').map_or((&rest[..length], ""), |(url, _)| (url, "?…"));
        let host_start =
            url.split('/').next().and_then(|authority| authority.rfind('@')).map_or(0, |at| at + 1);
        cleaned.extend([before, &url[host_start..], query]);
        text = &rest[length..];
    }
    cleaned + text
}

#[test]
fn a_url_loses_its_login_and_its_query_and_the_rest_stays() {
    let text =
        "GET \"https://ada:s3cret@cdn.test/a@b?X-Signature=1&x=2\" failed (ssh://git.test/é?t=1): why? ://";
    assert_eq!(
        without_credentials(text),
        "GET \"https://cdn.test/a@b?…\" failed (ssh://git.test/é?…): why? ://"
    );
}
