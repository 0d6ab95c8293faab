// How soon the page shows a large cluster, and a change in it: node bench/page.js [MACHINES]
// Like the tests, it needs HEARTH_BINARY and a network namespace of its own.

import { readFile } from "node:fs/promises";
import { Agent, request } from "node:https";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";
import { launchBrowser } from "../tests/stage/browser.js";
import { Cluster } from "../tests/stage/cluster.js";
import { pending } from "../tests/stage/manifests.js";

const MACHINES = Number(process.argv[2] ?? 5000);
const LOADS = 5;
const CHANGES = 15;
const WRITERS = 16;
const PATH = "/apis/hearth.dev/v1/namespaces/default/machines";
const written = (count) => count.toLocaleString("en");

/** Calls the API over open connections, so that no start of kubectl is in the figures. */
async function connect({ data }) {
  const agent = new Agent({ keepAlive: true, ca: await readFile(join(data, "pki/ca.crt")) });
  const token = (await readFile(join(data, "admin.token"), "utf8")).trim();
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  return async (method, path, body) => {
    const answer = await new Promise((resolve, reject) =>
      request(`https://127.0.0.1:7443${path}`, { method, agent, headers }, resolve)
        .on("error", reject)
        .end(JSON.stringify(body)),
    );
    const said = await text(answer);
    if (answer.statusCode >= 400) throw new Error(said);
    return JSON.parse(said);
  };
}

async function populate(call) {
  let made = 0;
  async function write() {
    while (made < MACHINES) await call("POST", PATH, pending(`machine-${made++}`));
  }
  await Promise.all(Array.from({ length: WRITERS }, write));
  // The scheduler writes to each why it stays Pending. It has settled once the store's revision stands still.
  for (let last, now; !now || now !== last; await setTimeout(1000)) {
    [last, now] = [now, (await call("GET", `${PATH}?limit=1`)).metadata.resourceVersion];
  }
}

/** Runs in the page. `painted` gives the time just after the first frame in which an element has this text. */
function definePainted() {
  window.painted = (selector, wanted) =>
    new Promise((resolve) => {
      const observer = new MutationObserver(() => {
        if (document.querySelector(selector)?.textContent !== wanted) return;
        observer.disconnect();
        requestAnimationFrame(() =>
          window.setTimeout(() => resolve(performance.timeOrigin + performance.now())),
        );
      });
      observer.observe(document, { subtree: true, childList: true, characterData: true });
    });
}

async function measure(browser, url, call, { title, hash, selector, textOf }) {
  const [loads, changes] = [[], []];
  let page;
  for (let load = 0; load < LOADS; load++) {
    await page?.close();
    // A new page has an empty cache.
    page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
    await page.addInitScript(
      `(${definePainted})(); window.next = painted(...${JSON.stringify([selector, textOf(MACHINES)])})`,
    );
    await page.goto(`${url}/#${hash}`);
    loads.push(await page.evaluate(async () => (await window.next) - performance.timeOrigin));
  }
  await page.locator(".loading").first().waitFor({ state: "detached" });
  for (let change = 1; change <= CHANGES; change++) {
    await page.evaluate(
      (args) => void (window.next = window.painted(...args)),
      [selector, textOf(MACHINES + change)],
    );
    const sent = performance.timeOrigin + performance.now();
    await call("POST", PATH, pending(`extra-${change}`));
    changes.push((await page.evaluate(() => window.next)) - sent);
  }
  for (let change = 1; change <= CHANGES; change++) await call("DELETE", `${PATH}/extra-${change}`);
  await page.locator(selector).first().getByText(textOf(MACHINES), { exact: true }).waitFor();
  await page.close();
  console.log(
    `${title}: first paint with data ${summary(loads)}; from a create's request to its paint ${summary(changes)}`,
  );
}

function summary(times) {
  const sorted = times.map(Math.round).sort((a, b) => a - b);
  return `${sorted[sorted.length >> 1]} ms (median of ${sorted.length}, ${sorted[0]} to ${sorted.at(-1)})`;
}

const VIEWS = [
  { title: "Overview", hash: "/", selector: ".stat strong", textOf: written },
  {
    title: "Machines",
    hash: "/machines",
    selector: ".pager span",
    textOf: (count) => `1–50 of ${written(count)}`,
  },
];

const cluster = new Cluster();
let browser;
try {
  await cluster.start();
  const call = await connect(cluster);
  await populate(call);
  console.log(`${written(MACHINES)} Machines`);
  browser = await launchBrowser();
  for (const view of VIEWS) await measure(browser, cluster.dashboard.url, call, view);
} finally {
  await browser?.close();
  await cluster.stop();
}
