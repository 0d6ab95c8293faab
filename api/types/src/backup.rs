//! When a Volume is backed up, which of its backups are kept, and what is known of each.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::machine::Isolation;
use crate::task::{Schedule, ScheduleError};
use crate::validation::Problems;
use crate::{Duration, Quantity, name};

/// How the names of the annotations start that give a PersistentVolumeClaim's Volume its policy.
pub const ANNOTATION_PREFIX: &str = "hearth.dev/backup-";
/// The annotation with the command to run first.
pub const BEFORE_ANNOTATION: &str = "hearth.dev/backup-before";
/// Stands for the ID of a Volume's newest backup.
pub const LATEST: &str = "latest";
/// The first and only member of an archive that holds a microVM's Volume.
pub const DISK_MEMBER: &str = "hearth-microvm.ext4";

const DEFAULT_TIMEOUT_SECONDS: u64 = 600;
const MOST_TIMEOUT_SECONDS: u64 = 6 * 3600;
const MOST_KEPT: u16 = 1000;

/// Copies of the Volume go to the blob store, encrypted. Each stores only what has changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BackupPolicy {
    /// Five cron fields such as `30 2 * * *`, or a word such as `@daily`. With none, only `hearth volume backup` takes one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<String>,
    /// That of the schedule, such as `Europe/Berlin`. The default is UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    /// Which backups are kept. The default is the last 3, 7 daily and 4 weekly ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep: Option<Keep>,
    /// A command to run first, in a Machine or Pod that has the Volume. If it fails, so does the backup.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub before: Vec<String>,
    /// Where that runs, if several have the Volume: the name of a Pod's container, of an App or of a Machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    /// How long that may take. The default is 10m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
}

/// A backup stays while any of these wants it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Keep {
    /// So many of the newest.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub last: u16,
    /// The newest of each hour, for so many hours that have one.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub hourly: u16,
    /// The same for days, in UTC.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub daily: u16,
    /// The same for weeks.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub weekly: u16,
    /// The same for months.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub monthly: u16,
}

/// How its backups have gone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BackupStatus {
    /// When the last good one ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_succeeded_at: Option<Time>,
    /// When one last failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_failed_at: Option<Time>,
    /// When the next is due. It lies in the past while that is being taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_at: Option<Time>,
    /// Why the last one failed, until another succeeds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// One backup of a Volume.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Backup {
    pub id: String,
    pub time: Time,
    /// The length of its archive.
    pub bytes: u64,
    /// What it has added to the blob store.
    pub added_bytes: u64,
    #[serde(flatten)]
    pub subject: Subject,
}

/// What a backup is of. It is stored with the backup, so later releases must read it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Subject {
    pub isolation: Isolation,
    /// The size that the Volume had.
    pub size: Quantity,
    /// It is an upload on its way into a Volume, and no copy of one.
    pub is_import: bool,
}

impl Keep {
    pub const DEFAULT: Self = Self { last: 3, hourly: 0, daily: 7, weekly: 4, monthly: 0 };

    /// From text such as `last=3,daily=7`.
    fn parse(text: &str) -> Option<Self> {
        let mut keep = Self::default();
        for rule in text.split(',') {
            let (period, count) = rule.split_once('=')?;
            let field = match period.trim() {
                "last" => &mut keep.last,
                "hourly" => &mut keep.hourly,
                "daily" => &mut keep.daily,
                "weekly" => &mut keep.weekly,
                "monthly" => &mut keep.monthly,
                _ => return None,
            };
            *field = count.trim().parse().ok()?;
        }
        Some(keep)
    }

    fn most(self) -> u16 {
        self.last.max(self.hourly).max(self.daily).max(self.weekly).max(self.monthly)
    }
}

impl BackupPolicy {
    /// `None` if it has none, or none that this release can read.
    pub fn schedule(&self) -> Option<Schedule> {
        Schedule::parse(self.schedule.as_ref()?, self.time_zone.as_deref()).ok()
    }

    pub fn keep(&self) -> Keep {
        self.keep.unwrap_or(Keep::DEFAULT)
    }

    pub fn timeout_seconds(&self) -> u64 {
        self.timeout.as_ref().map_or(DEFAULT_TIMEOUT_SECONDS, |timeout| timeout.get().as_secs())
    }

    pub fn validate(&self, problems: &mut Problems) {
        self.check(str::to_owned, problems);
    }

