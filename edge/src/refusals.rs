//! Tells of the names that machines were refused, in Events.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use hearth_agent::directory::Entry;
use hearth_client::events::Recorder;
use parking_lot::Mutex;

const ROUND: Duration = Duration::from_secs(10);
/// Of one machine in one round. A scan must not flood the store.
const MOST_OF_ONE: usize = 10;

pub struct Refusals {
    events: Recorder,
    /// When this round began, and what it has told of each machine.
    round: Mutex<(Instant, HashMap<String, HashSet<String>>)>,
}

impl Refusals {
    pub fn new(events: Recorder) -> Self {
        Self { events, round: Mutex::new((Instant::now(), HashMap::new())) }
    }

    pub fn note(&self, machine: &Entry, what: String) {
        let mut round = self.round.lock();
        if round.0.elapsed() > ROUND {
            *round = (Instant::now(), HashMap::new());
        }
        let told = round.1.entry(machine.uid.clone()).or_default();
        if told.len() < MOST_OF_ONE && told.insert(what.clone()) {
            machine.note_refusal(&self.events, what);
        }
    }
}
