// What each Host has, and what is reserved of it. Like the scheduler, it adds up Placements and Volumes.

import { machines, placements, pods, volumes } from "../cluster/cluster.js";
import { derived } from "../cluster/collection.js";
import { amount } from "./quantity.js";
import { groupBy } from "./relations.js";

/** @type {Resource[]} */
export const RESOURCES = ["cpu", "memory", "disk"];
export const RESOURCE_NAMES = { cpu: "CPU", memory: "Memory", disk: "Disk" };

/** @typedef {Record<Resource, number> & { object: ApiObject }} Claim */

const claimsByHost = derived([placements, machines, pods, volumes], () => {
  const ofMachines = placements.items.flatMap(({ metadata, spec: { host, claim } }) => {
    const object =
      machines.get(metadata.namespace, metadata.name) ?? pods.get(metadata.namespace, metadata.name);
    return object
      ? { host, object, cpu: amount(claim.cpu), memory: amount(claim.memory), disk: amount(claim.disk) }
      : [];
  });
  const ofVolumes = volumes.items.map((object) => ({
    host: object.status?.host,
    object,
    cpu: 0,
    memory: 0,
    disk: amount(object.spec.size),
  }));
  return groupBy([...ofMachines, ...ofVolumes], ({ host }) => host);
});

/** @type {Claim[]} */
const NONE = [];

/** The same array until something changes. @param {Host} host @returns {Claim[]} */
export function claimsOn(host) {
  placements.start();
  return claimsByHost().get(host.metadata.name) ?? NONE;
}

/** @param {Host[]} hosts @param {Resource} resource */
export function loadOf(hosts, resource) {
  return {
    reserved: hosts.flatMap(claimsOn).reduce((sum, claim) => sum + claim[resource], 0),
    capacity: hosts.reduce((sum, host) => sum + amount(host.status?.capacity?.[resource]), 0),
  };
}

/** A fork's own spec lacks what it inherits, and its Placement has that. @param {Machine} machine */
export function resolvedSpec({ metadata, spec }) {
  return (
    (spec.snapshotRef && placements.start().get(metadata.namespace, metadata.name)?.spec.machine) || spec
  );
}
