// Runs shell commands in a Machine or in a Pod's container, and keeps their output while the page is open. It also
// takes up those that an earlier page has left running.

import { obstacleTo, rightTo } from "../actions/obstacles.js";
import { Command } from "../cluster/command.js";
import { statusOfContainer } from "../model/pods.js";
import { isFinished } from "../model/standing.js";
import { plain } from "../model/text.js";
import { redraw } from "../redraw.js";
import { attempt } from "../shell/notices.js";
import { useEffect, useRef, useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";
import { onSubmitOf, valueOf } from "./controls.js";
import { card, code } from "./layout.js";
import { Scrollback } from "./scrollback.js";

/** Of those that have ended. */
const KEPT_COMMANDS = 30;
const MAX_ROWS = 8;

/** @typedef {import("../cluster/command.js").Guest} Guest */

/** @param {Guest} guest */
const keyOf = ({ metadata, container = "" }) => `${metadata.uid}/${container}`;

/** By the guest's key. @type {Map<string, Command[]>} */
const histories = new Map();

/** @param {Guest} guest @param {Command} command */
function remember(guest, command) {
  const all = [...(histories.get(keyOf(guest)) ?? []), command];
  histories.set(
    keyOf(guest),
    all.filter((one, index) => !one.ending || index >= all.length - KEPT_COMMANDS),
  );
  redraw();
}

/** @param {Guest} guest */
async function takeUpCommands(guest) {
  for (const { id, script } of await Command.unfinishedIn(guest)) {
    const isKnown = histories.get(keyOf(guest))?.some((command) => command.id === id);
    if (!isKnown) remember(guest, Command.attach(guest, id, script));
  }
}

/** @param {Machine | Pod} object @param {string} [container] */
function obstacleToCommands(object, container) {
  const obstacle = obstacleTo([rightTo("create", object, "exec")], object.metadata.namespace);
  if (obstacle) return obstacle;
  if (object.metadata.deletionTimestamp) return "It is being deleted";
  if (isFinished(object)) return "It has finished";
  if (container) {
    return statusOfContainer(/** @type {Pod} */ (object), container)?.state?.running
      ? undefined
      : "This container is not running";
  }
  const machine = /** @type {Machine} */ (object);
  if (machine.spec.state === "Suspended") return "It is suspended";
  if (machine.status?.phase === "Lost") return "Its host is unreachable";
  return machine.status?.address ? undefined : "It has not started";
}

/** @param {{ object: Machine | Pod, container?: string }} props A Pod needs `container`. */
export function Console({ object, container }) {
  const { namespace, name } = object.metadata;
  const guest = { metadata: object.metadata, container };
  const commands = histories.get(keyOf(guest)) ?? [];
  const obstacle = obstacleToCommands(object, container);
  const [script, setScript] = useState("");
  /** How far the arrow keys have gone back. */
  const back = useRef(0);
  const input = useRef(/** @type {HTMLTextAreaElement | null} */ (null));

  useEffect(() => {
    // Whoever moves through the tabs by key may be on the way to the next.
    if (!document.querySelector(".tabs :focus-visible")) input.current?.focus();
  }, [Boolean(obstacle)]);
  // Asking would wake an idle Machine, in which no such command can be running.
  const canAsk = !obstacle && object.status?.phase === "Running";
  useEffect(() => {
    if (canAsk) attempt(() => takeUpCommands(guest));
  }, [canAsk]);

  function run() {
    if (obstacle || !script.trim()) return;
    remember(guest, Command.start(guest, script));
    back.current = 0;
    setScript("");
  }
  /** @param {KeyboardEvent} event */
  function onKeyDown(event) {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
      event.preventDefault();
      return run();
    }
    const step = { ArrowUp: 1, ArrowDown: -1 }[event.key];
    const caret = input.current?.selectionStart ?? 0;
    const ahead = step === 1 ? script.slice(0, caret) : script.slice(caret);
    if (!step || ahead.includes("\n")) return;
    const wanted = back.current + step;
    if (wanted < 0 || wanted > commands.length) return;
    event.preventDefault();
    back.current = wanted;
    setScript(commands[commands.length - wanted]?.script ?? "");
  }

  const terminal = h(
    "span",
    { class: "quiet" },
    "For a terminal: ",
    code(
      container
        ? `kubectl exec -n ${namespace} ${name} -c ${container} -it -- sh`
        : `hearth exec -n ${namespace} ${name} -it -- sh`,
    ),
  );
  const about = `Each command runs in a new shell inside the ${container ? "container" : "Machine"}, with no input. Shift+Enter adds a line.`;
  return card(
    { title: "Run a command", aside: terminal },
    h(
      Scrollback,
      { label: "Output" },
      commands.length
        ? commands.map((command) => transcript(command, obstacle))
        : h("p", { class: "remark" }, about),
    ),
    h(
      "form",
      { class: "prompt", onSubmit: onSubmitOf(run) },
      h("textarea", {
        ref: input,
        "aria-label": "Command",
        placeholder: obstacle ?? "ls -l /",
        rows: Math.min(script.split("\n").length, MAX_ROWS),
        autocomplete: "off",
        autocapitalize: "off",
        spellcheck: false,
        disabled: Boolean(obstacle),
        value: script,
        onKeyDown,
        onInput: (/** @type {Event} */ event) => setScript(valueOf(event)),
      }),
      h("button", { class: "primary", disabled: Boolean(obstacle), title: obstacle }, "Run"),
    ),
  );
}

/** @param {Command} command @param {string | undefined} obstacle */
function transcript(command, obstacle) {
  const { id, script, output, isCut, ending } = command;
  const stop = () => attempt(() => command.stop());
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
    ending
      ? h("div", { class: `ending ${ending.isSuccess ? "ok" : "bad"}` }, ending.text)
      : h(
          "div",
          { class: "ending busy" },
          "running…",
          h(
            "button",
            { type: "button", disabled: Boolean(obstacle), title: obstacle, onClick: stop },
            "Stop",
          ),
        ),
  );
}
