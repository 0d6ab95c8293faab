// A Machine's files, through the guest API.

import { accepted, call, hasCode } from "./api.js";
import { guestPath } from "./guest.js";

/**
 * @typedef {object} Entry
 * @property {string} name
 * @property {string} path It is absolute.
 * @property {"file" | "directory" | "symlink" | "other"} kind
 * @property {number} size
 * @property {string} mode
 * @property {number} uid
 * @property {number} gid
 * @property {number} modified_at In seconds since 1970.
 * @property {string | null} target Where a link points.
 *
 * @typedef {{ text?: string, isCut: boolean }} Preview It has no text if the file is binary.
 */

export const PREVIEW_BYTES = 1 << 20;
/** An upload is one message on the socket, which takes 64 MiB. */
export const UPLOAD_BYTES = 60 << 20;
/** The browser holds all of a download before it saves any. */
export const DOWNLOAD_BYTES = 1 << 30;

/** @param {Machine} machine @param {string} route @param {Record<string, string>} query */
const routeOf = ({ metadata }, route, query) =>
  guestPath({ metadata }, `fs/${route}?${new URLSearchParams(query)}`);

/** @param {string} folder @param {string} name */
export const join = (folder, name) => `${folder.replace(/\/$/, "")}/${name}`;

/** @param {string} path */
export const parentOf = (path) => path.slice(0, path.lastIndexOf("/")) || "/";

/** Of a link, this describes what it points at. @param {Machine} machine @param {string} path @returns {Promise<Entry>} */
export const stat = (machine, path) => call("GET", routeOf(machine, "stat", { path, follow: "true" }));

/** @param {Machine} machine @param {string} path */
export async function exists(machine, path) {
  try {
    await call("GET", routeOf(machine, "stat", { path }));
    return true;
  } catch (error) {
    if (hasCode(error, "not_found")) return false;
    throw error;
  }
}

/** @param {Machine} machine @param {string} path @returns {Promise<Entry[]>} */
export const list = async (machine, path) => (await call("GET", routeOf(machine, "list", { path }))).entries;

/** @param {Machine} machine @param {string} path */
const bodyOf = (machine, path) => accepted({ method: "GET", path: routeOf(machine, "file", { path }) });

/** @param {Machine} machine @param {string} path */
export const read = async (machine, path) => new Response(await bodyOf(machine, path)).blob();

/** The start of a file. Its size is no guide, since those under /proc have none. @param {Machine} machine @param {string} path @returns {Promise<Preview>} */
export async function preview(machine, path) {
  const reader = (await bodyOf(machine, path)).getReader();
  const chunks = [];
  let size = 0;
  while (size <= PREVIEW_BYTES) {
    const chunk = await reader.read();
    if (chunk.done) break;
    chunks.push(chunk.value);
    size += chunk.value.length;
  }
  await reader.cancel();
  const isCut = size > PREVIEW_BYTES;
  const bytes = new Uint8Array(await new Blob(chunks).slice(0, PREVIEW_BYTES).arrayBuffer());
  return { text: textIn(bytes, isCut), isCut };
}

/** Nothing unless it is UTF-8 without NUL. @param {Uint8Array} bytes @param {boolean} isCut The cut may split a character. */
function textIn(bytes, isCut) {
  if (bytes.includes(0)) return undefined;
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes, { stream: isCut });
  } catch {
    return undefined;
  }
}

/** @param {Machine} machine @param {string} path @param {Blob} content */
export async function write(machine, path, content) {
  const body = await content.arrayBuffer();
  const contentType = "application/octet-stream";
  await accepted({ method: "PUT", path: routeOf(machine, "file", { path }), contentType, body });
}

/** Only what was shown as a folder goes with its contents. @param {Machine} machine @param {Entry} entry */
export const remove = (machine, { path, kind }) =>
  call("DELETE", routeOf(machine, "file", { path, recursive: String(kind === "directory") }));

/** @param {Machine} machine @param {string} path */
export const makeFolder = (machine, path) => call("POST", routeOf(machine, "folder", { path }));

/** It replaces what is at `to`. @param {Machine} machine @param {string} path @param {string} to */
export const move = (machine, path, to) => call("POST", routeOf(machine, "move", { path, to }));
