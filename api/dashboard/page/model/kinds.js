// The kinds that have pages, in the order of the sidebar.

import {
  KUBERNETES,
  apps,
  claims,
  cronjobs,
  daemonsets,
  deployments,
  gitsyncs,
  hosts,
  images,
  ingresses,
  jobs,
  machines,
  pods,
  replicasets,
  services,
  snapshots,
  statefulsets,
  tasks,
  volumes,
} from "../cluster/cluster.js";

/**
 * @typedef {object} Kind
 * @property {string} name
 * @property {string} plural
 * @property {string} title
 * @property {string} key What follows `g` to go to its list. It is empty if nothing does.
 * @property {boolean} isGlobal
 * @property {boolean} isKubernetes Whether it is one of Kubernetes' own.
 * @property {import("../cluster/collection.js").Collection<any>} collection
 */

/** @param {string} name @param {string} key @param {Kind["collection"]} collection @returns {Kind} */
function kind(name, key, collection, title = `${name}s`) {
  return {
    name,
    plural: collection.plural,
    title,
    key,
    isGlobal: collection.isGlobal,
    isKubernetes: KUBERNETES.includes(collection),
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
  kind("Deployment", "d", deployments),
  kind("ReplicaSet", "", replicasets),
  kind("StatefulSet", "", statefulsets),
  kind("DaemonSet", "", daemonsets),
  kind("Job", "j", jobs),
  kind("CronJob", "", cronjobs),
  kind("Pod", "p", pods),
  kind("Service", "", services),
  kind("Ingress", "", ingresses, "Ingresses"),
  kind("PersistentVolumeClaim", "c", claims, "Claims"),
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
