// Runs shell commands in a Machine, one at a time, and keeps their output while the page is open.

import { Command } from "../cluster/command.js";
import { plain } from "../model/text.js";
import { redraw } from "../redraw.js";
import { attempt } from "../shell/notices.js";
import { useEffect, useRef, useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";
import { onSubmitOf, valueOf } from "./controls.js";
import { card, code } from "./layout.js";
import { Scrollback } from "./scrollback.js";

const KEPT_COMMANDS = 30;

/** By the Machine's UID. @type {Map<string, Command[]>} */
const histories = new Map();

/** @param {{ object: Machine }} props */
export function Console({ object: machine }) {
  const { uid, namespace, name } = machine.metadata;
  const commands = histories.get(uid) ?? [];
  const running = commands.find((command) => !command.ending);
  const [script, setScript] = useState("");
  /** How far the arrow keys have gone back. */
  const back = useRef(0);
  const input = useRef(/** @type {HTMLInputElement | null} */ (null));
  useEffect(() => input.current?.focus(), []);

  function run() {
    if (running || !script.trim()) return;
    histories.set(uid, [...commands, new Command(machine, script)].slice(-KEPT_COMMANDS));
    back.current = 0;
    setScript("");
    redraw();
  }
  /** @param {KeyboardEvent} event */
  function onKeyDown(event) {
    const step = { ArrowUp: 1, ArrowDown: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    back.current = Math.max(0, Math.min(back.current + step, commands.length));
    setScript(commands[commands.length - back.current]?.script ?? "");
  }

  const terminal = h(
    "span",
    { class: "quiet" },
    "For a terminal: ",
    code(`hearth exec -n ${namespace} ${name} -it -- sh`),
  );
  return card(
    { title: "Run a command", aside: terminal },
    h(
      Scrollback,
      { label: "Output" },
      commands.length
        ? commands.map(transcript)
        : h("p", { class: "remark" }, "Each command runs in a new shell inside the Machine, with no input."),
    ),
    h(
      "form",
      { class: "prompt", onSubmit: onSubmitOf(run) },
      h("input", {
        ref: input,
        "aria-label": "Command",
        placeholder: "ls -l /",
        autocomplete: "off",
        spellcheck: false,
        value: script,
        onKeyDown,
        onInput: (/** @type {Event} */ event) => setScript(valueOf(event)),
      }),
      running && h("button", { type: "button", onClick: () => attempt(() => running.stop()) }, "Stop"),
      h("button", { class: "primary", disabled: Boolean(running) }, "Run"),
    ),
  );
}

/** @param {Command} command */
function transcript({ id, script, output, isCut, ending }) {
  return h(
    "div",
    { key: id, class: "transcript" },
    h("div", { class: "script" }, script),
    isCut && h("p", { class: "remark" }, "Some of the output is left out."),
    h(
      "pre",
      null,
      output.map(({ stream, text }) => h("span", { class: stream }, plain(text))),
    ),
    h(
      "div",
      { class: `ending ${ending ? (ending.isSuccess ? "ok" : "bad") : "busy"}` },
      ending?.text ?? "running…",
    ),
  );
}
