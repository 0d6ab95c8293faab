// All objects of one kind that the user may see: from one watch of the whole cluster or, if that is
// refused, from one for each namespace in view.

import { redraw } from "../redraw.js";
import { pathOf } from "./api.js";
import { may } from "./rights.js";
import { Watch, keyOf } from "./watch.js";

/** @template {ApiObject} T */
export class Collection {
  /** It rises with every change. */
  version = 0;

  /** @type {Watch<T> | undefined} */
  #whole;
  /** @type {Map<string, Watch<T>>} */
  #parts = new Map();
  /** @type {string[]} */
  #namespaces = [];
  /** @type {T[] | undefined} */
  #items;

  /** @param {string} plural @param {{ isGlobal?: boolean, query?: string }} [options] Each watch has the `query`. */
  constructor(plural, { isGlobal = false, query = "" } = {}) {
    this.plural = plural;
    this.isGlobal = isGlobal;
    this.query = query;
  }

  start() {
    this.#whole ??= this.#watch("");
    return this;
  }

  /** Where to look if the whole cluster is refused. @param {string[]} namespaces */
  fallBackOn(namespaces) {
    if (namespaces.join() === this.#namespaces.join()) return;
    this.#namespaces = namespaces;
    this.#changed();
  }

  /** Asks again where the user has got the right to watch, or has lost it. A watch is judged only as it starts. */
  heedRights() {
    /** @type {[string, Watch<T> | undefined][]} */
    const all = [["", this.#whole], ...this.#parts];
    for (const [namespace, watch] of all) {
      const isAllowed = watch && may({ verb: "watch", resource: this.plural }, namespace);
      if (isAllowed === true && watch?.state === "refused") watch.restart();
      if (isAllowed === false && watch?.state === "live") watch.restart();
    }
  }

  /** Whether it has all that there are in `namespace`. @param {string} namespace */
  sees(namespace) {
    const watch = this.#parts.get(namespace) ?? this.#whole;
    return Boolean(watch?.hasListed) && watch?.state !== "refused";
  }

  /** Whether the user may not list it across the cluster. */
  get isNarrowed() {
    return this.#whole?.state === "refused";
  }

  get watches() {
    if (this.isNarrowed && !this.isGlobal) return [...this.#parts.values()];
    return this.#whole ? [this.#whole] : [];
  }

  get isLoaded() {
    const { watches } = this;
    return watches.length > 0 && watches.every((watch) => watch.hasListed || watch.state === "refused");
  }

  /** Why the user sees none of it in `namespace`, or anywhere. @param {string} namespace */
  refusal(namespace) {
    const part = this.#parts.get(namespace);
    const watches = part ? [part] : this.watches;
    return watches.every((watch) => watch.state === "refused") ? watches[0]?.failure : undefined;
  }

  /** In order of namespace and name. */
  get items() {
    return (this.#items ??= sorted(this.watches.flatMap((watch) => [...watch.objects.values()])));
  }

  /** @param {string | undefined} namespace @param {string} name */
  get(namespace, name) {
    const watch = this.#parts.get(namespace ?? "") ?? this.#whole;
    return watch?.objects.get(keyOf({ namespace: this.isGlobal ? "" : namespace, name }));
  }

  /** @param {string} namespace @returns {Watch<T>} */
  #watch(namespace) {
    return new Watch(`${pathOf(this.plural, namespace)}?watch=true${this.query && `&${this.query}`}`, () =>
      this.#changed(),
    );
  }

  #changed() {
    const wanted = this.isNarrowed && !this.isGlobal ? this.#namespaces : [];
    for (const [namespace, watch] of this.#parts) {
      if (wanted.includes(namespace)) continue;
      watch.stop();
      this.#parts.delete(namespace);
    }
    for (const namespace of wanted) {
      if (!this.#parts.has(namespace)) this.#parts.set(namespace, this.#watch(namespace));
    }
    this.#items = undefined;
    this.version++;
    redraw();
  }
}

/** @type {WeakMap<ApiObject, string>} */
const sortKeys = new WeakMap();

/** Puts web-2 before web-10, at a fraction of a collator's cost. @param {ApiObject} object */
export function sortKey(object) {
  let key = sortKeys.get(object);
  if (key === undefined) {
    const { namespace = "", name } = object.metadata;
    key = `${namespace} ${name}`.replace(/\d+/g, (digits) => digits.padStart(8, "0"));
    sortKeys.set(object, key);
  }
  return key;
}

/** @template {ApiObject} T @param {T[]} objects */
function sorted(objects) {
  const keyed = objects.map((object) => ({ object, key: sortKey(object) }));
  return keyed.sort((a, b) => (a.key < b.key ? -1 : 1)).map(({ object }) => object);
}

/**
 * A value that is worked out again only after one of its collections has changed.
 * @template V
 * @param {{ version: number }[]} collections
 * @param {() => V} compute
 * @returns {() => V}
 */
export function derived(collections, compute) {
  /** @type {{ version: number, value: V } | undefined} */
  let last;
  return () => {
    const version = collections.reduce((sum, collection) => sum + collection.version, 0);
    if (last?.version !== version) last = { version, value: compute() };
    return last.value;
  };
}
