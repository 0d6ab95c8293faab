// The frames that views put their content in.

import { relative } from "../model/time.js";
import { h } from "../vendor/preact.js";
import { icon } from "./icon.js";

/** @param {{ title: string, aside?: Children, class?: string }} head @param {Children[]} content */
export function card({ title, aside, class: variant = "" }, ...content) {
  return h(
    "section",
    { key: title, class: `card ${variant}`, "aria-label": title },
    h("header", null, h("h2", null, title), aside),
    ...content,
  );
}

/** @param {string} title @param {string} about @param {Children} [aside] */
export const heading = (title, about, aside) =>
  h(
    "header",
    { class: "heading" },
    h("div", null, h("h1", null, title), h("p", { class: "quiet" }, about)),
    aside,
  );

/** @param {Fact[]} all */
export function factList(all) {
  const known = all.filter(([, value]) => (Array.isArray(value) ? value.length : value || value === 0));
  return h(
    "dl",
    { class: "facts" },
    known.map(([name, value]) => h("div", { key: name }, h("dt", null, name), h("dd", null, value))),
  );
}

/** Stands in for a page's content. @param {Children} symbol @param {string} title @param {Children[]} advice */
export const emptyState = (symbol, title, ...advice) =>
  h("div", { class: "empty" }, h("div", { class: "symbol" }, symbol), h("h2", null, title), ...advice);

/** Stands in for a card's content. @param {Children} text */
export const note = (text) => h("p", { class: "note" }, text);

export const loading = () => h("p", { class: "note loading", role: "status" }, "Loading…");

/** @param {string} title @param {string} refusal */
export const refused = (title, refusal) =>
  emptyState(
    icon("lock"),
    `You cannot see ${title} here`,
    h("p", null, refusal),
    h(
      "p",
      null,
      "Choose another namespace above, or ask an administrator for the role ",
      h("code", null, "view"),
      ".",
    ),
  );

/** @param {string | undefined} time */
export const when = (time) => time && h("time", { dateTime: time, title: time }, relative(time));

/** @param {string | undefined} text */
export const code = (text) => text && h("code", null, text);
