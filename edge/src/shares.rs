//! Keeps one machine from using up what the edge has for all.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Weak};

/// How much is open, of each asker and of all, as the count of a token's clones.
pub struct Shares {
    most_of_one: usize,
    most_of_all: usize,
    of_each: HashMap<IpAddr, Weak<()>>,
    of_all: Arc<()>,
}

impl Shares {
    pub fn new(most_of_one: usize, most_of_all: usize) -> Self {
        Self { most_of_one, most_of_all, of_each: HashMap::new(), of_all: Arc::default() }
    }

    pub fn take(&mut self, asker: IpAddr) -> Option<[Arc<()>; 2]> {
        if self.of_each.len() > 2 * self.most_of_all {
            self.of_each.retain(|_, token| token.strong_count() > 0);
        }
        let token = self.of_each.get(&asker).and_then(Weak::upgrade).unwrap_or_default();
        self.of_each.insert(asker, Arc::downgrade(&token));
        let has_room = Arc::strong_count(&token) <= self.most_of_one
            && Arc::strong_count(&self.of_all) <= self.most_of_all;
        has_room.then(|| [token, self.of_all.clone()])
    }
}
