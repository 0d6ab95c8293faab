// Edits one object. The text goes to `hearth dashboard` with the object as it was opened, and only what differs
// between the two is changed.

import { rightsToEdit } from "../actions/edit.js";
import { obstacleTo } from "../actions/obstacles.js";
import { hrefOf } from "../address.js";
import { outage } from "../cluster/cluster.js";
import { draftOf, isUnapplied } from "../model/drafts.js";
import { Editor, forget, rewrite } from "../parts/editor.js";
import { heading, loading } from "../parts/layout.js";
import { yamlOf } from "../parts/yaml.js";
import { confirmLoss } from "../shell/dialog.js";
import { attempt } from "../shell/notices.js";
import { useEffect } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";
import { ObjectPage } from "./object.js";

const LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration";

/**
 * What a user may write of an object.
 * @param {ApiObject} object
 * @param {string | undefined} uid
 * @returns {Promise<import("../model/drafts.js").Draft>}
 */
async function draftFrom(
  { apiVersion, kind, metadata: { name, namespace, labels, annotations = {} }, spec },
  uid,
) {
  const shown = Object.entries(annotations).filter(([key]) => key !== LAST_APPLIED);
  const metadata = {
    name,
    namespace,
    labels,
    annotations: shown.length ? Object.fromEntries(shown) : undefined,
  };
  const text = await yamlOf({ apiVersion, kind, metadata, spec });
  return { text, clean: text, original: { apiVersion, kind, metadata: { ...metadata, uid }, spec } };
}

/** @param {{ kind: import("../model/kinds.js").Kind, namespace: string, name: string }} props */
export function Edit({ kind, namespace, name }) {
  const key = [kind.name, namespace, name].join("/");
  /** @type {ApiObject | undefined} */
  const object = kind.collection.get(namespace, name);
  const draft = draftOf(key);

  useEffect(() => {
    if (!object || draft || outage()) return undefined;
    let isCurrent = true;
    attempt(async () => {
      const opened = await draftFrom(object, object.metadata.uid);
      if (isCurrent) rewrite(key, opened);
    });
    return () => (isCurrent = false);
  }, [object?.metadata.uid, Boolean(draft), Boolean(outage())]);

  // A text without changes is not kept, so that the next edit starts from the object as it is then.
  useEffect(
    () => () => {
      if (!isUnapplied(draftOf(key))) forget(key);
    },
    [],
  );

  if (!draft) return object ? loading() : h(ObjectPage, { kind, namespace, name });

  function startOver() {
    const discard = () => forget(key);
    if (!isUnapplied(draft)) return discard();
    confirmLoss("Start over?", "This discards the changes that you have not applied.", "Discard", discard);
  }
  return [
    heading(
      `Edit the ${kind.name} ${name}`,
      "Only what you change here is changed. What others have changed since you opened it stays.",
      h("a", { class: "button", href: hrefOf({ kind: kind.name, namespace, name }) }, `Back to ${name}`),
    ),
    h(Editor, {
      id: key,
      draft,
      namespace,
      obstacle: obstacleTo(object ? rightsToEdit(object) : [], namespace),
      tools: h("button", { type: "button", onClick: startOver }, "Start over"),
      afterApply: ({ objects: [edited] }) =>
        draftFrom(/** @type {ApiObject} */ (edited.object), draft.original?.metadata.uid),
    }),
  ];
}
