// Changes to objects. Each holds only for the object that the page showed: not for a namesake, and not after
// someone has changed what the user decided on. The server checks that, by UID and resource version.

import { kindOf } from "../model/kinds.js";
import { Refusal, call, pathOf } from "./api.js";

/** How often a write is tried that keeps losing to changes that do not bear on it. */
const MOST_TRIES = 10;

/** Nothing was written, since the object is not as the user saw it. */
export class Outdated extends Error {
  /** @param {ApiObject} current */
  constructor(current) {
    super(`The ${current.kind} ${current.metadata.name} has changed meanwhile, so nothing was done.`);
    this.current = current;
  }
}

/** @param {ApiObject} object */
export const pathTo = (object) =>
  pathOf(kindOf(object).plural, object.metadata.namespace, object.metadata.name);

/** This very object, as the server has it now. @template {ApiObject} T @param {T} object @returns {Promise<T>} */
async function reread(object) {
  const current = await call("GET", pathTo(object));
  if (current.metadata.uid !== object.metadata.uid) {
    throw new Error(`The ${object.kind} ${object.metadata.name} has been deleted, and another has its name.`);
  }
  return current;
}

/**
 * @template {ApiObject} T
 * @param {T} shown
 * @param {(object: T) => unknown} basis What the user decided on. All else may have changed.
 * @param {(preconditions: { uid: string, resourceVersion: string }) => Promise<unknown>} write
 */
async function unlessChanged(shown, basis, write) {
  let current = shown;
  for (let tries = 1; ; tries++) {
    try {
      return await write({ uid: current.metadata.uid, resourceVersion: current.metadata.resourceVersion });
    } catch (error) {
      const isConflict = error instanceof Refusal && error.status === 409;
      if (!isConflict || tries === MOST_TRIES) throw error;
    }
    current = await reread(shown);
    if (JSON.stringify(basis(current)) !== JSON.stringify(basis(shown))) throw new Outdated(current);
  }
}

/** Sets fields that still have the values that were shown. @param {ApiObject<any>} object @param {object} spec @param {string} [subresource] */
export function patchSpec(object, spec, subresource = "") {
  return unlessChanged(
    object,
    (seen) => Object.keys(spec).map((field) => seen.spec[field]),
    (metadata) => call("PATCH", pathTo(object) + subresource, { metadata, spec }),
  );
}

/**
 * Asks a controller for one piece of work, by giving its annotation a new value.
 * @template {ApiObject} T
 * @param {T} object
 * @param {string} annotation
 * @param {(object: T) => unknown} basis
 */
export function request(object, annotation, basis) {
  const annotations = { [annotation]: new Date().toISOString() };
  return unlessChanged(object, basis, (preconditions) =>
    call("PATCH", pathTo(object), { metadata: { ...preconditions, annotations } }),
  );
}

/** @param {ApiObject} object @param {{ isDry?: boolean }} [options] A dry run only asks whether the server would refuse. */
export function remove(object, { isDry = false } = {}) {
  const options = { apiVersion: "v1", kind: "DeleteOptions", dryRun: isDry ? ["All"] : undefined };
  return unlessChanged(
    object,
    ({ metadata }) => metadata.generation,
    (preconditions) => call("DELETE", pathTo(object), { ...options, preconditions }),
  );
}

/**
 * Creates an object that is named after `source`. A spec refers to that by name alone, so its UID is checked first.
 * @param {string} kind
 * @param {ApiObject} source
 * @param {object} spec
 * @returns {Promise<ApiObject>}
 */
async function derive(kind, source, spec) {
  const { apiVersion, metadata } = await reread(source);
  return call("POST", pathOf(`${kind.toLowerCase()}s`, metadata.namespace), {
    apiVersion,
    kind,
    metadata: { generateName: `${metadata.name}-` },
    spec,
  });
}

/** @param {Machine} machine */
export const save = (machine) => derive("Snapshot", machine, { machine: machine.metadata.name });

/** @param {Snapshot} snapshot */
export const startFrom = (snapshot) => derive("Machine", snapshot, { snapshotRef: snapshot.metadata.name });

/** It answers once a Machine that was idle takes requests. @param {Machine} machine */
export const wake = (machine) => call("POST", `${pathTo(machine)}/wake`);
