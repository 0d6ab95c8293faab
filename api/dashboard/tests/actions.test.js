// Each action, from the click to the cluster.

import assert from "node:assert/strict";
import { join } from "node:path";
import { app, own, pending, sandbox, shell } from "./stage/manifests.js";
import { createRepository, gitSync } from "./stage/repository.js";
import {
  card,
  cluster,
  openTerminal,
  press,
  row,
  runCommand,
  scenario,
  sees,
  stands,
  visit,
} from "./stage/stage.js";

scenario("scale changes an App's replicas", async (page) => {
  await cluster.apply(app("web", { replicas: 1 }));
  await visit(page, "/apps/default/web");
  await press(page, "Scale");
  await page.getByLabel("Replicas").fill("2");
  await press(page.getByRole("dialog"), "Scale");
  await sees(card(page, "Rollout"), "2 of 2");
  assert.equal((await cluster.get("app", "web")).spec.replicas, 2);
});

scenario("a Machine is suspended and resumed", async (page) => {
  await cluster.apply(sandbox("box"));
  await visit(page, "/machines/default/box");
  await stands(page, "Running");
  await press(page, "Suspend");
  await stands(page, "Suspended");
  assert.equal((await cluster.get("machine", "box")).spec.state, "Suspended");
  await press(page, "Resume");
  await stands(page, "Running");
});

scenario("a fork has its parent's files, and a Snapshot lists its forks", async (page) => {
  await cluster.apply(sandbox("parent"));
  await visit(page, "/machines/default/parent");
  await stands(page, "Running");
  await openTerminal(page);
  await sees(await runCommand(page, "echo inherited >/mark; echo status $?"), "status 0");
  await press(page, "Fork");
  await page.getByLabel("Copies").fill("2");
  await press(page.getByRole("dialog"), "Fork");
  await sees(page, "Forked parent into");

  await page.getByRole("link", { name: "Summary" }).click();
  const forks = card(page, "Forks").getByRole("row", { name: /Running/ });
  await forks.nth(1).getByRole("link").first().click();
  await card(page, "Details").getByRole("link", { name: "parent", exact: true }).waitFor();
  await openTerminal(page);
  await sees(await runCommand(page, "cat /mark"), "inherited");

  await press(page, "Snapshot");
  await sees(card(page, "Details"), "Holds");
  await press(page, "Fork");
  await press(page.getByRole("dialog"), "Fork");
  await forks.waitFor();
});

scenario("delete asks first, and a Volume needs its name typed", async (page) => {
  await cluster.apply(pending("doomed"), own("Volume", "data", { size: "16Mi" }));
  const dialog = page.getByRole("dialog");
  await visit(page, "/machines/default/doomed");
  await press(page, "Delete");
  await press(dialog, "Cancel");
  assert.equal((await cluster.get("machine", "doomed")).metadata.deletionTimestamp, undefined);
  await press(page, "Delete");
  await press(dialog, "Delete");
  await page.waitForURL(/#\/machines$/);
  await cluster.kubectl(["wait", "--for=delete", "machine/doomed"]);

  await visit(page, "/volumes/default/data");
  await press(page, "Delete");
  await dialog.getByRole("textbox").fill("other");
  await press(dialog, "Delete");
  await sees(dialog.getByRole("alert"), "not its name");
  await dialog.getByRole("textbox").fill("data");
  await press(dialog, "Delete");
  await sees(page, "No Volumes yet");
});

scenario("YAML is applied only after its diff has been shown", async (page) => {
  const editor = page.getByRole("textbox", { name: "YAML" });
  const apply = page.getByRole("button", { name: /^Apply/ });
  const manifest = (field) =>
    `apiVersion: hearth.dev/v1\nkind: Volume\nmetadata: {name: pasted}\nspec: {${field}}\n`;
  await visit(page, "/apply");
  await editor.fill(manifest("size: 16Mi, colour: red"));
  await press(page, "Show diff");
  await sees(page.getByRole("alert"), "colour");
  assert.ok(await apply.isDisabled());

  await editor.fill(manifest("size: 16Mi"));
  await press(page, "Show diff");
  await sees(page, "Will be created");
  await editor.fill(manifest("size: 20Mi"));
  assert.ok(await apply.isDisabled(), "text can be applied whose diff was not shown");
  await press(page, "Show diff");
  await sees(page.locator(".added"), "size: 20Mi");
  assert.equal(await cluster.get("volume", "pasted"), undefined);
  await apply.click();
  await card(page, "Result").getByRole("link", { name: "pasted" }).click();

  await press(page, "Edit");
  await editor.fill((await editor.inputValue()).replace("20Mi", "30Mi"));
  await press(page, "Show diff");
  await sees(page.locator(".removed"), "size: 20Mi");
  await apply.click();
  await sees(card(page, "Result"), "Changed");
  assert.equal((await cluster.get("volume", "pasted")).spec.size, "30Mi");
});

scenario("a Task runs on request, and its schedule can be suspended", async (page) => {
  await cluster.apply(own("Task", "yearly", { schedule: "@yearly", template: shell("echo $((11 * 11))") }));
  await visit(page, "/tasks/default/yearly");
  await sees(page, "It has not run yet");
  await press(page, "Run now");
  await sees(card(page, "Runs"), "Succeeded");
  await sees(card(page, "Log of run 1"), /^121$/);
  await press(page, "Suspend");
  await page.getByRole("button", { name: "Resume" }).waitFor();
  assert.equal((await cluster.get("task", "yearly")).spec.suspend, true);
});

scenario("sync fetches a new commit, and a failure shows its file and line", async (page) => {
  const { folder, commit } = await createRepository(join(cluster.folder, "repository"));
  await commit("Add one", "one.json", JSON.stringify(app("one", { replicas: 0 })));
  await cluster.apply(...gitSync("shop", { url: folder }));
  await visit(page, "/gitsyncs/default/shop");
  await row(card(page, "Applied objects"), "one").waitFor();

  await commit("Add two", "two.json", JSON.stringify(app("two", { replicas: 0 })));
  await press(page, "Sync now");
  await sees(card(page, "Commit"), "Add two");
  await card(page, "Applied objects").getByRole("link", { name: "two" }).click();
  await card(page, "Details").getByRole("link", { name: "shop" }).click();

  await commit(
    "Break it",
    "bad.yaml",
    "apiVersion: hearth.dev/v1\nkind: App\nmetadata: {name: bad}\nspec: {replicas: many}\n",
  );
  await press(page, "Sync now");
  await sees(card(page, "Failures"), /bad\.yaml:\d/);
  await press(page, "Suspend");
  await page.getByRole("button", { name: "Resume" }).waitFor();
  assert.equal((await cluster.get("gitsync", "shop")).spec.suspend, true);
});
