import { forkSnapshot } from "../actions/fork.js";
import { machines } from "../cluster/cluster.js";
import { bytes, counted } from "../model/quantity.js";
import { forksOf } from "../model/relations.js";
import { absence } from "../parts/absence.js";
import { when } from "../parts/layout.js";
import { namedLink } from "../parts/links.js";
import { HOST, machineCard, specFacts } from "../parts/machines.js";

/** @param {Snapshot} object */
const original = (object) => namedLink(object, "Machine", object.spec.machine);

/** @param {Snapshot} object */
const holds = ({ status }) => status?.holds?.join(", ");

/** @param {Snapshot} object */
const size = ({ status }) => status?.bytes !== undefined && bytes(status.bytes);

/** @type {KindView<Snapshot>} */
export const snapshot = {
  about: "Saved states of Machines, from which copies start.",
  start: { hint: "Choose “Snapshot” on a Machine's page, or run this.", command: "hearth snapshot MACHINE" },
  columns: [
    { title: "Of", cell: original, order: ({ spec }) => spec.machine },
    { title: "Holds", cell: holds },
    { title: "Size", cell: size, order: ({ status }) => status?.bytes ?? 0, class: "end" },
    {
      title: "Forks",
      cell: (object) => forksOf(object).length,
      order: (object) => forksOf(object).length,
      class: "end",
    },
  ],
  Summary: ({ object }) =>
    machineCard(
      "Forks",
      forksOf(object),
      absence([machines], object.metadata.namespace, "No Machine has started from it."),
    ),
  facts: (object) => [
    ["Of", original(object)],
    ["Taken", when(object.status?.takenAt)],
    ["Taken on", HOST.cell(object)],
    ["Holds", holds(object)],
    ["Size", size(object)],
    ["Kept for", object.spec.keepFor],
    ...(object.status?.source ? specFacts(object, object.status.source) : []),
  ],
  actions: (object) => [forkSnapshot(object)],
  loss(object) {
    const waiting = forksOf(object).filter(({ status }) =>
      ["Pending", "Starting"].includes(status?.phase ?? ""),
    ).length;
    const stranded = waiting ? ` But ${counted(waiting, "fork")} cannot start without it.` : "";
    return `This erases the saved state. Forks that have started do not need it, and go on.${stranded}`;
  },
};
