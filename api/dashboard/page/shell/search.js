// Finds any object or section from anywhere.

import { go, href, hrefOf } from "../address.js";
import { KINDS, isAllSeen, referenceTo } from "../model/kinds.js";
import { bestMatches, matcher } from "../model/search.js";
import { valueOf } from "../parts/controls.js";
import { icon, kindIcon } from "../parts/icon.js";
import { note } from "../parts/layout.js";
import { status } from "../parts/status.js";
import { useLayoutEffect, useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";
import { openDialog } from "./dialog.js";
import { SECTIONS } from "./sections.js";

const MAX_OBJECTS = 30;

export const openSearch = () => openDialog("Search", (close) => h(Search, { close }));

/** @param {string} query */
function resultsOf(query) {
  const sections = SECTIONS.filter(({ title }) => matcher(query)(title.toLowerCase()));
  const objects = query.trim()
    ? bestMatches(
        KINDS.flatMap(({ collection }) => collection.items),
        query,
        MAX_OBJECTS,
      )
    : [];
  const ofSections = sections.map(({ id, title, symbol }) => ({
    target: href(`/${id}`),
    content: [symbol(), h("strong", null, title)],
  }));
  const ofObjects = objects.map((object) => {
    const { namespace, name } = object.metadata;
    const place = h("span", { class: "quiet" }, namespace ? `${object.kind} in ${namespace}` : object.kind);
    return {
      target: hrefOf(referenceTo(object)),
      content: [kindIcon(object.kind), h("strong", null, name), place, status(object)],
    };
  });
  return objects[0]?.metadata.name === query.trim()
    ? [...ofObjects, ...ofSections]
    : [...ofSections, ...ofObjects];
}

/** @param {{ close: () => void }} props */
function Search({ close }) {
  const [{ query, cursor }, setState] = useState({ query: "", cursor: 0 });
  const results = resultsOf(query);
  const selected = Math.min(cursor, results.length - 1);
  useLayoutEffect(() => {
    document.getElementById(`result-${selected}`)?.scrollIntoView({ block: "nearest" });
  }, [selected]);

  /** @param {number} index */
  function choose(index) {
    close();
    go(results[index].target);
  }
  /** @param {KeyboardEvent} event */
  function onKeyDown(event) {
    const step = { ArrowDown: 1, ArrowUp: -1, Enter: 0 }[event.key];
    if (step === undefined || !results.length) return;
    event.preventDefault();
    if (step) setState({ query, cursor: (selected + step + results.length) % results.length });
    else choose(selected);
  }

  return h(
    "div",
    { class: "search" },
    h(
      "label",
      null,
      icon("search"),
      h("input", {
        role: "combobox",
        "aria-label": "Search",
        "aria-expanded": true,
        "aria-controls": "results",
        "aria-activedescendant": `result-${selected}`,
        placeholder: "Name, kind, status, label, host or image",
        autocomplete: "off",
        spellcheck: false,
        value: query,
        onKeyDown,
        onInput: (/** @type {Event} */ event) => setState({ query: valueOf(event), cursor: 0 }),
      }),
    ),
    h(
      "ul",
      { id: "results", role: "listbox" },
      results.map(({ target, content }, index) =>
        h(
          "li",
          {
            key: target,
            id: `result-${index}`,
            role: "option",
            "aria-selected": index === selected,
            onClick: () => choose(index),
          },
          content,
        ),
      ),
    ),
    !results.length && note(`Nothing${isAllSeen() ? "" : " that you can see"} matches. Try fewer words.`),
  );
}
