// The page's address holds all that says what is shown, so that it can be shared:
// #/SECTION[/NAMESPACE][/NAME]?ns=FILTER&...

import { kindNamed } from "./model/kinds.js";

/** @typedef {Record<string, string | undefined>} Params */

/** @param {string} hash */
function parse(hash) {
  const url = new URL(location.origin);
  const [path, ...query] = hash.slice(1).split("?");
  url.search = query.join("?");
  const [section = "", ...rest] = path.split("/").filter(Boolean);
  const [name = "", namespace = ""] = rest.slice(0, 2).reverse();
  const params = /** @type {Params} */ (Object.fromEntries(url.searchParams));
  return { hash, path: path || "/", section, namespace, name, params, filter: params.ns ?? "" };
}

let parsed = parse(location.hash);

export function address() {
  if (parsed.hash !== location.hash) parsed = parse(location.hash);
  return parsed;
}

/**
 * An address that keeps the namespace filter, unless `params` names another.
 * @param {string} path
 * @param {Params} [params]
 */
export function href(path, params) {
  const entries = Object.entries({ ns: address().filter, ...params }).filter(([, value]) => value);
  const query = new URLSearchParams(/** @type {string[][]} */ (entries)).toString();
  return `#${path}${query && `?${query}`}`;
}

/**
 * @param {Reference} reference
 * @param {Params} [params]
 * @returns {string | undefined} Nothing for a kind that has no page.
 */
export function hrefOf({ kind, namespace, name }, params) {
  const known = kindNamed(kind);
  return known && href(`/${known.plural}/${known.isGlobal ? "" : `${namespace}/`}${name}`, params);
}

/** The present address with some parameters changed. @param {Params} params */
export const hrefWith = (params) => href(address().path, { ...address().params, ...params });

/** @param {string | undefined} target */
export function go(target) {
  if (target) location.hash = target;
}

/** Changes parameters without a new entry in the history. @param {Params} params */
export function amend(params) {
  history.replaceState(null, "", hrefWith(params));
  dispatchEvent(new Event("hashchange"));
}

/** Whether the namespace filter lets it through. @param {ApiObject} object */
export function isInFilter({ metadata }) {
  const { filter } = address();
  return !filter || !metadata.namespace || metadata.namespace === filter;
}
