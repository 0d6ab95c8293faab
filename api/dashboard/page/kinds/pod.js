import { hrefOf } from "../address.js";
import { referenceTo } from "../model/kinds.js";
import { ofContainer } from "../model/kubernetes.js";
import { claimsOf, containersOf, isWorkload, statusOfContainer } from "../model/pods.js";
import { ownerOf } from "../model/relations.js";
import { OWNER } from "../parts/columns.js";
import { card, code } from "../parts/layout.js";
import { namedLink } from "../parts/links.js";
import { LOGS, POD_COLUMNS, hostOf, perContainer, restartsOf } from "../parts/pods.js";
import { badge } from "../parts/status.js";
import { table } from "../parts/table.js";
import { TerminalCard } from "../parts/terminal.js";
import { h } from "../vendor/preact.js";

/** @param {{ object: Pod }} props */
function Summary({ object }) {
  /** @type {Column<Container>[]} */
  const columns = [
    {
      title: "Name",
      cell: (container) => [
        h(
          "a",
          { class: "name", href: hrefOf(referenceTo(object), { tab: "logs", container: container.name }) },
          container.name,
        ),
        !object.spec.containers.includes(container) &&
          h("div", { class: "why" }, container.restartPolicy === "Always" ? "sidecar" : "init"),
      ],
    },
    {
      title: "Status",
      cell({ name }) {
        const { tone, reason, message } = ofContainer(statusOfContainer(object, name));
        return [badge(tone, reason), message && h("div", { class: "why", title: message }, message)];
      },
    },
    { title: "Image", cell: ({ image }) => h("span", { class: "clipped", title: image }, image) },
    {
      title: "Restarts",
      cell: ({ name }) => statusOfContainer(object, name)?.restartCount ?? 0,
      class: "end",
    },
  ];
  return [
    card(
      { title: "Containers" },
      table(columns, containersOf(object.spec), ({ name }) => name),
    ),
    h(LOGS.Content, { object }),
  ];
}

/** @param {{ object: Pod }} props */
const Terminals = ({ object }) =>
  perContainer(object.spec, (container) => h(TerminalCard, { key: container, object, container }));

/** @type {KindView<Pod>} */
export const pod = {
  about: "Containers that share an address and volumes. Machines have a page of their own.",
  start: {
    hint: "A Deployment or a Job makes Pods, and so does this.",
    command: "kubectl run whoami --image traefik/whoami",
  },
  columns: [OWNER, ...POD_COLUMNS],
  Summary,
  facts: (object) => [
    ["Host", hostOf(object)],
    ["Address", code(object.status?.podIP)],
    ["Acts as", object.spec.serviceAccountName],
    [
      "Claims",
      claimsOf(object).map((name) => h("div", null, namedLink(object, "PersistentVolumeClaim", name))),
    ],
    ["Restarts", restartsOf(object)],
  ],
  tabs: [LOGS, { id: "terminal", title: "Terminal", Content: Terminals }],
  loss(object) {
    const owner = ownerOf(object);
    return `This stops it and erases its logs. Its claims stay.${owner && isWorkload(owner) ? ` Its ${owner.kind} may start another.` : ""}`;
  },
};
