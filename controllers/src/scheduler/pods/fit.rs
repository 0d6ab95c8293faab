//! Chooses a Host for a Pod, or says why there is none.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use hearth_types::kubernetes::scheduling::{
    Affinity, Effect, PodTerm, Spread, UNSCHEDULABLE_TAINT, WhenUnsatisfiable, host_label,
};
use hearth_types::kubernetes::{Pod, Selector, controller_of};
use hearth_types::placement::Load;
use hearth_types::{Host, Volume};
use kube::ResourceExt;

use crate::framework::{Index, Key};
use crate::scheduler::view::View;

/// A Pod that has a Placement, or is about to.
struct Neighbour<'a> {
    pod: Arc<Pod>,
    host: &'a Host,
}

struct Search<'a> {
    view: &'a View,
    pod: &'a Pod,
    affinity: &'a Affinity,
    wanted: Load,
    volumes: &'a [Arc<Volume>],
    neighbours: Vec<Neighbour<'a>>,
}

/// A refusal never quotes what is free, which changes all the time and would rewrite the status as often.
pub fn choose<'a>(
    view: &'a View,
    pods: &Index<Pod>,
    pod: &Pod,
    volumes: &[Arc<Volume>],
) -> Result<&'a Host, String> {
    let none = Affinity::default();
    let affinity = pod.spec.affinity.as_deref().unwrap_or(&none);
    let has_terms = [&affinity.pod_affinity, &affinity.pod_anti_affinity]
        .iter()
        .any(|terms| **terms != Default::default());
    // Most Pods depend on no others but their siblings, and those that keep others away.
    let candidates = if has_terms || !pod.spec.topology_spread_constraints.is_empty() {
        pods.all()
    } else {
        let mut few = Vec::from_iter(view.exclusive_pods.iter().filter_map(|key| pods.get(key)));
        if view.hosts.len() > 1 {
            few.extend(
                pods.siblings(&pod.metadata)
                    .into_iter()
                    .filter(|other| !view.exclusive_pods.contains(&Key::of(&other.metadata))),
            );
        }
        few
    };
    let placed = |other: Arc<Pod>| {
        let claim = view.claims.get(&Key::of(&other.metadata)).filter(|_| !other.is_finished())?;
        Some(Neighbour { host: view.hosts.get(&claim.host)?, pod: other })
    };
    let new_volumes = volumes.iter().filter(|volume| volume.host().is_none());
    let search = Search {
        view,
        pod,
        affinity,
        wanted: new_volumes.fold(Load::of(&pod.spec.requests()), |sum, volume| sum + volume.load()),
        volumes,
        neighbours: candidates.into_iter().filter_map(placed).collect(),
    };

    let mut obstacles: BTreeMap<Cow<'_, str>, usize> = BTreeMap::new();
    let mut suitable = Vec::new();
    for host in view.hosts.values().map(Arc::as_ref) {
        match search.obstacle(host) {
            Some(obstacle) => *obstacles.entry(obstacle).or_default() += 1,
            None => suitable.push(host),
        }
    }
    suitable.into_iter().min_by_key(|host| search.rank(host)).ok_or_else(|| {
        let reasons = Vec::from_iter(obstacles.iter().map(|(obstacle, count)| format!("{count} {obstacle}")));
        format!("0/{} nodes are available: {}", view.hosts.len(), reasons.join(", "))
    })
}

fn domain<'a>(host: &'a Host, key: &str) -> Option<&'a String> {
    host_label(host.labels(), key)
}

/// Whether `other` is among those that `pod` means by a selector.
fn is_selected(selector: Option<&Selector>, same_keys: &[String], pod: &Pod, other: &Pod) -> bool {
    let has_same =
        |key: &String| pod.labels().get(key).is_none_or(|value| other.labels().get(key) == Some(value));
    selector.is_some_and(|selector| selector.matches(other.labels())) && same_keys.iter().all(has_same)
}

/// Whether a term of `pod` means `other`.
fn is_meant(term: &PodTerm, pod: &Pod, other: &Pod) -> bool {
    let is_in_scope = match &other.metadata.namespace {
        _ if term.namespace_selector.is_some() => true,
        Some(namespace) if !term.namespaces.is_empty() => term.namespaces.contains(namespace),
        namespace => *namespace == pod.metadata.namespace,
    };
    is_in_scope && is_selected(term.label_selector.as_ref(), &term.match_label_keys, pod, other)
}

fn share_domain(term: &PodTerm, one: &Host, other: &Host) -> bool {
    domain(one, &term.topology_key).is_some_and(|value| domain(other, &term.topology_key) == Some(value))
}

