// Request rates from the gateways, for as long as the page has been open.

import { redraw } from "../redraw.js";
import { lines } from "./api.js";
import { apps, visited } from "./cluster.js";
import { persist } from "./retry.js";
import { record } from "./samples.js";
import { keyOf } from "./watch.js";

/** @typedef {{ namespace: string, name: string, requestsPerSecond: number, failuresPerSecond: number }} Rate */

/** An App is failing if more than this share of its requests has failed in the latest samples. */
const FAILING_SHARE = 0.1;
const JUDGED_SAMPLES = 10;

/** @type {{ time: number, rates: Map<string, Rate> }[]} */
const samples = [];

/** Its version rises with every sample. */
export const traffic = { version: 0 };

/** Whoever may list Apps may have their rates: the whole cluster's, or else those of the namespace in view. */
export function trafficPath() {
  if (!apps.isNarrowed) return "/traffic";
  return apps.sees(visited) ? `/traffic?${new URLSearchParams({ namespace: visited })}` : undefined;
}

/** @param {string | undefined} path @returns {() => void} What stops it. */
export function followTraffic(path) {
  const stop = new AbortController();
  samples.length = 0;
  traffic.version++;
  if (path) persist(() => read(path, stop.signal), { signal: stop.signal });
  return () => stop.abort();
}

/** The Apps whose requests get answers of 5xx, each with the share of those and the time of the first. */
export function failingApps() {
  /** @type {Map<string, { namespace: string, name: string, requests: number, failures: number }>} */
  const sums = new Map();
  for (const { rates } of samples.slice(-JUDGED_SAMPLES)) {
    for (const [key, { namespace, name, requestsPerSecond, failuresPerSecond }] of rates) {
      const sum = sums.get(key) ?? { namespace, name, requests: 0, failures: 0 };
      sum.requests += requestsPerSecond;
      sum.failures += failuresPerSecond;
      sums.set(key, sum);
    }
  }
  const failing = [...sums].filter(([, { requests, failures }]) => failures > FAILING_SHARE * requests);
  return failing.map(([key, { namespace, name, requests, failures }]) => ({
    app: apps.get(namespace, name),
    share: failures / Math.max(requests, failures),
    since: samples.find(({ rates }) => rates.get(key)?.failuresPerSecond)?.time ?? Date.now(),
  }));
}

/** @param {string} path @param {AbortSignal} signal */
async function read(path, signal) {
  for await (const batch of lines(path, signal)) {
    for (const line of batch) {
      const { time, apps: rates = [] } = /** @type {{ time: string, apps?: Rate[] }} */ (JSON.parse(line));
      record(samples, { time: Date.parse(time), rates: new Map(rates.map((rate) => [keyOf(rate), rate])) });
    }
    traffic.version++;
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
