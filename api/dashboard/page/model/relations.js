// Which objects own, manage and use which.

import { apps, gitsyncs, machines, snapshots, tasks } from "../cluster/cluster.js";
import { derived } from "../cluster/collection.js";

/** @template T @param {T[]} items @param {(item: T) => string | undefined} keyOf */
export function groupBy(items, keyOf) {
  /** @type {Map<string, T[]>} */
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (key !== undefined && !groups.get(key)?.push(item)) groups.set(key, [item]);
  }
  return groups;
}

/** @param {ApiObject} object @returns {Reference | undefined} */
export function ownerOf({ metadata }) {
  const owner = metadata.ownerReferences?.[0];
  return owner && { kind: owner.kind, namespace: metadata.namespace, name: owner.name, uid: owner.uid };
}

const machinesByOwner = derived([machines], () =>
  groupBy(machines.items, (machine) => ownerOf(machine)?.uid),
);

/** @param {ApiObject} owner */
export const machinesOf = (owner) => machinesByOwner().get(owner.metadata.uid) ?? [];

const syncsByApplied = derived(
  [gitsyncs],
  () =>
    new Map(gitsyncs.items.flatMap((sync) => (sync.status?.inventory ?? []).map(({ uid }) => [uid, sync]))),
);

/** The GitSync that applied it. @param {ApiObject} object */
export const syncOf = (object) => syncsByApplied().get(object.metadata.uid);

/** @param {string | undefined} imageRef `NAME` or `NAME@DIGEST` */
export const imageName = (imageRef) => imageRef?.split("@")[0];

/**
 * The Apps, Tasks and Machines without an owner, in the namespace of `object`, whose spec passes `uses`.
 * @param {ApiObject} object
 * @param {(spec: MachineSpec) => boolean | undefined} uses
 * @returns {ApiObject[]}
 */
export function usersOf(object, uses) {
  return [
    ...[...apps.items, ...tasks.items].filter(({ spec }) => uses(spec.template)),
    ...machines.items.filter((machine) => uses(machine.spec) && !ownerOf(machine)),
  ].filter(({ metadata }) => metadata.namespace === object.metadata.namespace);
}

const machinesBySnapshot = derived([machines], () =>
  groupBy(
    machines.items,
    ({ metadata, spec }) => spec.snapshotRef && `${metadata.namespace}/${spec.snapshotRef}`,
  ),
);

/** @param {Snapshot} snapshot */
export const forksOf = ({ metadata }) =>
  machinesBySnapshot().get(`${metadata.namespace}/${metadata.name}`) ?? [];

/** Not those of an earlier Machine of its name. @param {Machine} machine */
export const snapshotsOf = ({ metadata: { namespace, name, uid } }) =>
  snapshots.items.filter(
    ({ metadata, spec, status }) =>
      metadata.namespace === namespace && spec.machine === name && (status?.machineUid ?? uid) === uid,
  );

/** The name of the Machine that it is a fork of. That fork's Snapshot is deleted afterwards. @param {ApiObject} machine */
export const parentOf = ({ metadata }) => metadata.annotations?.["hearth.dev/forked-from"];

/** Its forks, and those of its Snapshots. @param {Machine} machine */
export function copiesOf(machine) {
  const { namespace, name, creationTimestamp } = machine.metadata;
  const direct = machines.items.filter(
    (copy) =>
      parentOf(copy) === name &&
      copy.metadata.namespace === namespace &&
      copy.metadata.creationTimestamp >= creationTimestamp,
  );
  return [...new Set([...direct, ...snapshotsOf(machine).flatMap(forksOf)])];
}
