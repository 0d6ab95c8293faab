//! What the Pods that are placed already mean for one more: its affinities, theirs, and its spread.
//!
//! They are counted once for each rule, so that judging a Host takes the same time however many there are.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use hearth_types::Host;
use hearth_types::kubernetes::scheduling::{PodTerm, Spread, WhenUnsatisfiable, host_label};
use hearth_types::kubernetes::{Pod, Selector};
use kube::ResourceExt;

use crate::framework::Key;
use crate::scheduler::census::Sort;
use crate::scheduler::view::View;

#[derive(Default)]
pub struct Neighbours<'a> {
    /// It must be near one of each.
    needed: Vec<Tally<'a>>,
    /// It must be near none.
    shunned: Vec<Tally<'a>>,
    /// Each with its weight, which is negative for those that it would avoid.
    preferred: Vec<(i64, Tally<'a>)>,
    /// By topology key: the domains from which others keep it away.
    closed: HashMap<&'a str, HashSet<&'a str>>,
    spreads: Vec<Spreading<'a>>,
}

/// How many of some Pods are in each domain of one topology key.
struct Tally<'a> {
    topology_key: &'a str,
    counts: HashMap<&'a str, usize>,
    /// There are none at all, not even on a Host that lacks the key.
    is_empty: bool,
}

struct Spreading<'a> {
    rule: &'a Spread,
    tally: Tally<'a>,
    /// In the emptiest domain.
    least: usize,
    counts_itself: bool,
}

fn domain<'a>(host: &'a Host, key: &str) -> Option<&'a str> {
    host_label(host.labels(), key).map(String::as_str)
}

/// Whether `other` is among those that `own` means by a selector.
fn is_selected(selector: Option<&Selector>, same_keys: &[String], own: &Sort, other: &Sort) -> bool {
    let has_same =
        |key: &String| own.labels.get(key).is_none_or(|value| other.labels.get(key) == Some(value));
    selector.is_some_and(|selector| selector.matches(&other.labels)) && same_keys.iter().all(has_same)
}

/// Whether a term of `own` means `other`.
fn is_meant(term: &PodTerm, own: &Sort, other: &Sort) -> bool {
    let is_in_scope = if term.namespace_selector.is_some() {
        true
    } else if term.namespaces.is_empty() {
        other.namespace == own.namespace
    } else {
        term.namespaces.contains(&other.namespace)
    };
    is_in_scope && is_selected(term.label_selector.as_ref(), &term.match_label_keys, own, other)
}

impl<'a> Tally<'a> {
    fn new(view: &'a View, topology_key: &'a str, is_counted: impl Fn(&Sort) -> bool) -> Self {
        let mut tally = Self { topology_key, counts: HashMap::new(), is_empty: true };
        let counted = view.census.sorts().filter(|(sort, _)| is_counted(sort));
        for (name, count) in counted.flat_map(|(_, hosts)| hosts) {
            let Some(host) = view.hosts.get(name) else { continue };
            tally.is_empty = false;
            if let Some(domain) = domain(host, topology_key) {
                *tally.counts.entry(domain).or_default() += count;
            }
        }
        tally
    }

    /// `None` if the Host lacks the key.
    fn near(&self, host: &Host) -> Option<usize> {
        Some(self.counts.get(domain(host, self.topology_key)?).copied().unwrap_or(0))
    }

    fn has_any_near(&self, host: &Host) -> bool {
        self.near(host).is_some_and(|count| count > 0)
    }
}

impl<'a> Spreading<'a> {
    fn new(view: &'a View, pod: &Pod, own: &Sort, rule: &'a Spread) -> Self {
        let is_counted = |other: &Sort| {
            other.namespace == own.namespace
                && !other.is_deleting
                && is_selected(rule.label_selector.as_ref(), &rule.match_label_keys, own, other)
        };
        let tally = Tally::new(view, &rule.topology_key, is_counted);
        let eligible = || view.hosts.values().filter(|host| pod.spec.selects(host));
        let has_enough_domains = rule.min_domains.is_none_or(|fewest| {
            let domains: HashSet<&str> =
                eligible().filter_map(|host| domain(host, &rule.topology_key)).collect();
            domains.len() >= fewest as usize
        });
        let least = eligible().filter_map(|host| tally.near(host)).min().filter(|_| has_enough_domains);
        Self { rule, least: least.unwrap_or(0), tally, counts_itself: is_counted(own) }
    }

