import { obstacleToApplying } from "../actions/obstacles.js";
import { address, go, href, hrefWith } from "../address.js";
import { isLoaded, namespaces, outage, session } from "../cluster/cluster.js";
import { valueOf } from "../parts/controls.js";
import { icon } from "../parts/icon.js";
import { badge } from "../parts/status.js";
import { h } from "../vendor/preact.js";
import { openSearch } from "./search.js";

export function topbar() {
  const connection = outage()
    ? badge("bad", "Disconnected")
    : isLoaded()
      ? badge("ok", "Live")
      : badge("busy", "Connecting");
  return h(
    "header",
    { class: "topbar" },
    namespaceFilter(),
    h(
      "button",
      { type: "button", class: "find", "aria-label": "Search", title: "Search", onClick: openSearch },
      icon("search"),
      h("span", null, "Search"),
      h("kbd", null, "/"),
    ),
    h("span", { class: "connection", role: "status", "aria-label": "Connection" }, connection),
    applyLink(),
  );
}

function applyLink() {
  const obstacle = obstacleToApplying();
  const target = obstacle
    ? { role: "link", "aria-disabled": true, title: obstacle }
    : { href: href("/apply") };
  return h("a", { class: "button primary", ...target }, icon("plus"), "Apply YAML");
}

/** A menu, or a field for a user who may not list the namespaces. */
function namespaceFilter() {
  const { filter } = address();
  const props = {
    id: "namespace",
    "aria-label": "Namespace",
    onChange: (/** @type {Event} */ event) => narrowTo(valueOf(event).trim()),
  };
  if (namespaces.isNarrowed) {
    return h("input", {
      ...props,
      key: filter,
      defaultValue: filter,
      placeholder: session.namespace,
      spellcheck: false,
    });
  }
  const names = new Set(["", ...namespaces.items.map(({ metadata }) => metadata.name), filter]);
  return h(
    "select",
    { ...props, value: filter },
    [...names].map((name) => h("option", { key: name, value: name }, name || "All namespaces")),
  );
}

/** From an object that the new filter hides, it goes to that kind's list. @param {string} ns */
function narrowTo(ns) {
  const { section, namespace } = address();
  go(ns && namespace && ns !== namespace ? href(`/${section}`, { ns }) : hrefWith({ ns, page: undefined }));
}
