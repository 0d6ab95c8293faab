// The one modal dialog. The browser keeps the focus in it, and gives that back when it closes.

import { drawNow, redraw } from "../redraw.js";
import { useLayoutEffect, useRef } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";

/** @typedef {{ id: number, label: string, content: (close: () => void) => Children }} Request */

/** @type {Request | undefined} */
let current;
let lastId = 0;

/** @param {string} label @param {Request["content"]} content It is drawn anew with the rest of the page. */
export function openDialog(label, content) {
  current = { id: ++lastId, label, content };
  drawNow();
}

export const dialog = () => current && h(Dialog, { key: current.id, request: current });

/** @param {{ request: Request }} props */
function Dialog({ request }) {
  const element = useRef(/** @type {HTMLDialogElement | null} */ (null));
  useLayoutEffect(() => element.current?.showModal(), []);
  const close = () => element.current?.close();
  function onClose() {
    if (current === request) current = undefined;
    redraw();
  }
  const onMouseDown = (/** @type {Event} */ event) => event.target === element.current && close();
  return h(
    "dialog",
    { ref: element, "aria-label": request.label, onClose, onMouseDown },
    request.content(close),
  );
}
