// What the page knows of the cluster, and whether that is current.

import { call } from "./api.js";
import { Collection } from "./collection.js";
import { redraw } from "../redraw.js";
import { persist } from "./retry.js";
import { isSocketDown } from "./socket.js";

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
/** Nothing waits for them, so the first view that shows them starts it. @type {Collection<ClusterEvent>} */
export const events = new Collection("events");
/** @type {Collection<ApiObject>} */
export const namespaces = new Collection("namespaces", { isGlobal: true });
/** As large as all Machines again, so the first view that needs it starts it. @type {Collection<Placement>} */
export const placements = new Collection("placements");

const EAGER = [machines, apps, tasks, images, volumes, snapshots, gitsyncs, hosts, namespaces];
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

/** Why what is shown may be out of date, if it may. */
export function outage() {
  if (isSocketDown()) return "`hearth dashboard` does not answer. If it has ended, start it again";
  const broken = ALL.flatMap(({ watches }) => watches).find(({ state }) => state === "broken");
  return broken && `The cluster does not answer: ${broken.failure}`;
}

/** Whether it has had a whole list of every kind that has a page. */
export const isLoaded = () => EAGER.every((collection) => collection.isLoaded);
