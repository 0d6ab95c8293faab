//! Requests from several clients at once, until they are told to stop.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use super::curl;

pub struct Load {
    is_over: Arc<AtomicBool>,
    clients: Vec<JoinHandle<Vec<String>>>,
}

impl Load {
    /// Each client calls curl with these arguments again and again. Each line that it prints counts as an answer.
    pub fn start(clients: usize, arguments: &str) -> Self {
        let is_over = Arc::<AtomicBool>::default();
        let client = |_| {
            let is_over = is_over.clone();
            let arguments = arguments.to_owned();
            std::thread::spawn(move || {
                let mut answers = Vec::new();
                while !is_over.load(Relaxed) {
                    answers.extend(curl(&arguments).lines().map(String::from));
                    std::thread::sleep(Duration::from_millis(50));
                }
                answers
            })
        };
        Self { clients: (0..clients).map(client).collect(), is_over }
    }

    /// How often each first word was answered.
    pub fn stop(mut self) -> BTreeMap<String, usize> {
        self.is_over.store(true, Relaxed);
        let mut counts = BTreeMap::new();
        for answer in self.clients.drain(..).flat_map(|client| client.join().unwrap()) {
            let is_own = answer.contains(" http");
            let word = answer.split(' ').next().filter(|_| is_own).unwrap_or(&answer);
            *counts.entry(word.to_owned()).or_default() += 1;
        }
        counts
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.is_over.store(true, Relaxed);
    }
}
