//! The rules that Secrets and ConfigMaps share.

use hearth_types::validation::Problems;
use hearth_types::{limits, name};

pub fn check_data<'a>(sizes: impl Iterator<Item = (&'a String, usize)>, problems: &mut Problems) {
    let mut total = 0;
    for (key, size) in sizes {
        problems.name("data", key, name::data_key);
        total += size;
    }
    if total > limits::DATA_BYTES {
        problems.forbidden("data", format_args!("{total} bytes is more than the limit of 1 MiB"));
    }
}

pub fn check_immutable(was: Option<bool>, is: Option<bool>, is_same: bool, problems: &mut Problems) {
    if was == Some(true) && !(is_same && is == Some(true)) {
        problems.forbidden("data", "cannot change once `immutable` is set");
    }
}
