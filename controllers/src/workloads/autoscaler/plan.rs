//! Works out how many replicas an autoscaler wants, as Kubernetes does.

use std::collections::VecDeque;
use std::time::Duration;

use hearth_types::Quantity;
use hearth_types::kubernetes::autoscaler::{
    AutoscalerSpec, Limit, Measure, Measured, Pace, REQUESTS_IN_FLIGHT, Selection, TargetKind, Unit,
};
use hearth_types::kubernetes::usage::PodUsage;
use hearth_types::kubernetes::{Condition, Pod};
use serde_json::{Value, json};
use tokio::time::Instant;

/// Nothing changes while the use is within this share of its target.
const TOLERANCE: f64 = 0.1;
const DOWN_WINDOW_SECONDS: u32 = 300;
const LONGEST_MEMORY: Duration = Duration::from_secs(3600);
const UP_LIMITS: [Limit; 2] = [
    Limit { unit: Unit::Pods, value: 4, period_seconds: 15 },
    Limit { unit: Unit::Percent, value: 100, period_seconds: 15 },
];
const DOWN_LIMITS: [Limit; 1] = [Limit { unit: Unit::Percent, value: 100, period_seconds: 15 }];

pub struct Replica {
    pub pod: Pod,
    pub usage: Option<PodUsage>,
}

/// It is lost at a restart, after which the count is held for one window.
#[derive(Default)]
pub struct History {
    /// The counts that the measurements have asked for.
    wishes: VecDeque<(Instant, u32)>,
    /// The count before each change.
    changes: VecDeque<(Instant, u32)>,
}

pub struct Plan {
    pub replicas: u32,
    pub measured: Vec<Value>,
    pub conditions: Vec<Condition>,
}

impl History {
    pub fn note_change(&mut self, before: u32, now: Instant) {
        self.changes.push_back((now, before));
    }

    fn wishes_within(&self, seconds: u32, now: Instant) -> impl Iterator<Item = u32> {
        let recent = self.wishes.iter().filter(move |(time, _)| (now - *time).as_secs() < seconds.into());
        recent.map(|(_, wish)| *wish)
    }

    /// How far the count may move from `current`, upwards with a `sign` of 1.
    fn bound(&self, pace: &Pace, defaults: &[Limit], sign: f64, current: u32, now: Instant) -> u32 {
        let limits = if pace.policies.is_empty() { defaults } else { &pace.policies };
        let steps = limits.iter().map(|limit| {
            let first =
                self.changes.iter().find(|(time, _)| (now - *time).as_secs() < limit.period_seconds.into());
            let start = f64::from(first.map_or(current, |(_, before)| *before));
            let step = match limit.unit {
                Unit::Pods => f64::from(limit.value),
                Unit::Percent => (start * f64::from(limit.value) / 100.0).ceil(),
            };
            (step + sign * (start - f64::from(current))) as u32
        });
        let step = match pace.select_policy {
            Selection::Max => steps.max(),
            Selection::Min => steps.min(),
            Selection::Disabled => None,
        };
        (f64::from(current) + sign * f64::from(step.unwrap_or(0))) as u32
    }
}

