// Runs shell commands in a Machine, and keeps their output while the page is open. It also takes up those that an
// earlier page has left running.

import { obstacleTo, rightTo } from "../actions/obstacles.js";
import { Command } from "../cluster/command.js";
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

/** By the Machine's UID. @type {Map<string, Command[]>} */
const histories = new Map();

/** @param {Machine} machine @param {Command} command */
function remember({ metadata: { uid } }, command) {
  const all = [...(histories.get(uid) ?? []), command];
  histories.set(
    uid,
    all.filter((one, index) => !one.ending || index >= all.length - KEPT_COMMANDS),
  );
  redraw();
}

/** @param {Machine} machine */
async function takeUpCommands(machine) {
  for (const { id, script } of await Command.unfinishedIn(machine)) {
    const isKnown = histories.get(machine.metadata.uid)?.some((command) => command.id === id);
    if (!isKnown) remember(machine, Command.attach(machine, id, script));
  }
}

/** @param {Machine} machine */
function obstacleToCommands(machine) {
  const obstacle = obstacleTo([rightTo("create", machine, "exec")], machine.metadata.namespace);
  if (obstacle) return obstacle;
  if (machine.metadata.deletionTimestamp) return "It is being deleted";
  if (isFinished(machine)) return "It has finished";
  if (machine.spec.state === "Suspended") return "It is suspended";
  if (machine.status?.phase === "Lost") return "Its host is unreachable";
  return machine.status?.address ? undefined : "It has not started";
}

/** @param {{ object: Machine }} props */
export function Console({ object: machine }) {
  const { uid, namespace, name } = machine.metadata;
  const commands = histories.get(uid) ?? [];
  const obstacle = obstacleToCommands(machine);
  const [script, setScript] = useState("");
  /** How far the arrow keys have gone back. */
  const back = useRef(0);
  const input = useRef(/** @type {HTMLTextAreaElement | null} */ (null));

  useEffect(() => {
    // Whoever moves through the tabs by key may be on the way to the next.
    if (!document.querySelector(".tabs :focus-visible")) input.current?.focus();
  }, [Boolean(obstacle)]);
  // Asking would wake an idle Machine, in which no such command can be running.
  const canAsk = !obstacle && machine.status?.phase === "Running";
  useEffect(() => {
    if (canAsk) attempt(() => takeUpCommands(machine));
  }, [canAsk]);

  function run() {
    if (obstacle || !script.trim()) return;
    remember(machine, Command.start(machine, script));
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
    code(`hearth exec -n ${namespace} ${name} -it -- sh`),
  );
  const about =
    "Each command runs in a new shell inside the Machine, with no input. Shift+Enter adds a line.";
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
