// Machines and their specs, as other kinds show them.

import { imageName, parentOf } from "../model/relations.js";
import { h } from "../vendor/preact.js";
import { CREATED, NAME, STATUS, uidOf } from "./columns.js";
import { card, code, note } from "./layout.js";
import { namedLink } from "./links.js";
import { longTable } from "./table.js";

/** @type {Column<Machine | Volume | Snapshot>} */
export const HOST = {
  title: "Host",
  cell: (object) => namedLink(object, "Host", object.status?.host),
  order: ({ status }) => status?.host ?? "",
};

/** @type {Column<Machine>} */
export const RESTARTS = {
  title: "Restarts",
  cell: ({ status }) => status?.restarts || h("span", { class: "quiet" }, "0"),
  order: ({ status }) => status?.restarts ?? 0,
  class: "end",
};

/** @param {string} title @param {Machine[]} machines @param {Children} ifNone @param {Column<Machine>[]} [columns] */
export const machineCard = (title, machines, ifNone, columns = [HOST, RESTARTS]) =>
  card(
    { title },
    machines.length ? longTable([NAME, STATUS, ...columns, CREATED], machines, uidOf) : note(ifNone),
  );

/** What a spec of `object` starts from. @param {ApiObject} object @param {MachineSpec} spec */
export const origin = (object, { image, imageRef, snapshotRef }) =>
  (snapshotRef && namedLink(object, "Machine", parentOf(object))) ||
  namedLink(object, "Snapshot", snapshotRef) ||
  namedLink(object, "Image", imageName(imageRef)) ||
  h("span", { class: "clipped", title: image }, image);

/** @param {string} word */
const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`);

/** @param {ApiObject} object @param {MachineSpec} spec @returns {Fact[]} */
export function specFacts(object, spec) {
  const { cpu, cpuLimit, memory, disk } = spec.resources ?? {};
  return [
    [spec.snapshotRef ? "Forked from" : "Image", origin(object, spec)],
    ["Isolation", spec.isolation && `${spec.isolation}${spec.sandbox ? ", as a sandbox" : ""}`],
    ["Command", code([...(spec.command ?? []), ...(spec.args ?? [])].map(quoted).join(" "))],
    ["Port", spec.port],
    ["CPU", [cpu, cpuLimit && `at most ${cpuLimit}`].filter(Boolean).join(", ")],
    ["Memory", memory],
    ["Disk", disk],
    [
      "Volumes",
      spec.volumes?.map(({ name, path }) =>
        h("div", null, namedLink(object, "Volume", name), " at ", code(path)),
      ),
    ],
  ];
}
