// Tables. The order and the page of a long one are in the address, so a view has at most one of those.

import { address, amend } from "../address.js";
import { h } from "../vendor/preact.js";
import { paged } from "./pages.js";

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} rows
 * @param {(row: T) => string | number} keyOf
 * @param {(column: Column<T>) => import("preact").VNode<any>} [head]
 */
export function table(columns, rows, keyOf, head = plainHead) {
  /** @param {T} row */
  const line = (row) =>
    h(
      "tr",
      { key: keyOf(row), onClick: followRow },
      columns.map((column) => h("td", { class: column.class }, column.cell(row))),
    );
  return h(
    "div",
    { class: "table" },
    h("table", null, h("thead", null, h("tr", null, columns.map(head))), h("tbody", null, rows.map(line))),
  );
}

/** One that sorts and has pages. @template T @param {Column<T>[]} columns @param {T[]} all @param {(row: T) => string | number} keyOf */
export function longTable(columns, all, keyOf) {
  const { rows, pager } = paged(sorted(columns, all));
  return [table(columns, rows, keyOf, sortingHead), pager];
}

/** @template T @param {Column<T>[]} columns @param {T[]} rows */
function sorted(columns, rows) {
  const { sort, reverse } = address().params;
  const order = columns.find(({ title }) => title.toLowerCase() === sort)?.order;
  if (!order) return rows;
  const keyed = rows.map((row) => ({ row, key: order(row) }));
  keyed.sort((a, b) => (reverse ? -1 : 1) * (Number(a.key > b.key) - Number(a.key < b.key)));
  return keyed.map(({ row }) => row);
}

/** @param {Column<any>} column */
const plainHead = (column) => h("th", { scope: "col", class: column.class }, column.title);

/** @param {Column<any>} column */
function sortingHead(column) {
  if (!column.order) return plainHead(column);
  const { params } = address();
  const sort = column.title.toLowerCase();
  const direction = params.sort !== sort ? undefined : params.reverse ? "descending" : "ascending";
  const onClick = () =>
    amend({ sort, reverse: direction === "ascending" ? "1" : undefined, page: undefined });
  return h(
    "th",
    { scope: "col", class: column.class, "aria-sort": direction },
    h("button", { type: "button", onClick }, column.title),
  );
}

/** A click beside a row's links goes where its name does. @param {MouseEvent} event */
function followRow({ target, currentTarget }) {
  if (/** @type {Element} */ (target).closest("a, button") || getSelection()?.toString()) return;
  /** @type {HTMLElement | null} */ (/** @type {Element} */ (currentTarget).querySelector("a.name"))?.click();
}