    /// `named` gives what the writer calls one of our fields.
    fn check(&self, named: fn(&str) -> String, problems: &mut Problems) {
        let pattern = self.schedule.as_deref().unwrap_or("@daily");
        match Schedule::parse(pattern, self.time_zone.as_deref()) {
            Ok(_) => {}
            Err(error @ ScheduleError::Pattern(_)) => problems.invalid(named("schedule"), pattern, error),
            Err(error @ ScheduleError::Zone) => {
                problems.invalid(named("timeZone"), self.time_zone.as_deref().unwrap_or_default(), error);
            }
        }
        if !(1..=MOST_KEPT).contains(&self.keep().most()) {
            let why = format_args!("must keep at least one backup, and at most {MOST_KEPT} by each rule");
            problems.forbidden(named("keep"), why);
        }
        if self.before.first().is_some_and(String::is_empty) || self.before.concat().contains('\0') {
            problems.forbidden(named("before"), "must name a program, and have no NUL in it");
        }
        if let Some(container) = &self.container {
            problems.name(named("container"), container, name::dns_label);
        }
        if !(1..=MOST_TIMEOUT_SECONDS).contains(&self.timeout_seconds()) {
            problems.forbidden(named("timeout"), "must be from 1s to 6h");
        }
    }

    /// The policy in a claim's annotations, if they have one. It is no good if this has added to `problems`.
    pub fn of_annotations(annotations: &BTreeMap<String, String>, problems: &mut Problems) -> Option<Self> {
        let mut found: Option<Self> = None;
        for (key, text) in annotations {
            let Some(setting) = key.strip_prefix(ANNOTATION_PREFIX) else { continue };
            let policy = found.get_or_insert_default();
            let field = format!("metadata.annotations[{key}]");
            match setting {
                "schedule" => policy.schedule = Some(text.clone()),
                "time-zone" => policy.time_zone = Some(text.clone()),
                "container" => policy.container = Some(text.clone()),
                "before" => policy.before = command(text),
                "keep" => match Keep::parse(text) {
                    Some(keep) => policy.keep = Some(keep),
                    None => problems.invalid(
                        field,
                        text,
                        "must look like last=3,hourly=0,daily=7,weekly=4,monthly=0",
                    ),
                },
                "timeout" => match text.parse() {
                    Ok(timeout) => policy.timeout = Some(timeout),
                    Err(_) => problems.invalid(field, text, "must be a duration such as 10m"),
                },
                _ => problems.forbidden(
                    field,
                    "the settings of a backup are schedule, time-zone, keep, before, container and timeout",
                ),
            }
        }
        let named = |field: &str| {
            format!("metadata.annotations[{ANNOTATION_PREFIX}{}]", field.replace("Zone", "-zone"))
        };
        found.inspect(|policy| policy.check(named, problems))
    }
}

/// A JSON list of words, or else a line for the shell.
fn command(text: &str) -> Vec<String> {
    serde_json::from_str(text).unwrap_or_else(|_| vec!["/bin/sh".into(), "-c".into(), text.into()])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(settings: &[(&str, &str)]) -> Result<Option<BackupPolicy>, String> {
        let annotations =
            settings.iter().map(|(key, text)| (format!("{ANNOTATION_PREFIX}{key}"), (*text).into()));
        let mut problems = Problems::default();
        let policy = BackupPolicy::of_annotations(&annotations.collect(), &mut problems);
        problems.into_result().map(|()| policy).map_err(|problems| format!("{problems:?}"))
    }

    #[test]
    fn annotations_give_a_policy() {
        assert_eq!(read(&[]), Ok(None));
        let settings =
            [("schedule", "@hourly"), ("keep", "last=2, weekly=5"), ("before", "[ -e x ] || sync")];
        let policy = read(&settings).unwrap().unwrap();
        assert_eq!(policy.keep(), Keep { last: 2, weekly: 5, ..Default::default() });
        assert_eq!(policy.before, ["/bin/sh", "-c", "[ -e x ] || sync"]);
        assert!(policy.schedule().is_some());
        assert_eq!(
            read(&[("before", r#"["redis-cli", "save"]"#)]).unwrap().unwrap().before,
            ["redis-cli", "save"]
        );
    }

    #[test]
    fn a_bad_annotation_is_refused_by_its_name() {
        let cases = [
            ("schedule", "nightly"),
            ("time-zone", "Berlin"),
            ("keep", "7"),
            ("keep", "last=0"),
            ("keep", "daily=1001"),
            ("timeout", "7h"),
            ("container", "A b"),
            ("before", r#"[""]"#),
            ("shedule", "@daily"),
        ];
        for (key, text) in cases {
            let problems = read(&[(key, text)]).unwrap_err();
            assert!(problems.contains(&format!("[{ANNOTATION_PREFIX}{key}]")), "{problems}");
        }
    }
}
