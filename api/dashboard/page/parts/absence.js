// The page says that there is none of something only where the user can see that kind.

import { KINDS } from "../model/kinds.js";

/**
 * @param {import("../cluster/collection.js").Collection<any>[]} collections Those that were searched.
 * @param {string | undefined} namespace
 * @param {Children} ifNone
 * @returns {Children} `ifNone`, or what the user cannot see.
 */
export function absence(collections, namespace, ifNone) {
  if (!collections.every(({ isLoaded }) => isLoaded)) return "Loading…";
  const unseen = KINDS.filter(
    ({ collection }) => collections.includes(collection) && collection.refusal(namespace ?? ""),
  );
  return unseen.length ? `You cannot see ${unseen.map(({ title }) => title).join(", ")} here.` : ifNone;
}
