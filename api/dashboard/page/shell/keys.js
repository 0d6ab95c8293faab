// Keyboard shortcuts, and the dialog that lists them.

import { go, href } from "../address.js";
import { iconButton } from "../parts/controls.js";
import { drawNow } from "../redraw.js";
import { h } from "../vendor/preact.js";
import { openDialog } from "./dialog.js";
import { openSearch } from "./search.js";
import { SECTIONS } from "./sections.js";
import { switchTheme } from "./theme.js";

/** How long `g` waits for its second key. */
const CHORD_MS = 1500;

/** @param {string} selector @returns {HTMLElement[]} */
const all = (selector) => [.../** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll(selector))];

/** @param {number} step */
function moveRow(step) {
  const rows = all("main :is(tbody, .problems) a.name");
  const index = rows.findIndex((row) => row === document.activeElement);
  rows[Math.max(0, Math.min(index + step, rows.length - 1))]?.focus();
}

/** @param {number} step */
function moveTab(step) {
  const tabs = all(".tabs a");
  const next = tabs.at((tabs.findIndex((tab) => tab.hasAttribute("aria-current")) + step) % tabs.length);
  next?.focus();
  next?.click();
  // The next key must find this tab current.
  drawNow();
}

/** @type {[key: string, description: string, run: () => void][]} */
const SHORTCUTS = [
  ["/", "Search everything", openSearch],
  ["f", "Filter this list or log", () => all("#filter")[0]?.focus()],
  ["n", "Choose a namespace", () => all("#namespace")[0]?.focus()],
  ["j", "Next row", () => moveRow(1)],
  ["k", "Previous row", () => moveRow(-1)],
  ["]", "Next tab", () => moveTab(1)],
  ["[", "Previous tab", () => moveTab(-1)],
  ["a", "Apply YAML", () => go(href("/apply"))],
  ["t", "Switch between light and dark", switchTheme],
  ["?", "Show these shortcuts", showShortcuts],
];

let chordEnds = 0;

/** @param {KeyboardEvent} event */
export function onKey(event) {
  const run = document.querySelector("dialog[open]") ? undefined : meaningOf(event);
  if (!run) return;
  event.preventDefault();
  run();
}

/** @param {KeyboardEvent} event */
function meaningOf({ key, ctrlKey, metaKey, altKey, target, timeStamp }) {
  if (target instanceof Element && target.closest(".xterm")) return undefined;
  // Some layouts need Alt or AltGr for a bracket, and report AltGr as Ctrl and Alt.
  if (metaKey || (ctrlKey && !altKey)) return key === "k" ? openSearch : undefined;
  if (altKey && /^[a-z]$/.test(key)) return undefined;
  if (target instanceof HTMLElement && target.matches("input, textarea, select")) {
    return key === "Escape" ? () => target.blur() : undefined;
  }
  const isChord = timeStamp < chordEnds;
  chordEnds = !isChord && key === "g" ? timeStamp + CHORD_MS : 0;
  if (!isChord) return SHORTCUTS.find(([shortcut]) => shortcut === key)?.[2];
  const section = SECTIONS.find((known) => known.key === key);
  return section && (() => go(href(`/${section.id}`)));
}

export function showShortcuts() {
  /** @param {string} description @param {string[]} keys */
  const line = (description, ...keys) =>
    h(
      "li",
      null,
      h("span", null, description),
      keys.map((key) => h("kbd", null, key)),
    );
  openDialog("Keyboard shortcuts", (close) =>
    h(
      "div",
      { class: "sheet" },
      h("header", null, h("h2", null, "Keyboard shortcuts"), iconButton("close", "Close", close)),
      h(
        "div",
        { class: "shortcuts" },
        h(
          "ul",
          null,
          SHORTCUTS.map(([key, description]) => line(description, key)),
        ),
        h(
          "ul",
          null,
          SECTIONS.filter(({ key }) => key).map(({ key, title }) => line(title, "g", key)),
        ),
      ),
    ),
  );
}
