// The kinds that keep a number of Pods running.

import { scale } from "../actions/scale.js";
import { ownPodsOf, replicasOf } from "../model/pods.js";
import { isFinished } from "../model/standing.js";
import { OWNER } from "../parts/columns.js";
import { LOGS, OwnPods, imagesOf } from "../parts/pods.js";
import { toneBar } from "../parts/status.js";
import { h } from "../vendor/preact.js";

/** @param {Workload} object */
function readiness(object) {
  const { ready, wanted } = replicasOf(object);
  return `${ready} of ${wanted}`;
}

/** @type {Column<Workload>} */
const READY = {
  title: "Ready",
  cell: (object) =>
    h(
      "div",
      { class: "gauge" },
      h("span", null, readiness(object)),
      toneBar(ownPodsOf(object).filter((pod) => !isFinished(pod))),
    ),
  order: (object) => replicasOf(object).ready,
};

/** @type {Omit<KindView<Workload>, "about">} */
const SHARED = {
  start: { hint: "Apply a manifest or a chart that has one.", command: "kubectl apply -f manifest.yaml" },
  columns: [READY, { title: "Image", cell: ({ spec }) => imagesOf(spec.template.spec) }],
  Summary: OwnPods,
  facts: (object) => [
    ["Ready", readiness(object)],
    ["Up to date", object.kind !== "ReplicaSet" && replicasOf(object).updated],
    ["Image", imagesOf(object.spec.template.spec)],
    ["Strategy", (object.spec.strategy ?? object.spec.updateStrategy)?.type],
  ],
  tabs: [LOGS],
  loss: () => "This stops and erases its Pods. Their claims stay.",
};

/** @type {KindView<Workload>} */
export const deployment = {
  ...SHARED,
  about: "Interchangeable Pods, with rolling updates.",
  actions: (object) => [scale(object)],
};

/** @type {KindView<Workload>} */
export const replicaSet = {
  ...SHARED,
  about: "The Pods of one revision of a Deployment.",
  columns: [OWNER, ...SHARED.columns],
};

/** @type {KindView<Workload>} */
export const statefulSet = {
  ...SHARED,
  about: "Pods that each keep a name and claims of their own.",
  actions: (object) => [scale(object)],
  loss: ({ spec }) =>
    spec.persistentVolumeClaimRetentionPolicy?.whenDeleted === "Delete"
      ? "This stops and erases its Pods, and deletes their claims with the data in them."
      : "This stops and erases its Pods. Their claims stay.",
};

/** @type {KindView<Workload>} */
export const daemonSet = { ...SHARED, about: "One Pod on each host." };
