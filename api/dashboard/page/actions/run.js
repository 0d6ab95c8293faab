// One more run of a Task. A second run may do harm, so it takes a confirmation while the first is fresh.

import { request } from "../cluster/writes.js";
import { notify } from "../shell/notices.js";
import { h } from "../vendor/preact.js";
import { rightTo } from "./obstacles.js";
import { ask } from "./question.js";

const RUN_REQUEST = "hearth.dev/run-request";
const FRESH_MS = 10_000;

/** When this page last asked, by the Task's UID. @type {Map<string, number>} */
const askedAt = new Map();

/** What runs, and which runs there are already. @param {Task} task */
const basis = ({ metadata, status }) => [
  metadata.generation,
  metadata.annotations?.[RUN_REQUEST],
  status?.runs?.at(-1)?.number,
];

/** Why one more run may not be meant. @param {Task} task */
function doubtAbout({ metadata, spec, status }) {
  const going = status?.runs?.findLast(({ phase }) => phase !== "Succeeded" && phase !== "Failed");
  if (going) {
    const fate = spec.concurrency === "Replace" ? "A new run stops it" : "This asks for one more";
    return `Run ${going.number} is going on. ${fate}.`;
  }
  const isFresh = Date.now() - (askedAt.get(metadata.uid) ?? 0) < FRESH_MS;
  return isFresh ? "You asked for a run a moment ago. This asks for one more." : undefined;
}

/** @param {Task} task */
async function act(task) {
  await request(task, RUN_REQUEST, basis);
  askedAt.set(task.metadata.uid, Date.now());
  return `Asked for a run of ${task.metadata.name}`;
}

/** @param {Task} task @returns {Action} */
export function runNow(task) {
  const asked = task.metadata.annotations?.[RUN_REQUEST];
  const isAsked = asked !== undefined && asked !== task.status?.lastRequest;
  async function run() {
    if (!doubtAbout(task)) return notify(await act(task));
    ask(task, {
      title: `Run ${task.metadata.name} again?`,
      verb: "Run again",
      content: (shown) => h("p", null, doubtAbout(shown) ?? "This asks for one more run."),
      act,
    });
  }
  return {
    label: "Run now",
    icon: "play",
    rights: [rightTo("patch", task)],
    obstacle: isAsked ? "A run has been asked for, and has not begun" : undefined,
    run,
  };
}
