// The one modal dialog. The browser keeps the focus in it, and gives that back when it closes.
// It belongs to the address at which it was opened, and goes when the user leaves that.

import { address } from "../address.js";
import { once } from "../parts/controls.js";
import { drawNow, redraw } from "../redraw.js";
import { useLayoutEffect, useRef } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";

/** @typedef {{ id: number, hash: string, label: string, content: (close: () => void) => Children }} Request */

/** @type {Request | undefined} */
let current;
let lastId = 0;

/** @param {string} label @param {Request["content"]} content It is drawn anew with the rest of the page. */
export function openDialog(label, content) {
  current = { id: ++lastId, hash: address().hash, label, content };
  drawNow();
}

/** Asks before `lose` discards what the user has typed. @param {string} title @param {string} about @param {string} verb @param {() => void} lose */
export function confirmLoss(title, about, verb, lose) {
  openDialog(title, (close) => {
    function confirm() {
      close();
      lose();
    }
    return h(
      "div",
      { class: "sheet" },
      h("h2", null, title),
      h("p", null, about),
      h(
        "footer",
        null,
        h("button", { type: "button", onClick: once(close) }, "Cancel"),
        h("button", { type: "button", class: "danger", onClick: once(confirm) }, verb),
      ),
    );
  });
}

export function dialog() {
  if (current?.hash !== address().hash) current = undefined;
  return current && h(Dialog, { key: current.id, request: current });
}

/** @param {{ request: Request }} props */
function Dialog({ request }) {
  const element = useRef(/** @type {HTMLDialogElement | null} */ (null));
  useLayoutEffect(() => element.current?.showModal(), []);
  const close = () => element.current?.close();
  function onClose() {
    if (current === request) current = undefined;
    redraw();
  }
  /** @param {MouseEvent} event */
  function onMouseDown(event) {
    if (event.target === element.current) once(close)(event);
  }
  return h(
    "dialog",
    { ref: element, "aria-label": request.label, onClose, onMouseDown },
    request.content(close),
  );
}
