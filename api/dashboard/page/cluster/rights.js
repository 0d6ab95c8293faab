// What the user may do, so that the page offers nothing else. The server still decides.
//
// No watch tells a user of their own rights, so these are asked for again every few seconds, in the namespaces
// that the page has asked about since the last time.

import { redraw } from "../redraw.js";
import { call, groupOf } from "./api.js";

/**
 * @typedef {{ verbs: string[], apiGroups?: string[], resources?: string[], resourceNames?: string[] }} Rule
 * @typedef {{ verb: string, resource: string, name?: string }} Right
 */

const REFRESH_MS = 5000;
const WRITES = ["create", "patch", "*"];
/** Everyone may create these, and none is stored. */
const REVIEW = /^selfsubject/;

/** @type {Rule[]} */
const EVERYTHING = [{ verbs: ["*"], apiGroups: ["*"], resources: ["*"] }];

/** `all` is for a user whose rights no role can change. @type {"unknown" | "all" | "byRole"} */
let extent = "unknown";
/** By namespace, and under "" those for the whole cluster. @type {Map<string, Rule[]>} */
const held = new Map();
/** @type {Set<string>} */
const wanted = new Set();

/** @param {string[]} groups The user's. @param {() => void} onRefresh */
export async function followRights(groups, onRefresh) {
  extent = groups.includes("system:masters") ? "all" : "byRole";
  redraw();
  while (extent === "byRole") {
    onRefresh();
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (document.hidden) continue;
    const namespaces = [...wanted];
    wanted.clear();
    await Promise.all(namespaces.map(refresh));
  }
}

/** @param {string} namespace */
async function refresh(namespace) {
  const apiVersion = "authorization.k8s.io/v1";
  const review = { apiVersion, kind: "SelfSubjectRulesReview", spec: { namespace } };
  try {
    const { status } = await call("POST", `/apis/${apiVersion}/selfsubjectrulesreviews`, review);
    held.set(namespace, status.resourceRules);
    redraw();
  } catch {
    // The page tells of an outage, and the next round asks again.
  }
}

/** Nothing until they are known. @param {string} namespace */
function rulesIn(namespace) {
  if (extent !== "byRole") return extent === "all" ? EVERYTHING : undefined;
  if (!wanted.has(namespace) && !held.has(namespace)) refresh(namespace);
  wanted.add(namespace);
  return held.get(namespace);
}

/**
 * Nothing until that is known.
 * @param {Right} right
 * @param {string} [namespace] Without it, across the cluster.
 */
export function may({ verb, resource, name }, namespace = "") {
  const [plural, subresource] = resource.split("/");
  const spellings = subresource ? ["*", resource, `*/${subresource}`] : ["*", resource];
  return rulesIn(namespace)?.some(
    ({ verbs, apiGroups = [], resources = [], resourceNames = [] }) =>
      (verbs.includes("*") || verbs.includes(verb)) &&
      (apiGroups.includes("*") || apiGroups.includes(groupOf(plural))) &&
      resources.some((granted) => spellings.includes(granted)) &&
      (!resourceNames.length || (name !== undefined && resourceNames.includes(name))),
  );
}

/** Whether there is any object that the user may create or change. @param {string} namespace */
export function mayWrite(namespace) {
  const isStored = (/** @type {string} */ resource) => !resource.includes("/") && !REVIEW.test(resource);
  return rulesIn(namespace)?.some(
    ({ verbs, resources = [] }) => verbs.some((verb) => WRITES.includes(verb)) && resources.some(isStored),
  );
}
