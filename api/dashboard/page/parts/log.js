// The live log of one or more Machines, or of a container in one or more Pods.

import { address } from "../address.js";
import { Log } from "../cluster/log.js";
import { may } from "../cluster/rights.js";
import { matcher } from "../model/search.js";
import { hueOf } from "../model/text.js";
import { clock } from "../model/time.js";
import { useEffect, useMemo, useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";
import { absence } from "./absence.js";
import { copyButton, filterBox } from "./controls.js";
import { card } from "./layout.js";
import { Scrollback } from "./scrollback.js";

/** Each takes one of the socket's exchanges. */
const MAX_SOURCES = 20;

/**
 * @param {object} props
 * @param {string} props.title
 * @param {string | undefined} props.namespace
 * @param {string[]} props.names Of Machines, which may be gone. The lines of one that leaves the list stay.
 * @param {boolean} [props.isMerged] Whether each line names its Machine.
 * @param {string} [props.container] With this, the names are of Pods. Another container needs another `key`.
 */
export function LogCard({ title, namespace, names, isMerged = false, container }) {
  const [log] = useState(() => new Log(container));
  const query = address().params.q ?? "";
  const started = names.filter((name) => log.stageOf(namespace, name) !== "Pending");
  const sources = started.slice(0, MAX_SOURCES);
  const { rows, text } = useMemo(() => {
    const matches = matcher(query);
    const shown = log.lines.filter((line) =>
      matches(`${isMerged ? line.machine : ""} ${line.text}`.toLowerCase()),
    );
    return {
      rows: h(
        "div",
        null,
        shown.map((line) => row(line, isMerged)),
      ),
      text: shown.map((line) => line.text).join("\n"),
    };
  }, [log.lines, query]);

  const remarks = [
    started.length > sources.length &&
      `This follows ${sources.length} of ${started.length} ${container ? "Pods" : "Machines"}.`,
    ...sources.map((name) => log.failures.has(name) && `${name}: ${log.failures.get(name)}`),
    !log.lines.length &&
      !sources.some((name) => log.failures.has(name)) &&
      (sources.length
        ? "Nothing has been printed yet. Lines appear here as they come."
        : absence(
            [log.collection],
            namespace,
            `There is no log until ${container ? "the container" : "a Machine"} has started.`,
          )),
    log.lines.length > 0 && query && !text && "No line matches the filter.",
  ];
  return card(
    { title, aside: h("div", { class: "tools" }, filterBox("Filter lines"), copyButton(text)) },
    h(
      Scrollback,
      { label: title },
      rows,
      remarks.filter(Boolean).map((remark) => h("p", { class: "remark" }, remark)),
    ),
    sources.map((name) => h(Source, { key: name, log, namespace, name })),
  );
}

/** Follows one Machine for as long as it is in the tree. @param {{ log: Log, namespace: string | undefined, name: string }} props */
function Source({ log, namespace, name }) {
  // A Machine that refused in one phase may have a log in the next.
  const phase = log.stageOf(namespace, name);
  const isRefused = may({ verb: "get", resource: `${log.collection.plural}/log`, name }, namespace) === false;
  useEffect(() => {
    const stop = new AbortController();
    log.follow(namespace, name, stop.signal);
    return () => stop.abort();
  }, [phase, isRefused]);
  return null;
}

/** Preact skips a node that it has seen, so a new line costs one row. @type {WeakMap<object, Children>} */
const drawn = new WeakMap();

/** @param {import("../cluster/log.js").Line} line @param {boolean} isMerged */
function row(line, isMerged) {
  if (!drawn.has(line)) {
    const source = isMerged && h("span", { class: `source ${hueOf(line.machine)}` }, line.machine);
    drawn.set(
      line,
      h(
        "div",
        { key: line.id, class: "log-line" },
        h("time", { title: line.time }, clock(line.time)),
        source,
        h("span", null, line.text),
      ),
    );
  }
  return drawn.get(line);
}
