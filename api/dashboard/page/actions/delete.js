import { address, go, href } from "../address.js";
import { remove } from "../cluster/writes.js";
import { kindOf } from "../model/kinds.js";
import { driftWarning } from "../parts/drift.js";
import { prose } from "../parts/status.js";
import { h } from "../vendor/preact.js";
import { rightTo } from "./obstacles.js";
import { ask } from "./question.js";

/** Deleting one of these erases data that nothing else has, so a click is not enough. */
const TYPED = ["Volume", "PersistentVolumeClaim", "Host"];

/** It appears after its dialog has opened, so it takes the focus itself. @param {HTMLInputElement | null} input */
const focus = (input) => void queueMicrotask(() => input?.focus());

/** @template {ApiObject} T @param {T} object @param {(object: T) => string} loss What deleting it does. @returns {Action} */
export function deletion(object, loss) {
  const { namespace, name } = object.metadata;
  const needsName = TYPED.includes(object.kind);
  const run = () =>
    ask(object, {
      title: `Delete the ${object.kind} ${name}${namespace ? ` in ${namespace}` : ""}?`,
      verb: "Delete",
      isDangerous: true,
      check: needsName ? (shown) => remove(shown, { isDry: true }) : undefined,
      content: (shown) => [
        h("p", null, prose(loss(shown))),
        driftWarning(shown),
        needsName &&
          h(
            "label",
            { class: "field" },
            "Type its name to confirm",
            h("input", { ref: focus, name: "name", required: true, autocomplete: "off", spellcheck: false }),
          ),
      ],
      async act(shown, answers) {
        if (needsName && answers.get("name") !== name) throw new Error(`That is not its name. Type ${name}.`);
        const { path } = address();
        await remove(shown);
        if (address().path === path) go(href(`/${kindOf(shown).plural}`));
        return `Deleting the ${object.kind} ${name}`;
      },
    });
  return { label: "Delete", icon: "trash", rights: [rightTo("delete", object)], run };
}
