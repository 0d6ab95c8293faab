// Events, the latest first.

import { events } from "../cluster/cluster.js";
import { derived } from "../cluster/collection.js";
import { descendantsOf } from "./pods.js";
import { machinesOf } from "./relations.js";

/** @param {ClusterEvent} event */
export const timeOf = (event) => event.lastTimestamp ?? event.metadata.creationTimestamp;

export const timeline = derived([events], () => {
  // Times are in whole seconds. Within one, the store's order decides.
  const keyed = events
    .start()
    .items.map((event) => ({
      event,
      time: Date.parse(timeOf(event)),
      version: Number(event.metadata.resourceVersion),
    }));
  return keyed.sort((a, b) => b.time - a.time || b.version - a.version).map(({ event }) => event);
});

/** Those of an object and of its Machines, ReplicaSets, Jobs and Pods. @param {ApiObject} object */
export function timelineOf(object) {
  const uids = new Set(
    [object, ...machinesOf(object), ...descendantsOf(object)].map(({ metadata }) => metadata.uid),
  );
  return timeline().filter(({ involvedObject }) => uids.has(involvedObject.uid ?? ""));
}
