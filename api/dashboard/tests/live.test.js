// The page follows the cluster, and says when it cannot.

import assert from "node:assert/strict";
import { app, machine, pending } from "./stage/manifests.js";
import { card, cluster, connection, reload, row, scenario, sees, visit } from "./stage/stage.js";

scenario("an empty cluster says what to do next", async (page) => {
  await visit(page, "/");
  await sees(page, "Nothing is wrong");
  await sees(page, "hearth deploy --name hello");
  for (const kind of ["Apps", "Machines", "Tasks", "GitSyncs", "Images", "Volumes", "Snapshots"]) {
    await page.getByRole("navigation", { name: "Sections" }).getByRole("link", { name: kind }).click();
    await sees(page, `No ${kind} yet`);
    await sees(page.locator(".command-line"), "hearth ");
  }
});

scenario(
  "a load that loses a script or a style sheet is repeated",
  async (page) => {
    const losses = [/\/address\.js$/, /\/theme\.css$/];
    await page.route(
      (url) => losses.some((loss) => loss.test(url.pathname)),
      (route) => {
        if (!losses[0].test(route.request().url())) return route.continue();
        losses.shift();
        return route.abort();
      },
    );
    await visit(page, "/");
    await reload(page);
    await connection(page, "Live");
    assert.deepEqual(losses, []);
    await page.unrouteAll();
  },
  { expectedErrors: /ERR_FAILED/ },
);

scenario("it catches up after the server has been killed", async (page) => {
  await cluster.apply(machine("ticker", "i=0; while sleep 0.2; do echo tick $((i+=1)); done"));
  await visit(page, "/machines/default/ticker");
  await sees(card(page, "Logs"), /^tick 2$/);

  await cluster.server.stop("SIGKILL");
  await connection(page, "Disconnected");
  await sees(page.getByRole("alert"), "may be out of date");
  assert.ok(await page.getByRole("button", { name: "Delete" }).isDisabled());
  const ticks = () => page.getByText(/^tick \d+$/).allTextContents();
  const before = (await ticks()).length;

  await cluster.startServer();
  await connection(page, "Live");
  await sees(card(page, "Logs"), new RegExp(`^tick ${before + 3}$`));
  const seen = await ticks();
  assert.deepEqual(
    seen,
    seen.map((_, index) => `tick ${index + 1}`),
    "the log has a gap or a repeat",
  );
  await cluster.kubectl(["label", "machine", "ticker", "seen=later"]);
  await sees(card(page, "Labels"), "seen=later");
});

scenario(
  "it catches up with what changed while the dashboard was away",
  async (page) => {
    await cluster.apply(pending("leaves"));
    await visit(page, "/machines");
    await row(page, "leaves").waitFor();

    await cluster.dashboard.stop();
    await connection(page, "Disconnected");
    await cluster.kubectl(["delete", "machine", "leaves"]);
    await cluster.apply(pending("arrives"));
    assert.equal(await row(page, "leaves").count(), 1, "the last known state is gone");

    cluster.dashboard = await cluster.startDashboard({ listen: new URL(cluster.dashboard.url).host });
    await connection(page, "Live");
    assert.deepEqual([await row(page, "arrives").count(), await row(page, "leaves").count()], [1, 0]);
  },
  { expectedErrors: /^WebSocket connection to .* failed/ },
);

scenario(
  "what kubectl applies appears with no reload and no request",
  async (page) => {
    const requests = [];
    // The browser fetches the tab's icon when it likes.
    page.on("request", (request) => request.url().endsWith("icon.svg") || requests.push(request.url()));
    page.on("websocket", (socket) => socket.on("framesent", ({ payload }) => requests.push(payload)));
    await page.clock.install();
    await visit(page, "/apps");
    await reload(page);
    await connection(page, "Live");
    await sees(page.getByRole("complementary"), "admin");
    assert.ok(
      requests.some((request) => request.includes("/apps?watch=true")),
      "the test does not see the page's requests",
    );
    requests.length = 0;

    await cluster.apply(app("fresh", { replicas: 1 }));
    await sees(row(page, "fresh"), "1 of 1");
    // Any timer that polls would fire in this minute.
    await page.clock.runFor(60_000);
    await cluster.kubectl(["delete", "app", "fresh"]);
    await sees(page, "No Apps yet");
    assert.deepEqual(requests, []);
  },
  { spoilsTab: true },
);
