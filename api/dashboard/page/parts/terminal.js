// The terminal of a Machine, or of a Pod's container. It lasts until it is closed, through other views and a reload.

import { obstacleInGuest, obstacleTo, rightTo } from "../actions/obstacles.js";
import { messageOf } from "../cluster/api.js";
import { Shell, bytesOf, killShell, shellsIn } from "../cluster/shell.js";
import { redraw } from "../redraw.js";
import { attempt } from "../shell/notices.js";
import { useEffect, useLayoutEffect, useRef, useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";
import { actionButton } from "./controls.js";
import { card, note, when } from "./layout.js";
import { createScreen } from "./screen.js";
import { badge } from "./status.js";
import { table } from "./table.js";

/**
 * @typedef {import("../cluster/guest.js").Guest} Guest
 * @typedef {import("../cluster/shell.js").Exec} Exec
 * @typedef {{ screen: import("./screen.js").Screen, shell?: Shell }} Terminal It has no shell while that starts.
 */

const STORED = "terminals";

/** @param {Guest} guest */
const keyOf = ({ metadata, container = "" }) => `${metadata.uid}/${container}`;

/** By the guest's key. @type {Map<string, Terminal>} */
const terminals = new Map();
/** The keys of those that are being opened. @type {Set<string>} */
const opening = new Set();

/**
 * The IDs of this browser tab's shells, by the guest's key, since a fork of a microVM has its parent's. They are stored
 * only between two pages, so that a duplicate of the tab does not become a second writer.
 * @type {Map<string, string>}
 */
const ownIds = new Map(JSON.parse(sessionStorage.getItem(STORED) ?? "[]"));
sessionStorage.removeItem(STORED);
addEventListener("pagehide", () => sessionStorage.setItem(STORED, JSON.stringify([...ownIds])));
addEventListener("pageshow", () => sessionStorage.removeItem(STORED));

/** @param {Guest} guest @param {Exec} [exec] The shell to take up. Without it, a new one is started. */
async function open(guest, exec) {
  const key = keyOf(guest);
  if (opening.has(key)) return;
  opening.add(key);
  redraw();
  try {
    const screen = await createScreen();
    discard(guest);
    /** @type {Terminal} */
    const terminal = { screen };
    terminals.set(key, terminal);
    redraw();
    await connect(guest, terminal, exec);
  } catch (error) {
    discard(guest);
    throw error;
  } finally {
    opening.delete(key);
    redraw();
  }
}

/** @param {Guest} guest @param {Terminal} terminal @param {Exec} [exec] */
async function connect(guest, terminal, exec) {
  const xterm = terminal.screen.terminal;
  const size = () => ({ rows: xterm.rows, cols: xterm.cols });
  /** What is typed before the shell has started. @type {Uint8Array[]} */
  const early = [];
  /** @param {Uint8Array} bytes */
  const type = (bytes) => (terminal.shell ? terminal.shell.type(bytes) : early.push(bytes));
  xterm.onData((text) => type(new TextEncoder().encode(text)));
  xterm.onBinary((text) => type(bytesOf(text)));
  xterm.onResize(() => terminal.shell?.resize(size()));
  // The screen has its size once it has been drawn.
  await new Promise((resolve) => requestAnimationFrame(resolve));

  const shell = exec ? new Shell(guest, xterm, exec) : await Shell.start(guest, xterm, size());
  terminal.shell = shell;
  ownIds.set(keyOf(guest), shell.id);
  shell.resize(size());
  for (const bytes of early) shell.type(bytes);
}

/** @param {Guest} guest */
function discard(guest) {
  const terminal = terminals.get(keyOf(guest));
  if (terminal?.shell) ownIds.delete(keyOf(guest));
  terminal?.screen.terminal.dispose();
  terminals.delete(keyOf(guest));
  redraw();
}

/** @param {{ object: Machine | Pod, container?: string }} props A Pod needs `container`. */
export function TerminalCard({ object, container }) {
  const guest = { metadata: object.metadata, container };
  const terminal = terminals.get(keyOf(guest));
  const shell = terminal?.shell;
  const obstacle =
    obstacleTo([rightTo("create", object, "exec")], object.metadata.namespace) ??
    obstacleInGuest(object, container);
  const [others, setOthers] = useState(/** @type {Exec[]} */ ([]));
  const [failure, setFailure] = useState("");

  async function findShells() {
    const found = await shellsIn(guest);
    const own = found.find((exec) => exec.exec_id === ownIds.get(keyOf(guest)));
    if (opening.has(keyOf(guest))) return;
    setFailure("");
    setOthers(found.filter((exec) => exec !== own));
    if (own && !terminals.has(keyOf(guest))) await open(guest, own);
  }
  // Asking would wake an idle Machine, which is only worth it for a shell of one's own.
  const canAsk = !obstacle && (object.status?.phase === "Running" || ownIds.has(keyOf(guest)));
  useEffect(() => {
    if (canAsk) findShells().catch((error) => setFailure(messageOf(error)));
  }, [canAsk]);

  async function close() {
    await shell?.close();
    discard(guest);
  }
  /** @param {Exec} exec */
  async function closeOther(exec) {
    await killShell(guest, exec.exec_id);
    setOthers((all) => all.filter((other) => other !== exec));
  }

  const wait = opening.has(keyOf(guest)) ? "It is being opened" : undefined;
  const aside = h(
    "div",
    { class: "tools" },
    shell?.ending && badge(shell.ending.isSuccess ? "rest" : "bad", shell.ending.text),
    shell && !shell.ending && obstacle && badge("warn", obstacle),
    shell && !shell.ending
      ? actionButton("close", "Close terminal", obstacle, () => attempt(close))
      : actionButton("play", "Open terminal", obstacle ?? wait, () => attempt(() => open(guest))),
  );
  const about = `A terminal runs a shell inside the ${container ? "container" : "Machine"}, until you close it.`;
  return [
    card(
      { title: "Terminal", aside },
      terminal ? h(Display, { ...terminal }) : note(obstacle ?? (failure || about)),
    ),
    others.length > 0 && otherTerminals(others, obstacle, closeOther),
  ];
}

/** @param {Terminal} props */
function Display({ screen, shell }) {
  const box = useRef(/** @type {HTMLDivElement | null} */ (null));
  useLayoutEffect(() => (box.current ? screen.showIn(box.current) : undefined), [screen]);
  // An open stream keeps a Machine from being idle, so there is one only while someone can see its output.
  useEffect(() => {
    const stop = new AbortController();
    if (!document.hidden) shell?.follow(stop.signal);
    return () => stop.abort();
  }, [shell, document.hidden]);
  return h("div", { ref: box, class: "screen" });
}

/** @param {Exec[]} execs @param {string | undefined} obstacle @param {(exec: Exec) => Promise<void>} close */
function otherTerminals(execs, obstacle, close) {
  /** @type {Column<Exec>[]} */
  const columns = [
    { title: "Opened", cell: (exec) => when(new Date(exec.started_at * 1000).toISOString()) },
    { title: "Shell", cell: (exec) => (exec.phase === "running" ? "Running" : "Ended") },
    {
      title: "Actions",
      cell: (exec) => actionButton("close", "Close", obstacle, () => attempt(() => close(exec))),
      class: "end",
    },
  ];
  const aside = h("span", { class: "quiet" }, "Other browser tabs use these, or have left them open.");
  return card(
    { title: "Other terminals", aside },
    table(columns, execs, (exec) => exec.exec_id),
  );
}
