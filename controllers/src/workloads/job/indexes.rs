//! The completed indexes of a Job, which its status has as text such as `0-2,5`.

use std::collections::BTreeSet;

/// It leaves out those from `limit` on.
pub fn parse(text: &str, limit: u32) -> BTreeSet<u32> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<u32>().ok()?..last.parse::<u32>().ok()?.saturating_add(1).min(limit))
    };
    text.split(',').filter_map(range).flatten().collect()
}

pub fn write(indexes: &BTreeSet<u32>) -> String {
    let sorted = Vec::from_iter(indexes.iter().copied());
    let runs = sorted.chunk_by(|earlier, later| earlier + 1 == *later).map(|run| match run {
        [first, second] => format!("{first},{second}"),
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    Vec::from_iter(runs).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_read_back_as_they_were_written() {
        assert_eq!(write(&BTreeSet::from([0, 1, 2, 5, 7, 8])), "0-2,5,7,8");
        assert_eq!(parse("0-2,5,7-4000000000", 9), BTreeSet::from([0, 1, 2, 5, 7, 8]));
        assert!(parse("", 9).is_empty());
    }
}
