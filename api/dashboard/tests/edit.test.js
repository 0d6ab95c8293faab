// Edit and Apply YAML, while kubectl changes the same objects.

import assert from "node:assert/strict";
import { join } from "node:path";
import { app, own, shell } from "./stage/manifests.js";
import { createRepository, gitSync } from "./stage/repository.js";
import { card, cluster, press, reload, scenario, sees, visit } from "./stage/stage.js";

const LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration";

const editor = (page) => page.getByRole("textbox", { name: "YAML" });
const applyButton = (page) => page.getByRole("button", { name: /^Apply/ });
const changedLines = async (page) =>
  (await page.locator(".diff :is(.added, .removed)").allTextContents()).map((line) =>
    line.replace(/\s+/g, " ").trim(),
  );

/** An App that starts nothing, however many replicas it has. */
const idle = (name, spec, template) =>
  app(name, { ...spec, template: { ...shell("true"), hostSelector: { rack: "none" }, ...template } });

const patch = (kind, name, change) =>
  cluster.kubectl(["patch", kind, name, "--type=merge", "-p", JSON.stringify(change)]);

/** Opens an object's editor, and makes each replacement in its text. */
async function edit(page, path, ...replacements) {
  await visit(page, path);
  await press(page, "Edit");
  let text = await editor(page).inputValue();
  for (const [from, to] of replacements) {
    assert.notEqual(text.replace(from, to), text, `${from} is not in\n${text}`);
    text = text.replace(from, to);
  }
  await editor(page).fill(text);
}

async function showDiff(page) {
  await press(page, "Show diff");
  await card(page, "Diff").locator(".changes").waitFor();
}

async function apply(page) {
  await applyButton(page).click();
  await sees(card(page, "Result"), "Changed");
}

scenario(
  "an edit that races kubectl gives a conflict, and then changes only what was touched",
  async (page) => {
    await cluster.apply(idle("web", { replicas: 3 }, { env: [{ name: "A", value: "one" }] }));
    await edit(page, "/apps/default/web", ["64Mi", "96Mi"], ["value: one", "value: two"]);
    const env = [
      { name: "A", value: "one" },
      { name: "B", value: "theirs" },
    ];
    await patch("app", "web", { spec: { template: { env } } });
    await showDiff(page);
    const mine = ["- value: one", "+ value: two", "- memory: 64Mi", "+ memory: 96Mi"];
    assert.deepEqual(await changedLines(page), mine);

    await cluster.kubectl(["scale", "app", "web", "--replicas=5"]);
    await patch("app", "web", { spec: { template: { command: ["theirs"] } } });
    // The second click must not apply the new diff unseen.
    await applyButton(page).dblclick({ delay: 100 });
    await sees(page.getByRole("alert"), "Nothing was applied");
    assert.equal((await cluster.get("app", "web")).spec.template.resources.memory, "64Mi");
    assert.deepEqual(await changedLines(page), mine);

    await apply(page);
    const { replicas, template } = (await cluster.get("app", "web")).spec;
    assert.equal(replicas, 5);
    assert.deepEqual(template.command, ["theirs"]);
    assert.equal(template.resources.memory, "96Mi");
    assert.deepEqual(template.env, [{ name: "A", value: "two" }, env[1]]);

    // The editor goes on from the result, and names a field that both have changed.
    await editor(page).fill((await editor(page).inputValue()).replace("replicas: 5", "replicas: 2"));
    await cluster.kubectl(["scale", "app", "web", "--replicas=4"]);
    await showDiff(page);
    await sees(card(page, "Diff"), "someone else has also changed spec.replicas");
    assert.deepEqual(await changedLines(page), ["- replicas: 4", "+ replicas: 2"]);

    await cluster.kubectl(["delete", "app", "web"]);
    await applyButton(page).click();
    await sees(page.getByRole("alert"), "has been deleted since you opened it");
    assert.equal(await cluster.get("app", "web"), undefined);
    await cluster.apply(idle("web", { replicas: 1 }));
    await press(page, "Show diff");
    await sees(page.getByRole("alert"), "another has its name");
    await press(page, "Start over");
    await press(page.getByRole("dialog"), "Discard");
    await page.waitForFunction(() => document.querySelector("textarea")?.value.includes("replicas: 1"));
  },
);

scenario("an edit of a Task does not repeat a run, and a change of status is no conflict", async (page) => {
  await cluster.apply(own("Task", "job", { schedule: "@yearly", retries: 1, template: shell("true") }));
  const runTask = () => cluster.hearth("task", "run", "job", "--kubeconfig", cluster.kubeconfig);
  await runTask();
  await edit(page, "/tasks/default/job", ["retries: 1", "retries: 2"]);
  await runTask();
  const asked = (await cluster.get("task", "job")).metadata.annotations["hearth.dev/run-request"];
  await showDiff(page);
  const status = JSON.stringify({ status: { exitCode: 7 } });
  await cluster.kubectl(["patch", "task", "job", "--subresource=status", "--type=merge", "-p", status]);
  await apply(page);
  const { metadata, spec } = await cluster.get("task", "job");
  assert.equal(spec.retries, 2);
  assert.equal(metadata.annotations["hearth.dev/run-request"], asked);
});

