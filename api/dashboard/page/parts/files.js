// A Machine's file browser. The address holds the path, so the browser's history walks the folders too.

import { askForFolder, askToDelete, askToRename, download, upload } from "../actions/files.js";
import { obstacleInGuest, obstacleTo, rightTo } from "../actions/obstacles.js";
import { address, href } from "../address.js";
import { messageOf } from "../cluster/api.js";
import { outage } from "../cluster/cluster.js";
import { PREVIEW_BYTES, list, preview, stat } from "../cluster/files.js";
import { bytes } from "../model/quantity.js";
import { attempt } from "../shell/notices.js";
import { useEffect, useRef, useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";
import { actionButton, filterBox, once } from "./controls.js";
import { icon } from "./icon.js";
import { card, code, loading, note, when } from "./layout.js";
import { longTable } from "./table.js";

/**
 * @typedef {import("../cluster/files.js").Entry} Entry
 * @typedef {import("../cluster/files.js").Preview} Preview
 *
 * @typedef {object} Place What is at a path.
 * @property {string} path
 * @property {Entry[]} [entries] Of a folder.
 * @property {Preview} [file]
 * @property {string} [failure]
 */

/** The guest API takes this as the Machine's working folder. */
const START = ".";

/** @param {Machine} machine @param {string} verb */
const obstacleOf = (machine, verb) =>
  obstacleTo([rightTo(verb, machine, "files")], machine.metadata.namespace) ?? obstacleInGuest(machine);

/** @param {string} path */
const hrefTo = (path) => href(address().path, { tab: "files", path });

/** @param {Entry} entry */
const isFolder = (entry) => entry.kind === "directory";

/** @param {Machine} machine @param {string} asked @returns {Promise<Place>} */
async function look(machine, asked) {
  try {
    const { path, kind } = await stat(machine, asked);
    if (kind === "file") return { path, file: await preview(machine, path) };
    if (kind !== "directory")
      return { path, failure: "This is a device, a socket or a pipe, so it is not shown." };
    const entries = await list(machine, path);
    return { path, entries: entries.toSorted((a, b) => Number(isFolder(b)) - Number(isFolder(a))) };
  } catch (error) {
    return { path: asked, failure: messageOf(error) };
  }
}

/** @param {{ object: Machine }} props */
export function Files({ object }) {
  const asked = address().params.path || START;
  return h(Browser, { key: asked, machine: object, asked });
}

/** @param {{ machine: Machine, asked: string }} props */
function Browser({ machine, asked }) {
  const [place, setPlace] = useState(/** @type {Place | undefined} */ (undefined));
  const [changes, setChanges] = useState(0);
  const refresh = () => setChanges((count) => count + 1);
  const obstacle = obstacleOf(machine, "get");
  useEffect(() => {
    const stop = new AbortController();
    if (!obstacle) look(machine, asked).then((found) => stop.signal.aborted || setPlace(found));
    return () => stop.abort();
  }, [changes, Boolean(obstacle)]);

  // As everywhere, the last known state stays during an outage.
  if (obstacle && !(place && outage())) return card({ title: "Files" }, note(obstacle));
  if (!place) return card({ title: "Files" }, loading());

  const { path, entries, file, failure } = place;
  const aside = h(
    "div",
    { class: "tools" },
    entries && filterBox("Filter this folder"),
    actionButton("again", "Refresh", obstacle, refresh),
    entries &&
      actionButton("plus", "New folder", obstacleOf(machine, "update"), () =>
        askForFolder(machine, path, refresh),
      ),
    entries && h(Upload, { machine, folder: path, onChange: refresh }),
    file && actionButton("download", "Download", obstacle, () => attempt(() => download(machine, path))),
  );
  return card(
    { title: "Files", aside, class: "files" },
    crumbs(path),
    entries && folderView(machine, entries, refresh),
    file && fileView(file),
    failure && note(failure),
  );
}

/** @param {string} path */
function crumbs(path) {
  const names = path.startsWith("/") ? path.split("/").filter(Boolean) : [];
  return h(
    "nav",
    { class: "crumbs", "aria-label": "Path" },
    h("a", { href: hrefTo("/") }, "/"),
    names.map((name, index) => h("a", { href: hrefTo(`/${names.slice(0, index + 1).join("/")}`) }, name)),
  );
}

/** @param {{ machine: Machine, folder: string, onChange: () => void }} props */
function Upload({ machine, folder, onChange }) {
  const input = useRef(/** @type {HTMLInputElement | null} */ (null));
  const [isBusy, setBusy] = useState(false);
  /** @param {Event} event */
  async function onChoice(event) {
    const chooser = /** @type {HTMLInputElement} */ (event.currentTarget);
    const chosen = [...(chooser.files ?? [])];
    // Otherwise choosing the same file again would be no change.
    chooser.value = "";
    if (chosen.length === 0) return;
    setBusy(true);
    await attempt(() => upload(machine, folder, chosen, onChange));
    setBusy(false);
  }
  const obstacle = isBusy ? "An upload is under way" : obstacleOf(machine, "update");
  return [
    actionButton("upload", isBusy ? "Uploading…" : "Upload", obstacle, () => input.current?.click()),
    h("input", { ref: input, type: "file", multiple: true, hidden: true, onChange: onChoice }),
  ];
}

/** @param {Machine} machine @param {Entry[]} entries @param {() => void} onChange */
function folderView(machine, entries, onChange) {
  const filter = address().params.q?.toLowerCase();
  const shown = filter ? entries.filter(({ name }) => name.toLowerCase().includes(filter)) : entries;
  if (shown.length === 0)
    return note(entries.length ? "No name matches the filter." : "This folder is empty.");
  /** @type {Column<Entry>[]} */
  const columns = [
    { title: "Name", cell: nameCell, order: ({ name }) => name },
    {
      title: "Size",
      cell: ({ kind, size }) => kind === "file" && bytes(size),
      order: ({ size }) => size,
      class: "end",
    },
    { title: "Mode", cell: ({ mode }) => code(mode) },
    { title: "Owner", cell: ({ uid, gid }) => code(`${uid}:${gid}`) },
    { title: "Modified", cell: modifiedCell, order: (entry) => entry.modified_at },
    { title: "Actions", cell: (entry) => entryButtons(machine, entry, onChange), class: "end" },
  ];
  // Names that are not UTF-8 may look alike, so a row's key is its position.
  return longTable(columns, shown, (entry) => shown.indexOf(entry));
}

/** @param {Entry} entry */
const nameCell = (entry) => [
  h("a", { class: "name", href: hrefTo(entry.path) }, icon(isFolder(entry) ? "folder" : "file"), entry.name),
  entry.target && h("span", { class: "quiet" }, ` → ${entry.target}`),
];

/** A file may claim a time that no date can hold, and then it shows none. @param {Entry} entry */
const modifiedCell = (entry) => when(new Date(entry.modified_at * 1000).toJSON() ?? undefined);

/** @param {Machine} machine @param {Entry} entry @param {() => void} onChange */
function entryButtons(machine, entry, onChange) {
  /** @param {import("./icon.js").IconName} name @param {string} label @param {string} verb @param {() => unknown} act */
  function button(name, label, verb, act) {
    const obstacle = obstacleOf(machine, verb);
    return h(
      "button",
      {
        type: "button",
        class: "bare",
        disabled: Boolean(obstacle),
        title: obstacle ?? label,
        "aria-label": `${label} ${entry.name}`,
        onClick: once(act),
      },
      icon(name),
    );
  }
  return [
    entry.kind === "file" &&
      button("download", "Download", "get", () => attempt(() => download(machine, entry.path))),
    button("edit", "Rename", "update", () => askToRename(machine, entry, onChange)),
    button("trash", "Delete", "delete", () => askToDelete(machine, entry, onChange)),
  ];
}

/** @param {Preview} file */
function fileView({ text, isCut }) {
  if (text === undefined)
    return note("This file is binary, or is not UTF-8. Download it to see what it holds.");
  if (text === "") return note("This file is empty.");
  return [
    isCut &&
      h(
        "p",
        { class: "callout warn" },
        `Only the first ${bytes(PREVIEW_BYTES)} is shown. Download the file for the rest.`,
      ),
    h("pre", { class: "output", tabIndex: 0, "aria-label": "Contents" }, text),
  ];
}
