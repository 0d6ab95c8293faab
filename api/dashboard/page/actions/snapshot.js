import { go, hrefOf } from "../address.js";
import { save } from "../cluster/writes.js";
import { referenceTo } from "../model/kinds.js";

/** Saves a Machine, and goes to the Snapshot's page. @param {Machine} machine @returns {Action} */
export const snapshotMachine = (machine) => ({
  label: "Snapshot",
  icon: "Snapshot",
  right: ["create", "snapshots"],
  run: async () => go(hrefOf(referenceTo(await save(machine)))),
});