scenario(
  "an edit removes fields whoever set them, and the next kubectl apply keeps the rest",
  async (page) => {
    const file = idle("shop", {});
    await cluster.apply(file);
    const recorded = (await cluster.get("app", "shop")).metadata.annotations[LAST_APPLIED];
    await patch("app", "shop", {
      metadata: { labels: { kept: "a", dropped: "b" } },
      spec: { replicas: 3, expose: {}, template: { port: 80, env: [{ name: "KEY", value: "secret" }] } },
    });
    await visit(page, "/apps/default/shop?tab=yaml");
    await sees(card(page, "YAML"), "dropped: b");
    await edit(
      page,
      "/apps/default/shop",
      [/^ +dropped: b\n/m, ""],
      [/^ {2}expose:.*\n( {4}.*\n)*/m, ""],
      [/^ {4}env:\n.*KEY\n.*secret\n/m, ""],
    );
    await showDiff(page);
    await apply(page);
    const edited = await cluster.get("app", "shop");
    assert.equal(edited.spec.expose, undefined);
    assert.equal(edited.spec.template.env, undefined);
    assert.equal(edited.metadata.annotations[LAST_APPLIED], recorded);

    await cluster.apply(file);
    const { metadata, spec } = await cluster.get("app", "shop");
    assert.deepEqual(metadata.labels, { kept: "a" });
    assert.equal(spec.replicas, 3);

    await editor(page).fill((await editor(page).inputValue()).replace("name: shop", "name: other"));
    await press(page, "Show diff");
    await sees(page.getByRole("alert"), "an edit holds only the App shop");
  },
);

scenario("Apply YAML writes nothing after a change, and lists what it did before a failure", async (page) => {
  const exposed = (name) => idle(name, { expose: { hosts: ["a.example.com"] } }, { port: 80 });
  const objects = [exposed("h1"), exposed("h2"), idle("h3", { replicas: 2 })];
  await visit(page, "/apply");
  await editor(page).fill(objects.map((object) => JSON.stringify(object)).join("\n---\n"));
  await showDiff(page);
  await cluster.apply(idle("h3", { replicas: 7 }));
  await applyButton(page).click();
  await sees(page.getByRole("alert"), "Nothing was applied");
  await sees(page.locator(".removed"), "replicas: 7");
  assert.equal(await cluster.get("app", "h1"), undefined);

  await applyButton(page).click();
  const result = card(page, "Result");
  await sees(result, "Only 1 of the 3 objects was applied");
  assert.deepEqual(await result.locator(".badge").allTextContents(), ["Created", "Failed", "Not applied"]);
  await sees(result, "a.example.com");
  assert.equal((await cluster.get("app", "h3")).spec.replicas, 7);
});

scenario("a file opens as Windows saves it, and one that would be garbled is refused", async (page) => {
  const open = (buffer) =>
    page.getByLabel("Open a file").setInputFiles({ name: "a.yaml", mimeType: "text/yaml", buffer });
  await visit(page, "/apply");
  await editor(page).fill("");
  await open(Buffer.from("\ufeff# café\r\n", "utf16le"));
  await page.waitForFunction(() => document.querySelector("textarea").value === "# café\n");
  await open(Buffer.from("# thé\n", "latin1"));
  await sees(page.getByRole("alert"), "a.yaml is not UTF-8");
  await press(page.getByRole("alert"), "Dismiss");
});

scenario("a draft outlasts a reload and an edit, and is replaced only after a question", async (page) => {
  await cluster.apply(idle("other", { replicas: 1 }));
  await visit(page, "/apply");
  await editor(page).fill("# half done");
  await edit(page, "/apps/default/other", ["replicas: 1", "replicas: 9"]);
  const asked = new Promise((resolve) => page.once("dialog", (dialog) => resolve(dialog.accept())));
  await reload(page);
  assert.match(await editor(page).inputValue(), /replicas: 9/);
  await asked;

  await visit(page, "/images");
  await press(page, "Start from an example");
  await press(page.getByRole("dialog"), "Cancel");
  await visit(page, "/apply");
  assert.equal(await editor(page).inputValue(), "# half done");
  await page.getByRole("link", { name: "App other" }).waitFor();
});

scenario("a change to what a GitSync keeps applied comes with a warning", async (page) => {
  const repository = await createRepository(join(cluster.folder, "repository"));
  const task = own("Task", "synced", { schedule: "@yearly", retries: 1, template: shell("true") });
  await repository.commit("Add a Task", "task.json", JSON.stringify(task));
  await cluster.apply(...gitSync("keeper", { url: repository.folder }));
  await edit(page, "/tasks/default/synced", ["retries: 1", "retries: 2"]);
  await showDiff(page);
  await sees(card(page, "Diff"), "The GitSync keeper puts back");

  await visit(page, "/tasks/default/synced");
  await press(page, "Suspend");
  await sees(page.getByRole("dialog"), "The GitSync keeper puts back");
});
