//! Brings a project up: check, build, apply each service when its turn has come, and clear away earlier versions.
//!
//! A service is not touched until those that it depends on have met their conditions. So if one fails, the versions that
//! run of those after it go on, with the Secrets and the builds that they had.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use hearth_compose::{Build, Disk, FOLLOWER, Life, Plan, Project, Unit, Wishes, marks};
use hearth_manifests::{Declared, apply};
use hearth_types::image::ImageRef;
use hearth_types::kubernetes::container::BUILT_IMAGE_PREFIX;
use hearth_types::kubernetes::{Deployment, Job, Pod};
use hearth_types::labels::RESTARTED_AT;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::progress::{Failure, Judge, Seen, Stage};
use super::source::{invalid, note};
use super::stack::{PARTS, PAUSE, Stack, Stored, WORKLOADS, is_replica, service_of};
use super::{build, check, logs, ports, upload};
use crate::output::{self, Coded, remark, say};

pub const DEFAULT_PATIENCE: Duration = Duration::from_secs(1800);
const FAILURE_LINES: i64 = 100;

pub struct Rollout<'a> {
    pub stack: &'a Stack,
    pub project: &'a Project,
    /// With none, all.
    pub services: &'a [String],
    pub with_needs: bool,
    pub manner: Manner,
}

#[derive(Default)]
pub struct Manner {
    /// Use the last build, where there is one.
    pub keeps_builds: bool,
    /// Run a Job again that has succeeded, as Docker starts a container again that has ended.
    pub reruns_jobs: bool,
    pub recreates: bool,
    pub removes_orphans: bool,
    /// Print each object, as `hearth apply` does.
    pub lists_objects: bool,
    /// A service that gets its groundwork, and is not started.
    pub prepares_only: Option<String>,
    pub patience: Option<Duration>,
}

/// By their names.
type Builds = HashMap<String, ImageRef>;

