// The frame around every view, and the choice of view by address.

import { address, href, isInFilter } from "../address.js";
import { outage } from "../cluster/cluster.js";
import { followTraffic, trafficPath } from "../cluster/traffic.js";
import { problems } from "../model/problems.js";
import { icon } from "../parts/icon.js";
import { emptyState } from "../parts/layout.js";
import { prose } from "../parts/status.js";
import { useErrorBoundary, useLayoutEffect, useRef } from "../vendor/hooks.js";
import { Fragment, h } from "../vendor/preact.js";
import { Apply } from "../views/apply.js";
import { Edit } from "../views/edit.js";
import { Events } from "../views/events.js";
import { List } from "../views/list.js";
import { ObjectPage } from "../views/object.js";
import { Overview } from "../views/overview.js";
import { dialog } from "./dialog.js";
import { notices } from "./notices.js";
import { SECTIONS } from "./sections.js";
import { sidebar } from "./sidebar.js";
import { topbar } from "./topbar.js";

export function Shell() {
  const { path } = address();
  const main = useRef(/** @type {HTMLElement | null} */ (null));
  const failure = outage();
  useLayoutEffect(() => {
    if (!main.current?.contains(document.activeElement)) main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [path]);
  useLayoutEffect(() => {
    document.title = title();
  }, [title()]);
  useLayoutEffect(() => followTraffic(trafficPath()), [trafficPath()]);

  return h(
    Fragment,
    null,
    sidebar(),
    h(
      "div",
      { class: "stage" },
      h(
        "div",
        { class: "pinned" },
        topbar(),
        failure &&
          h(
            "p",
            { class: "outage bad", role: "alert" },
            icon("alert"),
            h("span", null, h("strong", null, "What you see may be out of date. "), prose(failure)),
          ),
      ),
      h("main", { ref: main, tabIndex: -1, class: failure ? "stale" : undefined }, h(View, { key: path })),
    ),
    dialog(),
    notices(),
  );
}

function title() {
  const { section, name } = address();
  const count = problems().filter(({ subjects }) => isInFilter(subjects[0])).length;
  const place = name || SECTIONS.find(({ id }) => id === section)?.title;
  const state = outage() ? "(disconnected) " : count ? `(${count}) ` : "";
  return `${state}${place ? `${place} · ` : ""}Hearth`;
}

function View() {
  const { section, namespace, name, params } = address();
  const [error] = useErrorBoundary((caught) => console.error(caught));
  const home = h("a", { class: "button", href: href("/") }, "Go to the overview");
  if (error) return emptyState(icon("alert"), "This page cannot be drawn", h("p", null, String(error)), home);

  const kind = SECTIONS.find(({ id }) => id === section)?.kind;
  if (kind && name && params.view === "edit") return h(Edit, { kind, namespace, name });
  if (kind) return name ? h(ObjectPage, { kind, namespace, name }) : h(List, { kind });
  if (section === "") return h(Overview, null);
  if (section === "events") return h(Events, null);
  if (section === "apply") return h(Apply, null);
  return emptyState(icon("search"), "There is no such page", home);
}
