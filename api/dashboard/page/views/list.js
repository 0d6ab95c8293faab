// All objects of one kind.

import { chosenNamespace, obstacleTo } from "../actions/obstacles.js";
import { address, amend, isInFilter } from "../address.js";
import { VIEWS } from "../kinds/index.js";
import { kindNamed } from "../model/kinds.js";
import { figure } from "../model/quantity.js";
import { matching } from "../model/search.js";
import { TONES, countTones, standingOf } from "../model/standing.js";
import { CREATED, NAME, NAMESPACE, STATUS, uidOf } from "../parts/columns.js";
import { choice, commandLine, filterBox } from "../parts/controls.js";
import { icon, kindIcon } from "../parts/icon.js";
import { emptyState, heading, loading, refused } from "../parts/layout.js";
import { TONE_NAMES, prose } from "../parts/status.js";
import { longTable } from "../parts/table.js";
import { h } from "../vendor/preact.js";
import { startDraft } from "./apply.js";

/** @typedef {import("../model/kinds.js").Kind} Kind */

/** @param {{ kind: Kind }} props */
export const List = ({ kind }) => [heading(kind.title, VIEWS[kind.name].about), content(kind)];

/** @param {Kind} kind */
function content(kind) {
  const { filter, params } = address();
  const { columns, Picture } = VIEWS[kind.name];
  if (!kind.collection.isLoaded) return loading();
  const refusal = kind.collection.refusal(filter);
  if (refusal) return refused(kind.title, refusal);
  const all = kind.collection.items.filter(isInFilter);
  if (!all.length)
    return firstSteps(kind.name, `No ${kind.title} ${filter && !kind.isGlobal ? `in ${filter}` : "yet"}`);

  const found = matching(all, params.q ?? "");
  const shown = params.status ? found.filter((object) => standingOf(object).tone === params.status) : found;
  const place = filter || kind.isGlobal ? [] : [NAMESPACE];
  return [
    h("div", { class: "toolbar" }, filterBox(`Filter ${kind.title}`), toneChoice(found)),
    shown.length > 0 && Picture && h(Picture, { objects: shown }),
    shown.length
      ? h("div", { class: "card" }, longTable([NAME, ...place, STATUS, ...columns, CREATED], shown, uidOf))
      : emptyState(
          icon("search"),
          `No ${kind.name} matches`,
          h(
            "button",
            { type: "button", onClick: () => amend({ q: undefined, status: undefined }) },
            "Clear the filter",
          ),
        ),
  ];
}

/** @param {ApiObject[]} objects */
function toneChoice(objects) {
  const counts = countTones(objects);
  const count = (/** @type {number} */ value) => h("span", { class: "count" }, figure(value));
  const offered = TONES.filter((tone) => counts[tone] || tone === address().params.status);
  return choice("Status", "status", [
    ["", ["All", count(objects.length)]],
    ...offered.map(
      (tone) =>
        /** @type {[string, Children]} */ ([
          tone,
          [h("span", { class: `dot ${tone}` }), TONE_NAMES[tone], count(counts[tone])],
        ]),
    ),
  ]);
}

/** Says how to get a first object of a kind. @param {string} kind @param {string} title */
export function firstSteps(kind, title) {
  const { hint, command, example } = VIEWS[kind].start;
  const obstacle = obstacleTo(
    [{ verb: "create", resource: kindNamed(kind)?.plural ?? "" }],
    chosenNamespace(),
  );
  return emptyState(
    kindIcon(kind),
    title,
    h("p", null, prose(hint)),
    commandLine(command),
    example &&
      h(
        "button",
        {
          type: "button",
          disabled: Boolean(obstacle),
          title: obstacle,
          onClick: () => startDraft(example, { isExample: true }),
        },
        "Start from an example",
      ),
  );
}
