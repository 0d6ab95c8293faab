// Gives a test file one cluster and one browser, and each of its tests a tab.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { launchBrowser } from "./browser.js";
import { Cluster } from "./cluster.js";

/** Only a test that is going to fail waits this long. */
const PATIENCE_MS = 60_000;

/** Chromium drops its requests whenever a Machine's network link comes or goes. */
const DROPPED = /ERR_NETWORK_CHANGED/;
/** It then shows its error page, which may cut the next attempt short. */
const CUT_SHORT = /interrupted by another navigation|ERR_ABORTED|Not attached to an active page/;

export const cluster = new Cluster();
let browser;
let spare;

before(async () => {
  const started = await Promise.allSettled([
    cluster.start(),
    launchBrowser().then((launched) => (browser = launched)),
  ]);
  for (const { reason } of started) if (reason) throw reason;
});
after(() => Promise.all([browser?.close(), cluster.stop()]));

async function openTab() {
  const page = await browser.newPage({ viewport: { width: 1280, height: 720 }, reducedMotion: "reduce" });
  page.setDefaultTimeout(PATIENCE_MS);
  // `boot.js` gives up after a few reloads, and a test may start more Machines than that.
  await page.addInitScript(() => location.protocol === "http:" && sessionStorage.removeItem("reloads"));
  const errors = [];
  page.on("pageerror", (error) => errors.push(error.stack));
  page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
  page.on(
    "request",
    (request) => request.url().startsWith("http://127.0.0.1:") || errors.push(request.url()),
  );
  return { page, errors };
}

/**
 * A test that also fails on an exception in the page, an error in its console, which is where a breach of the
 * content security policy shows, or a request to anywhere but the dashboard.
 *
 * Opening a tab takes longer than most tests, so the next test gets this one's, unless it fails or `spoilsTab`.
 */
export function scenario(name, body, { expectedErrors, spoilsTab = false } = {}) {
  test(name, async (t) => {
    const tab = spare ?? (await openTab());
    const { page, errors } = tab;
    spare = undefined;
    try {
      await body(page);
      const unexpected = errors
        .splice(0)
        .filter((error) => !DROPPED.test(error) && !expectedErrors?.test(error));
      assert.deepEqual(unexpected, []);
      if (!spoilsTab) spare = tab;
    } catch (error) {
      t.diagnostic(`${page.url()} showed:\n${await page.locator("body").innerText()}\n${errors.join("\n")}`);
      throw error;
    } finally {
      if (!spare) await page.close();
    }
  });
}

export const reload = (page) => visit(page, new URL(page.url()).hash.slice(1));

/** Goes to an address, or reloads it if it is there. */
export async function visit(page, path, { url } = cluster.dashboard) {
  const target = `${url}/#${path}`;
  await load(page, () =>
    page.url() === target ? page.reload({ waitUntil: "commit" }) : page.goto(target, { waitUntil: "commit" }),
  );
  // After a change of the hash alone, the last view stays until the page has heard of that and drawn a frame.
  await page.evaluate(
    () => new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn))),
  );
}

/** The page mends a load that was dropped, but not before it has `boot.js`. There this does what a user would. */
async function load(page, navigate) {
  const deadline = Date.now() + PATIENCE_MS;
  let isLost = await tryLoad(page, navigate, [DROPPED]);
  while (isLost) {
    assert.ok(Date.now() < deadline, "every load of the page was dropped");
    isLost = await tryLoad(page, navigate, [DROPPED, CUT_SHORT]);
  }
}

/** True if a drop, or one of these errors, has kept the page from loading. */
async function tryLoad(page, navigate, passing) {
  let onFailure;
  const dropped = new Promise((resolve) => {
    onFailure = (request) =>
      DROPPED.test(request.failure().errorText) && /\/(boot\.js)?(#|$)/.test(request.url()) && resolve(true);
  });
  page.on("requestfailed", onFailure);
  const shown = navigate().then(
    () => page.getByRole("main").waitFor(),
    (error) => (passing.some((known) => known.test(error.message)) ? true : Promise.reject(error)),
  );
  return Promise.race([dropped, shown]).finally(() => page.off("requestfailed", onFailure));
}

/** Waits until `within` shows this text, as part of its own. */
export const sees = (within, text) => within.getByText(text).first().waitFor();

export const press = (within, name) => within.getByRole("button", { name, exact: true }).click();

export const card = (page, name) => page.getByRole("region", { name, exact: true });

export const row = (within, name) => within.getByRole("row", { name: new RegExp(`^${name} `) });

/** Waits until the object that the page is about has this status. */
export const stands = (page, reason) => page.locator(".title").getByText(reason, { exact: true }).waitFor();

export const connection = (page, state) => sees(page.getByRole("status", { name: "Connection" }), state);

/** Waits until the button is disabled for this reason. @param {string} name @param {string} why A part of its title. */
export const isBarred = (page, name, why) =>
  page.getByRole("button", { name, exact: true, disabled: true }).and(page.getByTitle(why)).waitFor();

/** The rows that the terminal shows. */
export const screen = (page) => card(page, "Terminal").locator(".xterm-rows");

/** Opens a terminal in the Machine or Pod that the page is about, and waits for its prompt. */
export async function openTerminal(page) {
  await page.getByRole("link", { name: "Terminal", exact: true }).click();
  await press(page, "Open terminal");
  await sees(screen(page), /[#$]\s*$/);
}

/** Types a line into the open terminal, and gives its screen. @param {string} line */
export async function runCommand(page, line) {
  await page.getByRole("textbox", { name: "Terminal input" }).focus();
  await page.keyboard.type(`${line}\n`);
  return screen(page);
}
