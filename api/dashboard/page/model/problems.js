// What is wrong, with each cause told once: a Machine's trouble under its App, a Pod's under its
// workload, and objects that fail for one reason together.

import { derived } from "../cluster/collection.js";
import { failingApps, traffic } from "../cluster/traffic.js";
import { KINDS, resolve } from "./kinds.js";
import { isWorkload } from "./pods.js";
import { groupBy, machinesOf, ownerOf } from "./relations.js";
import { TONES, isTroubled, lapses, standingOf } from "./standing.js";

/**
 * @typedef {import("./standing.js").Standing & { subjects: ApiObject[], culprits: Machine[] }} Problem
 * `culprits` are the subject's Machines that are in trouble.
 */

const collections = KINDS.map(({ collection }) => collection);

/** Those that no owner speaks for. */
const principals = derived(collections, () =>
  collections
    .flatMap(({ items }) => /** @type {ApiObject[]} */ (items))
    .filter((object) => {
      const owner = ownerOf(object);
      const isPart =
        object.kind === "Machine" ||
        (owner && isWorkload(owner) && (object.kind === "Pod" || isWorkload(object)));
      return !owner || !isPart || !resolve(owner);
    }),
);

/** @param {ApiObject} object @returns {Problem | undefined} */
function problemOf(object) {
  // A Task's failed attempts stay after one has succeeded, so only an App answers for those too.
  const counts = (/** @type {Machine} */ machine) =>
    object.kind === "App" || machine.status?.phase !== "Failed";
  const isOver = object.kind !== "App" && isTroubled(object);
  const culprits = isOver ? [] : machinesOf(object).filter(isTroubled).filter(counts);
  const witness = isTroubled(object) ? object : culprits[0];
  return witness && { ...standingOf(witness), subjects: [object], culprits };
}

/** @param {Problem} problem */
function causeOf({ subjects: [{ kind, metadata }], reason, message }) {
  return kind === "Machine" || kind === "Pod"
    ? [kind, metadata.namespace, reason, message].join("\n")
    : metadata.uid;
}

/** Hosts come first, since they are the likely cause of the rest. @param {Problem} problem */
const rank = ({ subjects, tone }) => (subjects[0].kind === "Host" ? -1 : TONES.indexOf(tone));

/** @type {() => Problem[]} */
const ofObjects = derived([...collections, lapses], () => {
  const causes = groupBy(
    principals().flatMap((object) => problemOf(object) ?? []),
    causeOf,
  );
  return [...causes.values()]
    .map((alike) => ({ ...alike[0], subjects: alike.flatMap(({ subjects }) => subjects) }))
    .sort((a, b) => rank(a) - rank(b));
});

/** Apps that are Ready, and answer with errors. @returns {Problem[]} */
function ofRequests() {
  return failingApps().flatMap(({ app, share, since }) => {
    if (!app || problemOf(app)) return [];
    const message = `${Math.round(share * 100)}% of its latest requests got an answer of 5xx`;
    const time = new Date(since).toISOString();
    return { tone: "warn", reason: "RequestsFail", message, since: time, subjects: [app], culprits: [] };
  });
}

export const problems = derived([...collections, lapses, traffic], () => [...ofObjects(), ...ofRequests()]);

/** What Hearth is working on, with nothing amiss so far. */
export const underway = derived([...collections, lapses], () =>
  principals().filter((object) => standingOf(object).tone === "busy" && !problemOf(object)),
);
