// What an apply would do to each object, or has done.

import { h } from "../vendor/preact.js";
import { driftWarningOf } from "./drift.js";
import { code } from "./layout.js";
import { referenceLink } from "./links.js";
import { badge, prose } from "./status.js";

/**
 * @typedef {object} Details
 * @property {"created" | "configured" | "unchanged" | "failed" | "skipped"} result
 * @property {string} [diff]
 * @property {string} [basis] An apply brings it back, and is refused if the diff does not hold any longer.
 * @property {string} [syncedBy]
 * @property {string[]} [clashes] The fields of an edit that someone else has changed too.
 * @property {string} [failure]
 * @property {ApiObject} [object] What an edit has made of its object.
 *
 * @typedef {Reference & Details} Change
 * @typedef {{ type: "diff" | "conflict" | "result", objects: Change[] }} Report
 */

const RESULTS = /** @type {const} */ ({
  created: { tone: "ok", planned: "Will be created", done: "Created" },
  configured: { tone: "busy", planned: "Will change", done: "Changed" },
  unchanged: { tone: "rest", planned: "Unchanged", done: "Unchanged" },
  failed: { tone: "bad", planned: "", done: "Failed" },
  skipped: { tone: "rest", planned: "", done: "Not applied" },
});

/** @param {Children} text */
export const refusal = (text) =>
  h("p", { class: "callout bad refusal", role: "alert" }, h("span", null, text));

/** @param {Report} report */
export function changeList({ type, objects }) {
  const failed = objects.findIndex(({ result }) => result === "failed");
  return [
    type === "conflict" &&
      refusal(
        "Nothing was applied, since someone has made a change after the diff was shown. This is the new diff.",
      ),
    failed > 0 &&
      refusal(`Only ${failed} of the ${objects.length} objects ${failed === 1 ? "was" : "were"} applied.`),
    h(
      "ul",
      { class: "changes" },
      objects.map((change) => entry(change, type === "result")),
    ),
  ];
}

/** @param {Change} change @param {boolean} isDone */
function entry({ kind, namespace, name, result, diff, syncedBy, clashes = [], failure }, isDone) {
  const subject = { kind, namespace, name };
  const { tone, planned, done } = RESULTS[result];
  return h(
    "li",
    null,
    h(
      "div",
      null,
      referenceLink(subject),
      h("span", { class: "quiet" }, namespace),
      badge(tone, isDone ? done : planned),
    ),
    failure && refusal(prose(failure)),
    clashes.length > 0 && clashWarning(clashes),
    result !== "unchanged" && driftWarningOf(subject, syncedBy),
    diff && h("pre", { class: "diff", tabIndex: 0 }, diffLines(diff)),
  );
}

/** @param {string[]} paths */
function clashWarning(paths) {
  const fields = paths.map((path, index) => [index > 0 && ", ", code(path)]);
  return h(
    "p",
    { class: "callout warn" },
    h(
      "span",
      null,
      "Since you opened it, someone else has also changed ",
      fields,
      ". Your change replaces theirs.",
    ),
  );
}

/** Without the lines that name the two files. @param {string} diff */
function diffLines(diff) {
  const lines = diff.trimEnd().split("\n");
  const firstHunk = lines.findIndex((line) => line.startsWith("@@"));
  return lines
    .slice(Math.max(0, firstHunk))
    .map((line) => h("span", { class: { "+": "added", "-": "removed", "@": "hunk" }[line[0]] }, line, "\n"));
}
