import { operate, startFrom } from "../cluster/writes.js";
import { counted } from "../model/quantity.js";
import { h } from "../vendor/preact.js";
import { ask, numberField } from "./question.js";

const MAX_FORKS = 100;

/** @param {ApiObject} source @param {string} about @param {(count: number) => Promise<string[]>} make @returns {Action} */
function fork(source, about, make) {
  const run = () =>
    ask({
      title: `Fork ${source.metadata.name}`,
      verb: "Fork",
      content: () => [
        h("p", null, about),
        numberField("Copies", { name: "count", value: 1, min: 1, max: MAX_FORKS }),
      ],
      async act(answers) {
        const names = await make(Number(answers.get("count")));
        return `Forked ${source.metadata.name} into ${names.length > 3 ? counted(names.length, "Machine") : names.join(", ")}`;
      },
    });
  return { label: "Fork", icon: "fork", right: ["create", "machines"], run };
}

/** @param {Machine} machine */
export const forkMachine = (machine) =>
  fork(
    machine,
    "Each copy is a new Machine that starts as this one is now.",
    async (count) => (await operate("fork", machine, { count: String(count) })).machines,
  );

/** @param {Snapshot} snapshot */
export const forkSnapshot = (snapshot) =>
  fork(snapshot, "Each copy is a new Machine that starts from this Snapshot.", async (count) => {
    const made = await Promise.all(Array.from({ length: count }, () => startFrom(snapshot)));
    return made.map(({ metadata }) => metadata.name);
  });
