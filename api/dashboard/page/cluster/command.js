// A shell command in a Machine or in a Pod's container, through the guest API. Its output resumes at the byte where it was cut.

import { redraw } from "../redraw.js";
import { Refusal, call, isFinal, lines, messageOf, pathOf } from "./api.js";
import { machines, until } from "./cluster.js";
import { persist } from "./retry.js";

const KEPT_CHARS = 200_000;
/** A page that is closed cannot stop its command. */
const TIMEOUT_SECONDS = 3600;

/** It tells the console's commands from others in a Machine. */
const ID_PREFIX = "dashboard-";

/** @typedef {{ metadata: Metadata, container?: string }} Guest A Machine, or with `container` a Pod. */

/** @param {Guest} guest */
function execsOf({ metadata: { namespace, name }, container }) {
  const root = container
    ? `${pathOf("pods", namespace, name)}/containers/${encodeURIComponent(container)}`
    : pathOf("machines", namespace, name);
  return `${root}/guest/v1/exec`;
}

export class Command {
  /** @type {{ stream: string, text: string }[]} */
  output = [];
  /** Whether some of the output is not there. */
  isCut = false;
  /** @type {{ isSuccess: boolean, text: string } | undefined} */
  ending;

  #metadata;
  #execs;
  #offset = 0;
  #chars = 0;
  /** @type {Record<string, TextDecoder>} */
  #decoders = { stdout: new TextDecoder(), stderr: new TextDecoder() };

  /** @param {Guest} guest @param {string} id @param {string} script */
  constructor(guest, id, script) {
    this.id = id;
    this.script = script;
    this.#metadata = guest.metadata;
    this.#execs = execsOf(guest);
  }

  /** @param {Guest} guest @param {string} script */
  static start(guest, script) {
    const command = new Command(
      guest,
      ID_PREFIX + crypto.getRandomValues(new Uint32Array(2)).join("-"),
      script,
    );
    command.#start();
    return command;
  }

  /** Follows one that has been started, from the first output that the Machine still has. @param {Guest} guest @param {string} id @param {string} script */
  static attach(guest, id, script) {
    const command = new Command(guest, id, script);
    command.#follow();
    return command;
  }

  /** Those that any console has started, and none has seen end. @param {Guest} guest */
  static async unfinishedIn(guest) {
    /** @type {{ execs: { exec_id: string, phase: string, command: string[] }[] }} */
    const { execs } = await call("GET", execsOf(guest));
    return execs
      .filter((exec) => exec.exec_id.startsWith(ID_PREFIX) && exec.phase !== "acked")
      .map((exec) => ({ id: exec.exec_id, script: exec.command.join(" ") }));
  }

  stop() {
    return call("POST", `${this.#execs}/${this.id}/kill`);
  }

  async #start() {
    const start = { exec_id: this.id, command: [this.script], shell: true, timeout_sec: TIMEOUT_SECONDS };
    try {
      await call("POST", `${this.#execs}/start`, start);
    } catch (error) {
      // Without an answer it may have started all the same, and then the Machine knows its ID.
      if (error instanceof Refusal) return this.#end(false, messageOf(error));
    }
    await this.#follow();
  }

  async #follow() {
    await persist(() => this.#readUnlessSuspended(), {
      onError: (error) => isFinal(error) && this.#end(false, messageOf(error)),
    });
    // This frees the output in the Machine. If it fails, the command has still ended as it did.
    await call("POST", `${this.#execs}/${this.id}/ack?output=false`).catch(() => {});
  }

  /** The command is suspended with its Machine, and goes on with it. */
  async #readUnlessSuspended() {
    try {
      return await this.#read();
    } catch (error) {
      if (!(error instanceof Refusal && error.code === "suspended")) throw error;
    }
    const { namespace, name } = this.#metadata;
    await until(() => machines.get(namespace, name)?.spec.state !== "Suspended");
    return false;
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
