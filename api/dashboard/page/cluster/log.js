// The logs of some Machines, or of one container in some Pods, merged in the order of time.

import { statusOfContainer } from "../model/pods.js";
import { isFinished } from "../model/standing.js";
import { plain } from "../model/text.js";
import { redraw } from "../redraw.js";
import { lines, messageOf, pathOf } from "./api.js";
import { machines, pods } from "./cluster.js";
import { persist } from "./retry.js";

/** @typedef {{ id: number, machine: string, time: string, text: string }} Line */

const KEPT_LINES = 2000;
const TAIL_LINES = 500;
const LINE_CHARS = 8000;

export class Log {
  /** A new array after every change. @type {Line[]} */
  lines = [];
  /** Why a Machine's log cannot be read. @type {Map<string, string>} */
  failures = new Map();
  #lastId = 0;

  /** @param {string} [container] With this, each name is a Pod's. */
  constructor(container) {
    this.container = container;
    this.collection = container ? pods : machines;
  }

  /** Whether no more lines can come. @param {string | undefined} namespace @param {string} name */
  #isOver(namespace, name) {
    const source = this.collection.get(namespace, name);
    return !source || isFinished(source) || this.stageOf(namespace, name)?.startsWith("Ended");
  }

  /** It changes when there may be more to read. @param {string | undefined} namespace @param {string} name */
  stageOf(namespace, name) {
    if (!this.container) return machines.get(namespace, name)?.status?.phase;
    const pod = pods.get(namespace, name);
    const status = pod && statusOfContainer(pod, this.container);
    if (!status || (status.state?.waiting && !status.lastState?.terminated)) return "Pending";
    return `${status.state?.running ? "Running" : "Ended"} ${status.restartCount}`;
  }

  /**
   * Reads on from the last line that it has of this Machine, until that ends.
   * @param {string | undefined} namespace
   * @param {string} machine
   * @param {AbortSignal} signal
   */
  follow(namespace, machine, signal) {
    const read = async () => {
      const since = this.lines.findLast((line) => line.machine === machine)?.time;
      // Lines can share a time, so those of the last one come again.
      let repeats = this.lines.filter((line) => line.machine === machine && line.time === since).length;
      const start = since ? `tailLines=${KEPT_LINES}&sinceTime=${since}` : `tailLines=${TAIL_LINES}`;
      this.failures.delete(machine);
      const part = this.container ? `&container=${encodeURIComponent(this.container)}` : "";
      const path = `${pathOf(this.collection.plural, namespace, machine)}/log?follow=true&timestamps=true&${start}${part}`;
      for await (const batch of lines(path, signal)) {
        const parsed = batch.slice(-KEPT_LINES).map((line) => this.#parse(machine, line));
        this.#add(parsed.filter((line) => line.time !== since || repeats-- <= 0));
      }
      // A server that shuts down ends the stream too.
      return Boolean(this.#isOver(namespace, machine));
    };
    /** @param {unknown} error */
    const onError = (error) => {
      this.failures.set(machine, messageOf(error));
      redraw();
    };
    persist(read, { signal, onError });
  }

  /** @param {string} machine @param {string} line @returns {Line} */
  #parse(machine, line) {
    const space = line.indexOf(" ");
    const text = line.slice(space + 1);
    const shown = text.length > LINE_CHARS ? `${text.slice(0, LINE_CHARS)}…` : text;
    return { id: ++this.#lastId, machine, time: line.slice(0, space), text: plain(shown) };
  }

  /** @param {Line[]} added */
  #add(added) {
    const inOrder = (/** @type {Line} */ a, /** @type {Line} */ b) =>
      Number(a.time > b.time) - Number(a.time < b.time);
    this.lines = this.lines.concat(added).sort(inOrder).slice(-KEPT_LINES);
    redraw();
  }
}
