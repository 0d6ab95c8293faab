import { h } from "../vendor/preact.js";

const NEARLY_FULL = 0.9;

/** How much of something is taken. @param {number} part @param {number} whole @param {string} label */
export function meter(part, whole, label) {
  const share = whole ? Math.min(part / whole, 1) : 0;
  return h(
    "div",
    { class: "bar", role: "meter", "aria-label": label, "aria-valuenow": Math.round(share * 100) },
    h("span", { class: share >= NEARLY_FULL ? "warn" : "neutral", style: { width: `${share * 100}%` } }),
  );
}

/** @param {number} part @param {number} whole @param {string} text */
export const gauge = (part, whole, text) =>
  h("div", { class: "gauge" }, h("span", null, text), meter(part, whole, text));
