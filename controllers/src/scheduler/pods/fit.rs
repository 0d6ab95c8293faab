//! Chooses a Host for a Pod, or says why there is none.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use hearth_types::kubernetes::Pod;
use hearth_types::kubernetes::scheduling::{Effect, UNSCHEDULABLE_TAINT};
use hearth_types::placement::Load;
use hearth_types::{Host, Volume};
use kube::ResourceExt;

use super::neighbours::Neighbours;
use crate::scheduler::census::Counts;
use crate::scheduler::view::View;

/// The lowest is the best: by its wishes, then the fewest siblings, and then the least memory left over.
type Rank = (i64, usize, usize, u64);

struct Search<'a> {
    pod: &'a Pod,
    wanted: Load,
    volumes: &'a [Arc<Volume>],
    neighbours: Neighbours<'a>,
    siblings: Option<&'a Counts>,
}

/// `exclusive` are the Pods that keep others away.
///
/// A refusal never quotes what is free, which changes all the time and would rewrite the status as often.
pub fn choose<'a>(
    view: &'a View,
    pod: &Pod,
    volumes: &[Arc<Volume>],
    exclusive: &[Arc<Pod>],
) -> Result<&'a Host, String> {
    let new_volumes = volumes.iter().filter(|volume| volume.host().is_none());
    let search = Search {
        pod,
        wanted: new_volumes.fold(Load::of(&pod.spec.requests()), |sum, volume| sum + volume.load()),
        volumes,
        neighbours: Neighbours::of(view, pod, exclusive),
        siblings: view.census.siblings(pod),
    };

    let mut best: Option<(Rank, &Host)> = None;
    for (host, free) in view.hosts_with_room() {
        let rank = search.rank(host, free);
        // Ranking is the quicker of the two.
        if best.is_none_or(|(best, _)| rank < best) && search.obstacle(host, free).is_none() {
            best = Some((rank, host));
        }
    }
    if let Some((_, host)) = best {
        return Ok(host);
    }

    let mut obstacles: BTreeMap<Cow<'_, str>, usize> = BTreeMap::new();
    for obstacle in view.hosts_with_room().filter_map(|(host, free)| search.obstacle(host, free)) {
        *obstacles.entry(obstacle).or_default() += 1;
    }
    let reasons = Vec::from_iter(obstacles.iter().map(|(obstacle, count)| format!("{count} {obstacle}")));
    Err(format!("0/{} nodes are available: {}", view.hosts.len(), reasons.join(", ")))
}

impl Search<'_> {
    fn obstacle(&self, host: &Host, free: Load) -> Option<Cow<'static, str>> {
        let spec = &self.pod.spec;
        let name = host.metadata.name.as_deref().unwrap_or_default();
        // One that names its Host has not asked the scheduler.
        let ignores_drain =
            spec.node_name.is_some() || spec.toleration(UNSCHEDULABLE_TAINT, Effect::NoSchedule).is_some();
        let why = if !spec.selects(host) {
            "node(s) didn't match Pod's node affinity/selector"
        } else if self.volumes.iter().any(|volume| volume.host().is_some_and(|home| home != name)) {
            "node(s) don't have its Volumes"
        } else if !host.is_ready() {
            "node(s) were not ready"
        } else if !host.status.as_ref().is_some_and(|status| status.runs_pods) {
            "node(s) run no Pods; see `hearth doctor` there, or upgrade it"
        } else if !host.offers(spec.isolation()) {
            return Some(
                format!(
                    "node(s) don't offer the isolation {:?}; see `hearth doctor` there",
                    spec.isolation()
                )
                .into(),
            );
        } else if host.spec.unschedulable && !ignores_drain {
            "node(s) were unschedulable"
        } else if host.has_disk_pressure() {
            "node(s) had a nearly full disk"
        } else if let Some((resource, _)) = self.wanted.shortage(free) {
            return Some(format!("Insufficient {}", resource.to_lowercase()).into());
        } else {
            self.neighbours.obstacle(host)?
        };
        Some(why.into())
    }

    fn rank(&self, host: &Host, free: Load) -> Rank {
        let name = host.metadata.name.as_deref().unwrap_or_default();
        let mut score = self.neighbours.score(host);
        for wish in self.pod.spec.affinity.iter().flat_map(|affinity| &affinity.node_affinity.preferred) {
            score += i64::from(wish.weight) * i64::from(wish.preference.matches(name, host.labels()));
        }
        let siblings = self.siblings.and_then(|counts| counts.get(name)).copied().unwrap_or(0);
        // One that reserves nothing would otherwise fill the fullest Host.
        let left = if self.wanted.memory == 0 { u64::MAX - free.addresses } else { free.memory };
        (-score, self.neighbours.skew(host), siblings, left)
    }
}
