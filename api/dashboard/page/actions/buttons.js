// An object's actions as buttons. One that cannot be used is disabled, and says why.

import { once } from "../parts/controls.js";
import { icon } from "../parts/icon.js";
import { attempt } from "../shell/notices.js";
import { useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";
import { obstacleTo } from "./obstacles.js";

/** @param {{ object: ApiObject, actions: Action[] }} props */
export function ActionButtons({ object, actions }) {
  const [pending, setPending] = useState(/** @type {string[]} */ ([]));

  /** @param {Action} action */
  function button(action) {
    const { label } = action;
    const obstacle = obstacleTo(action.rights, object.metadata.namespace) ?? action.obstacle;
    const isPending = pending.includes(label);
    async function run() {
      if (isPending) return;
      setPending((labels) => [...labels, label]);
      await attempt(action.run);
      setPending((labels) => labels.filter((other) => other !== label));
    }
    return h(
      "button",
      {
        type: "button",
        disabled: Boolean(obstacle),
        title: obstacle,
        "aria-busy": Boolean(action.isBusy || isPending),
        onClick: once(run),
      },
      icon(action.icon),
      label,
    );
  }
  return h("div", { class: "tools", role: "group", "aria-label": "Actions" }, actions.map(button));
}
