import { operate, patchSpec } from "../cluster/writes.js";
import { kindOf } from "../model/kinds.js";
import { notify } from "../shell/notices.js";

/** @param {ApiObject} object @param {boolean} isSuspended @param {() => Promise<unknown>} flip @returns {Action} */
function toggle(object, isSuspended, flip) {
  return {
    label: isSuspended ? "Resume" : "Suspend",
    icon: isSuspended ? "play" : "pause",
    right: ["patch", kindOf(object).plural],
    run: () => flip().then(() => notify(`${isSuspended ? "Resumed" : "Suspended"} ${object.metadata.name}`)),
  };
}

/** @param {Machine} machine */
export function suspendMachine(machine) {
  const isSuspended = machine.spec.state === "Suspended" || machine.status?.phase === "Suspended";
  return toggle(machine, isSuspended, () => operate(isSuspended ? "resume" : "suspend", machine));
}

/** Of a Task's schedule, or of a GitSync. @param {Task | GitSync} object */
export function suspendWork(object) {
  const { suspend = false } = object.spec;
  return toggle(object, suspend, () => patchSpec(object, { suspend: !suspend }));
}
