// What the page knows of the cluster, and whether that is current.

import { call } from "./api.js";
import { Collection } from "./collection.js";
import { redraw } from "../redraw.js";
import { persist } from "./retry.js";
import { followRights } from "./rights.js";
import { isSocketDown, lastPulse } from "./socket.js";

/** @type {Collection<App>} */
export const apps = new Collection("apps");
/** @type {Collection<Machine>} */
export const machines = new Collection("machines");
/** @type {Collection<Task>} */
export const tasks = new Collection("tasks");
/** @type {Collection<HearthImage>} */
export const images = new Collection("images");
/** @type {Collection<Volume>} */
export const volumes = new Collection("volumes");
/** @type {Collection<Snapshot>} */
export const snapshots = new Collection("snapshots");
/** @type {Collection<GitSync>} */
export const gitsyncs = new Collection("gitsyncs");
/** @type {Collection<Host>} */
export const hosts = new Collection("hosts", { isGlobal: true });
/** @type {Collection<Workload>} */
export const deployments = new Collection("deployments");
/** @type {Collection<Workload>} */
export const replicasets = new Collection("replicasets");
/** @type {Collection<Workload>} */
export const statefulsets = new Collection("statefulsets");
/** @type {Collection<Workload>} */
export const daemonsets = new Collection("daemonsets");
/** @type {Collection<Job>} */
export const jobs = new Collection("jobs");
/** @type {Collection<CronJob>} */
export const cronjobs = new Collection("cronjobs");
/** @type {Collection<Service>} */
export const services = new Collection("services");
/** @type {Collection<Ingress>} */
export const ingresses = new Collection("ingresses");
/** @type {Collection<VolumeClaim>} */
export const claims = new Collection("persistentvolumeclaims");
/** Without the Machines, which the server also lists as Pods. @type {Collection<Pod>} */
export const pods = new Collection("pods", { query: "ownKindOnly=true" });
/** Nothing waits for them, so the first view that shows them starts it. @type {Collection<ClusterEvent>} */
export const events = new Collection("events");
/** @type {Collection<ApiObject>} */
export const namespaces = new Collection("namespaces", { isGlobal: true });
/** As large as all Machines again, so the first view that needs it starts it. @type {Collection<Placement>} */
export const placements = new Collection("placements");

const LOOK_MS = 100;
/** Those of Kubernetes' own kinds that have pages. */
export const KUBERNETES = [
  deployments,
  replicasets,
  statefulsets,
  daemonsets,
  jobs,
  cronjobs,
  pods,
  services,
  ingresses,
  claims,
];
const EAGER = [machines, apps, tasks, images, volumes, snapshots, gitsyncs, hosts, namespaces, ...KUBERNETES];
const ALL = [...EAGER, events, placements];

export const session = { namespace: "", server: "", version: "", user: "" };

export async function connect() {
  EAGER.forEach((collection) => collection.start());
  await persist(async () => Boolean(Object.assign(session, await call("GET", "/dashboard/session"))));
  persist(identify);
}

async function identify() {
  const review = { apiVersion: "authentication.k8s.io/v1", kind: "SelfSubjectReview" };
  const { status } = await call("POST", `/apis/${review.apiVersion}/selfsubjectreviews`, review);
  session.user = status.userInfo.username;
  followRights(status.userInfo.groups ?? [], () => ALL.forEach((collection) => collection.heedRights()));
  redraw();
  return true;
}

/** The namespace that a user with rights in only some is looking at. */
export let visited = "";

/** @param {string} namespace */
export function visit(namespace) {
  visited = namespace || session.namespace;
  const inView = [...new Set([session.namespace, visited])].filter(Boolean);
  ALL.forEach((collection) => collection.fallBackOn(inView));
}

/** Why what is shown may be out of date, if it may, and what happens next. */
export function outage() {
  const catchesUp = "The page catches up by itself.";
  if (isSocketDown())
    return `\`hearth dashboard\` does not answer. If it has ended, start it again. ${catchesUp}`;
  const { state, why } = lastPulse();
  if (state === "rejected") {
    return `The kubeconfig does not work: ${why}. Get a new one, and start \`hearth dashboard\` again with it.`;
  }
  const broken = ALL.flatMap(({ watches }) => watches).find((watch) => watch.state === "broken");
  const failure = state === "silent" ? why : broken?.failure;
  return failure === undefined ? undefined : `The cluster does not answer: ${failure}. ${catchesUp}`;
}

/** Whether it has had a whole list of every kind that has a page. */
export const isLoaded = () => EAGER.every((collection) => collection.isLoaded);

/** Waits for something in the page's own collections. It sends no request. @param {() => unknown} isSo */
export async function until(isSo) {
  while (!isSo()) await new Promise((resolve) => setTimeout(resolve, LOOK_MS));
}
