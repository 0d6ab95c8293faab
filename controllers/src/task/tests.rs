use hearth_types::machine::Phase::{self, Failed, Lost, Running, Succeeded, Terminating};
use hearth_types::{Machine, MachineStatus, Outcome, Reason, Task};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::plan::plan;

/// A Task, its Machines and a clock.
struct World {
    task: Task,
    template: &'static str,
    machines: Vec<Machine>,
    /// When each Machine was created.
    created: Vec<i64>,
    awake: i64,
    now: i64,
}

impl World {
    fn new(mut spec: Value) -> Self {
        spec["template"] = json!({"image": "host"});
        let task = serde_json::from_value(
            json!({"metadata": {"name": "job", "uid": "1", "generation": 1}, "spec": spec}),
        )
        .unwrap();
        let mut world =
            Self { task, template: "first", machines: Vec::new(), created: Vec::new(), awake: 0, now: 0 };
        world.settle();
        world
    }

    /// With `crashes`, only the status is written. Gives when to look again.
    fn pass(&mut self, crashes: bool) -> Option<i64> {
        let plan = plan(
            &self.task,
            Ok(self.template),
            &self.machines,
            Timestamp::from_second(self.awake).unwrap(),
            Timestamp::from_second(self.now).unwrap(),
        );
        self.task.status = Some(plan.status);
        for name in plan.create.iter().filter(|_| !crashes) {
            self.machines.push(Machine::new(name, Default::default()));
            self.created.push(self.now);
            self.set(self.machines.len() - 1, Running);
        }
        self.machines.retain(|machine| crashes || !plan.delete.contains(&machine.metadata));
        plan.wake_at.map(Timestamp::as_second)
    }

    fn settle(&mut self) -> Option<i64> {
        [true, false, true, false, false].map(|crashes| self.pass(crashes))[4]
    }

    /// It looks only when the plan has asked for that.
    fn wait_until(&mut self, time: i64) {
        while let Some(due) = self.settle().filter(|due| *due <= time) {
            self.now = due;
        }
        self.now = time;
    }

    fn set(&mut self, index: usize, phase: Phase) {
        let exit_code = phase.is_finished().then_some(i32::from(phase == Failed));
        let mut status = MachineStatus { phase, exit_code, ..Default::default() };
        if phase == Lost {
            status.conditions =
                Outcome::reconciling(Reason::HostLost, "").conditions(&[], 0, Timestamp::UNIX_EPOCH);
        }
        self.machines[index].status = Some(status);
    }

    fn end(&mut self, phase: Phase) {
        self.set(self.machines.len() - 1, phase);
        self.settle();
    }

    fn reason(&self) -> String {
        self.task.outcome().unwrap().reason.to_string()
    }
}

#[test]
fn a_failure_is_tried_again_after_longer_and_longer_and_then_stays_failed() {
    let mut world = World::new(json!({"retries": 3, "keepFor": "10m"}));
    for _ in 0..4 {
        world.end(Failed);
        world.wait_until(world.now + 100);
    }
    assert_eq!(
        (&world.created[..], world.reason(), world.machines.len()),
        (&[0, 2, 104, 208][..], "Failed".into(), 4)
    );
    world.wait_until(100_000);
    assert_eq!(
        (world.created.len(), world.machines.len(), world.task.status.unwrap().exit_code),
        (4, 0, Some(1))
    );
}

#[test]
fn a_new_template_waits_for_a_command_that_runs_and_not_for_one_that_cannot_start() {
    let mut world = World::new(json!({}));
    world.template = "second";
    world.wait_until(10);
    assert_eq!(world.created, [0]);
    world.end(Succeeded);
    let conditions = Outcome::stalled(Reason::ImageNotFound, "").conditions(&[], 1, Timestamp::UNIX_EPOCH);
    world.machines[1].status = Some(MachineStatus { conditions, ..Default::default() });
    world.wait_until(20);
    assert_eq!(world.reason(), "ImageNotFound");
    world.template = "third";
    world.settle();
    world.end(Succeeded);
    world.wait_until(100_000);
    assert_eq!((&world.created[..], world.reason()), (&[0, 10, 20][..], "Succeeded".into()));
}

#[test]
fn missed_ticks_run_once_and_late() {
    let mut world = World::new(json!({"schedule": "* * * * *"}));
    world.wait_until(70);
    world.end(Succeeded);
    world.now = 1000;
    world.settle();
    world.end(Succeeded);
    world.wait_until(1030);
    assert_eq!(world.created, [60, 1000, 1020]);

    world.task.spec.suspend = true;
    world.end(Succeeded);
    world.wait_until(2000);
    world.task.spec.suspend = false;
    world.wait_until(2050);
    assert_eq!(world.created[3..], [2040]);
}

