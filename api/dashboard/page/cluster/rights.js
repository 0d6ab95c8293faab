// What the user may do. It only spares them a dialog that would end in a refusal: the server decides.

import { call } from "./api.js";

/**
 * @typedef {{ verbs: string[], resources?: string[], resourceNames?: string[] }} Rule
 * @typedef {[verb: string, resource: string]} Right
 */

/** @param {string} namespace @returns {Promise<Rule[]>} */
export async function rulesIn(namespace) {
  const review = {
    apiVersion: "authorization.k8s.io/v1",
    kind: "SelfSubjectRulesReview",
    spec: { namespace },
  };
  const { status } = await call("POST", `/apis/${review.apiVersion}/selfsubjectrulesreviews`, review);
  return status.resourceRules;
}

/** @param {Rule[]} rules @param {Right} right @param {string} name */
export function allows(rules, [verb, resource], name) {
  const spellings = ["*", resource, resource.replace(/^.*\//, "*/")];
  return rules.some(
    ({ verbs, resources = [], resourceNames = [] }) =>
      (verbs.includes("*") || verbs.includes(verb)) &&
      resources.some((granted) => spellings.includes(granted)) &&
      (!resourceNames.length || resourceNames.includes(name)),
  );
}
