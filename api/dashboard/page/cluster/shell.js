// An interactive shell in a Machine or in a Pod's container, through the guest API.
//
// Both directions count bytes. Output resumes at the byte where it was cut. Input goes one request at a time, and each
// names its offset, so a retry repeats nothing. That holds only while one page writes to the shell.

import { redraw } from "../redraw.js";
import { call, hasCode, isFinal, lines, messageOf } from "./api.js";
import { machines, until } from "./cluster.js";
import { guestPath } from "./guest.js";
import { persist } from "./retry.js";

/**
 * @typedef {import("./guest.js").Guest} Guest
 * @typedef {{ rows: number, cols: number }} Size
 * @typedef {{ write: (output: Uint8Array | string, onDrawn?: () => void) => void }} Screen
 * @typedef {{ exec_id: string, phase: string, started_at: number, offset: number, stdin_offset: number }} Exec
 */

/** It tells the dashboard's shells from other commands. */
const ID_PREFIX = "dashboard-terminal-";
const COMMAND = ["sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"];
const ENV = { TERM: "xterm-256color", COLORTERM: "truecolor" };
/** Also the most that is still to be drawn when a flood of output has been stopped. */
const REPLAY_BYTES = 8 << 20;
/** The socket cannot hold a stream back. So with this much undrawn, the stream is dropped and asked for again. */
const BACKLOG_BYTES = 1 << 20;
const WRITE_BYTES = 16 << 10;
const GAP = "\r\n\x1b[0;2m[Some of the output is left out.]\x1b[0m\r\n";

/** The shells that any dashboard has started, and none has seen end. @param {Guest} guest */
export async function shellsIn(guest) {
  /** @type {{ execs: Exec[] }} */
  const { execs } = await call("GET", guestPath(guest, "exec"));
  return execs.filter((exec) => exec.exec_id.startsWith(ID_PREFIX) && exec.phase !== "acked");
}

/** @param {Guest} guest @param {string} id */
export async function killShell(guest, id) {
  const path = guestPath(guest, `exec/${id}`);
  try {
    await call("POST", `${path}/kill`);
  } catch (error) {
    if (!hasCode(error, "unknown_exec")) throw error;
  }
  acknowledge(path);
}

/** Frees a shell's output in the guest, once the shell has ended. @param {string} path */
function acknowledge(path) {
  persist(async () => {
    try {
      await call("POST", `${path}/ack?output=false`);
      return true;
    } catch (error) {
      if (hasCode(error, "still_running")) return false;
      throw error;
    }
  });
}

export class Shell {
  /** How it ended, or why this page has lost it. @type {{ isSuccess: boolean, text: string } | undefined} */
  ending;

  #guest;
  #screen;
  #path;
  #over = new AbortController();
  #outputOffset = 0;
  #undrawnBytes = 0;
  /** Where the output ends that an earlier page has shown. It is 0 once that has been drawn again. */
  #replayEnd;
  #inputOffset;
  /** Typed, and not known to have arrived. @type {Uint8Array[]} */
  #input = [];
  /** Not known to have arrived. @type {Size | undefined} */
  #size;

  /** @param {Guest} guest @param {Screen} screen @param {Pick<Exec, "exec_id" | "offset" | "stdin_offset">} exec */
  constructor(guest, screen, exec) {
    this.id = exec.exec_id;
    this.#guest = guest;
    this.#screen = screen;
    this.#path = guestPath(guest, `exec/${exec.exec_id}`);
    this.#replayEnd = exec.offset;
    this.#inputOffset = exec.stdin_offset;
  }

  /** @param {Guest} guest @param {Screen} screen @param {Size} tty */
  static async start(guest, screen, tty) {
    const id = ID_PREFIX + crypto.getRandomValues(new Uint32Array(2)).join("-");
    const start = {
      exec_id: id,
      command: COMMAND,
      env: ENV,
      tty,
      background: true,
      replay_bytes: REPLAY_BYTES,
    };
    await call("POST", guestPath(guest, "exec/start"), start);
    return new Shell(guest, screen, { exec_id: id, offset: 0, stdin_offset: 0 });
  }

