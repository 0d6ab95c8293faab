// HTTP exchanges with the API server, all over one WebSocket: a browser gives a site only six
// connections for all its tabs, and each watch would hold one. The socket reopens by itself.

import { redraw } from "../redraw.js";

/**
 * @typedef {{ method: string, path: string, contentType?: string, body?: string | ArrayBuffer }} Request
 * @typedef {{ status: number, body: ReadableStream<Uint8Array<ArrayBuffer>> }} Answer
 * @typedef {object} Exchange
 * @property {(status: number) => void} begin
 * @property {(bytes: Uint8Array<ArrayBuffer>) => void} receive
 * @property {(error?: unknown) => void} end
 *
 * @typedef {{ state: "answers" | "silent" | "rejected", why?: string }} Pulse
 * What `hearth dashboard` last heard of the cluster. It is `rejected` if the credentials do not hold.
 */

const REOPEN_MS = 1000;
/** Pulses come at least twice in this time. */
const SILENCE_MS = 15_000;
const CLOSED = "hearth dashboard does not answer";

/** @type {Map<number, Exchange>} */
const exchanges = new Map();
let lastId = 0;
let isDown = false;
/** @type {Pulse} */
let pulse = { state: "answers" };
let silence = 0;
let opening = open();

export const isSocketDown = () => isDown;

export const lastPulse = () => pulse;

/** A socket to a frozen process, or through a stalled tunnel, stays open. Only its silence tells. */
function noteLife() {
  if (isDown) redraw();
  isDown = false;
  clearTimeout(silence);
  silence = setTimeout(() => {
    isDown = true;
    redraw();
  }, SILENCE_MS);
}

/** @param {Pulse} next */
function notePulse(next) {
  // A server that rejects a certificate may hang up before it has said why.
  if (pulse.state === "rejected" && next.state === "silent") return;
  if (next.state !== pulse.state) redraw();
  pulse = next;
}

/** @returns {Promise<WebSocket>} Once it has opened, or failed to. */
function open() {
  const socket = new WebSocket(new URL("/socket", location.origin).href.replace(/^http/, "ws"));
  socket.binaryType = "arraybuffer";
  socket.onmessage = ({ data }) => dispatch(data);
  return new Promise((resolve) => {
    socket.onopen = () => {
      pulse = { state: "answers" };
      noteLife();
      resolve(socket);
    };
    socket.onclose = () => {
      isDown = true;
      exchanges.forEach((broken) => broken.end(new Error(CLOSED)));
      setTimeout(() => (opening = open()), REOPEN_MS);
      redraw();
      resolve(socket);
    };
  });
}

/** @param {string | ArrayBuffer} frame */
function dispatch(frame) {
  noteLife();
  if (typeof frame !== "string") {
    exchanges.get(new DataView(frame).getUint32(0))?.receive(new Uint8Array(frame, 4));
    return;
  }
  const { id, status, error, pulse: next } = JSON.parse(frame);
  if (next) notePulse(next);
  else if (status) exchanges.get(id)?.begin(status);
  else exchanges.get(id)?.end(error === undefined ? undefined : new Error(error));
}

/**
 * Like `fetch`: it resolves with the status, and the body follows.
 * @param {Request} request
 * @param {AbortSignal} [signal]
 * @returns {Promise<Answer>}
 */
export async function exchange(request, signal) {
  const socket = await opening;
  signal?.throwIfAborted();
  if (socket.readyState !== WebSocket.OPEN) throw new Error(CLOSED);
  const id = ++lastId;

  return new Promise((resolve, reject) => {
    const forget = () => {
      exchanges.delete(id);
      signal?.removeEventListener("abort", abort);
    };
    const cancel = () => {
      socket.send(JSON.stringify({ id, cancel: true }));
      forget();
    };
    const abort = () => {
      exchanges.get(id)?.end(signal?.reason);
      cancel();
    };
    /** @type {Answer["body"]} */
    const body = new ReadableStream({
      cancel,
      start(stream) {
        exchanges.set(id, {
          begin: (status) => resolve({ status, body }),
          receive: (bytes) => stream.enqueue(bytes),
          end(error) {
            forget();
            if (error === undefined) return stream.close();
            reject(error);
            stream.error(error);
          },
        });
      },
    });
    signal?.addEventListener("abort", abort);
    socket.send(messageFor(id, request));
  });
}

/** JSON cannot hold bytes, so those follow it after a newline. @param {number} id @param {Request} request */
function messageFor(id, { body, ...head }) {
  if (!(body instanceof ArrayBuffer)) return JSON.stringify({ id, ...head, body });
  const line = new TextEncoder().encode(`${JSON.stringify({ id, ...head })}\n`);
  const message = new Uint8Array(line.length + body.byteLength);
  message.set(line);
  message.set(new Uint8Array(body), line.length);
  return message;
}
