import { pods } from "../cluster/cluster.js";
import { claimsOf } from "../model/pods.js";
import { amount } from "../model/quantity.js";
import { namedLink } from "../parts/links.js";
import { podCard } from "../parts/pods.js";

/** @param {VolumeClaim} claim */
const sizeOf = ({ spec }) => spec.resources.requests.storage;

/** @param {VolumeClaim} claim */
const volumeOf = (claim) => namedLink(claim, "Volume", claim.spec.volumeName);

/** @param {VolumeClaim} claim */
const usersOf = ({ metadata: { namespace, name } }) =>
  pods.items.filter((pod) => pod.metadata.namespace === namespace && claimsOf(pod).includes(name));

/** @type {KindView<VolumeClaim>} */
export const claim = {
  about: "PersistentVolumeClaims, each of which gets a Volume for its Pods.",
  start: {
    hint: "A claim keeps a Pod's data through restarts and rollouts.",
    command: "kubectl apply -f claim.yaml",
  },
  columns: [
    { title: "Size", cell: sizeOf, order: (object) => amount(sizeOf(object)) },
    { title: "Volume", cell: volumeOf },
  ],
  Summary: ({ object }) => podCard(object, usersOf(object)),
  facts: (object) => [
    ["Size", sizeOf(object)],
    ["Volume", volumeOf(object)],
    ["Class", object.spec.storageClassName],
    ["Access", object.spec.accessModes?.join(", ")],
  ],
  loss: () =>
    "This deletes its Volume, once no Pod uses it, unless its class retains that. The data is kept for 7 days, in which `hearth volume restore` brings it back.",
};
