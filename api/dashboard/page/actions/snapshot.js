import { go, hrefOf } from "../address.js";
import { save } from "../cluster/writes.js";
import { referenceTo } from "../model/kinds.js";
import { isFinished, standingOf } from "../model/standing.js";
import { h } from "../vendor/preact.js";
import { ask } from "./question.js";

/** The reasons of a Machine whose disk is gone, or out of reach. */
const DISKLESS = ["HostLost", "HostDeleted", "PlacementDeleted", "DiskMissing", "RecordUnreadable"];

/** Why no Snapshot of it can be taken now. @param {Machine} machine */
export function obstacleToSaving(machine) {
  const { reason } = standingOf(machine);
  if (DISKLESS.includes(reason)) return `Its disk cannot be read (${reason})`;
  const hasStarted = machine.status?.address || machine.status?.phase === "Suspended" || isFinished(machine);
  return hasStarted ? undefined : "It has not started";
}

/** Nothing if it has no Volumes. @param {Machine} machine */
export function volumeWarning({ spec: { volumes = [] } }) {
  const mounts = volumes.map(({ path }) => path).join(", ");
  return (
    mounts &&
    h(
      "p",
      { class: "callout warn" },
      `Its Volumes are left out, so a copy has none of the files in ${mounts}.`,
    )
  );
}

/** Saves a Machine, and goes to the Snapshot's page. It asks first only if that leaves something out. @param {Machine} machine @returns {Action} */
export function snapshotMachine(machine) {
  const { name } = machine.metadata;
  async function act() {
    go(hrefOf(referenceTo(await save(machine))));
    return `Saving ${name}`;
  }
  function run() {
    if (!volumeWarning(machine)) return act();
    return ask(machine, {
      title: `Take a Snapshot of ${name}?`,
      verb: "Snapshot",
      content: volumeWarning,
      act,
    });
  }
  return {
    label: "Snapshot",
    icon: "Snapshot",
    rights: [{ verb: "create", resource: "snapshots" }],
    obstacle: obstacleToSaving(machine),
    run,
  };
}
