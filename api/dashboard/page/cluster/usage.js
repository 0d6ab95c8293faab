// A Machine's CPU and memory over time.

import { redraw } from "../redraw.js";
import { lines, messageOf, pathOf } from "./api.js";
import { persist } from "./retry.js";
import { record } from "./samples.js";

/** @typedef {import("./samples.js").Point} Point */

const REMEMBERED_MACHINES = 50;

/** @type {Map<string, { cpu: Point[], memory: Point[], failure: string }>} */
const histories = new Map();

/** @param {Machine} machine */
export function usageOf({ metadata: { uid } }) {
  const usage = histories.get(uid) ?? { cpu: [], memory: [], failure: "" };
  histories.delete(uid);
  histories.set(uid, usage);
  if (histories.size > REMEMBERED_MACHINES) histories.delete([...histories.keys()][0]);
  return usage;
}

/** @param {Machine} machine @param {AbortSignal} signal */
export function followUsage(machine, signal) {
  const usage = usageOf(machine);
  const path = `${pathOf("machines", machine.metadata.namespace, machine.metadata.name)}/usage?follow=true`;

  async function read() {
    let previous;
    for await (const batch of lines(path, signal)) {
      for (const sample of batch.map((line) => JSON.parse(line))) {
        const { cpuSeconds, memoryBytes } = sample;
        const time = new Date(sample.time).getTime();
        record(usage.memory, { time, value: memoryBytes });
        // The counter starts again with the Machine.
        if (previous && time > previous.time && cpuSeconds >= previous.cpuSeconds) {
          record(usage.cpu, {
            time,
            value: ((cpuSeconds - previous.cpuSeconds) * 1000) / (time - previous.time),
          });
        }
        previous = { time, cpuSeconds };
      }
      usage.failure = "";
      redraw();
    }
  }
  persist(read, { signal, onError: (error) => (usage.failure = messageOf(error)) });
}
