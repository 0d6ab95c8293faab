// Requests and streams of the API, and what its refusals mean.

import { exchange } from "./socket.js";

/** A workload may print without end and without a newline. No object comes near this. */
const MAX_LINE_CHARS = 4 << 20;

/** Refusals that count as an outage: they say nothing about what was asked for. */
const PASSING = [401, 429];

/** The server has answered, and said no. */
export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Whether asking again would get the same answer. @param {unknown} error */
export const isFinal = (error) =>
  error instanceof Refusal && error.status < 500 && !PASSING.includes(error.status);

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/**
 * @param {string} plural
 * @param {string} [namespace]
 * @param {string} [name]
 */
export function pathOf(plural, namespace, name) {
  const root = plural === "events" || plural === "namespaces" ? "/api/v1" : "/apis/hearth.dev/v1";
  const parts = [namespace && "namespaces", namespace, plural, name];
  return [root, ...parts.flatMap((part) => (part ? encodeURIComponent(part) : []))].join("/");
}

/**
 * @param {import("./socket.js").Request} request
 * @param {AbortSignal} [signal]
 */
async function accepted(request, signal) {
  const { status, body } = await exchange(request, signal);
  if (status < 400) return body;
  const text = await textOf(body);
  throw new Refusal(status, explanation(text) || `the server answered ${status}`);
}

/** @param {import("./socket.js").Answer["body"]} body */
const textOf = (body) => new Response(body).text();

/** A Status has a `message`, a guest's refusal a `detail`, and the rest is plain text. @param {string} text */
function explanation(text) {
  try {
    const { message, detail } = JSON.parse(text);
    return message ?? detail ?? text;
  } catch {
    return text.trim();
  }
}

/**
 * @param {string} method
 * @param {string} path
 * @param {object | string} [content] An object goes as JSON or as a merge patch, and text as YAML.
 * @returns {Promise<any>}
 */
export async function call(method, path, content) {
  const text = await callForText(method, path, content);
  return text ? JSON.parse(text) : undefined;
}

/** @param {string} method @param {string} path @param {object | string} [content] */
export async function callForText(method, path, content) {
  const json = method === "PATCH" ? "application/merge-patch+json" : "application/json";
  const payload =
    typeof content === "string"
      ? { contentType: "application/yaml", body: content }
      : content && { contentType: json, body: JSON.stringify(content) };
  return textOf(await accepted({ method, path, ...payload }));
}

/**
 * The lines of a stream, in the batches in which they arrive.
 * @param {string} path
 * @param {AbortSignal} signal
 */
export async function* lines(path, signal) {
  const reader = (await accepted({ method: "GET", path }, signal)).getReader();
  const decoder = new TextDecoder();
  let rest = "";
  try {
    for (let chunk; !(chunk = await reader.read()).done;) {
      signal.throwIfAborted();
      const batch = (rest + decoder.decode(chunk.value, { stream: true })).split("\n");
      rest = (batch.pop() ?? "").slice(0, MAX_LINE_CHARS);
      if (batch.length) yield batch;
    }
    if (rest) yield [rest];
  } finally {
    // On a stream that has broken, this repeats the error that is already on its way.
    reader.cancel().catch(() => {});
  }
}
