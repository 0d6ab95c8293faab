// Applies YAML. What is applied is always the text whose diff is on the screen.

import { address, go, href } from "../address.js";
import { call, messageOf } from "../cluster/api.js";
import { session } from "../cluster/cluster.js";
import { counted } from "../model/quantity.js";
import { onSubmitOf, valueOf } from "../parts/controls.js";
import { card, heading, note } from "../parts/layout.js";
import { referenceLink } from "../parts/links.js";
import { badge, prose } from "../parts/status.js";
import { drawNow, redraw } from "../redraw.js";
import { attempt } from "../shell/notices.js";
import { useLayoutEffect, useRef } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";

/**
 * @typedef {Reference & { result: "created" | "configured" | "unchanged", diff?: string }} Change
 * @typedef {{ step: "diff" | "apply", text: string, namespace: string, changes?: Change[], failure?: string }} Outcome
 * It is under way until it has `changes` or a `failure`.
 */

const PLANNED = { created: "Will be created", configured: "Will change", unchanged: "Unchanged" };
const DONE = { created: "Created", configured: "Changed", unchanged: "Unchanged" };
const TONES = /** @type {const} */ ({ created: "ok", configured: "busy", unchanged: "rest" });

/** These outlast the view, so that the user can look something up and come back. */
let draft = "";
/** @type {Outcome | undefined} */
let latest;

/** @param {string} text */
export function startDraft(text) {
  latest = undefined;
  write(text);
  go(href("/apply"));
}

/** @param {string} text */
function write(text) {
  draft = text;
  drawNow();
}

/** @param {Outcome["step"]} step @param {string} text @param {string} namespace */
async function send(step, text, namespace) {
  /** @type {Outcome} */
  const outcome = (latest = { step, text, namespace });
  drawNow();
  try {
    outcome.changes = (
      await call("POST", `/dashboard/${step}?${new URLSearchParams({ namespace })}`, text)
    ).objects;
  } catch (error) {
    outcome.failure = messageOf(error);
  }
  redraw();
}

export function Apply() {
  const namespace = address().filter || session.namespace;
  const outcome = latest?.text === draft && latest.namespace === namespace ? latest : undefined;
  const changed =
    outcome?.step === "diff"
      ? (outcome.changes?.filter(({ result }) => result !== "unchanged").length ?? 0)
      : 0;
  const editor = useRef(/** @type {HTMLTextAreaElement | null} */ (null));
  useLayoutEffect(() => editor.current?.focus(), []);

  const diff = () => draft.trim() && send("diff", draft, namespace);
  /** @param {Event} event */
  function onFile(event) {
    const input = /** @type {HTMLInputElement} */ (event.currentTarget);
    const file = input.files?.[0];
    if (file) attempt(async () => write(await file.text())).then(() => (input.value = ""));
  }

  return [
    heading(
      "Apply YAML",
      `You see what would change before anything does. Objects that name no namespace go to ${namespace}.`,
    ),
    h(
      "form",
      { class: "columns even", onSubmit: onSubmitOf(diff) },
      card(
        {
          title: "Manifests",
          aside: h(
            "label",
            { class: "button" },
            "Open a file",
            h("input", { type: "file", class: "unseen", accept: ".yaml,.yml,.json", onChange: onFile }),
          ),
        },
        h("textarea", {
          ref: editor,
          class: "editor",
          "aria-label": "YAML",
          placeholder: "Paste one or more documents, with --- between them.",
          spellcheck: false,
          wrap: "off",
          value: draft,
          onInput: (/** @type {Event} */ event) => write(valueOf(event)),
          onKeyDown: (/** @type {KeyboardEvent} */ event) =>
            event.key === "Enter" && (event.ctrlKey || event.metaKey) && diff(),
        }),
        h(
          "footer",
          null,
          h(
            "button",
            { class: changed ? "" : "primary", disabled: !draft.trim(), title: "Ctrl+Enter" },
            "Show diff",
          ),
          h(
            "button",
            {
              type: "button",
              class: changed ? "primary" : "",
              disabled: !changed,
              onClick: () => send("apply", draft, namespace),
            },
            changed ? `Apply ${counted(changed, "change")}` : "Apply",
          ),
        ),
      ),
      card({ title: outcome?.step === "apply" ? "Result" : "Diff" }, report(outcome)),
    ),
  ];
}

/** @param {Outcome | undefined} outcome */
function report(outcome) {
  if (!outcome)
    return note(
      "Choose “Show diff” to have the server check the manifests and compare them with the cluster.",
    );
  const { step, changes, failure } = outcome;
  if (failure !== undefined)
    return h("p", { class: "callout bad refusal", role: "alert" }, h("span", null, prose(failure)));
  if (!changes) return note(step === "diff" ? "Comparing…" : "Applying…");
  if (!changes.length) return note("The text has no objects.");
  return h(
    "ul",
    { class: "changes" },
    changes.map(({ result, diff, ...reference }) =>
      h(
        "li",
        null,
        h(
          "div",
          null,
          referenceLink(reference),
          h("span", { class: "quiet" }, reference.namespace),
          badge(TONES[result], (step === "diff" ? PLANNED : DONE)[result]),
        ),
        diff && h("pre", { class: "diff", tabIndex: 0 }, diffLines(diff)),
      ),
    ),
  );
}

/** Without the lines that name the two files. @param {string} diff */
function diffLines(diff) {
  const lines = diff.trimEnd().split("\n");
  const hunks = lines.slice(
    Math.max(
      0,
      lines.findIndex((line) => line.startsWith("@@")),
    ),
  );
  return hunks.map((line) =>
    h("span", { class: { "+": "added", "-": "removed", "@": "hunk" }[line[0]] }, line, "\n"),
  );
}
