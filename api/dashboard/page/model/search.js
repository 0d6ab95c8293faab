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
    const pod = (spec.jobTemplate?.spec ?? spec).template?.spec ?? spec;
    const labels = Object.entries(metadata.labels ?? {}).map((pair) => pair.join("="));
    const words = [
      kind,
      metadata.namespace,
      metadata.name,
      status?.host,
      status?.address,
      image,
      imageRef,
      spec.nodeName,
      status?.podIP,
      spec.clusterIP,
      ...(pod.containers ?? []).map((/** @type {Container} */ container) => container.image),
    ];
    texts.set(object, (text = [...words, ...labels].join(" ").toLowerCase()));
  }
  // It can change while the object does not.
  return `${text} ${standingOf(object).reason.toLowerCase()}`;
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
