// An action holds for the object that the page showed, happens once, and says what it did.

import assert from "node:assert/strict";
import { app, own, sandbox, shell } from "./stage/manifests.js";
import { card, cluster, isBarred, press, scenario, sees, stands, visit } from "./stage/stage.js";

const sandboxWith = (name, spec) => own("Machine", name, { ...sandbox(name).spec, ...spec });

scenario("a dialog asks again after a change, spares a namesake, and goes with its page", async (page) => {
  const dialog = page.getByRole("dialog");
  await cluster.apply(app("web", { replicas: 0 }), app("other", { replicas: 0 }));
  await visit(page, "/apps/default/other");
  await visit(page, "/apps/default/web");
  await press(page, "Scale");
  await page.getByLabel("Replicas").fill("0");
  await cluster.kubectl(["scale", "app", "web", "--replicas=1"]);
  await press(dialog, "Scale");
  await sees(dialog.getByRole("alert"), "has changed meanwhile");
  await sees(dialog, "It is set to 1 replica.");
  assert.equal((await cluster.get("app", "web")).spec.replicas, 1);
  await cluster.kubectl(["label", "app", "web", "beside=the-point"]);
  await press(dialog, "Scale");
  await sees(page, "Scaling web to 0 replicas");

  await press(page, "Delete");
  await cluster.kubectl(["scale", "app", "web", "--replicas=1"]);
  await press(dialog, "Delete");
  await sees(dialog.getByRole("alert"), "has changed meanwhile");
  await cluster.kubectl(["delete", "app", "web"]);
  await cluster.apply(app("web", { replicas: 0 }));
  await sees(dialog.getByRole("alert"), "has been deleted meanwhile");
  assert.ok(await dialog.getByRole("button", { name: "Delete" }).isDisabled());

  await page.goBack();
  await page.getByRole("heading", { name: "other" }).waitFor();
  assert.equal(await dialog.count(), 0);
});

scenario("a double click runs a Task once, and another run takes a confirmation", async (page) => {
  await cluster.apply(own("Task", "migrate", { schedule: "@yearly", template: shell("exec sleep 1000") }));
  const asked = async () =>
    (await cluster.get("task", "migrate")).metadata.annotations["hearth.dev/run-request"];
  await visit(page, "/tasks/default/migrate");
  await page.getByRole("button", { name: "Run now" }).dblclick({ delay: 100 });
  await sees(card(page, "Runs"), "Run 1");
  const first = await asked();
  assert.equal((await cluster.get("task", "migrate")).status.lastRequest, first);
  assert.equal(await page.getByRole("dialog").count(), 0);

  await press(page, "Run now");
  await sees(page.getByRole("dialog"), "Run 1 is going on");
  assert.equal(await asked(), first);
  await press(page.getByRole("dialog"), "Run again");
  await isBarred(page, "Run now", "has not begun");
  assert.notEqual(await asked(), first);
  await cluster.kubectl(["delete", "task", "migrate", "--wait=false"]);
});

scenario("a fork says what a copy lacks and why it waits, and the copy names its parent", async (page) => {
  const dialog = page.getByRole("dialog");
  const volumes = [{ name: "data", path: "/data" }];
  await cluster.apply(
    own("Volume", "data", { size: "16Mi" }),
    sandboxWith("large", { resources: { memory: "12Gi" }, volumes }),
    own("Snapshot", "untaken", { machine: "absent" }),
  );
  await visit(page, "/machines/default/large");
  await stands(page, "Running");
  await press(page, "Fork");
  await sees(dialog, "a copy has none of the files in /data");
  await press(dialog, "Fork");
  await sees(dialog, "Unplaceable");
  await dialog.getByRole("link", { name: /^large-/ }).click();
  await card(page, "Details").getByRole("link", { name: "large", exact: true }).waitFor();

  // With its only copy gone, the fork has no use for its Snapshot.
  await press(page, "Delete");
  await press(dialog, "Delete");
  await sees(page.getByRole("alert"), "was deleted");
  assert.equal(await cluster.kubectl(["get", "snapshots", "-o", "name"]), "snapshot.hearth.dev/untaken\n");
  await press(page.getByRole("alert"), "Dismiss");

  await visit(page, "/machines/default/large");
  await press(page, "Snapshot");
  await press(dialog, "Snapshot");
  await sees(card(page, "Details"), "Holds");
  await press(page, "Fork");
  await sees(dialog, "none of the files of these Volumes: data");

  await visit(page, "/snapshots/default/untaken");
  await isBarred(page, "Fork", "has not been taken");

  await visit(page, "/volumes/default/data");
  await press(page, "Delete");
  await sees(dialog.getByRole("alert"), "the Machine large uses it");
  assert.equal(await dialog.getByRole("textbox").count(), 0);

  await visit(page, "/hosts/oak");
  await press(page, "Delete");
  await sees(dialog, "The data of its 1 Volume stays on that computer");
});

scenario("an Image that is Ready is really built again", async (page) => {
  await cluster.apply(
    own("Image", "dice", { from: "host", run: ["cat /proc/sys/kernel/random/uuid | tee /roll"] }),
  );
  await visit(page, "/images/default/dice");
  await stands(page, "Ready");
  const { digest, machines } = (await cluster.get("image", "dice")).status;
  await press(page, "Build again");
  await press(page.getByRole("dialog"), "Build");
  await card(page, "Details").getByText(digest).waitFor({ state: "detached" });
  await stands(page, "Ready");
  await sees(card(page, "Build log"), /^[0-9a-f-]{36}$/);
  assert.notDeepEqual((await cluster.get("image", "dice")).status.machines, machines);
});
