// An object as YAML, kept current.

import { callForText, messageOf } from "../cluster/api.js";
import { outage } from "../cluster/cluster.js";
import { useEffect, useMemo, useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";
import { copyButton } from "./controls.js";
import { card, loading, note } from "./layout.js";

/** @param {object} object */
export const yamlOf = (object) => callForText("POST", "/dashboard/yaml", object);

/** @param {{ object: ApiObject }} props */
export function Yaml({ object }) {
  const [{ text, failure }, setResult] = useState({ text: "", failure: "" });
  useEffect(() => {
    let isCurrent = true;
    yamlOf(object).then(
      (yaml) => isCurrent && setResult({ text: yaml, failure: "" }),
      (error) => isCurrent && setResult((last) => ({ ...last, failure: messageOf(error) })),
    );
    return () => (isCurrent = false);
  }, [object, Boolean(outage())]);
  const listing = useMemo(
    () => h("pre", { class: "listing", tabIndex: 0 }, text.trimEnd().split("\n").map(highlighted)),
    [text],
  );
  return card(
    { title: "YAML", aside: copyButton(text) },
    text ? listing : failure ? note(failure) : loading(),
  );
}

/** @param {string} line */
function highlighted(line) {
  const [, indent, key, rest] = /^([ -]*)([\w./-]+)(:(?: .*)?)$/.exec(line) ?? [];
  return h("span", { class: "row" }, key ? [indent, h("span", { class: "key" }, key), rest] : line, "\n");
}
