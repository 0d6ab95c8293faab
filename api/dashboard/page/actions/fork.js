// Forks of a Machine or of a Snapshot. The dialog says what a copy gets, and then shows how each stands. It tells of
// success only once all have started.

import { lines } from "../cluster/api.js";
import { machines, until } from "../cluster/cluster.js";
import { startFrom } from "../cluster/writes.js";
import { resolvedSpec } from "../model/capacity.js";
import { counted } from "../model/quantity.js";
import { snapshotsOf } from "../model/relations.js";
import { TONES, isFinished, isTroubled, standingOf } from "../model/standing.js";
import { objectLink } from "../parts/links.js";
import { prose, status } from "../parts/status.js";
import { h } from "../vendor/preact.js";
import { rightTo } from "./obstacles.js";
import { ask, numberField } from "./question.js";
import { obstacleToSaving, volumeWarning } from "./snapshot.js";

const MAX_FORKS = 100;
const SHOWN_COPIES = 5;

const WITH_PROCESSES = "and goes on with the same processes";
const WITHOUT_PROCESSES = "and starts afresh: no process is copied";

/** @param {Machine} machine @returns {Action} */
export function forkMachine(machine) {
  const { isolation, volumes } = resolvedSpec(machine);
  const keepsProcesses = isolation === "MicroVM" && !volumes?.length && !isFinished(machine);
  const about = `Each copy is a new Machine that has this one's files as they are now, ${keepsProcesses ? WITH_PROCESSES : WITHOUT_PROCESSES}.`;
  return {
    label: "Fork",
    icon: "fork",
    rights: [
      rightTo("get", machine),
      { verb: "create", resource: "machines" },
      ...["create", "list", "watch", "delete"].map((verb) => ({ verb, resource: "snapshots" })),
    ],
    obstacle: obstacleToSaving(machine),
    run: () => askToFork(machine, [h("p", null, about), volumeWarning(machine)], copyMachine),
  };
}

/** @param {Snapshot} snapshot @returns {Action} */
export function forkSnapshot(snapshot) {
  const keepsProcesses = snapshot.status?.holds?.includes("Memory");
  const about = `Each copy is a new Machine that has the files of this Snapshot, ${keepsProcesses ? WITH_PROCESSES : WITHOUT_PROCESSES}.`;
  const omitted = snapshot.status?.omittedVolumes?.join(", ");
  const warning =
    omitted &&
    h("p", { class: "callout warn" }, `A copy has none of the files of these Volumes: ${omitted}.`);
  return {
    label: "Fork",
    icon: "fork",
    rights: [rightTo("get", snapshot), { verb: "create", resource: "machines" }],
    obstacle: obstacleToStarting(snapshot),
    run: () => askToFork(snapshot, [h("p", null, about), warning], copySnapshot),
  };
}

/** @param {Snapshot} snapshot */
function obstacleToStarting(snapshot) {
  if (!snapshot.status?.source) return "It has not been taken";
  const { tone, reason } = standingOf(snapshot);
  return tone === "bad" ? `No Machine can start from it (${reason})` : undefined;
}

/**
 * @template {ApiObject} T
 * @param {T} source
 * @param {Children} about
 * @param {(source: T, count: number, names: string[]) => Promise<void>} copy It adds each name as it is created.
 */
function askToFork(source, about, copy) {
  /** Of the latest try. @type {string[] | undefined} */
  let names;
  ask(source, {
    title: `Fork ${source.metadata.name}`,
    verb: "Fork",
    content: () => [
      about,
      numberField("Copies", { name: "count", value: 1, min: 1, max: MAX_FORKS }),
      names && progress(source, names),
    ],
    async act(shown, answers) {
      names = [];
      await copy(shown, Number(answers.get("count")), names);
      return `Forked ${source.metadata.name} into ${names.length > 3 ? counted(names.length, "Machine") : names.join(", ")}`;
    },
  });
}

/** The copies, the worst off first. Before there are any, the Snapshot that they wait for. @param {ApiObject} source @param {string[]} names */
function progress(source, names) {
  const rank = (/** @type {ApiObject} */ object) => TONES.indexOf(standingOf(object).tone);
  const copies = names.flatMap((name) => machines.get(source.metadata.namespace, name) ?? []);
  const saving = source.kind === "Machine" ? snapshotsOf(source).filter((one) => !one.status?.source) : [];
  /** @type {ApiObject[]} */
  const objects = names.length ? copies.sort((a, b) => rank(a) - rank(b)) : saving;
  const line = (/** @type {ApiObject} */ object) =>
    h(
      "li",
      { key: object.metadata.uid },
      h("div", null, objectLink(object), status(object)),
      h("p", null, prose(standingOf(object).message)),
    );
  return [
    h("ul", { class: "conditions", "aria-label": "Progress" }, objects.slice(0, SHOWN_COPIES).map(line)),
    objects.length > SHOWN_COPIES && h("p", { class: "quiet" }, `And ${objects.length - SHOWN_COPIES} more.`),
    names.length > 0 &&
      objects.some(isTroubled) &&
      h("p", { class: "quiet" }, "A copy stays, and starts once it can, unless you delete it."),
  ];
}

/** @param {Machine} machine @param {number} count @param {string[]} names */
async function copyMachine({ metadata: { namespace = "", name, uid } }, count, names) {
  const path = `/dashboard/fork?${new URLSearchParams({ namespace })}`;
  for await (const batch of lines(path, new AbortController().signal, { name, uid, count })) {
    for (const line of batch) {
      const { created, failure, isDone } = JSON.parse(line);
      if (isDone) return;
      if (failure) throw new Error(failure);
      names.push(created);
    }
  }
  throw new Error("The fork has been cut off.");
}

/** @param {Snapshot} snapshot @param {number} count @param {string[]} names */
async function copySnapshot(snapshot, count, names) {
  while (names.length < count) names.push((await startFrom(snapshot)).metadata.name);
  const { namespace = "" } = snapshot.metadata;
  if (machines.sees(namespace)) await Promise.all(names.map((name) => untilStarted(namespace, name)));
}

/** It fails if the Machine cannot get there by itself. @param {string} namespace @param {string} name */
async function untilStarted(namespace, name) {
  const copy = () => machines.get(namespace, name);
  const isSettled = (/** @type {Machine} */ machine) => !["busy", "warn"].includes(standingOf(machine).tone);
  await until(() => copy() || !machines.sees(namespace));
  await until(() => {
    const machine = copy();
    return !machine || isSettled(machine);
  });
  const machine = copy();
  if (!machine) throw new Error(`The Machine ${name} was deleted.`);
  const { tone, message } = standingOf(machine);
  if (tone === "bad") throw new Error(`Machine ${name}: ${message}`);
}
