// Requests and streams of the API, and what its refusals mean.

import { exchange } from "./socket.js";

/** A workload may print without end and without a newline. No object comes near this. */
const MAX_LINE_CHARS = 4 << 20;

/** Refusals that count as an outage: they say nothing about what was asked for. */
const PASSING = [401, 429];

/** The server has answered, and said no. */
export class Refusal extends Error {
  /** @param {number} status @param {string} message @param {string} [code] A guest's word for it, such as `suspended`. */
  constructor(status, message, code) {
    super(message);
    this.status = status;
    this.code = code;
  }
}

/** Whether asking again would get the same answer. @param {unknown} error */
export const isFinal = (error) =>
  error instanceof Refusal && error.status < 500 && !PASSING.includes(error.status);

/** Whether a guest has refused with this word. @param {unknown} error @param {string} code */
export const hasCode = (error, code) => error instanceof Refusal && error.code === code;

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** The resources that are not Hearth's own, by their API group. */
const GROUPS = Object.entries({
  "": ["events", "namespaces", "serviceaccounts", "pods", "services", "persistentvolumeclaims"],
  apps: ["deployments", "replicasets", "statefulsets", "daemonsets"],
  batch: ["jobs", "cronjobs"],
  "networking.k8s.io": ["ingresses"],
});

/** Of the resources that the page knows. @param {string} plural */
export const groupOf = (plural) =>
  GROUPS.find(([, plurals]) => plurals.includes(plural))?.[0] ?? "hearth.dev";

/**
 * @param {string} plural
 * @param {string} [namespace]
 * @param {string} [name]
 */
export function pathOf(plural, namespace, name) {
  const root = groupOf(plural) ? `/apis/${groupOf(plural)}/v1` : "/api/v1";
  const parts = [namespace && "namespaces", namespace, plural, name];
  return [root, ...parts.flatMap((part) => (part ? encodeURIComponent(part) : []))].join("/");
}

/**
 * The body of the answer, unless that is a refusal.
 * @param {import("./socket.js").Request} request
 * @param {AbortSignal} [signal]
 */
export async function accepted(request, signal) {
  const { status, body } = await exchange(request, signal);
  if (status < 400) return body;
  throw refusalIn(await textOf(body), status);
}

/** @param {import("./socket.js").Answer["body"]} body */
const textOf = (body) => new Response(body).text();

/** A Status has a `message`, a guest's refusal a `detail`, and the rest is plain text. @param {string} text @param {number} status */
function refusalIn(text, status) {
  try {
    const { message, detail, error } = JSON.parse(text);
    return new Refusal(status, message ?? detail ?? text, error);
  } catch {
    return new Refusal(status, text.trim() || `the server answered ${status}`);
  }
}

/**
 * @param {string} method
 * @param {string} path
 * @param {object} [content] It goes as JSON, or as a merge patch.
 * @returns {Promise<any>}
 */
export async function call(method, path, content) {
  const text = await callForText(method, path, content);
  return text ? JSON.parse(text) : undefined;
}

/** @param {string} method @param {string} path @param {object} [content] */
export const callForText = async (method, path, content) =>
  textOf(await accepted(requestOf(method, path, content)));

/** @param {string} method @param {string} path @param {object} [content] @returns {import("./socket.js").Request} */
function requestOf(method, path, content) {
  if (!content) return { method, path };
  const contentType = method === "PATCH" ? "application/merge-patch+json" : "application/json";
  return { method, path, contentType, body: JSON.stringify(content) };
}

/**
 * The lines of a stream, in the batches in which they arrive.
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {object} [content] With this, the request is a POST.
 */
export async function* lines(path, signal, content) {
  const reader = (await accepted(requestOf(content ? "POST" : "GET", path, content), signal)).getReader();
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
