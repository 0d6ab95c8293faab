//! The Machine that runs a stage which is not in the cache: finds or creates it, and reads what came of it.

use futures::TryStreamExt;
use hearth_client::logs::Selection;
use hearth_types::image::contents::{Contents, Form, Layer};
use hearth_types::image::{Cached, Failure, ImageRef};
use hearth_types::machine::Phase;
use hearth_types::{Digest, Machine, Outcome, Reason, clock, labels, name};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};

use super::build::{Build, Halt, OLD_HOST, unusable};
use super::stage::{self, Stage};

/// The end of a log in which the failed step is looked for, and how much of that the status keeps.
const SEARCHED_LINES: u64 = 2000;
const KEPT_LINES: usize = 20;
const KEPT_LINE_CHARS: usize = 300;
/// The reasons of a Machine that failed through no fault of its command.
const MISHAPS: [Reason; 4] =
    [Reason::Interrupted, Reason::HostLost, Reason::HostDeleted, Reason::PlacementDeleted];
/// Those of one that is doing as it should.
const UNEVENTFUL: [Reason; 4] = [Reason::Pending, Reason::Starting, Reason::Running, Reason::Succeeded];
/// How many Machines one build may take beyond one for each stage, so that mishaps do not go on for ever.
const MOST_MACHINES: usize = 10;

