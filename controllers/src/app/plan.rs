//! Decides which of an App's Machines to create and delete.

use std::collections::BTreeSet;

use hearth_types::app::replica_name;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;

use super::replica::Replica;
use super::target::Target;
use crate::rollout::Rollout;

/// So that a pass over a huge App ends, and sees a change of mind.
const MOST_CREATED: usize = 512;

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    pub create: Vec<String>,
    pub delete: Vec<ObjectMeta>,
}

/// While the template changes, `rollout` says how many more Machines may exist, and an old one goes only
/// when the App has enough proven ones without it.
pub fn plan(target: &Target, replicas: &[Replica], taken_names: &BTreeSet<String>) -> Plan {
    let app = &target.app;
    let wanted = app.spec.replicas().max(0) as usize;
    let (finished, mut live): (Vec<&Replica>, Vec<&Replica>) =
        replicas.iter().partition(|replica| replica.is_finished);
    // Most worth keeping first: proven, of a version that has worked, ready, and then long-lived.
    live.sort_by_key(|&Replica { is_proven, is_of_good_revision, is_ready, meta, .. }| {
        let age = (&meta.creation_timestamp, meta.name.as_ref().map(String::len), &meta.name);
        (!is_proven, !is_of_good_revision, !is_ready, age)
    });
    let (mut current, mut old): (Vec<&Replica>, Vec<&Replica>) =
        live.into_iter().partition(|replica| replica.is_current);

    let allowed = target.limit.unwrap_or(wanted).min(wanted);
    let surplus = current.split_off(allowed.min(current.len()));
    let (surge, unavailable) = leeway(target);
    let proven = current.iter().filter(|replica| replica.is_proven && target.limit.is_none()).count();
    let rollout = Rollout { wanted, surge, unavailable, current: current.len(), proven };
    let retired = old.split_off(rollout.old_to_keep().min(old.len()));

    let old_and_ready = old.iter().filter(|replica| replica.is_ready).count();
    let room = rollout.room(old_and_ready);
    let due = if target.awaits_digest { allowed.min(1) } else { allowed };
    Plan {
        create: free_names(target, taken_names, due.saturating_sub(current.len()).min(room)),
        delete: [finished, surplus, retired]
            .concat()
            .into_iter()
            .map(|replica| replica.meta.clone())
            .collect(),
    }
}

fn leeway(target: &Target) -> (usize, usize) {
    target.limit.map_or_else(|| target.app.spec.leeway(), |limit| (limit, 0))
}

/// How many old Machines there are too few, while no new one is proven.
pub fn missing_old(target: &Target, replicas: &[Replica]) -> usize {
    let (_, unavailable) = leeway(target);
    let old = replicas.iter().filter(|replica| !replica.is_current && !replica.is_finished);
    let good = old.filter(|replica| replica.is_of_good_revision || replica.is_proven).count();
    (target.app.spec.replicas().max(0) as usize).saturating_sub(unavailable + good)
}

pub fn free_names(target: &Target, taken: &BTreeSet<String>, count: usize) -> Vec<String> {
    let app = target.app.name_any();
    let names = (0..).map(|index| replica_name(&app, &target.hash, index));
    names.filter(|name| !taken.contains(name)).take(count.min(MOST_CREATED)).collect()
}

#[cfg(test)]
pub mod tests {
    use hearth_types::App;
    use serde_json::json;

    use super::*;

    fn app(replicas: usize) -> App {
        let spec =
            json!({"replicas": replicas, "template": {"image": "host", "command": ["true"], "port": 80}});
        serde_json::from_value(json!({"metadata": {"name": "web", "uid": "1"}, "spec": spec})).unwrap()
    }

    pub fn replica(name: &str, is_current: bool, is_ready: bool) -> Replica {
        let meta = ObjectMeta { name: Some(name.into()), uid: Some(name.into()), ..Default::default() };
        Replica {
            meta,
            revision: if is_current { "new" } else { "old" }.into(),
            is_current,
            is_ready,
            is_proven: is_ready,
            is_of_good_revision: !is_current,
            is_canary: false,
            restarts: 0,
            image_digest: None,
            is_asleep: false,
            address: None,
            is_finished: false,
            outcome: None,
        }
    }

    fn target(app: &App) -> Target {
        Target { app: app.clone(), hash: "new".into(), image_digest: None, awaits_digest: false, limit: None }
    }

    #[test]
    fn a_revision_with_a_check_to_pass_takes_no_old_machine_away_whatever_the_pace() {
        let mut app = app(2);
        app.spec.rollout = serde_json::from_value(json!({"maxSurge": 0, "maxUnavailable": 2})).unwrap();
        let counts = |limit: usize, replicas: &[Replica]| {
            let plan = plan(&Target { limit: Some(limit), ..target(&app) }, replicas, &BTreeSet::new());
            (plan.create.len(), Vec::from_iter(plan.delete.into_iter().filter_map(|meta| meta.name)))
        };
        let replicas = [replica("a", false, true), replica("b", false, true), replica("c", true, true)];
        assert_eq!(counts(0, &replicas[..2]), (0, vec![]));
        assert_eq!(counts(1, &replicas[..2]), (1, vec![]));
        assert_eq!(counts(1, &replicas), (0, vec![]));
        assert_eq!(counts(0, &replicas), (0, vec!["c".into()]));
    }