#[test]
fn a_tick_during_a_run_waits_joins_or_replaces() {
    for (concurrency, created, left) in
        [("Forbid", &[60][..], 1), ("Allow", &[60, 120, 180], 3), ("Replace", &[60, 120, 180], 1)]
    {
        let mut world = World::new(json!({"schedule": "* * * * *", "concurrency": concurrency}));
        world.wait_until(200);
        assert_eq!((&world.created[..], world.machines.len()), (created, left), "{concurrency}");
    }
}

#[test]
fn the_deadline_covers_all_attempts_and_no_attempt_starts_beside_one_that_is_stopping() {
    let mut world = World::new(json!({"retries": 9, "deadline": "1m"}));
    world.end(Terminating);
    world.wait_until(30);
    assert_eq!(world.created, [0]);
    world.machines.clear();
    world.wait_until(1000);
    assert_eq!(
        (&world.created[..], world.reason(), world.machines.len()),
        (&[0, 30][..], "DeadlineExceeded".into(), 0)
    );

    world.task.annotations_mut().insert(hearth_types::labels::RUN_REQUEST.into(), "a".into());
    world.settle();
    world.end(Succeeded);
    assert_eq!((world.created.len(), world.reason()), (3, "Succeeded".into()));
}

#[test]
fn a_tick_that_could_not_start_runs_with_the_corrected_template() {
    let mut world = World::new(json!({"schedule": "@hourly"}));
    world.wait_until(3600);
    let conditions = Outcome::stalled(Reason::SecretNotFound, "").conditions(&[], 0, Timestamp::UNIX_EPOCH);
    world.machines[0].status = Some(MachineStatus { conditions, ..Default::default() });
    world.template = "second";
    world.wait_until(3700);
    assert_eq!((&world.created[..], world.machines.len()), (&[3600, 3600][..], 1));
}

#[test]
fn a_run_that_ended_in_time_while_hearth_was_stopped_has_succeeded() {
    let mut world = World::new(json!({"deadline": "10m"}));
    world.awake = 900;
    world.now = 900;
    world.settle();
    world.end(Succeeded);
    assert_eq!(world.reason(), "Succeeded");
}

#[test]
fn a_lost_host_gives_no_attempt_beyond_retries_and_the_last_one_is_waited_for() {
    for retries in [0, 2] {
        let mut world = World::new(json!({"retries": retries}));
        for _ in 0..5 {
            world.end(Lost);
            world.wait_until(world.now + 1000);
        }
        assert_eq!((world.created.len(), world.reason()), (retries + 1, "HostLost".into()));
        world.end(Succeeded);
        assert_eq!(world.reason(), "Succeeded");
    }
}

#[test]
fn a_run_on_a_lost_host_does_not_hold_up_the_next_tick() {
    let mut world = World::new(json!({"schedule": "@hourly", "retries": 0}));
    world.wait_until(3600);
    world.end(Lost);
    world.wait_until(7300);
    assert_eq!(world.created, [3600, 7200]);
    assert_eq!(world.task.runs()[0].reason, "HostLost");
}

#[test]
fn after_a_restore_no_tick_or_attempt_from_before_it_is_made_up_for() {
    let mut world = World::new(json!({"schedule": "* * * * *", "retries": 3}));
    world.wait_until(60);
    world.now = 630;
    let restored = Timestamp::from_second(610).unwrap().to_string();
    world.task.metadata.annotations = Some([(hearth_types::labels::RESTORED_AT.into(), restored)].into());
    world.set(0, Failed);
    world.wait_until(660);
    assert_eq!(world.created, [60, 660]);
    assert_eq!(world.task.status.as_ref().unwrap().runs[0].reason, "MayHaveRun");
}

#[test]
fn after_a_restore_a_run_that_had_not_begun_waits_to_be_asked_for() {
    use hearth_types::labels::{RESTORED_AT, RESTORED_OWING, RUN_REQUEST};

    let mut world = World::new(json!({}));
    world.task.status = None;
    world.machines.clear();
    world.created.clear();
    world.task.annotations_mut().insert(RESTORED_AT.into(), Timestamp::UNIX_EPOCH.to_string());
    world.task.annotations_mut().insert(RESTORED_OWING.into(), "1/1".into());
    world.now = 10;
    world.wait_until(20);
    assert_eq!(world.task.runs()[0].reason, "MayHaveRun");
    world.task.annotations_mut().insert(RUN_REQUEST.into(), "now".into());
    world.settle();
    assert_eq!(world.created, [20]);
}
