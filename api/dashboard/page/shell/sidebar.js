import { address, href, isInFilter } from "../address.js";
import { session } from "../cluster/cluster.js";
import { figure } from "../model/quantity.js";
import { problems } from "../model/problems.js";
import { iconButton } from "../parts/controls.js";
import { h } from "../vendor/preact.js";
import { showShortcuts } from "./keys.js";
import { SECTIONS } from "./sections.js";
import { switchTheme } from "./theme.js";

export function sidebar() {
  const { user, server, version } = session;
  return h(
    "aside",
    { class: "sidebar" },
    h("a", { class: "brand", href: href("/") }, h("img", { src: "icon.svg", alt: "" }), "Hearth"),
    h("nav", { "aria-label": "Sections" }, SECTIONS.filter(isListed).map(entry)),
    h(
      "footer",
      null,
      h(
        "div",
        { title: `Hearth ${version} at ${server}` },
        h("strong", null, user),
        h("span", { class: "quiet" }, server.replace(/^https:\/\//, "")),
      ),
      iconButton("keyboard", "Keyboard shortcuts", showShortcuts),
      iconButton("theme", "Switch between light and dark", switchTheme),
    ),
  );
}

/** Kubernetes' kinds are many, so only those in use take up room. @param {(typeof SECTIONS)[number]} section */
const isListed = ({ id, kind }) =>
  !kind?.isKubernetes || kind.collection.items.length > 0 || address().section === id;

/** @param {(typeof SECTIONS)[number]} section */
function entry({ id, title, symbol, kind }) {
  const count = kind?.collection.items.filter(isInFilter).length;
  // Of the worst, which comes first.
  const tone = problems().find(
    ({ subjects: [subject] }) => subject.kind === kind?.name && isInFilter(subject),
  )?.tone;
  return h(
    "a",
    { key: id, href: href(`/${id}`), "aria-current": address().section === id ? "page" : undefined },
    symbol(),
    h("span", null, title),
    tone && h("span", { class: `dot ${tone}`, role: "img", "aria-label": "needs attention" }),
    Boolean(count) && h("span", { class: "count" }, figure(count ?? 0)),
  );
}
