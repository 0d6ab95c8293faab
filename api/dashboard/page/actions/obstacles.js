// Why a control that would change something is disabled. Every such control asks here, so that the user is offered
// only what they may do, and nothing while the page may be out of date.

import { address } from "../address.js";
import { outage, session } from "../cluster/cluster.js";
import { may, mayWrite } from "../cluster/rights.js";
import { kindOf } from "../model/kinds.js";
import { statusOfContainer } from "../model/pods.js";
import { isFinished } from "../model/standing.js";

/** @typedef {import("../cluster/rights.js").Right} Right */

const OFFLINE = "The page is disconnected";
const UNKNOWN = "Your rights are being looked up";

/** @param {Right[]} rights @param {string | undefined} namespace @returns {string | undefined} */
export function obstacleTo(rights, namespace) {
  if (outage()) return OFFLINE;
  for (const right of rights) {
    const isAllowed = may(right, namespace);
    if (isAllowed === undefined) return UNKNOWN;
    if (!isAllowed) return `You may not ${right.verb} ${right.resource} here`;
  }
  return undefined;
}

/** Why the guest API of a Machine, or of a Pod's container, takes no requests. @param {Machine | Pod} object @param {string} [container] */
export function obstacleInGuest(object, container) {
  if (object.metadata.deletionTimestamp) return "It is being deleted";
  if (isFinished(object)) return "It has finished";
  if (container) {
    const status = statusOfContainer(/** @type {Pod} */ (object), container);
    return status?.state?.running ? undefined : "This container is not running";
  }
  const machine = /** @type {Machine} */ (object);
  if (machine.spec.state === "Suspended") return "It is suspended";
  if (machine.status?.phase === "Lost") return "Its host is unreachable";
  return machine.status?.address ? undefined : "It has not started";
}

/** For objects that name none. */
export const chosenNamespace = () => address().filter || session.namespace;

/** Which objects a text holds is not known yet, so any right to write will do. */
export function obstacleToApplying() {
  if (outage()) return OFFLINE;
  const isAllowed = mayWrite(chosenNamespace());
  if (isAllowed === undefined) return UNKNOWN;
  return isAllowed ? undefined : `You may not create or change anything in ${chosenNamespace()}`;
}

/** @param {string} verb @param {ApiObject} object @param {string} [subresource] @returns {Right} */
export function rightTo(verb, object, subresource) {
  const { plural } = kindOf(object);
  return { verb, resource: subresource ? `${plural}/${subresource}` : plural, name: object.metadata.name };
}

/** A GitSync acts as its ServiceAccount, and so does whoever changes its spec. @param {ApiObject<any>} object @returns {Right[]} */
export function rightsToChange(object) {
  const rights = [rightTo("patch", object)];
  if (object.kind === "GitSync") {
    rights.push({ verb: "impersonate", resource: "serviceaccounts", name: object.spec.serviceAccountName });
  }
  return rights;
}
