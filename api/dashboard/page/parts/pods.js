// Pods and their containers, as other kinds show them.

import { address } from "../address.js";
import { pods, replicasets } from "../cluster/cluster.js";
import { containersOf, ownPodsOf, statusesOf } from "../model/pods.js";
import { sum } from "../model/treemap.js";
import { h } from "../vendor/preact.js";
import { absence } from "./absence.js";
import { CREATED, NAME, STATUS, uidOf } from "./columns.js";
import { choice } from "./controls.js";
import { card, note } from "./layout.js";
import { namedLink } from "./links.js";
import { LogCard } from "./log.js";
import { longTable } from "./table.js";

/** @param {Pod} pod */
export const restartsOf = (pod) => sum(statusesOf(pod).map(({ restartCount }) => restartCount ?? 0));

/** @param {Pod} pod */
export const hostOf = (pod) => namedLink(pod, "Host", pod.spec.nodeName);

/** @type {Column<Pod>[]} */
export const POD_COLUMNS = [
  { title: "Host", cell: hostOf, order: ({ spec }) => spec.nodeName ?? "" },
  {
    title: "Restarts",
    cell: (pod) => restartsOf(pod) || h("span", { class: "quiet" }, "0"),
    order: restartsOf,
    class: "end",
  },
];

/** @param {ApiObject} object @param {Pod[]} shown Those that it has or uses. */
export function podCard({ kind, metadata }, shown) {
  const searched = kind === "Deployment" ? [replicasets, pods] : [pods];
  return card(
    { title: "Pods" },
    shown.length
      ? longTable([NAME, STATUS, ...POD_COLUMNS, CREATED], shown, uidOf)
      : note(absence(searched, metadata.namespace, "It has none.")),
  );
}

/** @param {{ object: ApiObject }} props */
export const OwnPods = ({ object }) => podCard(object, ownPodsOf(object));

/** @param {PodSpec} spec */
export function imagesOf(spec) {
  const images = [...new Set(spec.containers.map(({ image }) => image))].join(", ");
  return h("span", { class: "clipped", title: images }, images);
}

/** Content for one container, which the user chooses if there are several. @param {PodSpec} spec @param {(container: string) => Children} content */
export function perContainer(spec, content) {
  const names = containersOf(spec).map(({ name }) => name);
  const chosen = names.find((name) => name === address().params.container) ?? names[0];
  return [
    names.length > 1 &&
      h(
        "div",
        { class: "toolbar" },
        choice(
          "Container",
          "container",
          names.map((name) => [name, name]),
        ),
      ),
    content(chosen),
  ];
}

/** Of a Pod, or merged of a workload's Pods. @type {Tab<Pod | Workload | Job>} */
export const LOGS = {
  id: "logs",
  title: "Logs",
  Content({ object }) {
    const { spec, metadata } = object;
    const isMerged = "template" in spec;
    const names = (isMerged ? ownPodsOf(object) : [object]).map((pod) => pod.metadata.name);
    return perContainer(isMerged ? spec.template.spec : spec, (container) =>
      h(LogCard, {
        key: container,
        title: "Logs",
        namespace: metadata.namespace,
        names,
        isMerged,
        container,
      }),
    );
  },
};
