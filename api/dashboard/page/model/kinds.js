// The kinds that have pages, in the order of the sidebar.

import { apps, gitsyncs, hosts, images, machines, snapshots, tasks, volumes } from "../cluster/cluster.js";

/**
 * @typedef {object} Kind
 * @property {string} name
 * @property {string} plural
 * @property {string} title
 * @property {string} key What follows `g` to go to its list.
 * @property {boolean} isGlobal
 * @property {import("../cluster/collection.js").Collection<any>} collection
 */

/** @param {string} name @param {string} key @param {Kind["collection"]} collection @returns {Kind} */
function kind(name, key, collection) {
  return {
    name,
    plural: collection.plural,
    title: `${name}s`,
    key,
    isGlobal: collection.isGlobal,
    collection,
  };
}

export const KINDS = [
  kind("App", "a", apps),
  kind("Machine", "m", machines),
  kind("Task", "t", tasks),
  kind("GitSync", "g", gitsyncs),
  kind("Image", "i", images),
  kind("Volume", "v", volumes),
  kind("Snapshot", "s", snapshots),
  kind("Host", "h", hosts),
];

/** Whether the user may see every kind across the cluster. */
export const isAllSeen = () => KINDS.every(({ collection }) => !collection.isNarrowed);

/** @param {string} name */
export const kindNamed = (name) => KINDS.find((known) => known.name === name);

/** Of an object from one of their collections. @param {ApiObject} object */
export const kindOf = (object) => /** @type {Kind} */ (kindNamed(object.kind));

/** @param {ApiObject} object @returns {Reference} */
export function referenceTo(object) {
  const { namespace, name, uid } = object.metadata;
  return { kind: object.kind, namespace, name, uid };
}

/** @param {Reference} reference @returns {ApiObject | undefined} */
export function resolve(reference) {
  const object = kindNamed(reference.kind)?.collection.get(reference.namespace, reference.name);
  return !reference.uid || object?.metadata.uid === reference.uid ? object : undefined;
}