  /** @param {Uint8Array} bytes */
  type(bytes) {
    // The screen answers the questions in old output, such as where the cursor is. Those have had their answers.
    if (this.ending || this.#replayEnd > 0) return;
    const isSending = this.#input.length > 0;
    for (let at = 0; at < bytes.length; at += WRITE_BYTES)
      this.#input.push(bytes.subarray(at, at + WRITE_BYTES));
    if (!isSending) this.#sendInput();
  }

  /** @param {Size} size */
  async resize(size) {
    const isSending = this.#size !== undefined;
    this.#size = size;
    if (isSending) return;
    while (this.#size && !this.ending) {
      /** @type {Size} */
      const sent = this.#size;
      await this.#persist(() => this.#post("resize", sent));
      if (this.#size === sent) this.#size = undefined;
    }
  }

  /** Draws the output from where it was left, until `signal` aborts. @param {AbortSignal} signal */
  async follow(signal) {
    const wanted = AbortSignal.any([signal, this.#over.signal]);
    while (!wanted.aborted) {
      await this.#persist(() => this.#read(wanted), wanted);
      await new Promise((resolve) => this.#screen.write("", () => resolve(undefined)));
    }
  }

  async close() {
    await killShell(this.#guest, this.id);
    this.#end(true, "Closed");
  }

  async #sendInput() {
    while (this.#input.length > 0 && !this.ending) {
      /** @type {number[]} */
      const bytes = [];
      let pieces = 0;
      while (pieces < this.#input.length && bytes.length < WRITE_BYTES) bytes.push(...this.#input[pieces++]);
      const write = { data_b64: btoa(String.fromCharCode(...bytes)), offset: this.#inputOffset };
      await this.#persist(() => this.#post("stdin", write));
      this.#inputOffset += bytes.length;
      this.#input.splice(0, pieces);
    }
  }

  /** False if it has to be sent again. @param {string} route @param {object} content */
  async #post(route, content) {
    try {
      await call("POST", `${this.#path}/${route}`, content);
    } catch (error) {
      if (hasCode(error, "stdin_write_timeout")) return false;
      // These mean that the shell has ended, and its output says how.
      if (!hasCode(error, "stdin_closed") && !hasCode(error, "no_terminal")) throw error;
    }
    return true;
  }

  /** Repeats `attempt` through outages and suspensions. @param {() => Promise<boolean>} attempt */
  #persist(attempt, signal = this.#over.signal) {
    const { namespace, name } = this.#guest.metadata;
    async function attemptUnlessSuspended() {
      try {
        return await attempt();
      } catch (error) {
        if (!hasCode(error, "suspended")) throw error;
      }
      await until(() => signal.aborted || machines.get(namespace, name)?.spec.state !== "Suspended");
      return false;
    }
    return persist(attemptUnlessSuspended, {
      signal,
      onError: (error) => isFinal(error) && this.#end(false, messageOf(error)),
    });
  }

  /** False if the stream was cut off. @param {AbortSignal} signal */
  async #read(signal) {
    let event = "";
    for await (const batch of lines(`${this.#path}/stream?offset=${this.#outputOffset}`, signal)) {
      if (signal.aborted) return true;
      for (const line of batch) {
        if (line.startsWith("event: ")) event = line.slice("event: ".length);
        if (line.startsWith("data: ")) this.#take(event, JSON.parse(line.slice("data: ".length)));
      }
      if (this.ending || this.#undrawnBytes > BACKLOG_BYTES) return true;
    }
    return false;
  }

  /** @param {string} event @param {any} data */
  #take(event, data) {
    if (event === "output") {
      const bytes = bytesOf(atob(data.output));
      this.#draw(bytes, data.offset + bytes.length);
    } else if (event === "gap") {
      this.#draw(bytesOf(GAP), data.to);
    } else if (event === "exit") {
      const how = data.signal ? `Ended by signal ${data.signal}` : `Exited with ${data.exit_code}`;
      this.#end(data.exit_code === 0, how);
      acknowledge(this.#path);
    }
  }

  /** @param {Uint8Array} bytes @param {number} end The offset that follows them. */
  #draw(bytes, end) {
    this.#outputOffset = end;
    this.#undrawnBytes += bytes.length;
    this.#screen.write(bytes, () => {
      this.#undrawnBytes -= bytes.length;
      if (end >= this.#replayEnd) this.#replayEnd = 0;
    });
  }

  /** @param {boolean} isSuccess @param {string} text */
  #end(isSuccess, text) {
    this.ending ??= { isSuccess, text };
    this.#over.abort();
    redraw();
  }
}

/** @param {string} text Each of its characters stands for one byte. */
export function bytesOf(text) {
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}
