// Finds objects by words. Each word must be somewhere in the name, namespace, status, labels, host or image.

import { standingOf } from "./standing.js";

/** @type {WeakMap<ApiObject, string>} */
const texts = new WeakMap();

/** @param {ApiObject<any, any>} object */
function textOf(object) {
  let text = texts.get(object);
  if (text === undefined) {
    const { kind, metadata, spec, status } = object;
    const { image, imageRef } = spec.template ?? spec;
    const labels = Object.entries(metadata.labels ?? {}).map((pair) => pair.join("="));
    const { reason } = standingOf(object);
    const words = [
      kind,
      metadata.namespace,
      metadata.name,
      reason,
      status?.host,
      status?.address,
      image,
      imageRef,
    ];
    texts.set(object, (text = [...words, ...labels].join(" ").toLowerCase()));
  }
  return text;
}

/** @param {string} query @returns {(text: string) => boolean} A test of text in lower case. */
export function matcher(query) {
  const words = query.toLowerCase().split(/\s+/);
  return (text) => words.every((word) => text.includes(word));
}

/** @template {ApiObject} T @param {T[]} objects @param {string} query */
export function matching(objects, query) {
  const matches = matcher(query);
  return query ? objects.filter((object) => matches(textOf(object))) : objects;
}

/** Those whose name fits best come first. @param {ApiObject[]} objects @param {string} query @param {number} count */
export function bestMatches(objects, query, count) {
  const word = query.trim().toLowerCase().split(/\s+/).at(-1) ?? "";
  /** @param {ApiObject} object */
  const fit = ({ metadata: { name } }) =>
    Number(name === word) + Number(name.startsWith(word)) + Number(name.includes(word));
  return matching(objects, query)
    .toSorted((a, b) => fit(b) - fit(a))
    .slice(0, count);
}
