// An object's first tab: its kind's own content, and beside that what every object has.

import { href } from "../address.js";
import { VIEWS } from "../kinds/index.js";
import { kindOf, referenceTo } from "../model/kinds.js";
import { ownerOf, syncOf } from "../model/relations.js";
import { standingOf } from "../model/standing.js";
import { card, factList, note, when } from "../parts/layout.js";
import { referenceLink } from "../parts/links.js";
import { badge, prose } from "../parts/status.js";
import { h } from "../vendor/preact.js";

/** @param {{ object: ApiObject }} props */
export function Summary({ object }) {
  const view = VIEWS[object.kind];
  const [owner, sync] = [ownerOf(object), syncOf(object)];
  /** @type {Fact[]} */
  const facts = [
    ["Owner", owner && referenceLink(owner)],
    ["Applied by", sync && referenceLink(referenceTo(sync))],
    ...view.facts(object),
    ["Created", when(object.metadata.creationTimestamp)],
  ];
  return h(
    "div",
    { class: "columns" },
    h("div", { class: "stack" }, h(view.Summary, { object })),
    h(
      "div",
      { class: "stack" },
      card({ title: "Details" }, factList(facts)),
      conditionsCard(object),
      labelsCard(object),
    ),
  );
}

/** @param {ApiObject} object @param {string} type @param {string} status */
function toneOf(object, type, status) {
  if (status !== "True") return "rest";
  if (type === "DiskPressure") return "warn";
  if (kindOf(object).isKubernetes && !/Fail|Disruption|Suspended/.test(type)) return "ok";
  const { tone } = standingOf(object);
  return type === "Ready" && tone !== "rest" ? "ok" : tone;
}

/** @param {ApiObject} object */
function conditionsCard(object) {
  const conditions = object.status?.conditions ?? [];
  /** @param {Condition} condition */
  const line = ({ type, status, reason, message, lastTransitionTime }) =>
    h(
      "li",
      { key: type },
      h(
        "div",
        null,
        h("strong", null, type),
        badge(toneOf(object, type, status), status),
        when(lastTransitionTime),
      ),
      message && h("p", null, `${reason}: `, message),
    );
  // Several of Kubernetes' kinds never have any.
  if (!conditions.length && kindOf(object).isKubernetes) return undefined;
  return card(
    { title: "Conditions" },
    conditions.length
      ? h("ul", { class: "conditions" }, conditions.map(line))
      : note(prose("no controller has looked at it yet.")),
  );
}

/** Each label leads to the others of the kind that have it. @param {ApiObject} object */
function labelsCard(object) {
  const { labels = {}, annotations = {} } = object.metadata;
  const pairs = Object.entries(labels).map((pair) => pair.join("="));
  const notes = Object.entries(annotations).filter(([key]) => !key.startsWith("kubectl.kubernetes.io/"));
  return [
    pairs.length > 0 &&
      card(
        { title: "Labels" },
        h(
          "div",
          { class: "chips" },
          pairs.map((q) => h("a", { key: q, href: href(`/${kindOf(object).plural}`, { q }) }, q)),
        ),
      ),
    notes.length > 0 && card({ title: "Annotations", class: "annotations" }, factList(notes)),
  ];
}
