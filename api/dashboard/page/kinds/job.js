import { jobs } from "../cluster/cluster.js";
import { jobsOf } from "../model/pods.js";
import { absence } from "../parts/absence.js";
import { CREATED, NAME, OWNER, STATUS, uidOf } from "../parts/columns.js";
import { card, code, note, when } from "../parts/layout.js";
import { LOGS, OwnPods, imagesOf } from "../parts/pods.js";
import { table } from "../parts/table.js";
import { h } from "../vendor/preact.js";

const SHOWN_JOBS = 20;

/** @type {Column<Job>} */
const COMPLETIONS = {
  title: "Succeeded",
  cell: ({ spec, status }) => `${status?.succeeded ?? 0} of ${spec.completions ?? 1}`,
};

/** @type {KindView<Job>} */
export const job = {
  about: "Pods that run until they have succeeded.",
  start: {
    hint: "A Job runs a command to its end.",
    command: "kubectl create job hello --image busybox -- echo hello",
  },
  columns: [OWNER, COMPLETIONS],
  Summary: OwnPods,
  facts: (object) => [
    ["Succeeded", COMPLETIONS.cell(object)],
    ["Failed", object.status?.failed],
    ["Retries allowed", object.spec.backoffLimit],
    ["Image", imagesOf(object.spec.template.spec)],
    ["Started", when(object.status?.startTime)],
    ["Completed", when(object.status?.completionTime)],
  ],
  tabs: [LOGS],
  loss: () => "This stops and erases its Pods, with their logs.",
};

/** @param {{ object: CronJob }} props */
function Runs({ object }) {
  const latest = jobsOf(object).slice(0, SHOWN_JOBS);
  return [
    card(
      { title: "Jobs" },
      latest.length
        ? table([NAME, STATUS, COMPLETIONS, CREATED], latest, uidOf)
        : note(absence([jobs], object.metadata.namespace, "It has none.")),
    ),
    latest.length > 0 && h(OwnPods, { object }),
  ];
}

/** @type {KindView<CronJob>} */
export const cronJob = {
  about: "Jobs on a schedule.",
  start: {
    hint: "A CronJob starts a Job at set times.",
    command: "kubectl create cronjob hello --image busybox --schedule @hourly -- echo hello",
  },
  columns: [
    { title: "Schedule", cell: ({ spec }) => code(spec.schedule) },
    { title: "Last run", cell: ({ status }) => when(status?.lastScheduleTime), class: "quiet" },
  ],
  Summary: Runs,
  facts: ({ spec, status }) => [
    ["Schedule", code(spec.schedule)],
    ["Time zone", spec.timeZone],
    ["Concurrency", spec.concurrencyPolicy],
    ["Image", imagesOf(spec.jobTemplate.spec.template.spec)],
    ["Last run", when(status?.lastScheduleTime)],
    ["Last success", when(status?.lastSuccessfulTime)],
  ],
  loss: () => "This ends its schedule, and erases its Jobs and their Pods.",
};
