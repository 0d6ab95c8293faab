//! Bounds the memory that a tree of values takes. A map of one short key takes over a hundred times its text.

use std::cell::Cell;

/// With its share of the spare room in a list that grows.
const VALUE_BYTES: usize = 48;
/// A map's first key makes a node with room for eleven, which later ones find about half full.
const FIRST_KEY_BYTES: usize = 640;
const LATER_KEY_BYTES: usize = 80;

/// How much more a tree that is being built may take, beside its text.
#[derive(Debug)]
pub struct Budget {
    limit: usize,
    spent: Cell<usize>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("it has so many maps, lists and values that they take more than the limit of {0} MiB")]
pub struct Exhausted(usize);

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { limit, spent: Cell::new(0) }
    }

    pub fn spent(&self) -> usize {
        self.spent.get()
    }

    pub fn spend(&self, bytes: usize) -> Result<(), Exhausted> {
        self.spent.set(self.spent().saturating_add(bytes));
        if self.spent() > self.limit { Err(Exhausted(self.limit >> 20)) } else { Ok(()) }
    }

    pub fn add_value(&self) -> Result<(), Exhausted> {
        self.spend(VALUE_BYTES)
    }

    /// To a map that has `earlier` keys.
    pub fn add_key(&self, earlier: usize) -> Result<(), Exhausted> {
        self.spend(if earlier == 0 { FIRST_KEY_BYTES } else { LATER_KEY_BYTES })
    }

    /// Charges a tree that has been built.
    pub fn add_tree(&self, tree: &serde_json::Value) -> Result<(), Exhausted> {
        self.add_value()?;
        for (earlier, field) in tree.as_object().into_iter().flat_map(|fields| fields.values()).enumerate() {
            self.add_key(earlier)?;
            self.add_tree(field)?;
        }
        tree.as_array().into_iter().flatten().try_for_each(|item| self.add_tree(item))
    }
}
