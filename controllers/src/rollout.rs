//! The arithmetic of a rolling update, for Apps and Deployments alike.

/// How things stand, in replicas.
#[derive(Clone, Copy, Debug)]
pub struct Rollout {
    pub wanted: usize,
    /// How many more than wanted may exist.
    pub surge: usize,
    /// How many fewer than wanted may serve.
    pub unavailable: usize,
    /// Those of the latest template, of which at most `wanted` count.
    pub current: usize,
    /// Those of them that have shown that they work.
    pub proven: usize,
}

impl Rollout {
    /// An old replica goes only when there are enough proven ones without it.
    pub fn old_to_keep(&self) -> usize {
        self.wanted.saturating_sub(self.unavailable + self.proven)
    }

    /// Old replicas that are not ready may yet recover, but must not keep a mended template from starting.
    pub fn room(&self, old_and_ready: usize) -> usize {
        let room = (self.wanted + self.surge).saturating_sub(self.current + old_and_ready);
        self.wanted.saturating_sub(self.current).min(room)
    }
}
