// Warns that a change by hand may not last, wherever the page offers one.

import { gitsyncs } from "../cluster/cluster.js";
import { referenceTo } from "../model/kinds.js";
import { h } from "../vendor/preact.js";

/** An annotation of what a GitSync has applied: that GitSync, as `NAMESPACE/NAME`. */
const MARK = "hearth.dev/git-sync";

/** Nothing if no GitSync keeps it applied. @param {ApiObject} object */
export const driftWarning = (object) =>
  driftWarningOf(referenceTo(object), object.metadata.annotations?.[MARK]);

/** @param {Reference} subject @param {string | undefined} mark */
export function driftWarningOf(subject, mark) {
  if (!mark) return undefined;
  const [namespace, name] = mark.split("/");
  // The mark outlasts its GitSync. But one that the user cannot see is likely to be there.
  if (gitsyncs.sees(namespace) && !keeps(gitsyncs.get(namespace, name), subject)) return undefined;
  return h(
    "p",
    { class: "callout warn" },
    `The GitSync ${name} puts back whatever its repository says about this ${subject.kind}. For a change that lasts, push one.`,
  );
}

/** @param {GitSync | undefined} sync @param {Reference} subject */
function keeps(sync, { kind, namespace, name }) {
  if (!sync || sync.spec.suspend) return false;
  return sync.status?.inventory?.some(
    (entry) => entry.kind === kind && entry.name === name && (entry.namespace || "") === (namespace || ""),
  );
}
