// How an object stands, in one word and one colour. It is `ok` only if its controller has seen its latest spec and
// nothing is amiss. It is `busy` only for a reason that is known to mean progress, and any other is trouble.

import { KUBERNETES } from "../cluster/cluster.js";
import { derived } from "../cluster/collection.js";
import { redraw } from "../redraw.js";
import { judgeKubernetes } from "./kubernetes.js";
import { kindOf } from "./kinds.js";
import { amount } from "./quantity.js";

/**
 * `busy` mends itself, `warn` is being retried without success or is at risk, `bad` needs someone, and `rest` is
 * finished or suspended.
 * @typedef {"ok" | "busy" | "warn" | "bad" | "rest"} Tone
 * @typedef {{ tone: Tone, reason: string, message: string, since: string }} Standing
 */

/** From the worst to the most harmless. @type {Tone[]} */
export const TONES = ["bad", "warn", "busy", "ok", "rest"];

/** At most one of these is true. Other conditions come on top. */
const MAIN_CONDITIONS = ["Ready", "Reconciling", "Stalled"];

/** The reasons of `Reconciling` that tell of progress. */
const PROGRESS = [
  "Applying",
  "Building",
  "DependencyNotReady",
  "Fetching",
  "HandedBack",
  "ImageBuilding",
  "Pending",
  "Progressing",
  "Proving",
  "Running",
  "ScalingDown",
  "SnapshotNotReady",
  "Starting",
  "Storing",
  "Suspending",
  "Taking",
  "Terminating",
  "Updating",
  "Waiting",
  "WaitingForVolume",
];

/** The kinds whose controllers answer every change of the spec. */
const OBSERVED = ["App", "Task", "Image", "GitSync"];

/** A new Machine's port or probe may fail for this long before that is trouble. */
const START_MS = 30_000;
const MEBIBYTE = 2 ** 20;

/** @type {WeakMap<ApiObject, Standing>} */
const standings = new WeakMap();

/** Its version rises when time alone has changed a standing. */
export const lapses = { version: 0 };

/** A workload stands as its Pods do, so these last only until anything changes. @type {() => WeakMap<ApiObject, Standing>} */
const ofKubernetes = derived([...KUBERNETES, lapses], () => new WeakMap());

/** @param {ApiObject} object @returns {Standing} */
export function standingOf(object) {
  if (kindOf(object).isKubernetes) {
    const known = ofKubernetes();
    const standing = known.get(object) ?? judgeKubernetes(object, { standingOf, isRecent });
    known.set(object, standing);
    return standing;
  }
  let standing = standings.get(object);
  if (!standing) standings.set(object, (standing = judge(object)));
  return standing;
}

/** @param {ApiObject} object @returns {Standing} */
function judge(object) {
  const { metadata, status } = object;
  const conditions = status?.conditions ?? [];
  const held = conditions.find((one) => one.status === "True" && MAIN_CONDITIONS.includes(one.type));
  const {
    reason = "Pending",
    message = "",
    lastTransitionTime: since = metadata.creationTimestamp,
  } = held ?? conditions.find((condition) => condition.type === "Ready") ?? {};
  const said = { reason, message, since };

  if (held?.type === "Stalled") return { tone: "bad", ...said };
  if (held?.type === "Reconciling" && !isProgress(object, reason, since)) return { tone: "warn", ...said };
  if (metadata.deletionTimestamp) {
    return {
      tone: "busy",
      reason: "Terminating",
      message: "it is being deleted",
      since: metadata.deletionTimestamp,
    };
  }
  if (held?.type === "Reconciling" || !conditions.length) return { tone: "busy", ...said };
  if (!held) return { tone: "rest", ...said };

  const pressure = conditions.find((one) => one.type === "DiskPressure" && one.status === "True");
  if (pressure) {
    return {
      tone: "warn",
      reason: pressure.type,
      message: pressure.message,
      since: pressure.lastTransitionTime,
    };
  }
  // A Task with a schedule stays Ready while it tries a failed run again.
  if (reason === "Retrying") return { tone: "warn", ...said };
  if (isOverfull(object)) return { tone: "warn", ...said, reason: "Overfull" };
  if (OBSERVED.includes(object.kind) && (status?.observedGeneration ?? 0) < (metadata.generation ?? 0)) {
    return {
      tone: "busy",
      reason: "Pending",
      message: "its latest change has not been looked at yet",
      since,
    };
  }
  return { tone: reason === "Suspended" ? "rest" : "ok", ...said };
}

/** @param {ApiObject} object @param {string} reason @param {string} since */
function isProgress(object, reason, since) {
  if (reason !== "NotReady") return PROGRESS.includes(reason);
  const left = Date.parse(since) + START_MS - Date.now();
  if (hasFallenSick(object) || left <= 0) return false;
  setTimeout(() => {
    standings.delete(object);
    lapses.version++;
    redraw();
  }, left);
  return true;
}

/** The times that a timer waits on. @type {Set<string>} */
const awaited = new Set();

/** Whether the time for a start has not run out since then. All is judged again when it does. @param {string} since */
function isRecent(since) {
  const left = Date.parse(since) + START_MS - Date.now();
  if (left > 0 && !awaited.has(since)) {
    awaited.add(since);
    setTimeout(() => {
      awaited.delete(since);
      lapses.version++;
      redraw();
    }, left);
  }
  return left > 0;
}

/** Of one that is `NotReady`: whether it has served before. @param {ApiObject<unknown, any>} object */
function hasFallenSick({ kind, status }) {
  if (kind === "Machine") return status?.phase === "Running";
  return kind === "App" && !status?.readyReplicas && Boolean(status?.history?.at(-1)?.completed);
}

/** A container's Volume is a folder, which can outgrow its size. @param {ApiObject<any, any>} object */
function isOverfull({ kind, spec, status }) {
  return kind === "Volume" && amount(status?.used) > Math.ceil(amount(spec.size) / MEBIBYTE) * MEBIBYTE;
}

/** @param {ApiObject} object */
export function isTroubled(object) {
  const { tone } = standingOf(object);
  return tone === "bad" || tone === "warn";
}

/** @param {ApiObject[]} objects */
export function countTones(objects) {
  const counts = { ok: 0, busy: 0, warn: 0, bad: 0, rest: 0 };
  for (const object of objects) counts[standingOf(object).tone]++;
  return counts;
}

/** @param {Machine | Pod} machine */
export const isFinished = ({ status }) => status?.phase === "Succeeded" || status?.phase === "Failed";
