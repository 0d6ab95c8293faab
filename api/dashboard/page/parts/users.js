import { apps, machines, tasks } from "../cluster/cluster.js";
import { usersOf } from "../model/relations.js";
import { absence } from "./absence.js";
import { KIND, NAME, STATUS, uidOf } from "./columns.js";
import { card, note } from "./layout.js";
import { longTable } from "./table.js";

/**
 * The objects that name an Image or a Volume.
 * @param {ApiObject} object
 * @param {(spec: MachineSpec) => boolean | undefined} uses
 * @param {Children} ifNone
 */
export function usersCard(object, uses, ifNone) {
  const users = usersOf(object, uses);
  return card(
    { title: "Used by" },
    users.length
      ? longTable([NAME, KIND, STATUS], users, uidOf)
      : note(absence([apps, tasks, machines], object.metadata.namespace, ifNone)),
  );
}
