// Applies YAML as `hearth apply` does.

import { chosenNamespace, obstacleToApplying } from "../actions/obstacles.js";
import { go, href } from "../address.js";
import { draftOf, isUnapplied } from "../model/drafts.js";
import { Editor, rewrite } from "../parts/editor.js";
import { heading } from "../parts/layout.js";
import { confirmLoss } from "../shell/dialog.js";
import { attempt } from "../shell/notices.js";
import { h } from "../vendor/preact.js";

const KEY = "apply";

/**
 * Puts a text in the editor. If that holds one which has not been applied, it asks first.
 * @param {string} text
 * @param {{ isExample?: boolean }} [options] An example needs no keeping until the user has changed it.
 */
export function startDraft(text, { isExample = false } = {}) {
  function replace() {
    rewrite(KEY, { text, clean: isExample ? text : "" });
    go(href("/apply"));
  }
  if (!isUnapplied(draftOf(KEY))) return replace();
  confirmLoss(
    "Replace your draft?",
    "Apply YAML holds a text that you have not applied.",
    "Replace",
    replace,
  );
}

/** Unlike `file.text()`, a FileReader takes UTF-16 too. @param {File} file */
async function textOf(file) {
  const reader = new FileReader();
  await new Promise((resolve, reject) => {
    reader.onload = resolve;
    reader.onerror = () => reject(reader.error);
    reader.readAsText(file);
  });
  const text = String(reader.result);
  // That stands for bytes which made no sense, and would be applied in their place.
  if (text.includes("\ufffd"))
    throw new Error(`The text of ${file.name} is not UTF-8; save the file as UTF-8.`);
  return text;
}

/** @param {Event} event */
async function onFile(event) {
  const input = /** @type {HTMLInputElement} */ (event.currentTarget);
  const file = input.files?.[0];
  if (file) await attempt(async () => startDraft(await textOf(file)));
  input.value = "";
}

export function Apply() {
  const namespace = chosenNamespace();
  const draft = draftOf(KEY) ?? { text: "", clean: "" };
  return [
    heading(
      "Apply YAML",
      `You see what would change before anything does. Objects that name no namespace go to ${namespace}.`,
    ),
    h(Editor, {
      id: KEY,
      draft,
      namespace,
      obstacle: obstacleToApplying(),
      tools: h(
        "label",
        { class: "button" },
        "Open a file",
        h("input", { type: "file", class: "unseen", accept: ".yaml,.yml,.json", onChange: onFile }),
      ),
      afterApply: () => ({ text: draft.text, clean: draft.text }),
    }),
  ];
}
