// What the page shows, and to whom.

import assert from "node:assert/strict";
import { get } from "node:http";
import { app, binding, machine, namespace, own, pending, shell } from "./stage/manifests.js";
import {
  card,
  cluster,
  connection,
  openTerminal,
  press,
  reload,
  row,
  runCommand,
  scenario,
  sees,
  stands,
  visit,
} from "./stage/stage.js";

const MARKUP = "<img src=x onerror=alert(1)><b id=injected>bold</b>";

scenario("the overview says what is wrong and why, until it is mended", async (page) => {
  const env = [{ name: "KEY", valueFrom: { secretKeyRef: { name: "absent", key: "key" } } }];
  await cluster.apply(
    app("needy", { template: { ...shell("exec sleep 1000"), env } }),
    pending("lost-1"),
    pending("lost-2"),
  );
  await visit(page, "/");
  const health = card(page, "Health");
  await sees(health.getByRole("listitem").filter({ hasText: "needy" }), /Secret.*absent/);
  await sees(health.getByRole("listitem").filter({ hasText: "2 Machines" }), "Unplaceable");
  await sees(health, "2 problems need attention");
  assert.match(await page.title(), /^\(2\)/);

  await cluster.kubectl(["create", "secret", "generic", "absent", "--from-literal=key=1"]);
  await cluster.kubectl(["delete", "machine", "lost-1", "lost-2"]);
  await sees(health, "Nothing is wrong");
  await card(page, "Hosts")
    .getByRole("link", { name: /Machine default\/needy-.*64 MiB/ })
    .click();
  await card(page, "Details").getByRole("link", { name: "needy", exact: true }).click();
  await sees(card(page, "Rollout"), "1 up to date");
});

scenario(
  "an App shows its URL, its request rate and a rollout, and its Machine what it uses",
  async (page) => {
    const template = { ...shell("exec python3 -m http.server 3000"), port: 3000 };
    await cluster.apply(app("site", { expose: {}, template }));
    await visit(page, "/apps/default/site");
    await stands(page, "Running");
    const { host, port } = new URL(
      await card(page, "Details")
        .getByRole("link", { name: /localhost/ })
        .getAttribute("href"),
    );
    const load = setInterval(
      () => get({ host: "127.0.0.1", port, headers: { host } }, (answer) => answer.resume()),
      100,
    );
    await sees(card(page, "Traffic").locator(".reading").first(), /^[1-9][\d.]*\/s$/).finally(() =>
      clearInterval(load),
    );

    await card(page, "Machines")
      .getByRole("link", { name: /^site-/ })
      .click();
    await sees(card(page, "Memory").locator(".reading"), /^[1-9][\d.]* [KM]iB$/);
    await sees(card(page, "CPU").locator(".reading"), /^\d/);
    await page.goBack();

    await cluster.apply(app("site", { expose: {}, template: { ...template, port: 3001 } }));
    await sees(card(page, "Rollout"), "1 starting");
    await sees(card(page, "Rollout"), "1 on an old revision");
    await sees(row(card(page, "Revisions"), "2"), "Under way");
  },
);

scenario("an Image shows its build log and the step that failed", async (page) => {
  await cluster.apply(own("Image", "broken", { from: "host", run: ["echo $((12 * 12)); exit 4"] }));
  await visit(page, "/images/default/broken");
  await stands(page, "BuildFailed");
  await sees(card(page, "Failed step"), "exit 4");
  await sees(card(page, "Build log"), /^144$/);
  await press(page, "Build again");
  await sees(page, "Building broken");
  assert.equal((await cluster.get("image", "broken")).spec.attempt, 1);
});

