import { RESOURCES, RESOURCE_NAMES, claimsOn, loadOf } from "../model/capacity.js";
import { machines, volumes } from "../cluster/cluster.js";
import { counted, measure } from "../model/quantity.js";
import { absence } from "../parts/absence.js";
import { NAMESPACE, uidOf } from "../parts/columns.js";
import { card, code } from "../parts/layout.js";
import { RESTARTS, machineCard } from "../parts/machines.js";
import { gauge } from "../parts/meter.js";
import { Packing, resourceChoice } from "../parts/packing.js";
import { h } from "../vendor/preact.js";

const PICTURED = 24;

/** @param {Host} object @param {Resource} resource */
function load(object, resource) {
  const { reserved, capacity } = loadOf([object], resource);
  return gauge(reserved, capacity, `${measure(resource, reserved)} of ${measure(resource, capacity)}`);
}

/** @param {{ objects: Host[] }} props */
function Picture({ objects }) {
  const rest =
    objects.length > PICTURED &&
    h("span", { class: "quiet" }, `The first ${PICTURED}. Filter to see others.`);
  return card(
    { title: "Reserved capacity", aside: h("div", { class: "tools" }, rest, resourceChoice()) },
    h(
      "div",
      { class: "packings" },
      objects.slice(0, PICTURED).map((object) => h(Packing, { key: uidOf(object), host: object })),
    ),
  );
}

/** @param {Host} object */
const machineCount = (object) => claimsOn(object).filter((claim) => claim.object.kind === "Machine").length;

/** @param {Host} object */
function loss({ metadata: { name } }) {
  const here = volumes.items.filter(({ status }) => status?.host === name).length;
  const kept = volumes.isNarrowed ? "any Volume" : `its ${counted(here, "Volume")}`;
  return [
    "This ends the host's Machines for good; their files stay on that computer for 7 days. A node then needs a new token to join, and a host under `hearth up` registers again by itself.",
    (here > 0 || volumes.isNarrowed) &&
      `The data of ${kept} stays on that computer, and is out of reach until the host is back under this name.`,
    "To move Apps away first, use `hearth drain`.",
  ]
    .filter(Boolean)
    .join(" ");
}

/** @type {KindView<Host>} */
export const host = {
  about: "The computers that run Machines, and what is reserved on each.",
  start: { hint: "This prints the command with which a computer joins.", command: "hearth token create" },
  columns: [
    { title: "Machines", cell: machineCount, order: machineCount, class: "end" },
    ...RESOURCES.map(
      (resource) =>
        /** @type {Column<Host>} */ ({
          title: RESOURCE_NAMES[resource],
          cell: (object) => load(object, resource),
          order: (object) => loadOf([object], resource).reserved,
        }),
    ),
    { title: "Runs", cell: ({ status }) => status?.isolations?.join(", ") },
  ],
  Picture,
  Summary: ({ object }) => [
    h(Picture, { objects: [object] }),
    machineCard(
      "Machines",
      machines.items.filter(({ status }) => status?.host === object.metadata.name),
      absence(
        [machines],
        undefined,
        machines.isNarrowed ? "None that you can see is here." : "None has been placed here.",
      ),
      [NAMESPACE, RESTARTS],
    ),
  ],
  facts(object) {
    const { address, isolations, vmm, osImage, kernel, arch, version } = object.status ?? {};
    return [
      ...RESOURCES.map(
        (resource) => /** @type {Fact} */ ([RESOURCE_NAMES[resource], load(object, resource)]),
      ),
      ["Address", code(address)],
      ["Subnet", code(object.spec.subnet)],
      ["Runs", isolations?.join(", ")],
      ["VMM", vmm && [vmm.name, vmm.version, vmm.message && `(${vmm.message})`].filter(Boolean).join(" ")],
      ["System", [osImage, arch].filter(Boolean).join(", ")],
      ["Kernel", kernel],
      ["Hearth", version],
    ];
  },
  loss,
};
