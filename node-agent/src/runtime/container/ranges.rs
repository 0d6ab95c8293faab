//! Hands out this host's ranges of user IDs.

use std::collections::HashMap;

use anyhow::{Context, Result};
use hearth_guest::container::RANGES;
use parking_lot::Mutex;

use crate::ledger::Record;
use crate::uid::Uid;

struct Holding {
    range: u32,
    namespace: String,
    is_shared: bool,
}

/// No range is ever held by machines of two namespaces at once.
pub struct Ranges(Mutex<HashMap<Uid, Holding>>);

impl Ranges {
    /// A machine has its range for as long as it has its address.
    pub fn new(records: &[(Uid, Record)]) -> Self {
        let holding = |(uid, record): &(Uid, Record)| {
            let ids = record.ids.as_ref().filter(|_| record.slot.is_some())?;
            Some((
                uid.clone(),
                Holding { range: ids.range, namespace: record.namespace.clone(), is_shared: ids.is_shifted },
            ))
        };
        Self(Mutex::new(records.iter().filter_map(holding).collect()))
    }

    /// Safe to repeat. With `is_shared`, the machines of a namespace get the same range, and so need only one copy of a shifted layer.
    pub fn reserve(&self, machine: &Uid, namespace: &str, is_shared: bool) -> Result<u32> {
        let mut holdings = self.0.lock();
        let of_neighbour =
            || holdings.values().find(|other| is_shared && other.is_shared && other.namespace == namespace);
        let range = match holdings.get(machine).or_else(of_neighbour) {
            Some(holding) => holding.range,
            None => {
                let mut is_taken = vec![false; RANGES as usize];
                for other in holdings.values() {
                    is_taken[(other.range % RANGES) as usize] = true;
                }
                is_taken
                    .iter()
                    .position(|is_taken| !is_taken)
                    .context("this host has no free range of user IDs")? as u32
            }
        };
        holdings.insert(machine.clone(), Holding { range, namespace: namespace.into(), is_shared });
        Ok(range)
    }

    pub fn free(&self, machine: &Uid) {
        self.0.lock().remove(machine);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_machines_of_one_namespace_share_a_range_and_only_when_asked() {
        let uid = |number: u8| Uid::parse(&format!("{number:036}")).unwrap();
        let ranges = Ranges::new(&[]);
        let reserve =
            |number, namespace, is_shared| ranges.reserve(&uid(number), namespace, is_shared).unwrap();
        assert_eq!(
            [reserve(1, "a", true), reserve(2, "a", true), reserve(3, "b", true), reserve(4, "a", false)],
            [0, 0, 1, 2]
        );
        ranges.free(&uid(1));
        assert_eq!([reserve(5, "c", true), reserve(4, "a", false)], [3, 2]);
        ranges.free(&uid(2));
        assert_eq!(reserve(6, "d", true), 0);
    }
}