/// `in_flight` is how many requests all the replicas have had open since the last plan, on average, if that is known.
pub fn plan(
    spec: &AutoscalerSpec,
    current: u32,
    replicas: &[Replica],
    in_flight: Option<f64>,
    history: &mut History,
    now: Instant,
) -> Plan {
    let inactive =
        |reason: &str, message: String| Condition::new("ScalingActive", false).because(reason, message);
    if current == 0 && spec.min_replicas > 0 {
        let conditions = vec![inactive("ScalingDisabled", "its target has been scaled to zero".into())];
        return Plan { replicas: 0, measured: Vec::new(), conditions };
    }
    let mut active = Condition::new("ScalingActive", true).because("ValidMetricFound", "");
    let mut measured = Vec::new();
    let mut wish = 0;
    for metric in &spec.metrics {
        let judged = match (metric.measure(), metric.requests_per_replica()) {
            (Some(_), _) if current == 0 => Ok((0, json!({"type": ""}))),
            (Some(measure), _) => judge(measure, current, replicas),
            (None, Some(target)) => judge_requests(target, current, in_flight),
            (None, None) => continue,
        };
        match judged {
            Ok((count, shown)) => {
                wish = wish.max(count);
                measured.push(shown);
            }
            // What cannot be measured may be what needs the replicas.
            Err(why) => {
                wish = wish.max(current);
                measured.push(json!({"type": ""}));
                active = inactive("FailedGetResourceMetric", why);
            }
        }
    }
    // A replica uses some CPU and memory by being there, which is no reason to keep the last.
    if in_flight == Some(0.0) && wish == 1 {
        wish = 0;
    }

    if history.wishes.is_empty() {
        history.wishes.push_back((now, current));
    }
    history.wishes.retain(|(time, _)| now - *time < LONGEST_MEMORY);
    history.changes.retain(|(time, _)| now - *time < LONGEST_MEMORY);
    let up = &spec.behavior.scale_up;
    let down = &spec.behavior.scale_down;
    let floor = history.wishes_within(up.stabilization_window_seconds.unwrap_or(0), now).fold(wish, u32::min);
    let ceiling = history
        .wishes_within(down.stabilization_window_seconds.unwrap_or(DOWN_WINDOW_SECONDS), now)
        .fold(wish, u32::max);
    history.wishes.push_back((now, wish));
    let steady = current.clamp(floor, ceiling);
    let least = history.bound(down, &DOWN_LIMITS, -1.0, current, now);
    let most = history.bound(up, &UP_LIMITS, 1.0, current, now);
    // No pace may keep a request waiting that has nobody to answer it.
    let first = u32::from(wish > 0);
    let replicas = steady.clamp(least, most).max(first).max(spec.min_replicas).min(spec.max_replicas);
    let reason = match replicas.cmp(&steady) {
        std::cmp::Ordering::Less => "TooManyReplicas",
        std::cmp::Ordering::Equal => "DesiredWithinRange",
        std::cmp::Ordering::Greater => "TooFewReplicas",
    };
    Plan {
        replicas,
        measured,
        conditions: vec![active, Condition::new("ScalingLimited", replicas != steady).because(reason, "")],
    }
}

fn judge_requests(target: f64, current: u32, in_flight: Option<f64>) -> Result<(u32, Value), String> {
    let in_flight = in_flight.ok_or("the gateways' rates are not known")?;
    let average = in_flight / f64::from(current.max(1));
    let is_near = current > 0 && (average / target - 1.0).abs() <= TOLERANCE;
    let count = if is_near { current } else { (in_flight / target).ceil() as u32 };
    let shown = Quantity::from_millis((average * 1000.0) as u64).canonical();
    let shown = json!({"metric": {"name": REQUESTS_IN_FLIGHT}, "current": {"averageValue": shown}});
    Ok((count, json!({"type": "Pods", "pods": shown})))
}

