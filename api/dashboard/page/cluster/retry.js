import { isFinal } from "./api.js";

const FIRST_PAUSE_MS = 200;
const LONGEST_PAUSE_MS = 2000;

/**
 * Repeats `attempt` until it returns true, the server refuses it for good, or `signal` aborts.
 * @param {() => Promise<boolean | void>} attempt
 * @param {{ signal?: AbortSignal, onError?: (error: unknown) => void }} [options]
 */
export async function persist(attempt, { signal, onError } = {}) {
  let pause = FIRST_PAUSE_MS;
  while (!signal?.aborted) {
    const began = Date.now();
    try {
      if (await attempt()) return;
    } catch (error) {
      if (signal?.aborted) return;
      onError?.(error);
      if (isFinal(error)) return;
    }
    pause = Date.now() - began > LONGEST_PAUSE_MS ? FIRST_PAUSE_MS : Math.min(2 * pause, LONGEST_PAUSE_MS);
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}
