import { runNow } from "../actions/run.js";
import { suspendWork } from "../actions/suspend.js";
import { address, hrefWith } from "../address.js";
import { span } from "../model/time.js";
import { card, code, note, when } from "../parts/layout.js";
import { namedLink } from "../parts/links.js";
import { LogCard } from "../parts/log.js";
import { specFacts } from "../parts/machines.js";
import { badge } from "../parts/status.js";
import { table } from "../parts/table.js";
import { h } from "../vendor/preact.js";

const EXAMPLE = `apiVersion: hearth.dev/v1
kind: Task
metadata:
  name: report
spec:
  schedule: "*/5 * * * *"
  template:
    image: host
    command: [date]
`;

/** @param {Run} run */
const toneOf = ({ phase }) => (phase === "Succeeded" ? "ok" : phase === "Failed" ? "bad" : "busy");

/** @param {Run} run */
const duration = ({ startedAt, finishedAt }) =>
  startedAt && span((finishedAt ? Date.parse(finishedAt) : Date.now()) - Date.parse(startedAt));

/** @param {Task} object */
const recentRuns = ({ status }) =>
  h(
    "span",
    { class: "runs" },
    status?.runs?.map((run) =>
      h("span", {
        key: run.number,
        class: toneOf(run),
        role: "img",
        title: `Run ${run.number}: ${run.phase}`,
      }),
    ),
  );

/** @param {{ object: Task }} props */
function Summary({ object }) {
  const runs = object.status?.runs?.toReversed() ?? [];
  if (!runs.length) return card({ title: "Runs" }, note("It has not run yet. “Run now” starts it."));
  const shown = runs.find(({ number }) => String(number) === address().params.run) ?? runs[0];
  const names = shown.machines ?? [];
  /** @type {Column<Run>[]} */
  const columns = [
    {
      title: "Run",
      cell: (run) =>
        h(
          "a",
          { class: "name", href: hrefWith({ run: String(run.number) }), "aria-current": run === shown },
          `Run ${run.number}`,
        ),
    },
    {
      title: "Status",
      cell: (run) => [
        badge(toneOf(run), run.phase),
        run.phase === "Failed" && h("div", { class: "why", title: run.message }, run.message),
      ],
    },
    {
      title: "Machines",
      cell: (run) => run.machines?.map((name) => h("div", null, namedLink(object, "Machine", name))),
    },
    { title: "Exit code", cell: (run) => run.exitCode, class: "end" },
    { title: "Took", cell: duration, class: "end" },
    { title: "Started", cell: (run) => when(run.startedAt), class: "quiet end" },
  ];
  return [
    card(
      { title: "Runs" },
      table(columns, runs, ({ number }) => number),
    ),
    h(LogCard, {
      key: shown.number,
      title: `Log of run ${shown.number}`,
      namespace: object.metadata.namespace,
      names,
    }),
  ];
}

/** @param {Task} object */
const nextRun = ({ spec, status }) => (spec.suspend ? "Suspended" : when(status?.nextRun));

/** @type {KindView<Task>} */
export const task = {
  about: "Machines that run to completion, once or on a schedule.",
  start: {
    hint: "A Task suits a migration, a backup or a report. Describe one in a file, and apply it.",
    command: "hearth apply -f task.yaml",
    example: EXAMPLE,
  },
  columns: [
    { title: "Schedule", cell: ({ spec }) => code(spec.schedule) ?? "Once" },
    { title: "Runs", cell: recentRuns },
    {
      title: "Last run",
      cell: ({ status }) => when(status?.lastRun),
      order: ({ status }) => status?.lastRun ?? "",
    },
    { title: "Next run", cell: nextRun, order: ({ status }) => status?.nextRun ?? "" },
  ],
  Summary,
  facts: (object) => [
    ["Schedule", code(object.spec.schedule)],
    ["Time zone", object.spec.timeZone],
    ["Next run", nextRun(object)],
    ["Retries", object.spec.retries],
    ["Deadline", object.spec.deadline],
    ...specFacts(object, object.spec.template),
  ],
  actions: (object) => (object.spec.schedule ? [runNow(object), suspendWork(object)] : [runNow(object)]),
  loss: () => "This stops any run that is under way, and erases its Machines.",
};
