import { patchSpec, wake } from "../cluster/writes.js";
import { driftWarning } from "../parts/drift.js";
import { attempt, notify } from "../shell/notices.js";
import { rightTo, rightsToChange } from "./obstacles.js";
import { ask } from "./question.js";

/**
 * It asks first only if a GitSync may undo it.
 * @template {ApiObject} T
 * @param {T} object
 * @param {boolean} isSuspended
 * @param {(shown: T) => Promise<string>} act
 * @returns {Action}
 */
function toggle(object, isSuspended, act) {
  const label = isSuspended ? "Resume" : "Suspend";
  async function run() {
    if (!driftWarning(object)) return notify(await act(object));
    ask(object, { title: `${label} ${object.metadata.name}?`, verb: label, content: driftWarning, act });
  }
  return { label, icon: isSuspended ? "play" : "pause", rights: rightsToChange(object), run };
}

/** Its page shows how that goes. @param {Machine} machine @returns {Action} */
export function suspendMachine(machine) {
  const { name } = machine.metadata;
  if (machine.spec.state !== "Suspended" && machine.status?.suspendedBy === "Idle") {
    const run = () => attempt(() => wake(machine), `Resumed ${name}`);
    return { label: "Resume", icon: "play", rights: [rightTo("create", machine, "wake")], run };
  }
  const isSuspended = machine.spec.state === "Suspended";
  return toggle(machine, isSuspended, async (shown) => {
    await patchSpec(shown, { state: isSuspended ? "Running" : "Suspended" });
    return `${isSuspended ? "Resuming" : "Suspending"} ${name}`;
  });
}

/** Of a Task's schedule, or of a GitSync. @param {Task | GitSync} object */
export function suspendWork(object) {
  const { suspend = false } = object.spec;
  return toggle(object, suspend, async (shown) => {
    await patchSpec(shown, { suspend: !suspend });
    return `${suspend ? "Resumed" : "Suspended"} ${object.metadata.name}`;
  });
}
