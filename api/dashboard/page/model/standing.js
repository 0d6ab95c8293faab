// How an object stands, in one word and one colour.

/**
 * `busy` mends itself, `warn` is being retried without success, `bad` needs someone, and `rest` is
 * finished or suspended.
 * @typedef {"ok" | "busy" | "warn" | "bad" | "rest"} Tone
 * @typedef {{ tone: Tone, reason: string, message: string, since: string }} Standing
 */

/** From the worst to the most harmless. @type {Tone[]} */
export const TONES = ["bad", "warn", "busy", "ok", "rest"];

/** The reasons of `Reconciling` that tell of a setback, and not of progress. */
const SETBACK =
  /^(Unplaceable|Unreachable|Restarting|Retrying|OutOfMemory|Unhealthy)$|(Failed|Lost|NotFound)$/;

/** @type {WeakMap<ApiObject, Standing>} */
const standings = new WeakMap();

/** @param {ApiObject} object */
export function standingOf(object) {
  let standing = standings.get(object);
  if (!standing) standings.set(object, (standing = judge(object)));
  return standing;
}

/** @param {ApiObject} object @returns {Standing} */
function judge({ metadata, status }) {
  const conditions = status?.conditions ?? [];
  const held = conditions.find((condition) => condition.status === "True");
  const {
    reason = "Pending",
    message = "",
    lastTransitionTime: since = metadata.creationTimestamp,
  } = held ?? conditions.find((condition) => condition.type === "Ready") ?? {};

  if (held?.type === "Stalled") return { tone: "bad", reason, message, since };
  if (held?.type === "Reconciling" && SETBACK.test(reason)) return { tone: "warn", reason, message, since };
  if (metadata.deletionTimestamp) {
    return {
      tone: "busy",
      reason: "Terminating",
      message: "it is being deleted",
      since: metadata.deletionTimestamp,
    };
  }
  if (held?.type === "Reconciling" || !conditions.length) return { tone: "busy", reason, message, since };
  return { tone: held && reason !== "Suspended" ? "ok" : "rest", reason, message, since };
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

/** @param {Machine} machine */
export const isFinished = ({ status }) => status?.phase === "Succeeded" || status?.phase === "Failed";
