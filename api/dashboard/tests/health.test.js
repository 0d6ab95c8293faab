// The overview is green only when all is well.

import assert from "node:assert/strict";
import { get } from "node:http";
import { app, own, sandbox, shell } from "./stage/manifests.js";
import { card, cluster, row, scenario, sees, visit } from "./stage/stage.js";

const problem = (page, name) => card(page, "Health").getByRole("listitem").filter({ hasText: name });

const isGreen = async (page) => (await page.locator(".verdict.ok").count()) > 0;

scenario("an App that stops being ready is a problem at once", async (page) => {
  const readiness = {
    exec: { command: ["test", "!", "-e", "/tmp/sick"] },
    periodSeconds: 1,
    failureThreshold: 1,
  };
  await cluster.apply(app("probe", { template: { ...shell("exec sleep 1000"), readiness } }));
  await visit(page, "/");
  await sees(row(page, "probe"), "1 of 1");
  await sees(page, "Nothing is wrong");
  const name = await cluster.kubectl(["get", "machines", "-o", "jsonpath={.items[0].metadata.name}"]);
  const exec = (...command) =>
    cluster.hearth("exec", "--kubeconfig", cluster.kubeconfig, name, "--", ...command);

  await exec("touch", "/tmp/sick");
  await sees(problem(page, "probe"), "NotReady");
  assert.equal(await isGreen(page), false);
  await exec("rm", "/tmp/sick");
  await sees(page, "Nothing is wrong");
});

scenario(
  "an App that never gets ready is not green, and soon a problem",
  async (page) => {
    await page.clock.install();
    await cluster.apply(app("deaf", { template: { ...shell("exec sleep 1000"), port: 3000 } }));
    await visit(page, "/apps");
    await sees(row(page, "deaf"), "NotReady");
    await visit(page, "/");
    await card(page, "Health").waitFor();
    assert.equal(await isGreen(page), false);
    await page.clock.fastForward(30_000);
    await sees(problem(page, "deaf"), "port 3000");

    // Sorted by how many are ready, and not by how many are wanted.
    await cluster.kubectl(["scale", "app", "deaf", "--replicas=2"]);
    await visit(page, "/apps?sort=ready");
    await sees(row(page, "deaf"), "0 of 2");
    assert.deepEqual(await page.locator("tbody .name").allTextContents(), ["deaf", "probe"]);
    await cluster.kubectl(["delete", "app", "deaf", "probe", "--cascade=foreground"]);
  },
  { spoilsTab: true },
);

scenario("an App that is Ready and answers with errors is a problem", async (page) => {
  const server =
    "import http.server as h; h.HTTPServer(('', 3000), h.BaseHTTPRequestHandler).serve_forever()";
  await cluster.apply(
    app("broken", { expose: {}, template: { ...shell(`exec python3 -c "${server}"`), port: 3000 } }),
  );
  // Each link that comes or goes makes the browser drop what it is loading.
  await cluster.kubectl(["wait", "--for=condition=Ready", "--timeout=60s", "app/broken"]);
  await visit(page, "/");
  await sees(row(page, "broken"), "1 of 1");
  const request = { host: "127.0.0.1", port: 7080, headers: { host: "broken.default.localhost" } };
  // A request that is open when the App goes is cut off.
  const load = setInterval(() => get(request, (answer) => answer.resume()).on("error", () => {}), 100);
  await sees(problem(page, "broken"), "RequestsFail").finally(() => clearInterval(load));
  await cluster.kubectl(["delete", "app", "broken"]);
});

scenario(
  "a Host with a full disk, and a Machine or a Snapshot without one, are problems",
  async (page) => {
    await cluster.apply(sandbox("box"), own("Snapshot", "saved", { machine: "box" }));
    await cluster.kubectl(["wait", "--for=condition=Ready", "--timeout=60s", "snapshot/saved"]);
    // It takes a broken host to cause these, so the conditions are changed on their way to the page.
    const condition = (type, reason) => ({ type, status: "True", reason, message: `it says ${reason}` });
    const changes = {
      Host: (conditions) => [...conditions, condition("DiskPressure", "DiskFull")],
      Machine: () => [condition("Stalled", "DiskMissing")],
      Snapshot: () => [condition("Stalled", "HostLost")],
    };
    await page.routeWebSocket(/\/socket$/, (socket) => {
      socket.connectToServer().onMessage((frame) => {
        if (typeof frame === "string") return socket.send(frame);
        const text = frame.toString("utf8", 4).replace(/^{"type":"(ADDED|MODIFIED)".*(?=\n)/gm, (line) => {
          const event = JSON.parse(line);
          const { kind, status } = event.object;
          if (changes[kind]) status.conditions = changes[kind](status.conditions);
          return JSON.stringify(event);
        });
        socket.send(Buffer.concat([frame.subarray(0, 4), Buffer.from(text)]));
      });
    });
    await page.goto("about:blank");
    await visit(page, "/");
    await sees(problem(page, "oak"), "DiskPressure");
    await sees(problem(page, "box"), "It says DiskMissing");
    await sees(problem(page, "saved"), "HostLost");
    for (const path of ["/machines/default/box", "/snapshots/default/saved"]) {
      await visit(page, path);
      await page.getByRole("button", { name: "Fork", disabled: true }).waitFor();
    }
  },
  { spoilsTab: true },
);

scenario(
  "the overview fits a laptop, and the search has a name on a phone",
  async (page) => {
    const env = [{ name: "KEY", valueFrom: { configMapKeyRef: { name: "absent", key: "key" } } }];
    const template = { ...shell("true"), port: 80, env };
    await cluster.apply(app("checkout-service-for-the-old-shop", { expose: {}, template }));
    await visit(page, "/");
    await sees(card(page, "Apps"), "ConfigMapNotFound");
    await card(page, "Apps").locator(".rate").first().waitFor();
    const table = card(page, "Apps").locator(".table");
    assert.equal(await table.evaluate((box) => box.scrollWidth - box.clientWidth), 0);

    await page.setViewportSize({ width: 390, height: 800 });
    await page.getByRole("button", { name: "Search", exact: true }).waitFor();
  },
  { spoilsTab: true },
);
