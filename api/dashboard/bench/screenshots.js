// Pictures of each page of a small cluster, light and dark: node bench/screenshots.js FOLDER
// Like the tests, it needs HEARTH_BINARY and a network namespace of its own.

import { get } from "node:http";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { launchBrowser } from "../tests/stage/browser.js";
import { Cluster } from "../tests/stage/cluster.js";
import { app, namespace, own, shell } from "../tests/stage/manifests.js";

const PAGES = {
  overview: "/",
  apps: "/apps",
  app: "/apps/shop/storefront",
  machines: "/machines",
  machine: "/machines/default/agent-1",
  task: "/tasks/shop/migrate",
  hosts: "/hosts",
  events: "/events",
  empty: "/gitsyncs",
};
/** Long enough for a plot to have a shape. */
const PAUSE_MS = 6000;

const shop = { namespace: "shop" };
const sized = (template, cpu, memory) => ({ ...template, resources: { cpu, memory } });
const server = { ...shell("echo ok >index.html; exec busybox httpd -f -p 3000"), port: 3000 };
const busy = shell("while sleep 1; do echo step $((i += 1)) is done; done");
const withKey = {
  ...busy,
  env: [{ name: "KEY", valueFrom: { secretKeyRef: { name: "mail", key: "key" } } }],
};

const OBJECTS = [
  ...namespace("shop"),
  app("storefront", { replicas: 4, expose: {}, template: sized(server, "500m", "512Mi") }, shop),
  app("checkout", { replicas: 2, expose: {}, template: sized(server, "1", "1Gi") }, shop),
  app("search", { replicas: 1, template: sized(busy, "2", "3Gi") }, shop),
  app("mailer", { replicas: 2, template: sized(withKey, "250m", "256Mi") }, shop),
  app("docs", { expose: {}, template: sized(server, "100m", "256Mi") }),
  own("Task", "migrate", { template: shell("echo 14 migrations applied") }, shop),
  own("Task", "report", { schedule: "0 3 * * *", template: shell("true") }, shop),
  own("Volume", "uploads", { size: "20Gi" }, shop),
  ...[1, 2, 3].map((number) => own("Machine", `agent-${number}`, sized(busy, "500m", "1Gi"))),
];

function visitShop() {
  for (const name of ["storefront", "storefront", "checkout"].filter(() => Math.random() < 0.7)) {
    get({ host: "127.0.0.1", port: 7080, headers: { host: `${name}.shop.localhost` } }, (answer) =>
      answer.resume(),
    );
  }
}

const cluster = new Cluster();
let browser, visitors;
try {
  await cluster.start();
  await cluster.apply(...OBJECTS);
  await cluster.kubectl(["wait", "--for=condition=Ready", "-n", "shop", "app/storefront", "app/checkout"]);
  visitors = setInterval(visitShop, 100);
  browser = await launchBrowser();
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
  for (const [name, address] of Object.entries(PAGES)) {
    await page.goto(`${cluster.dashboard.url}/#${address}`);
    await setTimeout(PAUSE_MS);
    for (const colorScheme of ["dark", "light"]) {
      await page.emulateMedia({ colorScheme });
      await page.screenshot({
        path: join(process.argv[2], `${name}-${colorScheme}.png`),
        animations: "disabled",
      });
    }
  }
} finally {
  clearInterval(visitors);
  await browser?.close();
  await cluster.stop();
}
