// One object: how it stands, what can be done to it, and its tabs.

import { ActionButtons } from "../actions/buttons.js";
import { deletion } from "../actions/delete.js";
import { edit } from "../actions/edit.js";
import { address, href } from "../address.js";
import { VIEWS } from "../kinds/index.js";
import { isTroubled, standingOf } from "../model/standing.js";
import { timelineOf } from "../model/timeline.js";
import { kindIcon } from "../parts/icon.js";
import { card, emptyState, loading, refused, when } from "../parts/layout.js";
import { prose, status } from "../parts/status.js";
import { eventList } from "../parts/timeline.js";
import { Yaml } from "../parts/yaml.js";
import { Fragment, h } from "../vendor/preact.js";
import { Summary } from "./summary.js";

/** @param {{ object: ApiObject }} props */
const ObjectEvents = ({ object }) =>
  card({ title: "Events" }, eventList(timelineOf(object), object.metadata.namespace ?? ""));

/** @param {{ kind: import("../model/kinds.js").Kind, namespace: string, name: string }} props */
export function ObjectPage({ kind, namespace, name }) {
  /** @type {ApiObject | undefined} */
  const object = kind.collection.get(namespace, name);
  const list = href(`/${kind.plural}`);
  if (!object) {
    if (!kind.collection.isLoaded) return loading();
    const refusal = kind.collection.refusal(namespace);
    if (refusal) return refused(kind.title, refusal);
    return emptyState(
      kindIcon(kind.name),
      `There is no ${kind.name} ${name}${namespace && ` in ${namespace}`}`,
      h("p", null, "It may have been deleted. If it is created, it appears here."),
      h("a", { class: "button", href: list }, `All ${kind.title}`),
    );
  }

  const view = VIEWS[kind.name];
  /** @type {Tab<any>[]} */
  const tabs = [
    { id: "", title: "Summary", Content: Summary },
    ...(view.tabs ?? []),
    { id: "events", title: "Events", Content: ObjectEvents },
    { id: "yaml", title: "YAML", Content: Yaml },
  ];
  const tab = tabs.find(({ id }) => id === address().params.tab) ?? tabs[0];
  const actions = object.metadata.deletionTimestamp
    ? []
    : [...(view.actions?.(object) ?? []), edit(object), deletion(object, view.loss)];
  const { tone, message, since } = standingOf(object);

  // By the UID, so that a namesake inherits nothing.
  return h(
    Fragment,
    { key: object.metadata.uid },
    h(
      "header",
      { class: "heading" },
      h(
        "div",
        null,
        h(
          "nav",
          { class: "crumbs", "aria-label": "Breadcrumbs" },
          h("a", { href: list }, kind.title),
          namespace && h("a", { href: href(`/${kind.plural}`, { ns: namespace }) }, namespace),
        ),
        h("div", { class: "title" }, h("h1", null, name), status(object)),
        !isTroubled(object) && h("p", { class: "quiet" }, prose(message)),
      ),
      h(ActionButtons, { object, actions }),
    ),
    isTroubled(object) && h("p", { class: `callout ${tone}` }, h("span", null, prose(message)), when(since)),
    h(
      "nav",
      { class: "tabs", "aria-label": "Tabs" },
      tabs.map(({ id, title }) =>
        h(
          "a",
          {
            key: id,
            href: href(address().path, { tab: id }),
            "aria-current": id === tab.id ? "page" : undefined,
          },
          title,
        ),
      ),
    ),
    h(tab.Content, { key: tab.id, object }),
  );
}