impl Search<'_> {
    fn obstacle(&self, host: &Host) -> Option<Cow<'static, str>> {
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
        } else if let Some((resource, _)) = self.wanted.shortage(self.view.rooms.free(name)) {
            return Some(format!("Insufficient {}", resource.to_lowercase()).into());
        } else if !self.affinity.pod_affinity.required.iter().all(|term| self.is_drawn_to(term, host)) {
            "node(s) didn't match pod affinity rules"
        } else if self.affinity.pod_anti_affinity.required.iter().any(|term| self.count_near(term, host) > 0)
        {
            "node(s) didn't match pod anti-affinity rules"
        } else if self.neighbours.iter().any(|neighbour| self.is_kept_away_by(neighbour, host)) {
            "node(s) didn't satisfy existing pods anti-affinity rules"
        } else if self
            .spreads(WhenUnsatisfiable::DoNotSchedule)
            .any(|spread| self.skew(spread, host) > spread.max_skew as usize)
        {
            "node(s) didn't match pod topology spread constraints"
        } else {
            return None;
        };
        Some(why.into())
    }

    /// The lowest is the best: by its wishes, then the fewest siblings, and then the least memory left over.
    fn rank(&self, host: &Host) -> (i64, usize, usize, u64) {
        let name = host.metadata.name.as_deref().unwrap_or_default();
        let mut score = 0;
        for wish in &self.affinity.node_affinity.preferred {
            score += i64::from(wish.weight) * i64::from(wish.preference.matches(name, host.labels()));
        }
        for (terms, sign) in [(&self.affinity.pod_affinity, 1), (&self.affinity.pod_anti_affinity, -1)] {
            for wish in &terms.preferred {
                score +=
                    sign * i64::from(wish.weight) * self.count_near(&wish.pod_affinity_term, host) as i64;
            }
        }
        let skew = self
            .spreads(WhenUnsatisfiable::ScheduleAnyway)
            .fold(0, |sum: usize, spread| sum.saturating_add(self.skew(spread, host)));
        let owner = controller_of(&self.pod.metadata);
        let is_sibling_here = |neighbour: &&Neighbour<'_>| {
            owner.is_some()
                && controller_of(&neighbour.pod.metadata) == owner
                && neighbour.host.metadata.name == host.metadata.name
        };
        // One that reserves nothing would otherwise fill the fullest Host.
        let free = self.view.rooms.free(name);
        let left = if self.wanted.memory == 0 { u64::MAX - free.addresses } else { free.memory };
        (-score, skew, self.neighbours.iter().filter(is_sibling_here).count(), left)
    }

    fn count_near(&self, term: &PodTerm, host: &Host) -> usize {
        let is_near = |neighbour: &&Neighbour<'_>| {
            share_domain(term, host, neighbour.host) && is_meant(term, self.pod, &neighbour.pod)
        };
        self.neighbours.iter().filter(is_near).count()
    }

    /// The first of a group that wants to be together can go anywhere.
    fn is_drawn_to(&self, term: &PodTerm, host: &Host) -> bool {
        let is_first = is_meant(term, self.pod, self.pod)
            && !self.neighbours.iter().any(|other| is_meant(term, self.pod, &other.pod));
        is_first || self.count_near(term, host) > 0
    }

    /// Only within its own namespace, or one tenant could keep all others off a Host.
    fn is_kept_away_by(&self, neighbour: &Neighbour<'_>, host: &Host) -> bool {
        let mut terms =
            neighbour.pod.spec.affinity.iter().flat_map(|affinity| &affinity.pod_anti_affinity.required);
        neighbour.pod.metadata.namespace == self.pod.metadata.namespace
            && terms.any(|term| {
                share_domain(term, host, neighbour.host) && is_meant(term, &neighbour.pod, self.pod)
            })
    }

    fn spreads(&self, rule: WhenUnsatisfiable) -> impl Iterator<Item = &Spread> {
        self.pod
            .spec
            .topology_spread_constraints
            .iter()
            .filter(move |spread| spread.when_unsatisfiable == rule)
    }

    /// How many more Pods this Host's domain would have than the emptiest.
    fn skew(&self, spread: &Spread, host: &Host) -> usize {
        let eligible = self.view.hosts.values().filter(|host| self.pod.spec.selects(host));
        let mut counts: BTreeMap<&String, usize> =
            eligible.filter_map(|host| Some((domain(host, &spread.topology_key)?, 0))).collect();
        let is_counted = |other: &Pod| {
            other.metadata.namespace == self.pod.metadata.namespace
                && !other.is_deleting()
                && is_selected(spread.label_selector.as_ref(), &spread.match_label_keys, self.pod, other)
        };
        for neighbour in self.neighbours.iter().filter(|neighbour| is_counted(&neighbour.pod)) {
            if let Some(count) =
                domain(neighbour.host, &spread.topology_key).and_then(|value| counts.get_mut(value))
            {
                *count += 1;
            }
        }
        let Some(here) = domain(host, &spread.topology_key).and_then(|value| counts.get(value)) else {
            return usize::MAX;
        };
        let has_enough_domains = counts.len() >= spread.min_domains.unwrap_or(1) as usize;
        let least = counts.values().min().filter(|_| has_enough_domains).unwrap_or(&0);
        here + usize::from(is_counted(self.pod)) - least
    }
}
