//! A number of places, of which no holder gets more than half of what the others leave.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;

struct Places<K> {
    free: usize,
    held: HashMap<K, usize>,
}

pub struct Shares<K>(Arc<Mutex<Places<K>>>);

/// One place. Dropping it gives that back.
pub struct Share<K: Hash + Eq> {
    places: Arc<Mutex<Places<K>>>,
    holder: Option<K>,
}

impl<K: Hash + Eq + Clone> Shares<K> {
    pub fn new(places: usize) -> Self {
        Self(Arc::new(Mutex::new(Places { free: places, held: HashMap::new() })))
    }

    /// With no `holder`, any free place is given.
    pub fn take(&self, holder: Option<K>) -> Option<Share<K>> {
        let mut places = self.0.lock();
        let held = holder.as_ref().and_then(|holder| places.held.get(holder)).copied().unwrap_or(0);
        if held >= places.free {
            return None;
        }
        places.free -= 1;
        if let Some(holder) = &holder {
            places.held.insert(holder.clone(), held + 1);
        }
        Some(Share { places: self.0.clone(), holder })
    }
}

impl<K: Hash + Eq> Drop for Share<K> {
    fn drop(&mut self) {
        let mut places = self.places.lock();
        places.free += 1;
        if let Some(holder) = self.holder.take()
            && let Some(held @ 2..) = places.held.remove(&holder)
        {
            places.held.insert(holder, held - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_greedy_holder_gets_half_of_what_is_left() {
        let shares = Shares::new(100);
        let grab = |holder| Vec::from_iter(std::iter::from_fn(|| shares.take(holder)));
        let first = grab(Some("a"));
        let second = grab(Some("b"));
        assert_eq!([first.len(), second.len(), grab(None).len()], [50, 25, 25]);
        drop((first, second));
        assert_eq!(grab(Some("b")).len(), 50);
        assert!(shares.0.lock().held.is_empty());
    }
}
