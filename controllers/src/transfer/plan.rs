//! Decides the next step of a transfer.

use hearth_types::transfer::Transfer;
use kube::core::ObjectMeta;

/// A Placement that has the Volume.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holder {
    pub name: String,
    pub is_pod: bool,
    /// That of its Machine or Pod, unless that has been deleted.
    pub meta: Option<ObjectMeta>,
    pub is_replica: bool,
    /// Its Host, if that is unreachable.
    pub silent_host: Option<String>,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Pick,
    Fill,
    Stop(Vec<Holder>),
    Wait(String),
    Commit,
}

impl Step {
    /// What the status is to say while the step is taken.
    pub fn progress(&self, transfer: &Transfer) -> Option<String> {
        match self {
            Self::Fill => Some(format!("its data is being copied to {}", transfer.request.host.as_ref()?)),
            Self::Wait(why) => Some(why.clone()),
            Self::Pick | Self::Stop(_) | Self::Commit => None,
        }
    }
}

pub fn next_step(transfer: &Transfer, holders: Vec<Holder>) -> Step {
    if transfer.needs_filling() && transfer.request.host.is_none() {
        return Step::Pick;
    }
    if !transfer.excludes_machines() {
        return Step::Fill;
    }
    let Some(first) = holders.first() else {
        return if transfer.needs_filling() { Step::Fill } else { Step::Commit };
    };
    // No replica is stopped while it would only wait for this one.
    if let Some(lasting) = holders.iter().find(|holder| holder.meta.is_some() && !holder.is_replica) {
        return Step::Wait(format!("it waits for {} to end", lasting.name));
    }
    if holders.iter().any(|holder| holder.meta.is_some()) {
        return Step::Stop(holders);
    }
    Step::Wait(match &first.silent_host {
        Some(host) => format!(
            "{} may still be running on {host}, which is unreachable; if that is gone for good, run `hearth delete host {host}`",
            first.name
        ),
        None => format!("{} is being stopped", first.name),
    })
}

#[cfg(test)]
mod tests {
    use hearth_types::transfer::{Filled, Request, Source};

    use super::*;

    fn transfer(source: Source, is_filled: bool) -> Transfer {
        Transfer {
            request: Request { source, host: Some("b".into()), ..Default::default() },
            filled: is_filled.then(Filled::default),
            ..Default::default()
        }
    }

    fn holder(is_replica: bool) -> Holder {
        Holder { name: "db".into(), meta: Some(ObjectMeta::default()), is_replica, ..Default::default() }
    }

    #[test]
    fn a_restore_fills_before_it_stops_anything_and_a_move_after() {
        let stop = Step::Stop(vec![holder(true)]);
        assert_eq!(next_step(&Transfer::default(), vec![holder(true)]), Step::Pick);
        assert_eq!(next_step(&transfer(Source::Backup, false), vec![holder(true)]), Step::Fill);
        assert_eq!(next_step(&transfer(Source::Backup, true), vec![holder(true)]), stop);
        assert_eq!(next_step(&transfer(Source::Move, false), vec![holder(true)]), stop);
        assert_eq!(next_step(&transfer(Source::Move, false), Vec::new()), Step::Fill);
        assert_eq!(next_step(&transfer(Source::Move, true), Vec::new()), Step::Commit);
    }

    #[test]
    fn it_waits_for_what_nothing_would_replace_and_for_a_silent_host() {
        let filled = transfer(Source::Backup, true);
        assert_eq!(
            next_step(&filled, vec![holder(true), holder(false)]),
            Step::Wait("it waits for db to end".into())
        );
        let silent = Holder { meta: None, silent_host: Some("a".into()), ..holder(false) };
        assert!(matches!(next_step(&filled, vec![silent]), Step::Wait(why) if why.contains("delete host a")));
    }
}