scenario("the keyboard finds objects, and the address holds the view", async (page) => {
  await cluster.apply(
    ...namespace("team"),
    pending("apple", { namespace: "team" }),
    pending("pear", { namespace: "team" }),
    pending("applet"),
  );
  await visit(page, "/");
  await connection(page, "Live");
  await page.keyboard.type("/pear");
  await page.getByRole("option", { name: /pear/, selected: true }).waitFor();
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: "pear" }).waitFor();
  await page.keyboard.press("[");
  await sees(card(page, "YAML"), "rack: none");

  await page.keyboard.type("gm");
  await row(page, "applet").waitFor();
  await page.getByRole("combobox", { name: "Namespace" }).selectOption("team");
  await row(page, "applet").waitFor({ state: "detached" });
  await page.keyboard.type("fapple");
  await row(page, "pear").waitFor({ state: "detached" });
  await reload(page);
  await row(page, "apple").waitFor();
  assert.deepEqual(await page.locator("tbody .name").allTextContents(), ["apple"]);
  await page.keyboard.press("j");
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: "apple" }).waitFor();

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.keyboard.press("t");
  await reload(page);
  assert.notEqual(await background(), light);
});

scenario("a user who may only view one namespace gets a working page", async (page) => {
  await cluster.apply(
    ...namespace("shop"),
    binding({ kind: "User", name: "ada" }, "view", "shop"),
    pending("hidden"),
  );
  const dashboard = await cluster.startDashboardAs("ada", "--namespace", "shop");
  await visit(page, "/", dashboard);
  await sees(page, "Nothing runs here yet");
  await sees(page, "You cannot see Hosts");
  await connection(page, "Live");

  await visit(page, "/machines", dashboard);
  await cluster.apply(pending("mine", { namespace: "shop" }));
  await row(page, "mine").waitFor();
  assert.equal(await row(page, "hidden").count(), 0);
  await row(page, "mine").getByRole("link").click();
  await page.getByRole("button", { name: "Delete", disabled: true }).waitFor();

  await page.getByRole("textbox", { name: "Namespace" }).fill("default");
  await page.keyboard.press("Enter");
  await sees(page, "You cannot see Machines here");
});

scenario(
  "markup in a label, an event and a log line is text",
  async (page) => {
    const metadata = { labels: { shown: "plain" }, annotations: { note: MARKUP } };
    await cluster.apply(machine("loud", `echo '${MARKUP}'; exec sleep 1000`, metadata));
    const { uid } = (await cluster.get("machine", "loud")).metadata;
    const involvedObject = { kind: "Machine", namespace: "default", name: "loud", uid };
    await cluster.apply({
      apiVersion: "v1",
      kind: "Event",
      metadata: { name: "loud" },
      involvedObject,
      type: "Warning",
      reason: "Odd",
      message: MARKUP,
    });
    // The server refuses such a label, and makes URLs itself, so these two are changed on their way to the page.
    await page.routeWebSocket(/\/socket$/, (socket) => {
      socket.connectToServer().onMessage((frame) => {
        if (typeof frame === "string") return socket.send(frame);
        const changed = frame
          .toString("latin1")
          .replaceAll('"shown":"plain"', `"shown":"${MARKUP}"`)
          .replaceAll('"phase":"Running"', '"phase":"Running","urls":["javascript:alert(1)"]');
        socket.send(Buffer.from(changed, "latin1"));
      });
    });
    async function showsAsText(...places) {
      for (const place of places) await sees(card(page, place), MARKUP);
      assert.equal(await page.locator("main img, #injected, a[href^=javascript]").count(), 0);
    }

    await visit(page, "/machines/default/loud");
    await reload(page);
    await sees(card(page, "Details"), "javascript:alert(1)");
    await showsAsText("Labels", "Annotations", "Logs", "Details");
    await visit(page, "/machines/default/loud?tab=events");
    await showsAsText("Events");
    await visit(page, "/machines/default/loud?tab=yaml");
    await showsAsText("YAML");
    await openTerminal(page);
    await runCommand(page, `clear; echo '${MARKUP}'`);
    await showsAsText("Terminal");
  },
  { spoilsTab: true },
);
