// How objects stand, as words and colours.

import { TONES, countTones, standingOf } from "../model/standing.js";
import { sentence } from "../model/text.js";
import { h } from "../vendor/preact.js";

/** @typedef {import("../model/standing.js").Tone} Tone */

export const TONE_NAMES = {
  bad: "Stalled",
  warn: "Struggling",
  busy: "In progress",
  ok: "Ready",
  rest: "At rest",
};

/** @param {Tone} tone @param {string} text @param {string} [title] */
export const badge = (tone, text, title) => h("span", { class: `badge ${tone}`, title }, text);

/** @param {ApiObject} object */
export function status(object) {
  const { tone, reason, message } = standingOf(object);
  return badge(tone, reason, message);
}

/** A message, with what it has in backticks as code. @param {string} message */
export const prose = (message) =>
  sentence(message)
    .split(/`([^`]*)`/)
    .map((part, index) => (index % 2 ? h("code", null, part) : part));

/** One bar, divided by how the objects stand. @param {ApiObject[]} objects */
export function toneBar(objects) {
  const counts = countTones(objects);
  const present = TONES.filter((tone) => counts[tone]).reverse();
  const label = present.map((tone) => `${TONE_NAMES[tone]}: ${counts[tone]}`).join(", ");
  return h(
    "div",
    { class: "bar", role: "img", "aria-label": label || "None", title: label },
    present.map((tone) => h("span", { key: tone, class: tone, style: { flexGrow: counts[tone] } })),
  );
}