impl Build<'_> {
    pub async fn attend(
        &mut self,
        stage: Stage<'_>,
        key: String,
        mut contents: Contents,
    ) -> Result<Cached, Halt> {
        if let Some(outcome) = self
            .image
            .outcome()
            .filter(|_| self.status.failure.as_ref().is_some_and(|failure| failure.key == key))
        {
            return Err(outcome.into());
        }
        if let Stage::Snapshot(name) = stage {
            contents = self.beneath_snapshot(name).await?;
        }
        if let Stage::Job(_, job) = stage {
            contents.layers.extend(self.left_in_mounts(job).await?);
        }
        self.begin();
        let is_mishap = |machine: &Machine| {
            machine.outcome().is_some_and(|outcome| MISHAPS.contains(&outcome.reason))
                && self.status.machines.len() < MOST_MACHINES + self.used.len()
        };
        // One that an earlier spec asked for goes on only if it runs. The new spec may be the cure for its not starting.
        let is_stuck = |machine: &Machine| {
            !self.status.machines.contains(&machine.name_any())
                && machine.outcome().is_some_and(|outcome| !UNEVENTFUL.contains(&outcome.reason))
        };
        let found = self.machines.iter().find(|machine| {
            machine.labels().get(labels::BUILD) == Some(&key) && !is_mishap(machine) && !is_stuck(machine)
        });
        let machine = match found {
            Some(machine) => machine.clone(),
            None => self.create(stage, &key, &contents).await?,
        };
        if !self.status.machines.contains(&machine.name_any()) {
            self.status.machines.push(machine.name_any());
        }
        let status = machine.status.clone().unwrap_or_default();
        let mut commit = None;
        let on = |pinned: &str| Contents::on(pinned, self.image.spec.image_pull_secret.clone());
        let saved = status.layer.filter(|_| status.phase == Phase::Succeeded);
        match (stage, status.image, saved) {
            (Stage::Base(_), Some(pinned), _) => contents = on(&pinned),
            (Stage::Inspect(_), Some(pinned), Some(config)) => {
                contents = on(&pinned);
                contents.config = self.blobs().index(&config).await?.ok_or_else(|| unusable(OLD_HOST))?;
            }
            (Stage::Checkout(_), _, Some(layer)) => {
                contents = Contents {
                    layers: vec![Layer { form: Form::Source, parts: vec![layer] }],
                    ..Default::default()
                };
                commit = stage::commit(&self.last_lines(&machine, 1).await);
            }
            (Stage::Job(_, job), _, Some(saved)) => contents = self.after_job(job, contents, saved).await?,
            (
                Stage::Packages | Stage::GitTools(_) | Stage::Run | Stage::Snapshot(_) | Stage::Step(..),
                _,
                Some(layer),
            ) => {
                contents.layers.push(Layer { form: Form::Changes, parts: vec![layer] });
            }
            _ => return Err(self.wait_or_fail(stage, key, &machine).await.into()),
        }
        Ok(Cached { key, digest: self.blobs().store(contents.to_bytes()).await?, commit })
    }

    /// Forgets the last build, unless this is still that one.
    fn begin(&mut self) {
        if !std::mem::replace(&mut self.is_under_way, true) {
            let now = Timestamp::from_second(clock::now().as_second()).ok();
            self.status.started_at = now.map(Time);
            self.status.machines = Vec::new();
            self.status.failure = None;
        }
    }

    /// When it fails for being late.
    pub fn deadline(&self) -> Option<Timestamp> {
        hearth_types::machine::after(self.status.started_at.as_ref(), Some(&self.image.spec.deadline()))
    }

    async fn create(&self, stage: Stage<'_>, key: &str, input: &Contents) -> Result<Machine, Halt> {
        let image = self.image.name_any();
        let is_on_host = input.is_on_host();
        let input = match stage {
            Stage::Base(_) | Stage::Inspect(_) => None,
            _ => Some(ImageRef {
                name: image.clone(),
                digest: Some(self.blobs().store(input.to_bytes()).await?),
            }),
        };
        // Two controllers that race choose the same name.
        let turn = format!(
            "{key} {:?} {:?} {}",
            self.image.uid(),
            self.image.metadata.generation,
            self.status.machines.len()
        );
        let suffix = format!("{}-{}", stage.name(), &Digest::of(turn.as_bytes()).hex()[..8]);
        let labels = [(labels::IMAGE, &*image), (labels::BUILD, key)]
            .into_iter()
            .chain(stage.saves().map(|what| (labels::SAVES, what)));
        let metadata = ObjectMeta {
            name: Some(name::derive(&image, &suffix)),
            labels: Some(labels.map(|(label, value)| (label.into(), value.into())).collect()),
            owner_references: Some(self.image.controller_owner_ref(&()).into_iter().collect()),
            ..Default::default()
        };
        let machine =
            Machine { metadata, spec: stage.machine(&self.image.spec, input, is_on_host), status: None };
        Ok(self.all_machines.shown(self.client.create(&self.namespace(), &machine).await).await?)
    }

    async fn wait_or_fail(&mut self, stage: Stage<'_>, key: String, machine: &Machine) -> Outcome {
        let said = machine.outcome().unwrap_or_else(|| Outcome::reconciling(Reason::Pending, ""));
        let is_late = self.deadline().is_some_and(|deadline| deadline <= clock::now());
        if !machine.phase().is_finished() && !is_late {
            self.waits_for = Some(machine.name_any());
            return match &said.reason {
                _ if machine.is_stalled() => {
                    Outcome::stalled(said.reason, format!("the build cannot start: {}", said.message))
                }
                reason if UNEVENTFUL.contains(reason) => {
                    Outcome::reconciling(Reason::Building, stage.activity())
                }
                _ => {
                    Outcome::reconciling(said.reason, format!("the build cannot start yet: {}", said.message))
                }
            };
        }
        let mut lines = self.last_lines(machine, SEARCHED_LINES).await;
        let step = stage.step(&self.image.spec, &lines);
        lines.retain(|line| !line.trim().is_empty() && !stage::is_epilogue(line));
        let exit_code = machine.status.as_ref().and_then(|status| status.exit_code);
        let outcome = match (&said.reason, exit_code) {
            (_, None) if is_late => {
                let state = if machine.is_ready() {
                    format!("the step {step} was still running")
                } else {
                    said.message
                };
                Outcome::stalled(
                    Reason::DeadlineExceeded,
                    format!("the build has not finished in {}: {state}", self.image.spec.deadline()),
                )
            }
            (Reason::Failed, Some(code)) => {
                let last =
                    lines.last().map(|line| format!("; its last line was: {line}")).unwrap_or_default();
                Outcome::stalled(Reason::BuildFailed, format!("the step {step} exited with {code}{last}"))
            }
            _ => Outcome::stalled(Reason::BuildFailed, format!("the step {step} failed: {}", said.message)),
        };
        let last_lines = lines.split_off(lines.len().saturating_sub(KEPT_LINES));
        self.status.failure = Some(Failure { key, step, exit_code, last_lines });
        outcome
    }

    /// None if its log cannot be read, which is no reason to hold back what else is known.
    async fn last_lines(&self, machine: &Machine, count: u64) -> Vec<String> {
        let selection = Selection { tail_lines: Some(count), ..Default::default() };
        let shorten = |text: &[u8]| {
            let text = String::from_utf8_lossy(text);
            // Of a progress bar, only how it ended.
            let last = text.trim_end().rsplit('\r').next().unwrap_or_default();
            last.chars().take(KEPT_LINE_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
        };
        let lines = self.client.log_lines(&self.namespace(), &machine.name_any(), selection);
        lines.map_ok(|line| shorten(&line.text)).try_collect().await.unwrap_or_default()
    }
}
