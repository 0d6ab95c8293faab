//! The threads that serve the gateway's clients: at most one for each core, and each with a runtime of its own.
//!
//! A request, its connection to a Machine and its timers stay on one thread, so no thread has to wake another. A thread is
//! started when all that exist have a client. It lasts as long as the process.

use std::io;
use std::sync::Arc;

use tokio::runtime::{Builder, Handle};

struct Worker {
    runtime: Handle,
    /// Each of its clients has a clone.
    clients: Arc<()>,
}

impl Worker {
    /// Its thread is on the network of the caller's.
    fn start() -> io::Result<Self> {
        let (sender, started) = std::sync::mpsc::channel();
        let serve = move || match Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                let _ = sender.send(Ok(runtime.handle().clone()));
                runtime.block_on(std::future::pending::<()>());
            }
            Err(error) => drop(sender.send(Err(error))),
        };
        std::thread::Builder::new().name("gateway".into()).spawn(serve)?;
        Ok(Self { runtime: started.recv().map_err(io::Error::other)??, clients: Arc::default() })
    }

    fn load(&self) -> usize {
        Arc::strong_count(&self.clients) - 1
    }
}

pub struct Workers {
    started: Vec<Worker>,
    most: usize,
}

impl Workers {
    pub fn new() -> Self {
        Self { started: Vec::new(), most: std::thread::available_parallelism().map_or(1, usize::from) }
    }

    /// Gives a client to the thread that has the fewest.
    pub fn spawn(&mut self, serving: impl Future<Output = ()> + Send + 'static) -> io::Result<()> {
        if self.started.len() < self.most && self.started.iter().all(|worker| worker.load() > 0) {
            match Worker::start() {
                Ok(worker) => self.started.push(worker),
                Err(error) if self.started.is_empty() => return Err(error),
                Err(error) => tracing::debug!("the gateway does without another thread: {error}"),
            }
        }
        if let Some(worker) = self.started.iter().min_by_key(|worker| worker.load()) {
            let client = worker.clients.clone();
            worker.runtime.spawn(async move {
                serving.await;
                drop(client);
            });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn clients_are_shared_evenly_among_threads_that_start_as_they_are_needed() {
        let mut workers = Workers { started: Vec::new(), most: 3 };
        let (sender, threads) = std::sync::mpsc::channel();
        for count in 1..=6 {
            let sender = sender.clone();
            let client = async move {
                sender.send(std::thread::current().id()).unwrap();
                std::future::pending().await
            };
            workers.spawn(client).unwrap();
            assert_eq!(workers.started.len(), count.min(3));
        }
        let mut clients = HashMap::new();
        for thread in threads.iter().take(6) {
            *clients.entry(thread).or_insert(0) += 1;
        }
        assert_eq!(Vec::from_iter(clients.into_values()), [2, 2, 2]);
    }
}
