// Which Pods belong to what, and what is in a Pod.

import { jobs, pods, replicasets, services } from "../cluster/cluster.js";
import { derived } from "../cluster/collection.js";
import { groupBy, ownerOf } from "./relations.js";

const WORKLOADS = ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "CronJob"];

/** @param {{ kind: string }} object */
export const isWorkload = ({ kind }) => WORKLOADS.includes(kind);

const byOwner = derived([replicasets, jobs, pods], () =>
  groupBy(
    /** @type {ApiObject[]} */ ([...replicasets.items, ...jobs.items, ...pods.items]),
    (object) => ownerOf(object)?.uid,
  ),
);

/** @param {ApiObject} owner */
const childrenOf = (owner) => byOwner().get(owner.metadata.uid) ?? [];

/** Its ReplicaSets, Jobs and Pods. No workload has more than two levels of them. @param {ApiObject} owner */
export const descendantsOf = (owner) => childrenOf(owner).flatMap((child) => [child, ...childrenOf(child)]);

/** @param {ApiObject} owner */
export const ownPodsOf = (owner) =>
  /** @type {Pod[]} */ (descendantsOf(owner).filter(({ kind }) => kind === "Pod"));

/** The latest first. @param {CronJob} owner */
export const jobsOf = (owner) =>
  /** @type {Job[]} */ (childrenOf(owner).filter(({ kind }) => kind === "Job")).sort(
    (a, b) => Date.parse(b.metadata.creationTimestamp) - Date.parse(a.metadata.creationTimestamp),
  );

/** @param {Service} service */
export function podsBehind({ metadata: { namespace }, spec }) {
  const wanted = Object.entries(spec.selector ?? {});
  if (!wanted.length) return [];
  return pods.items.filter(
    ({ metadata }) =>
      metadata.namespace === namespace && wanted.every(([key, value]) => metadata.labels?.[key] === value),
  );
}

/** @param {Pod} pod */
export const claimsOf = ({ spec }) =>
  (spec.volumes ?? []).flatMap((volume) => volume.persistentVolumeClaim?.claimName ?? []);

/** @param {Ingress} ingress @returns {{ host?: string, path?: string, backend: Backend }[]} */
export function routesOf({ spec }) {
  const routes = (spec.rules ?? []).flatMap(({ host, http }) =>
    (http?.paths ?? []).map((path) => ({ host, ...path })),
  );
  return spec.defaultBackend ? [...routes, { backend: spec.defaultBackend }] : routes;
}

/** Each once, with the Service if the page has it. @param {Ingress} ingress */
export function backendsOf(ingress) {
  const names = new Set(routesOf(ingress).flatMap(({ backend }) => backend.service?.name ?? []));
  return [...names].map((name) => ({ name, service: services.get(ingress.metadata.namespace, name) }));
}

/** The main ones first. @param {PodSpec} spec */
export const containersOf = (spec) => [...spec.containers, ...(spec.initContainers ?? [])];

/** In the order in which they start. @param {Pod} pod */
export const statusesOf = ({ status }) => [
  ...(status?.initContainerStatuses ?? []),
  ...(status?.containerStatuses ?? []),
];

/** @param {Pod} pod @param {string} name */
export const statusOfContainer = (pod, name) => statusesOf(pod).find((status) => status.name === name);

/** The container whose log is likeliest to say what is wrong. @param {Pod} pod */
export function suspectIn(pod) {
  const started = statusesOf(pod).filter(({ state, lastState }) => !state?.waiting || lastState?.terminated);
  const unwell = started.filter(({ state }) => state?.terminated?.exitCode !== 0);
  return (unwell.find(({ ready }) => !ready) ?? unwell.find(({ restartCount }) => restartCount))?.name;
}

/** @param {Workload} workload */
export function replicasOf({ kind, spec, status }) {
  const isDaemon = kind === "DaemonSet";
  return {
    wanted: (isDaemon ? status?.desiredNumberScheduled : spec.replicas) ?? 0,
    ready: (isDaemon ? status?.numberReady : status?.readyReplicas) ?? 0,
    updated: (isDaemon ? status?.updatedNumberScheduled : status?.updatedReplicas) ?? 0,
  };
}
