// A text of YAML beside its diff. Only the diff that is on the screen can be applied.

import { hrefOf, href } from "../address.js";
import { call, messageOf } from "../cluster/api.js";
import { setDraft, unappliedDrafts } from "../model/drafts.js";
import { counted } from "../model/quantity.js";
import { drawNow, redraw } from "../redraw.js";
import { useLayoutEffect, useRef } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";
import { changeList, refusal } from "./changes.js";
import { once, onSubmitOf, valueOf } from "./controls.js";
import { card, note } from "./layout.js";
import { prose } from "./status.js";

/**
 * @typedef {import("../model/drafts.js").Draft} Draft
 * @typedef {import("./changes.js").Report} Report
 * @typedef {{ step: "diff" | "apply", namespace: string, report?: Report, failure?: string }} Outcome
 * It is under way until it has a `report` or a `failure`.
 */

/** By the key of their drafts. Each goes when the user changes its text. @type {Map<string, Outcome>} */
const outcomes = new Map();

/** @param {string} key */
export function forget(key) {
  outcomes.delete(key);
  setDraft(key, undefined);
  redraw();
}

/** Changes a draft as the user would. @param {string} key @param {Draft} draft */
export function rewrite(key, draft) {
  outcomes.delete(key);
  setDraft(key, draft);
  drawNow();
}

/**
 * @param {object} props
 * @param {string} props.id The key of the draft.
 * @param {Draft} props.draft
 * @param {string} props.namespace For objects that name none.
 * @param {string | undefined} props.obstacle Why nothing can be sent.
 * @param {Children} props.tools
 * @param {(report: Report) => Draft | Promise<Draft>} props.afterApply The draft once all of it has been applied.
 */
export function Editor({ id, draft, namespace, obstacle, tools, afterApply }) {
  const latest = outcomes.get(id);
  const outcome = latest?.namespace === namespace ? latest : undefined;
  const planned = outcome?.report && outcome.report.type !== "result" ? outcome.report.objects : [];
  const changed = planned.filter(({ result }) => result !== "unchanged").length;
  const isApplying = latest?.step === "apply" && !latest.report && latest.failure === undefined;
  const canSend = !obstacle && !isApplying && Boolean(draft.text.trim());
  const editor = useRef(/** @type {HTMLTextAreaElement | null} */ (null));
  useLayoutEffect(() => editor.current?.focus(), []);

  /** @param {Outcome["step"]} step */
  async function send(step) {
    if (!canSend) return;
    /** @type {Outcome} */
    const sent = { step, namespace };
    outcomes.set(id, sent);
    drawNow();
    try {
      const body = { text: draft.text, original: draft.original, bases: planned.map(({ basis }) => basis) };
      /** @type {Report} */
      const report = await call("POST", `/dashboard/${step}?${new URLSearchParams({ namespace })}`, body);
      const isWhole = report.type === "result" && report.objects.every(({ result }) => result !== "failed");
      const next = isWhole && (await afterApply(report));
      if (next && outcomes.get(id) === sent) setDraft(id, next);
      sent.report = report;
    } catch (error) {
      sent.failure = messageOf(error);
    }
    redraw();
  }

  const text = h("textarea", {
    ref: editor,
    class: "editor",
    "aria-label": "YAML",
    placeholder: "Paste one or more documents, with --- between them.",
    spellcheck: false,
    wrap: "off",
    readOnly: isApplying,
    value: draft.text,
    onInput: (/** @type {Event} */ event) => rewrite(id, { ...draft, text: valueOf(event) }),
    onKeyDown(/** @type {KeyboardEvent} */ event) {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) send("diff");
    },
  });
  const buttons = h(
    "footer",
    null,
    h(
      "button",
      { class: changed ? "" : "primary", disabled: !canSend, title: obstacle ?? "Ctrl+Enter" },
      "Show diff",
    ),
    h(
      "button",
      {
        type: "button",
        class: changed ? "primary" : "",
        disabled: !canSend || !changed,
        title: obstacle,
        onClick: once(() => send("apply")),
      },
      changed ? `Apply ${counted(changed, "change")}` : "Apply",
    ),
  );
  return [
    otherDrafts(id),
    h(
      "form",
      { class: "columns even", onSubmit: onSubmitOf(() => send("diff")) },
      card({ title: draft.original ? "Manifest" : "Manifests", aside: tools }, text, buttons),
      card({ title: outcome?.report?.type === "result" ? "Result" : "Diff" }, account(outcome, obstacle)),
    ),
  ];
}

/** @param {Outcome | undefined} outcome @param {string | undefined} obstacle */
function account(outcome, obstacle) {
  if (!outcome) {
    const advice = "Choose “Show diff” to have the server check the text and compare it with the cluster.";
    return note(obstacle ? `${obstacle}.` : advice);
  }
  if (outcome.failure !== undefined) return refusal(prose(outcome.failure));
  if (!outcome.report) return note(outcome.step === "diff" ? "Comparing…" : "Applying…");
  return changeList(outcome.report);
}

/** Leads to the texts that wait in other editors. @param {string} id */
function otherDrafts(id) {
  const others = unappliedDrafts().filter(([key]) => key !== id);
  const links = others.map(([key, { original }]) => {
    if (!original) return h("a", { key, href: href("/apply") }, "Apply YAML");
    const { kind, metadata } = original;
    const target = hrefOf({ kind, namespace: metadata.namespace, name: metadata.name }, { view: "edit" });
    return h("a", { key, href: target }, `${kind} ${metadata.name}`);
  });
  return links.length > 0 && h("p", { class: "some" }, "Your other drafts:", links);
}
