// The metrics streams have no history, so the page keeps what it has seen.

/** @typedef {{ time: number, value: number }} Point */

const HISTORY_MS = 300_000;

/** @template {{ time: number }} T @param {T[]} samples @param {T} sample */
export function record(samples, sample) {
  samples.push(sample);
  while (samples[0].time < sample.time - HISTORY_MS) samples.shift();
}