impl Rollout<'_> {
    fn convert(&self, builds: &Builds) -> Result<Plan> {
        let image_of = |build: &Build| {
            Ok(format!(
                "{BUILT_IMAGE_PREFIX}{}",
                builds.get(&build.name).map_or(build.name.clone(), ImageRef::to_string)
            ))
        };
        let wishes = Wishes { services: self.services, with_needs: self.with_needs, image_of: &image_of };
        let _reading = output::notice("Reading the project's files");
        hearth_compose::convert(self.project, &Disk, &wishes).map_err(invalid)
    }

    /// With the builds that there are. It tells the notes.
    pub async fn plan(&self) -> Result<(Plan, Builds)> {
        let mut builds = Builds::new();
        let mut plan = self.convert(&builds)?;
        plan.notes.iter().for_each(note);
        for build in &plan.builds {
            builds.extend(build::latest(self.stack, build).await?.map(|built| (build.name.clone(), built)));
        }
        if !builds.is_empty() {
            plan = self.convert(&builds)?;
        }
        Ok((plan, builds))
    }

    /// Gives the plan, and what became of each object.
    pub async fn run(&self) -> Result<(Plan, Vec<Value>)> {
        let stack = self.stack;
        let (mut plan, mut builds) = self.plan().await?;
        self.leave_out_prepared(&mut plan);
        let is_handed_over =
            check::ports(stack, &plan, |service| self.manner.removes_orphans && self.is_orphan(service))
                .await?;
        check::rehearse_all(stack, &plan).await?;

        let mut results = Vec::new();
        if let Some(namespace) = check::missing_namespace(stack, &plan).await? {
            self.apply(&namespace, &mut results).await?;
            // Only now does the server judge the objects by the namespace's policy.
            check::rehearse_all(stack, &plan).await?;
        }
        for build in &plan.builds {
            if !self.manner.keeps_builds || !builds.contains_key(&build.name) {
                builds.insert(build.name.clone(), build::run(stack, build).await?);
            }
        }
        if !plan.builds.is_empty() {
            plan = self.convert(&builds)?;
            self.leave_out_prepared(&mut plan);
        }
        for (unit, object) in
            plan.objects().into_iter().filter(|(unit, object)| unit.groundwork.contains(object))
        {
            self.apply(&check::declared(stack, unit, object)?, &mut results).await?;
        }
        let begun = Timestamp::now();
        self.take_turns(&plan, &mut results).await?;
        self.clear_away(&plan).await?;
        ports::until_forwarded(stack).await?;
        if !is_handed_over {
            ports::require_free(stack, &plan, begun).await?;
        }
        Ok((plan, results))
    }

    fn is_prepared_only(&self, unit: &Unit) -> bool {
        self.manner.prepares_only.as_ref() == Some(&unit.service)
    }

    fn leave_out_prepared(&self, plan: &mut Plan) {
        plan.units.iter_mut().filter(|unit| self.is_prepared_only(unit)).for_each(|unit| unit.fronts.clear());
    }

    /// `service` is as its label has it.
    pub fn is_orphan(&self, service: &str) -> bool {
        self.project.services().all(|known| marks::label(known) != service)
    }

    /// Says whether that changed it.
    async fn apply(&self, declared: &Declared, results: &mut Vec<Value>) -> Result<bool> {
        let verdict = apply(&self.stack.cluster.client, declared).await?.verdict();
        if self.manner.lists_objects {
            say(format_args!("{} {verdict}", declared.label()))?;
        }
        results.push(json!({"kind": declared.kind_name(), "name": declared.name, "result": verdict}));
        Ok(verdict != "unchanged")
    }

    async fn take_turns(&self, plan: &Plan, results: &mut Vec<Value>) -> Result<()> {
        let begun = Instant::now();
        let mut judge = Judge::default();
        // Of each service that has been applied: how far it has come, and whether that changed it.
        let mut stages = HashMap::<&str, (Stage, bool)>::new();
        let waiting = output::notice("");
        loop {
            for unit in &plan.units {
                let is_met = |need: &hearth_compose::Need| {
                    plan.unit(&need.service).is_none()
                        || stages.get(&*need.service).is_some_and(|(stage, _)| stage.meets(need.condition))
                };
                if !stages.contains_key(&*unit.service) && unit.needs.iter().all(is_met) {
                    let is_changed = self.start(unit, results).await?;
                    stages.insert(
                        &unit.service,
                        (if self.is_prepared_only(unit) { Stage::Done } else { Stage::Starting }, is_changed),
                    );
                }
            }
            let seen = Seen {
                deployments: self.stack.list().await?,
                jobs: self.stack.list().await?,
                pods: self.stack.list().await?,
            };
            let mut reasons = Vec::new();
            for unit in &plan.units {
                let Some((stage, is_changed)) =
                    stages.get_mut(&*unit.service).filter(|(stage, _)| *stage != Stage::Done)
                else {
                    continue;
                };
                match judge.judge(unit, &seen, Instant::now()) {
                    Ok(progress) if progress.stage == Stage::Done => {
                        *stage = Stage::Done;
                        self.report(unit, &seen, *is_changed).await;
                    }
                    Ok(progress) => {
                        *stage = progress.stage;
                        if !progress.is_crashing {
                            judge.forgive_crashes();
                        }
                        reasons.push(format!("{}: {}", unit.service, progress.why));
                    }
                    Err(failure) => {
                        *stage = Stage::Done;
                        let untouched =
                            plan.units.iter().filter(|other| !stages.contains_key(&*other.service));
                        self.fail(
                            plan,
                            unit,
                            failure,
                            Vec::from_iter(untouched.map(|other| &*other.service)),
                        )
                        .await?;
                    }
                }
            }
            if reasons.is_empty() && stages.len() == plan.units.len() {
                return Ok(());
            }
            let patience = self.manner.patience.unwrap_or(DEFAULT_PATIENCE);
            if !reasons.is_empty() {
                if begun.elapsed() > patience {
                    bail!(Coded(
                        "deadline_exceeded",
                        format!("after {} s, {}", patience.as_secs(), reasons.join("; "))
                    ));
                }
                waiting.set_message(reasons.join("; "));
                tokio::time::sleep(PAUSE).await;
            }
        }
    }

    /// Says whether its workload has changed.
    async fn start(&self, unit: &Unit, results: &mut Vec<Value>) -> Result<bool> {
        let stack = self.stack;
        for each in &unit.uploads {
            upload::ensure(stack, unit, each).await?;
        }
        if self.is_prepared_only(unit) {
            return Ok(false);
        }
        let workload = check::declared(stack, unit, &unit.workload)?;
        let job = if unit.life == Life::Lasting {
            None
        } else {
            stack.api::<Job>().get_opt(&workload.name).await?
        };
        let result = job.as_ref().and_then(|job| job.status.result());
        let runs_again = job.is_some()
            && (self.manner.recreates
                || result.is_some_and(|result| self.manner.reruns_jobs || result.name == "Failed"));
        let stored = stack.stored(&WORKLOADS).await?;
        let of_service =
            stored.iter().filter(|each| service_of(&each.metadata) == marks::label(&unit.service));
        let earlier =
            Vec::from_iter(of_service.filter(|each| runs_again || each.label() != workload.label()));
        stack.stop(&earlier).await?;
        let before = if unit.life == Life::Lasting {
            stack.api::<Deployment>().get_opt(&workload.name).await?
        } else {
            None
        };
        if before.is_none() && job.is_none() {
            // The Pods of an earlier workload may still be ending, and have its volumes.
            stack
                .until_no_pod(|pod| {
                    is_replica(pod) && service_of(&pod.metadata) == marks::label(&unit.service)
                })
                .await?;
        }
        let mut is_changed = self.apply(&workload, results).await?;
        let version = |template: &Value| template["metadata"]["annotations"][marks::VERSION].clone();
        if self.manner.recreates
            && before.is_some_and(|before| {
                version(&before.spec.template) == version(&unit.workload["spec"]["template"])
            })
        {
            let patch = json!({"spec": {"template": {"metadata": {"annotations": {RESTARTED_AT: Timestamp::now().to_string()}}}}});
            stack
                .api::<Deployment>()
                .patch(&workload.name, &PatchParams::default(), &Patch::Merge(patch))
                .await?;
            is_changed = true;
        }
        for front in &unit.fronts {
            self.apply(&check::declared(stack, unit, front)?, results).await?;
        }
        Ok(is_changed)
    }

    async fn report(&self, unit: &Unit, seen: &Seen, is_changed: bool) {
        let pods = seen.pods_of(unit);
        let has_follower = |pod: &&&Pod| pod.spec.init_containers.iter().any(|each| each.name == FOLLOWER);
        if let Some(pod) = pods.iter().find(has_follower).filter(|_| is_changed) {
            logs::tail(self.stack, &pod.name_any(), FOLLOWER, FAILURE_LINES).await.lines().for_each(note);
        }
        let state = match unit.life {
            Life::Lasting if pods.is_empty() => "has no replicas",
            Life::Lasting if unit.patience.is_some() => "is healthy",
            Life::Lasting => "is running",
            Life::Unawaited if pods.iter().any(|pod| !pod.is_finished()) => "is running",
            Life::Awaited | Life::Unawaited => "has completed",
        };
        remark(format_args!(
            "{} {state}{}",
            unit.service,
            if is_changed { "" } else { ", and has not changed" }
        ));
    }

    /// It returns only for a service that all can do without.
    async fn fail(
        &self,
        plan: &Plan,
        unit: &Unit,
        Failure { why, log }: Failure,
        untouched: Vec<&str>,
    ) -> Result<()> {
        if let Some((pod, container)) = log {
            for line in logs::tail(self.stack, &pod, &container, FAILURE_LINES).await.lines() {
                output::relay(
                    format!("{} | {}", unit.service, line.trim_end().rsplit('\r').next().unwrap_or_default())
                        .as_bytes(),
                );
                output::event(
                    "log",
                    json!({"service": unit.service, "pod": pod, "text": format!("{line}\n")}),
                )?;
            }
        }
        let mut message = format!("the service {} has failed: {why}", unit.service);
        let needs = Vec::from_iter(
            plan.units.iter().flat_map(|other| &other.needs).filter(|need| need.service == unit.service),
        );
        if !needs.is_empty() && needs.iter().all(|need| !need.is_required) {
            note(format_args!("{message}; it is not required"));
            return Ok(());
        }
        if !untouched.is_empty() {
            message += &format!("; left as they were: {}", untouched.join(", "));
        }
        bail!(Coded("failed", message))
    }

    /// The objects that the services of a plan no longer have, and those of services that the project no longer has.
    pub async fn leftovers(&self, plan: &Plan) -> Result<(Vec<Stored>, Vec<Stored>)> {
        let objects = plan.objects();
        let mut stored = self.stack.stored(&[&WORKLOADS[..], &PARTS].concat()).await?;
        stored.retain(|each| {
            !objects.iter().any(|(_, object)| {
                object["kind"] == each.kind.resource.kind && object["metadata"]["name"] == each.name()
            })
        });
        let is_applied = |service: &str| {
            plan.units
                .iter()
                .any(|unit| marks::label(&unit.service) == service && !self.is_prepared_only(unit))
        };
        let stale = stored.extract_if(.., |each| is_applied(service_of(&each.metadata))).collect();
        stored.retain(|each| self.is_orphan(service_of(&each.metadata)));
        Ok((stale, stored))
    }

    async fn clear_away(&self, plan: &Plan) -> Result<()> {
        let (mut stale, mut orphans) = self.leftovers(plan).await?;
        if self.manner.removes_orphans {
            stale.append(&mut orphans);
        }
        for stored in &stale {
            self.stack.delete(stored).await?;
            if self.manner.lists_objects {
                say(format_args!("{} deleted", stored.label()))?;
            }
        }
        let names =
            std::collections::BTreeSet::from_iter(orphans.iter().map(|each| service_of(&each.metadata)));
        if !names.is_empty() {
            let names = Vec::from_iter(names).join(", ");
            note(format_args!(
                "the file no longer has {names}; `hearth compose up --remove-orphans` removes what still runs of that"
            ));
        }
        Ok(())
    }
}
