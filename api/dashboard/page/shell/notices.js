// Short messages on how an action went. A failure stays until it is dismissed.

import { messageOf } from "../cluster/api.js";
import { icon } from "../parts/icon.js";
import { prose } from "../parts/status.js";
import { redraw } from "../redraw.js";
import { h } from "../vendor/preact.js";

const SHOWN_MS = 5000;
const MAX_NOTICES = 4;

/** @type {{ id: number, text: string, isFailure: boolean }[]} */
let shown = [];
let lastId = 0;

/** @param {string} text */
export function notify(text, { isFailure = false } = {}) {
  const id = ++lastId;
  shown = [...shown, { id, text, isFailure }].slice(-MAX_NOTICES);
  if (!isFailure) setTimeout(() => dismiss(id), SHOWN_MS);
  redraw();
}

/** Does `work`, and tells the user how it went. @param {() => unknown} work @param {string} [success] */
export async function attempt(work, success) {
  try {
    await work();
    if (success) notify(success);
  } catch (error) {
    notify(messageOf(error), { isFailure: true });
  }
}

/** @param {number} id */
function dismiss(id) {
  shown = shown.filter((notice) => notice.id !== id);
  redraw();
}

export const notices = () =>
  h(
    "div",
    { class: "notices", "aria-live": "polite" },
    shown.map(({ id, text, isFailure }) =>
      h(
        "div",
        { key: id, class: `notice ${isFailure ? "bad" : "ok"}`, role: isFailure ? "alert" : undefined },
        icon(isFailure ? "alert" : "check"),
        h("span", null, prose(text)),
        h(
          "button",
          { type: "button", class: "bare", "aria-label": "Dismiss", onClick: () => dismiss(id) },
          icon("close"),
        ),
      ),
    ),
  );
