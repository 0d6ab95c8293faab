// What the file browser does to a Machine's files. None of it replaces or deletes anything without a question.

import * as files from "../cluster/files.js";
import { bytes, counted } from "../model/quantity.js";
import { notify } from "../shell/notices.js";
import { h } from "../vendor/preact.js";
import { ask } from "./question.js";

/** @typedef {import("../cluster/files.js").Entry} Entry */

/** How long the browser gets to begin saving a download. */
const SAVING_MS = 60_000;

/** @param {string} name @param {number} limit */
const tooLarge = (name, limit) =>
  new Error(`${name} is larger than ${bytes(limit)}. Copy it with \`hearth cp\`.`);

/** @param {string} defaultValue */
const nameField = (defaultValue) =>
  h(
    "label",
    { class: "field" },
    "Name",
    h("input", { name: "name", required: true, autocomplete: "off", spellcheck: false, defaultValue }),
  );

/** @param {FormData} answers */
function nameIn(answers) {
  const name = String(answers.get("name"));
  if (name.includes("/") || name === "." || name === "..") {
    throw new Error("A name cannot be `.` or `..`, or have a slash in it.");
  }
  return name;
}

/** @param {Machine} machine @param {string} path */
export async function download(machine, path) {
  const { name, size } = await files.stat(machine, path);
  if (size > files.DOWNLOAD_BYTES) throw tooLarge(name, files.DOWNLOAD_BYTES);
  notify(`Downloading ${name}`);
  // With this type, no browser shows it as a page of the dashboard's origin.
  const content = new Blob([await files.read(machine, path)], { type: "application/octet-stream" });
  const href = URL.createObjectURL(content);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), SAVING_MS);
}

/** @param {Machine} machine @param {string} folder @param {File[]} chosen @param {() => void} onChange */
export async function upload(machine, folder, chosen, onChange) {
  const large = chosen.find((file) => file.size > files.UPLOAD_BYTES);
  if (large) throw tooLarge(large.name, files.UPLOAD_BYTES);
  async function send() {
    try {
      for (const file of chosen) await files.write(machine, files.join(folder, file.name), file);
    } finally {
      onChange();
    }
    return `Uploaded ${chosen.length === 1 ? chosen[0].name : counted(chosen.length, "file")}`;
  }

  /** @type {string[]} */
  const taken = [];
  for (const { name } of chosen) {
    if (await files.exists(machine, files.join(folder, name))) taken.push(name);
  }
  if (taken.length === 0) return notify(await send());
  ask(machine, {
    title: `Replace ${taken.length === 1 ? taken[0] : counted(taken.length, "file")}?`,
    verb: "Replace",
    isDangerous: true,
    content: () => h("p", null, `${folder} already has ${taken.join(", ")}.`),
    act: send,
  });
}

/** @param {Machine} machine @param {string} folder @param {() => void} onChange */
export const askForFolder = (machine, folder, onChange) =>
  ask(machine, {
    title: `New folder in ${folder}`,
    verb: "Create",
    content: () => nameField(""),
    async act(_, answers) {
      const name = nameIn(answers);
      await files.makeFolder(machine, files.join(folder, name));
      onChange();
      return `Created ${name}`;
    },
  });

/** @param {Machine} machine @param {Entry} entry @param {() => void} onChange */
export const askToRename = (machine, entry, onChange) =>
  ask(machine, {
    title: `Rename ${entry.name}`,
    verb: "Rename",
    content: () => nameField(entry.name),
    async act(_, answers) {
      const name = nameIn(answers);
      const to = files.join(files.parentOf(entry.path), name);
      if (await files.exists(machine, to)) throw new Error(`${name} already exists. Choose another name.`);
      await files.move(machine, entry.path, to);
      onChange();
      return `Renamed ${entry.name} to ${name}`;
    },
  });

/** @type {Record<Entry["kind"], string>} */
const LOSSES = {
  file: "This erases the file",
  directory: "This erases everything in the folder",
  symlink: "What it points at stays. This erases only the link",
  other: "This erases",
};

/** @param {Machine} machine @param {Entry} entry @param {() => void} onChange */
export const askToDelete = (machine, entry, onChange) =>
  ask(machine, {
    title: `Delete ${entry.name}?`,
    verb: "Delete",
    isDangerous: true,
    content: () => h("p", null, `${LOSSES[entry.kind]} `, h("code", null, entry.path), "."),
    async act() {
      // A folder may have lost some of its contents before a failure.
      await files.remove(machine, entry).finally(onChange);
      return `Deleted ${entry.name}`;
    },
  });
