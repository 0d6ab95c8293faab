import { go, href } from "../address.js";
import { remove } from "../cluster/writes.js";
import { kindOf } from "../model/kinds.js";
import { prose } from "../parts/status.js";
import { h } from "../vendor/preact.js";
import { ask, driftWarning } from "./question.js";

/** Deleting one of these erases data that nothing else has, so a click is not enough. */
const TYPED = ["Volume", "Host"];

/** @param {ApiObject} object @param {string} loss What deleting it does. @returns {Action} */
export function deletion(object, loss) {
  const { namespace, name } = object.metadata;
  const { plural } = kindOf(object);
  const needsName = TYPED.includes(object.kind);
  const run = () =>
    ask({
      title: `Delete the ${object.kind} ${name}${namespace ? ` in ${namespace}` : ""}?`,
      verb: "Delete",
      isDangerous: true,
      content: () => [
        h("p", null, prose(loss)),
        driftWarning(object),
        needsName &&
          h(
            "label",
            { class: "field" },
            "Type its name to confirm",
            h("input", { name: "name", required: true, autocomplete: "off", spellcheck: false }),
          ),
      ],
      async act(answers) {
        if (needsName && answers.get("name") !== name) throw new Error(`That is not its name. Type ${name}.`);
        await remove(object);
        go(href(`/${plural}`));
        return `Deleting the ${object.kind} ${name}`;
      },
    });
  return { label: "Delete", icon: "trash", right: ["delete", plural], run };
}
