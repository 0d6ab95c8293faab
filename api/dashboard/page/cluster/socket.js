// HTTP exchanges with the API server, all over one WebSocket: a browser gives a site only six
// connections for all its tabs, and each watch would hold one. The socket reopens by itself.

import { redraw } from "../redraw.js";

/**
 * @typedef {{ method: string, path: string, contentType?: string, body?: string }} Request
 * @typedef {{ status: number, body: ReadableStream<Uint8Array<ArrayBuffer>> }} Answer
 * @typedef {object} Exchange
 * @property {(status: number) => void} begin
 * @property {(bytes: Uint8Array<ArrayBuffer>) => void} receive
 * @property {(error?: unknown) => void} end
 */

const REOPEN_MS = 1000;
const CLOSED = "hearth dashboard does not answer";

/** @type {Map<number, Exchange>} */
const exchanges = new Map();
let lastId = 0;
let isDown = false;
let opening = open();

export const isSocketDown = () => isDown;

/** @returns {Promise<WebSocket>} Once it has opened, or failed to. */
function open() {
  const socket = new WebSocket(new URL("/socket", location.origin).href.replace(/^http/, "ws"));
  socket.binaryType = "arraybuffer";
  socket.onmessage = ({ data }) => dispatch(data);
  return new Promise((resolve) => {
    socket.onopen = () => {
      isDown = false;
      redraw();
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
  if (typeof frame !== "string") {
    exchanges.get(new DataView(frame).getUint32(0))?.receive(new Uint8Array(frame, 4));
    return;
  }
  const { id, status, error } = JSON.parse(frame);
  if (status) exchanges.get(id)?.begin(status);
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
    socket.send(JSON.stringify({ id, ...request }));
  });
}