    /// How many more Pods this Host's domain would have than the emptiest.
    fn skew(&self, host: &Host) -> usize {
        let Some(here) = self.tally.near(host) else { return usize::MAX };
        (here + usize::from(self.counts_itself)).saturating_sub(self.least)
    }
}

impl<'a> Neighbours<'a> {
    /// `exclusive` are the Pods that keep others away.
    pub fn of(view: &'a View, pod: &'a Pod, exclusive: &'a [Arc<Pod>]) -> Self {
        let own = Sort::of(pod);
        let tally =
            |term: &'a PodTerm| Tally::new(view, &term.topology_key, |other| is_meant(term, &own, other));
        let mut neighbours = Self::default();
        if let Some(affinity) = &pod.spec.affinity {
            for term in &affinity.pod_affinity.required {
                let needed = tally(term);
                // The first of a group that wants to be together can go anywhere.
                let is_first = needed.is_empty && is_meant(term, &own, &own);
                if !is_first {
                    neighbours.needed.push(needed);
                }
            }
            neighbours.shunned.extend(affinity.pod_anti_affinity.required.iter().map(tally));
            for (terms, sign) in [(&affinity.pod_affinity, 1), (&affinity.pod_anti_affinity, -1)] {
                for wish in &terms.preferred {
                    neighbours
                        .preferred
                        .push((sign * i64::from(wish.weight), tally(&wish.pod_affinity_term)));
                }
            }
        }
        for other in exclusive {
            neighbours.heed(view, &own, other);
        }
        for rule in &pod.spec.topology_spread_constraints {
            neighbours.spreads.push(Spreading::new(view, pod, &own, rule));
        }
        neighbours
    }

    /// Only within its own namespace, or one tenant could keep all others off a Host.
    fn heed(&mut self, view: &'a View, own: &Sort, other: &'a Pod) {
        if other.metadata.namespace.as_ref() != Some(&own.namespace) || other.is_finished() {
            return;
        }
        let claim = view.claims.get(&Key::of(&other.metadata));
        let Some(host) = claim.and_then(|claim| view.hosts.get(&claim.host)) else { return };
        let sort = Sort::of(other);
        for term in other.spec.affinity.iter().flat_map(|affinity| &affinity.pod_anti_affinity.required) {
            if is_meant(term, &sort, own) {
                self.closed.entry(&term.topology_key).or_default().extend(domain(host, &term.topology_key));
            }
        }
    }

    pub fn obstacle(&self, host: &Host) -> Option<&'static str> {
        let is_closed = |(key, domains): (&&str, &HashSet<&str>)| {
            domain(host, key).is_some_and(|domain| domains.contains(domain))
        };
        let is_too_skewed = |spread: &Spreading<'_>| spread.skew(host) > spread.rule.max_skew as usize;
        if !self.needed.iter().all(|tally| tally.has_any_near(host)) {
            Some("node(s) didn't match pod affinity rules")
        } else if self.shunned.iter().any(|tally| tally.has_any_near(host)) {
            Some("node(s) didn't match pod anti-affinity rules")
        } else if self.closed.iter().any(is_closed) {
            Some("node(s) didn't satisfy existing pods anti-affinity rules")
        } else if self.spreads(WhenUnsatisfiable::DoNotSchedule).any(is_too_skewed) {
            Some("node(s) didn't match pod topology spread constraints")
        } else {
            None
        }
    }

    /// By the affinities that it prefers. The highest is the best.
    pub fn score(&self, host: &Host) -> i64 {
        self.preferred.iter().map(|(weight, tally)| weight * tally.near(host).unwrap_or(0) as i64).sum()
    }

    /// By the spreads that it prefers. The lowest is the best.
    pub fn skew(&self, host: &Host) -> usize {
        self.spreads(WhenUnsatisfiable::ScheduleAnyway)
            .map(|spread| spread.skew(host))
            .fold(0, usize::saturating_add)
    }

    fn spreads(&self, when: WhenUnsatisfiable) -> impl Iterator<Item = &Spreading<'a>> {
        self.spreads.iter().filter(move |spread| spread.rule.when_unsatisfiable == when)
    }
}
