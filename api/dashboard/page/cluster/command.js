// A shell command in a Machine, through the guest API. Its output resumes at the byte where it was cut.

import { redraw } from "../redraw.js";
import { call, isFinal, lines, messageOf, pathOf } from "./api.js";
import { persist } from "./retry.js";

const KEPT_CHARS = 200_000;
/** A page that is closed cannot stop its command. */
const TIMEOUT_SECONDS = 3600;

export class Command {
  id = `dashboard-${crypto.getRandomValues(new Uint32Array(2)).join("-")}`;
  /** @type {{ stream: string, text: string }[]} */
  output = [];
  /** Whether some of the output is not there. */
  isCut = false;
  /** @type {{ isSuccess: boolean, text: string } | undefined} */
  ending;

  #execs;
  #offset = 0;
  #chars = 0;
  /** @type {Record<string, TextDecoder>} */
  #decoders = { stdout: new TextDecoder(), stderr: new TextDecoder() };

  /** @param {Machine} machine @param {string} script */
  constructor({ metadata }, script) {
    this.script = script;
    this.#execs = `${pathOf("machines", metadata.namespace, metadata.name)}/guest/v1/exec`;
    this.#run().catch((error) => this.#end(false, messageOf(error)));
  }

  stop() {
    return call("POST", `${this.#execs}/${this.id}/kill`);
  }

  async #run() {
    const start = { exec_id: this.id, command: [this.script], shell: true, timeout_sec: TIMEOUT_SECONDS };
    await call("POST", `${this.#execs}/start`, start);
    await persist(() => this.#read(), {
      onError: (error) => isFinal(error) && this.#end(false, messageOf(error)),
    });
    // This frees the output in the Machine. If it fails, the command has still ended as it did.
    await call("POST", `${this.#execs}/${this.id}/ack?output=false`).catch(() => {});
  }

  async #read() {
    let event = "";
    const { signal } = new AbortController();
    for await (const batch of lines(`${this.#execs}/${this.id}/stream?offset=${this.#offset}`, signal)) {
      for (const line of batch) {
        if (line.startsWith("event: ")) event = line.slice("event: ".length);
        if (line.startsWith("data: ")) this.#take(event, JSON.parse(line.slice("data: ".length)));
      }
      redraw();
    }
    return this.ending !== undefined;
  }

  /** @param {string} event @param {any} data */
  #take(event, data) {
    if (event === "output") {
      const bytes = Uint8Array.from(atob(data.output), (char) => char.charCodeAt(0));
      this.#offset = data.offset + bytes.length;
      this.#append(data.stream, this.#decoders[data.stream].decode(bytes, { stream: true }));
    } else if (event === "gap") {
      this.#offset = data.to;
      this.isCut = true;
    } else if (event === "exit") {
      const how = data.signal ? `ended by signal ${data.signal}` : `exit ${data.exit_code}`;
      this.#end(data.exit_code === 0, data.timed_out ? "timed out" : how);
    }
  }

  /** @param {string} stream @param {string} text */
  #append(stream, text) {
    const last = this.output.at(-1);
    if (last?.stream === stream) last.text += text;
    else this.output.push({ stream, text });
    this.#chars += text.length;
    while (this.#chars > KEPT_CHARS) {
      const [first] = this.output;
      const excess = Math.min(first.text.length, this.#chars - KEPT_CHARS);
      first.text = first.text.slice(excess);
      if (!first.text) this.output.shift();
      this.#chars -= excess;
      this.isCut = true;
    }
  }

  /** @param {boolean} isSuccess @param {string} text */
  #end(isSuccess, text) {
    this.ending = { isSuccess, text };
    redraw();
  }
}
