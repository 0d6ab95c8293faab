// One watch, and the objects that it has told of.
//
// After a failure it lists again, beside the objects that it has, and swaps the two only when the
// list is whole. So the page never shows half a cluster, and "live" means that it has caught up.

import { Refusal, isFinal, lines, messageOf } from "./api.js";
import { persist } from "./retry.js";

/** The server sends a bookmark every minute. */
const SILENCE_MS = 90_000;
const LIST = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan";

/** @template {ApiObject} T */
export class Watch {
  /** @type {"loading" | "live" | "broken" | "refused"} */
  state = "loading";
  /** Why it is broken or refused. */
  failure = "";
  hasListed = false;
  /** @type {Map<string, T>} */
  objects = new Map();

  #resourceVersion = "";
  #stop = new AbortController();
  #path;
  #onChange;

  /** @param {string} path With its query. @param {() => void} onChange */
  constructor(path, onChange) {
    this.#path = path;
    this.#onChange = onChange;
    this.restart();
  }

  stop() {
    this.#stop.abort();
  }

  /** Lists again, also after a refusal. It keeps its state and its objects until the server has answered. */
  restart() {
    this.stop();
    this.#stop = new AbortController();
    this.#resourceVersion = "";
    const { signal } = this.#stop;
    persist(() => this.#follow(this.#path, signal), { signal, onError: (error) => this.#fail(error) });
  }

  /** @param {string} path @param {AbortSignal} stopped */
  async #follow(path, stopped) {
    const silence = new AbortController();
    const expect = () => setTimeout(() => silence.abort(new Error("it has fallen silent")), SILENCE_MS);
    const signal = AbortSignal.any([silence.signal, stopped]);
    const start = this.#resourceVersion ? `resourceVersion=${this.#resourceVersion}` : LIST;
    const objects = this.#resourceVersion ? this.objects : new Map();
    let deadline = expect();
    try {
      for await (const batch of lines(`${path}&allowWatchBookmarks=true&${start}`, signal)) {
        clearTimeout(deadline);
        deadline = expect();
        for (const line of batch) this.#take(JSON.parse(line), objects);
        if (objects === this.objects) this.#onChange();
      }
    } catch (error) {
      if (!(error instanceof Refusal && error.status === 410)) throw error;
      this.#resourceVersion = "";
    } finally {
      clearTimeout(deadline);
    }
  }

  /** @param {{ type: string, object: any }} event @param {Map<string, T>} objects */
  #take({ type, object }, objects) {
    if (type === "ERROR") throw new Refusal(object.code, object.message);
    const { metadata } = object;
    if (type === "DELETED") {
      objects.delete(keyOf(metadata));
    } else if (type !== "BOOKMARK") {
      metadata.managedFields = undefined;
      objects.set(keyOf(metadata), object);
    } else if (metadata.annotations?.["k8s.io/initial-events-end"]) {
      this.objects = objects;
      this.state = "live";
      this.hasListed = true;
    }
    if (objects === this.objects) this.#resourceVersion = metadata.resourceVersion;
  }

  /** @param {unknown} error */
  #fail(error) {
    this.#resourceVersion = "";
    this.state = isFinal(error) ? "refused" : "broken";
    this.failure = messageOf(error);
    if (this.state === "refused") this.objects = new Map();
    this.#onChange();
  }
}

/** @param {{ namespace?: string, name: string }} named */
export const keyOf = ({ namespace, name }) => `${namespace ?? ""}/${name}`;
