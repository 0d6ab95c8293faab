//! JSON for property tests, made of the words that mean something to patches and schemas.

use serde_json::{Value, json};

const WORDS: [&str; 18] = [
    "metadata",
    "template",
    "env",
    "name",
    "labels",
    "finalizers",
    "ownerReferences",
    "uid",
    "$patch",
    "delete",
    "replace",
    "$setElementOrder/finalizers",
    "$deleteFromPrimitiveList/finalizers",
    "f:a",
    "k:{}",
    "v:1",
    ".",
    "",
];

pub fn word(random: &mut fastrand::Rng) -> &'static str {
    WORDS[random.usize(..WORDS.len())]
}

pub fn value(random: &mut fastrand::Rng, depth: u32) -> Value {
    match random.u8(..if depth == 0 { 4 } else { 12 }) {
        0 => Value::Null,
        1 => random.u8(..3).into(),
        2 => word(random).into(),
        3 => json!({}),
        4 | 5 => (0..random.usize(..4)).map(|_| value(random, depth - 1)).collect(),
        _ => (0..random.usize(..6)).map(|_| (word(random), value(random, depth - 1))).collect(),
    }
}
