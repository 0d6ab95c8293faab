// Long lists are shown a page at a time, so that drawing costs the same in a cluster of any size.

import { address, amend } from "../address.js";
import { figure } from "../model/quantity.js";
import { h } from "../vendor/preact.js";

const PAGE_ROWS = 50;

/** The rows of the page that the address names, and the controls to turn it. @template T @param {T[]} all */
export function paged(all) {
  const pages = Math.ceil(all.length / PAGE_ROWS);
  const page = Math.max(1, Math.min(Math.floor(Number(address().params.page)) || 1, pages));
  const first = (page - 1) * PAGE_ROWS;
  const rows = all.slice(first, first + PAGE_ROWS);
  /** @param {string} label @param {number} to */
  const turn = (label, to) =>
    h(
      "button",
      { type: "button", disabled: to < 1 || to > pages, onClick: () => amend({ page: String(to) }) },
      label,
    );
  const pager =
    pages > 1 &&
    h(
      "nav",
      { class: "pager", "aria-label": "Pages" },
      h(
        "span",
        { class: "quiet" },
        `${figure(first + 1)}–${figure(first + rows.length)} of ${figure(all.length)}`,
      ),
      turn("Previous", page - 1),
      turn("Next", page + 1),
    );
  return { rows, pager };
}
