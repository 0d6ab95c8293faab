//! A key that one map has twice. One of its values would be lost, so it is always named, as Kubernetes names it.

use super::ManifestError;

/// Each may become a header of a response, so their number and their length are bounded.
pub(super) const MOST_DUPLICATES: usize = 20;
const PATH_CHARS: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Duplicate {
    /// Where the key comes for the second time.
    pub line: usize,
    /// Such as `spec.env[0].name`.
    pub path: String,
}

impl From<&Duplicate> for ManifestError {
    fn from(Duplicate { line, path }: &Duplicate) -> Self {
        Self::new(*line, format!("duplicate field {path:?}"))
    }
}

/// Where a parser is in a document. It costs nothing until its path is asked for.
#[derive(Clone, Copy)]
pub(super) enum Place<'a> {
    Top,
    Field(&'a Place<'a>, &'a str),
    Item(&'a Place<'a>, usize),
}

impl Place<'_> {
    pub fn path(&self) -> String {
        let path = match self {
            Self::Top => String::new(),
            Self::Field(Place::Top, key) => (*key).to_owned(),
            Self::Field(parent, key) => format!("{}.{key}", parent.path()),
            Self::Item(parent, index) => format!("{}[{index}]", parent.path()),
        };
        path.chars().take(PATH_CHARS).collect()
    }
}