/// The count that one metric asks for, and what to show of it.
fn judge(measure: &Measure, current: u32, replicas: &[Replica]) -> Result<(u32, Value), String> {
    let resource = measure.name.name();
    let is_meant = |name: &String| measure.container.as_ref().is_none_or(|meant| meant == name);
    let target = &measure.target;
    let mut used = 0.0;
    let mut allowed = 0.0;
    let mut allowed_to_unknown = 0.0;
    let mut known = 0u32;
    for Replica { pod, usage } in replicas {
        let own = match target.kind {
            TargetKind::AverageValue => target.average_value.as_ref().map_or(0, Quantity::millis) as f64,
            TargetKind::Utilization => {
                let mut requested = 0.0;
                for container in pod.spec.lasting_containers().filter(|each| is_meant(&each.name)) {
                    let missing =
                        || format!("missing request for {resource} in container {}", container.name);
                    requested +=
                        container.resources.requests.get(resource).ok_or_else(missing)?.millis() as f64;
                }
                requested * f64::from(target.average_utilization.unwrap_or(0)) / 100.0
            }
        };
        // A start takes CPU that says nothing about the load.
        let Some(usage) = usage.as_ref().filter(|_| pod.is_ready() || measure.name == Measured::Memory)
        else {
            allowed_to_unknown += own;
            continue;
        };
        for container in usage.containers.iter().filter(|each| is_meant(&each.name)) {
            let amount =
                if measure.name == Measured::Cpu { &container.usage.cpu } else { &container.usage.memory };
            used += amount.millis() as f64;
        }
        allowed += own;
        known += 1;
    }
    if allowed <= 0.0 {
        return Err(format!("no ready Pod has a measurement of {resource}"));
    }

    // Those with no measurement are taken to speak against a change.
    let ratio = used / allowed;
    let assumed = if ratio < 1.0 { allowed_to_unknown } else { 0.0 };
    let careful = (used + assumed) / (allowed + allowed_to_unknown);
    let count = (careful * replicas.len() as f64).ceil() as u32;
    let is_clear = (careful - 1.0).abs() > TOLERANCE
        && (careful < 1.0) == (ratio < 1.0)
        && (count < current) == (ratio < 1.0);

    let average = (used / f64::from(known)) as u64;
    let average = if measure.name == Measured::Cpu {
        Quantity::from_millis(average)
    } else {
        Quantity::from_bytes(average / 1000)
    };
    let mut shown = json!({"name": resource, "current": {"averageValue": average.canonical()}});
    if let Some(percent) = target.average_utilization {
        shown["current"]["averageUtilization"] = ((ratio * f64::from(percent)) as u32).into();
    }
    let shown = match &measure.container {
        Some(container) => {
            shown["container"] = container.as_str().into();
            json!({"type": "ContainerResource", "containerResource": shown})
        }
        None => json!({"type": "Resource", "resource": shown}),
    };
    Ok((if is_clear { count } else { current }, shown))
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    /// Each requests 100m, and uses so many. With `None` it has no measurement.
    fn replicas(used: &[Option<u32>]) -> Vec<Replica> {
        let pod = json!({
            "spec": {"containers": [{"name": "a", "resources": {"requests": {"cpu": "100m"}}}]},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        });
        let usage = |millis| json!({"containers": [{"name": "a", "usage": {"cpu": format!("{millis}m"), "memory": "1"}}]});
        let replica = |millis: &Option<u32>| Replica {
            pod: from_value(pod.clone()).unwrap(),
            usage: millis.map(|millis| from_value(usage(millis)).unwrap()),
        };
        used.iter().map(replica).collect()
    }

    fn spec() -> AutoscalerSpec {
        let metric = json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}}});
        from_value(json!({"minReplicas": 1, "maxReplicas": 20, "metrics": [metric]})).unwrap()
    }

    #[test]
    fn it_goes_up_at_once_but_at_a_limited_pace_and_not_on_a_guess() {
        let wanted = |used: &[Option<u32>]| {
            plan(&spec(), used.len() as u32, &replicas(used), None, &mut History::default(), Instant::now())
                .replicas
        };
        assert_eq!(wanted(&[Some(100), Some(100)]), 4);
        assert_eq!(wanted(&[Some(54), Some(54)]), 2);
        assert_eq!(wanted(&[Some(900), Some(900)]), 6);
        assert_eq!(wanted(&[Some(100), None]), 2);
        assert_eq!(wanted(&[None, None]), 2);
    }

    #[test]
    fn requests_take_an_app_from_zero_and_back_but_not_while_they_are_unknown() {
        let target = json!({"type": "AverageValue", "averageValue": "4"});
        let mut spec = spec();
        spec.min_replicas = 0;
        spec.behavior.scale_down.stabilization_window_seconds = Some(0);
        let metric =
            json!({"type": "Pods", "pods": {"metric": {"name": REQUESTS_IN_FLIGHT}, "target": target}});
        spec.metrics.push(from_value(metric).unwrap());
        let wanted = |current: u32, in_flight: Option<f64>| {
            let idle = replicas(&vec![Some(1); current as usize]);
            plan(&spec, current, &idle, in_flight, &mut History::default(), Instant::now()).replicas
        };
        assert_eq!([wanted(0, Some(0.0)), wanted(0, Some(0.01)), wanted(1, Some(11.0))], [0, 1, 3]);
        assert_eq!([wanted(2, Some(0.5)), wanted(2, Some(0.0)), wanted(2, None)], [1, 0, 2]);
    }

    #[test]
    fn it_goes_down_only_after_five_quiet_minutes() {
        let start = Instant::now();
        let mut history = History::default();
        let mut after = |seconds: u64, used: u32| {
            plan(
                &spec(),
                4,
                &replicas(&[Some(used); 4]),
                None,
                &mut history,
                start + Duration::from_secs(seconds),
            )
            .replicas
        };
        assert_eq!(
            [after(0, 5), after(200, 25), after(299, 5), after(301, 5), after(501, 5)],
            [4, 4, 4, 2, 1]
        );
    }
}
