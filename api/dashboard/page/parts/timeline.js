import { events } from "../cluster/cluster.js";
import { timeOf } from "../model/timeline.js";
import { h } from "../vendor/preact.js";
import { loading, note, refused, when } from "./layout.js";
import { referenceLink } from "./links.js";
import { paged } from "./pages.js";
import { prose } from "./status.js";

/** @param {ClusterEvent[]} shown @param {string} namespace Where they were looked for. @param {string} [ifNone] */
export function eventList(
  shown,
  namespace,
  ifNone = "Nothing has happened in the last hour, which is how long Events are kept.",
) {
  if (!events.isLoaded) return loading();
  if (!shown.length && events.refusal(namespace)) return refused("Events", events.refusal(namespace) ?? "");
  if (!shown.length) return note(ifNone);
  const { rows, pager } = paged(shown);
  return [h("ol", { class: "timeline" }, rows.map(entry)), pager];
}

/** @param {ClusterEvent} event */
function entry(event) {
  const { metadata, involvedObject, type, reason, message = "", count = 1 } = event;
  return h(
    "li",
    { key: metadata.uid, class: type === "Warning" ? "warn" : "rest" },
    h(
      "div",
      null,
      h("strong", null, reason, count > 1 && h("span", { class: "count" }, ` ×${count}`)),
      h("span", null, referenceLink(involvedObject)),
      when(timeOf(event)),
    ),
    h("p", null, prose(message)),
  );
}
