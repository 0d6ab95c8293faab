// An object's actions as buttons. One that the user may not use is disabled, and says why.

import { outage, session } from "../cluster/cluster.js";
import { allows, rulesIn } from "../cluster/rights.js";
import { icon } from "../parts/icon.js";
import { attempt } from "../shell/notices.js";
import { useEffect, useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";

/** @param {{ object: ApiObject, actions: Action[] }} props */
export function ActionButtons({ object: { metadata }, actions }) {
  const namespace = metadata.namespace ?? session.namespace;
  const isOffline = Boolean(outage());
  const [rules, setRules] = useState(
    /** @type {import("../cluster/rights.js").Rule[] | undefined} */ (undefined),
  );
  const [pending, setPending] = useState(/** @type {string[]} */ ([]));
  useEffect(() => {
    if (namespace && !isOffline) rulesIn(namespace).then(setRules, () => setRules(undefined));
  }, [namespace, isOffline]);

  /** @param {Action} action */
  function button({ label, icon: symbol, right, run, isBusy }) {
    const isForbidden = rules && !allows(rules, right, metadata.name);
    const obstacle = isOffline
      ? "The page is disconnected"
      : isForbidden
        ? `You may not ${right.join(" ")} here`
        : undefined;
    const isPending = pending.includes(label);
    async function onClick() {
      if (isPending) return;
      setPending((labels) => [...labels, label]);
      await attempt(run);
      setPending((labels) => labels.filter((other) => other !== label));
    }
    return h(
      "button",
      {
        type: "button",
        disabled: Boolean(obstacle),
        title: obstacle,
        "aria-busy": Boolean(isBusy || isPending),
        onClick,
      },
      icon(symbol),
      label,
    );
  }
  return h("div", { class: "tools", role: "group", "aria-label": "Actions" }, actions.map(button));
}
