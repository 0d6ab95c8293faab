// The screen and keyboard of a terminal, on xterm.js. That is loaded when the first screen is made.

import { attempt } from "../shell/notices.js";
import "./adopted-style.js";

/**
 * @typedef {object} Screen
 * @property {import("../vendor/xterm.js").Terminal} terminal
 * @property {(parent: HTMLElement) => () => void} showIn It fills `parent`, until the result is called.
 */

const SCROLLBACK_LINES = 5000;
const LOAD_ATTEMPTS = 5;
const THEME = {
  background: "#161413",
  foreground: "#eeebe6",
  cursor: "#ff8a4c",
  selectionBackground: "#ffffff40",
  red: "#f2606f",
  green: "#52c78b",
  yellow: "#ebb446",
  blue: "#5c9bf0",
  magenta: "#c987d8",
  cyan: "#4fc0c6",
};

/** @type {Awaited<ReturnType<typeof load>> | undefined} */
let library;
let failedLoads = 0;

async function load() {
  // A browser remembers that a module has failed to load, so each attempt needs an address of its own.
  const query = failedLoads ? `?attempt=${failedLoads}` : "";
  /** @type {[typeof import("../vendor/xterm.js"), typeof import("../vendor/xterm-fit.js"), unknown]} */
  const [{ Terminal }, { FitAddon }] = await Promise.all([
    import(`../vendor/xterm.js${query}`),
    import(`../vendor/xterm-fit.js${query}`),
    loadStyle("vendor/xterm.css"),
  ]);
  return { Terminal, FitAddon };
}

/** @param {string} href */
function loadStyle(href) {
  return new Promise((resolve, reject) => {
    const link = Object.assign(document.createElement("link"), { rel: "stylesheet", href });
    link.onload = resolve;
    link.onerror = () => reject(new Error(`${href} did not load`));
    document.head.prepend(link);
  });
}

/** A browser drops its requests when a network interface comes or goes, as one does with each Machine. */
async function ensureLibrary() {
  while (!library) {
    try {
      library = await load();
    } catch (error) {
      failedLoads += 1;
      if (failedLoads % LOAD_ATTEMPTS === 0) throw error;
      await new Promise((resolve) => setTimeout(resolve, 200));
    }
  }
  return library;
}

/** @returns {Promise<Screen>} */
export async function createScreen() {
  const { Terminal, FitAddon } = await ensureLibrary();
  const fontFamily = getComputedStyle(document.documentElement).getPropertyValue("--mono");
  const terminal = new Terminal({ fontFamily, fontSize: 13, scrollback: SCROLLBACK_LINES, theme: THEME });
  const fitter = new FitAddon();
  const element = document.createElement("div");
  terminal.loadAddon(fitter);
  terminal.attachCustomKeyEventHandler((event) => {
    const meaning = meaningOf(event, terminal);
    if (!meaning) return true;
    event.preventDefault();
    if (event.type === "keydown") meaning();
    return false;
  });

  /** @param {HTMLElement} parent */
  function showIn(parent) {
    parent.append(element);
    if (!terminal.element) terminal.open(element);
    fitter.fit();
    // Whoever moves through the tabs by key may be on the way to the next.
    if (!document.querySelector(".tabs :focus-visible")) terminal.focus();
    const observer = new ResizeObserver(() => fitter.fit());
    observer.observe(element);
    return () => {
      observer.disconnect();
      element.remove();
    };
  }
  return { terminal, showIn };
}

/** Of the keys that do not go to the shell. @param {KeyboardEvent} event @param {Screen["terminal"]} terminal */
function meaningOf({ key, ctrlKey, shiftKey }, terminal) {
  if (shiftKey && key === "Escape")
    return () => document.querySelector("main")?.focus({ preventScroll: true });
  if (shiftKey && ctrlKey && key.toLowerCase() === "c") {
    return () =>
      terminal.hasSelection() && attempt(() => navigator.clipboard.writeText(terminal.getSelection()));
  }
  return undefined;
}