    /// Carries out one plan, and says whether it was empty.
    fn step(app: &App, replicas: &mut Vec<Replica>) -> bool {
        let taken = replicas.iter().filter_map(|replica| replica.meta.name.clone()).collect();
        let mut target = target(app);
        target.learn_digest(replicas);
        let plan = plan(&target, replicas, &taken);
        replicas.retain(|replica| !plan.delete.contains(&replica.meta));
        replicas.extend(plan.create.iter().map(|name| replica(name, true, false)));
        plan == Plan::default()
    }

    #[test]
    fn a_machine_that_is_ready_but_not_proven_takes_no_old_one_away() {
        let unproven = Replica { is_proven: false, ..replica("c", true, true) };
        let mut replicas = vec![replica("a", false, true), replica("b", false, true), unproven];
        assert!(step(&app(2), &mut replicas));
    }

    #[test]
    fn a_machine_of_a_version_that_failed_never_stands_in_for_a_good_one() {
        let failed = Replica { is_proven: false, is_of_good_revision: false, ..replica("a", false, true) };
        assert_eq!(missing_old(&target(&app(1)), std::slice::from_ref(&failed)), 1);
        let mut replicas = vec![failed, replica("b", false, false)];
        step(&app(1), &mut replicas);
        assert_eq!(replicas[0].meta.name.as_deref(), Some("b"));
    }

    #[test]
    fn a_tag_gets_one_machine_until_that_has_told_its_digest() {
        let mut app = app(3);
        app.spec.template.spec.image = Some("shop:main".into());
        let mut replicas = Vec::new();
        while !step(&app, &mut replicas) {}
        assert_eq!(replicas.len(), 1);
        replicas[0].image_digest = Some("sha256:0".into());
        step(&app, &mut replicas);
        assert_eq!(replicas.len(), 3);
    }

    #[test]
    fn scaling_down_removes_what_is_not_ready_first() {
        let mut replicas =
            vec![replica("a", true, false), replica("b", true, true), replica("c", true, true)];
        step(&app(1), &mut replicas);
        assert_eq!(
            replicas.iter().map(|replica| replica.meta.name.clone().unwrap()).collect::<Vec<_>>(),
            ["b"]
        );
    }

    #[test]
    fn a_template_that_never_gets_ready_takes_no_old_machine_away() {
        let mut replicas = vec![replica("a", false, true), replica("b", false, true)];
        while !step(&app(2), &mut replicas) {}
        let kinds: Vec<_> = replicas.iter().map(|replica| (replica.is_current, replica.is_ready)).collect();
        assert_eq!(kinds, [(false, true), (false, true), (true, false)]);
    }

    #[test]
    fn old_machines_that_are_restarting_outlast_a_broken_template() {
        let mut replicas = vec![replica("a", false, false), replica("b", false, false)];
        while !step(&app(2), &mut replicas) {}
        assert_eq!(
            replicas.iter().map(|replica| replica.is_current).collect::<Vec<_>>(),
            [false, false, true, true]
        );
    }

    #[test]
    fn every_rollout_ends_and_never_drops_below_the_ready_count() {
        let mut random = fastrand::Rng::with_seed(4);
        let settings = [
            json!({}),
            json!({"maxSurge": 0, "maxUnavailable": "10%"}),
            json!({"maxSurge": "100%", "maxUnavailable": 2}),
        ];
        for (wanted, setting) in (0..30usize).flat_map(|wanted| (0..3).map(move |setting| (wanted, setting)))
        {
            let (surge, unavailable) =
                [(wanted.div_ceil(4), 0), (0, (wanted / 10).max(1)), (wanted, 2)][setting];
            let app = |wanted| {
                let mut app = app(wanted);
                app.spec.rollout = serde_json::from_value(settings[setting].clone()).unwrap();
                app
            };
            let mut replicas: Vec<_> =
                (0..wanted).map(|index| replica(&format!("old-{index}"), false, true)).collect();
            for _ in 0..200 {
                step(&app(wanted), &mut replicas);
                assert!(replicas.iter().filter(|replica| replica.is_ready).count() + unavailable >= wanted);
                assert!(replicas.len() <= wanted + surge);
                for replica in &mut replicas {
                    replica.is_proven |= replica.is_ready && random.bool();
                    replica.is_ready |= random.bool();
                }
            }
            assert!(step(&app(wanted), &mut replicas));
            assert!(replicas.len() == wanted && replicas.iter().all(|replica| replica.is_current));
        }
    }
}
