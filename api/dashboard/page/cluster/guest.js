// Where the guest API of a Machine, or of a Pod's container, is served.

import { pathOf } from "./api.js";

/** @typedef {{ metadata: Metadata, container?: string }} Guest A Machine, or with `container` a Pod. */

/** @param {Guest} guest @param {string} route */
export function guestPath({ metadata: { namespace, name }, container }, route) {
  const root = container
    ? `${pathOf("pods", namespace, name)}/containers/${encodeURIComponent(container)}`
    : pathOf("machines", namespace, name);
  return `${root}/guest/v1/${route}`;
}
