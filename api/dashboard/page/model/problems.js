// What is wrong, with each cause told once: a Machine's trouble under its App, and objects that fail
// for one reason together.

import { derived } from "../cluster/collection.js";
import { KINDS, resolve } from "./kinds.js";
import { groupBy, machinesOf, ownerOf } from "./relations.js";
import { TONES, isTroubled, standingOf } from "./standing.js";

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
      const owner = object.kind === "Machine" && ownerOf(object);
      return !owner || !resolve(owner);
    }),
);

/** @param {ApiObject} object @returns {Problem | undefined} */
function problemOf(object) {
  // A Task's failed attempts stay after one has succeeded, so only an App answers for all its Machines.
  const answers = object.kind === "App" || standingOf(object).tone === "busy";
  const culprits = answers ? machinesOf(object).filter(isTroubled) : [];
  const witness = isTroubled(object)
    ? object
    : culprits.find((machine) => object.kind === "App" || machine.status?.phase !== "Failed");
  return witness && { ...standingOf(witness), subjects: [object], culprits };
}

/** @param {Problem} problem */
function causeOf({ subjects: [{ kind, metadata }], reason, message }) {
  return kind === "Machine" ? [metadata.namespace, reason, message].join("\n") : metadata.uid;
}

/** Hosts come first, since they are the likely cause of the rest. @param {Problem} problem */
const rank = ({ subjects, tone }) => (subjects[0].kind === "Host" ? -1 : TONES.indexOf(tone));

/** @type {() => Problem[]} */
export const problems = derived(collections, () => {
  const causes = groupBy(
    principals().flatMap((object) => problemOf(object) ?? []),
    causeOf,
  );
  return [...causes.values()]
    .map((alike) => ({ ...alike[0], subjects: alike.flatMap(({ subjects }) => subjects) }))
    .sort((a, b) => rank(a) - rank(b));
});

/** What Hearth is working on, with nothing amiss so far. */
export const underway = derived(collections, () =>
  principals().filter((object) => standingOf(object).tone === "busy" && !problemOf(object)),
);
