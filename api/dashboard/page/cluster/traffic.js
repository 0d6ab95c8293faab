// Request rates from the gateways, for as long as the page has been open.

import { redraw } from "../redraw.js";
import { lines } from "./api.js";
import { visited } from "./cluster.js";
import { persist } from "./retry.js";
import { record } from "./samples.js";
import { keyOf } from "./watch.js";

/** @typedef {{ namespace: string, name: string, requestsPerSecond: number, failuresPerSecond: number }} Rate */

/** @type {{ time: number, rates: Map<string, Rate> }[]} */
const samples = [];

export async function followTraffic() {
  const { signal } = new AbortController();
  await persist(() => read("/traffic", signal));

  // The whole cluster's is refused, so go with the namespace in view.
  for (;;) {
    const namespace = visited;
    const stay = new AbortController();
    persist(() => read(`/traffic?${new URLSearchParams({ namespace })}`, stay.signal), {
      signal: stay.signal,
    });
    while (visited === namespace) {
      await new Promise((resolve) => addEventListener("hashchange", resolve, { once: true }));
    }
    stay.abort();
    samples.length = 0;
  }
}

/** @param {string} path @param {AbortSignal} signal */
async function read(path, signal) {
  for await (const batch of lines(path, signal)) {
    for (const line of batch) {
      const { time, apps = [] } = /** @type {{ time: string, apps?: Rate[] }} */ (JSON.parse(line));
      record(samples, { time: Date.parse(time), rates: new Map(apps.map((rate) => [keyOf(rate), rate])) });
    }
    redraw();
  }
}

/** @param {(rates: Map<string, Rate>) => (Rate | undefined)[]} pick */
function series(pick) {
  /** @param {"requestsPerSecond" | "failuresPerSecond"} field */
  const points = (field) =>
    samples.map(({ time, rates }) => ({
      time,
      value: pick(rates).reduce((sum, rate) => sum + (rate?.[field] ?? 0), 0),
    }));
  return { requests: points("requestsPerSecond"), failures: points("failuresPerSecond") };
}

/** @param {App} app */
export function trafficOf(app) {
  const key = keyOf(app.metadata);
  return series((rates) => [rates.get(key)]);
}

/** Of one namespace, or of all. @param {string} namespace */
export const trafficIn = (namespace) =>
  series((rates) => [...rates.values()].filter((rate) => !namespace || rate.namespace === namespace));
