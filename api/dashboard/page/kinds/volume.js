import { amount, bytes } from "../model/quantity.js";
import { card } from "../parts/layout.js";
import { namedLink } from "../parts/links.js";
import { HOST } from "../parts/machines.js";
import { gauge, meter } from "../parts/meter.js";
import { prose } from "../parts/status.js";
import { usersCard } from "../parts/users.js";
import { h } from "../vendor/preact.js";

const EXAMPLE = `apiVersion: hearth.dev/v1
kind: Volume
metadata:
  name: data
spec:
  size: 1Gi
`;

/** @param {Volume} object */
const spaceOf = ({ spec, status }) => ({ used: amount(status?.used), size: amount(spec.size) });

/** @param {Volume} object */
function space(object) {
  const { used, size } = spaceOf(object);
  return gauge(used, size, `${bytes(used)} of ${bytes(size)}`);
}

/** @param {Volume} object */
const writer = (object) => namedLink(object, "Machine", object.status?.machine);

/** @param {{ object: Volume }} props */
function Summary({ object }) {
  const { name } = object.metadata;
  const { used, size } = spaceOf(object);
  return [
    card(
      { title: "Space" },
      h(
        "div",
        { class: "rollout" },
        h(
          "div",
          null,
          h("strong", null, bytes(used)),
          h("span", { class: "quiet" }, ` of ${bytes(size)} used`),
        ),
        meter(used, size, "Used"),
      ),
    ),
    usersCard(
      object,
      ({ volumes }) => volumes?.some((mount) => mount.name === name),
      prose(`Nothing mounts it. Put \`volumes: [{name: ${name}, path: /data}]\` in an App's template.`),
    ),
  ];
}

/** @type {KindView<Volume>} */
export const volume = {
  about: "Disks that stay on one host and outlive Machines.",
  start: {
    hint: "A Volume keeps an App's data through restarts and rollouts.",
    command: "hearth apply -f volume.yaml",
    example: EXAMPLE,
  },
  columns: [
    { title: "Used", cell: space, order: (object) => spaceOf(object).used },
    { title: "Machine", cell: writer },
    HOST,
  ],
  Summary,
  facts: (object) => [
    ["Size", object.spec.size],
    ["Machine", writer(object)],
    ["Host", HOST.cell(object)],
    ["Isolation", object.status?.isolation],
  ],
  loss: () => "Its data is kept for 7 days, in which `hearth volume restore` brings it back.",
};
