// Changes to objects. Each names the UID, so that it cannot hit a namesake that was made meanwhile.

import { kindOf } from "../model/kinds.js";
import { call, pathOf } from "./api.js";

/** @param {ApiObject} object */
export const pathTo = (object) =>
  pathOf(kindOf(object).plural, object.metadata.namespace, object.metadata.name);

/** @param {ApiObject} object @param {object} spec @param {string} [subresource] */
export const patchSpec = (object, spec, subresource = "") =>
  call("PATCH", pathTo(object) + subresource, { metadata: { uid: object.metadata.uid }, spec });

/** Asks a controller for one piece of work, by giving its annotation a new value. @param {ApiObject} object @param {string} annotation */
export const request = (object, annotation) =>
  call("PATCH", pathTo(object), {
    metadata: { uid: object.metadata.uid, annotations: { [annotation]: new Date().toISOString() } },
  });

/** Creates an object that is named after `source`. @param {string} kind @param {ApiObject} source @param {object} spec @returns {Promise<ApiObject>} */
function derive(kind, { apiVersion, metadata: { namespace, name } }, spec) {
  return call("POST", pathOf(`${kind.toLowerCase()}s`, namespace), {
    apiVersion,
    kind,
    metadata: { generateName: `${name}-` },
    spec,
  });
}

/** @param {Machine} machine */
export const save = (machine) => derive("Snapshot", machine, { machine: machine.metadata.name });

/** @param {Snapshot} snapshot */
export const startFrom = (snapshot) => derive("Machine", snapshot, { snapshotRef: snapshot.metadata.name });

/** @param {ApiObject} object */
export const remove = (object) =>
  call("DELETE", pathTo(object), {
    apiVersion: "v1",
    kind: "DeleteOptions",
    preconditions: { uid: object.metadata.uid },
  });

/**
 * Work of several steps, which `hearth dashboard` does as the command of that name would.
 * @param {"suspend" | "resume" | "fork"} verb
 * @param {Machine} machine
 * @param {Record<string, string>} [params]
 */
export const operate = (verb, { metadata: { namespace = "", name } }, params) =>
  call("POST", `/dashboard/${verb}?${new URLSearchParams({ namespace, name, ...params })}`);
