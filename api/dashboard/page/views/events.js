// The timeline of the whole cluster.

import { address, isInFilter } from "../address.js";
import { matcher } from "../model/search.js";
import { timeline } from "../model/timeline.js";
import { choice, filterBox } from "../parts/controls.js";
import { heading } from "../parts/layout.js";
import { eventList } from "../parts/timeline.js";
import { h } from "../vendor/preact.js";

/** @param {ClusterEvent} event */
const textOf = ({ involvedObject: { kind, namespace, name }, reason, message }) =>
  [kind, namespace, name, reason, message].join(" ").toLowerCase();

export function Events() {
  const { q, type } = address().params;
  const matches = matcher(q ?? "");
  const shown = timeline().filter(
    (event) => isInFilter(event) && (!type || event.type === type) && (!q || matches(textOf(event))),
  );
  return [
    heading("Events", "What has happened in the last hour, the latest first."),
    h(
      "div",
      { class: "toolbar" },
      filterBox("Filter Events"),
      choice("Type", "type", [
        ["", "All"],
        ["Warning", "Warnings"],
      ]),
    ),
    h(
      "div",
      { class: "card" },
      eventList(shown, address().filter, q || type ? "No Event matches the filter." : undefined),
    ),
  ];
}
