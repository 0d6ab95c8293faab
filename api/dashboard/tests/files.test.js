// A Machine's files are shown as they are, and changed only as the user asked.

import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { buffer } from "node:stream/consumers";
import { binding, sandbox } from "./stage/manifests.js";
import { card, cluster, isBarred, press, reload, scenario, sees, stands, visit } from "./stage/stage.js";

const MARKUP = "<img src=x id=injected>";
const ODD_NAME = "a b+c&d#e?%41é.txt";
const SETUP = `mkdir -p /work/deep/er /work/empty && cd /work
  echo '${MARKUP}' >'${MARKUP}.html'
  echo odd >'deep/${ODD_NAME}'
  head -c 3000000 /dev/urandom >random.bin
  { printf x; yes é | tr -d '\\n' | head -c 2000000; } >long.txt
  ln -s deep link; ln -s nowhere broken; mkfifo pipe; touch nothing`;

const inBox = (script) => cluster.exec("box", script);
const browse = (page, path, dashboard) =>
  visit(page, `/machines/default/box?tab=files&path=${path}`, dashboard);
const link = (page, name) => card(page, "Files").getByRole("link", { name, exact: true });
const sumOf = (bytes) => `${createHash("sha256").update(bytes).digest("hex")}  -\n`;

async function upload(page, files) {
  const choosing = page.waitForEvent("filechooser");
  await press(page, "Upload");
  const chosen = Object.entries(files).map(([name, content]) => ({
    name,
    mimeType: "text/plain",
    buffer: Buffer.from(content),
  }));
  await (await choosing).setFiles(chosen);
}

async function answer(page, name, verb) {
  await page.getByRole("dialog").getByLabel("Name").fill(name);
  await press(page.getByRole("dialog"), verb);
}

scenario("folders are walked by click, by link and by the browser's history", async (page) => {
  await cluster.apply(sandbox("box"));
  await visit(page, "/machines/default/box");
  await stands(page, "Running");
  await inBox(SETUP);
  await page.getByRole("link", { name: "Files" }).click();
  await link(page, "/").click();
  await link(page, "work").click();
  await link(page, "link").click();
  await link(page, ODD_NAME).click();
  await sees(page.getByLabel("Contents"), "odd");
  await reload(page);
  await sees(page.getByLabel("Contents"), "odd");
  await page.goBack();
  await link(page, "er").click();
  await sees(page, "This folder is empty");
  await link(page, "work").click();
  await page.getByRole("searchbox", { name: "Filter this folder" }).fill("RAND");
  await link(page, "deep").waitFor({ state: "detached" });
  await link(page, "random.bin").waitFor();
});

scenario("a file is shown as text, or the page says why not", async (page) => {
  await browse(page, "/work");
  await link(page, `${MARKUP}.html`).click();
  assert.equal(await page.getByLabel("Contents").textContent(), `${MARKUP}\n`);
  assert.equal(await page.locator("#injected").count(), 0);

  await browse(page, "/work/long.txt");
  await sees(page, "Only the first 1 MiB is shown");
  // The cut falls inside a character.
  assert.ok((await page.getByLabel("Contents").textContent()) === `x${"é".repeat(2 ** 19 - 1)}`);
  for (const [name, said] of [
    ["random.bin", "This file is binary"],
    ["nothing", "This file is empty"],
    ["pipe", "a socket or a pipe"],
    ["broken", "No such file"],
  ]) {
    await browse(page, `/work/${name}`);
    await sees(card(page, "Files"), said);
  }
});

scenario("a download has the file's bytes", async (page) => {
  await browse(page, "/work");
  const downloading = page.waitForEvent("download");
  await press(page, "Download random.bin");
  const download = await downloading;
  assert.equal(download.suggestedFilename(), "random.bin");
  assert.equal(
    sumOf(await buffer(await download.createReadStream())),
    await inBox("sha256sum </work/random.bin"),
  );
});

scenario("an upload has the file's bytes, and asks before it replaces one", async (page) => {
  const noise = randomBytes(3 << 20);
  await browse(page, "/work/empty");
  await upload(page, { "noise.bin": noise, [ODD_NAME]: "first\n", none: "" });
  await sees(page, "Uploaded 3 files");
  await link(page, "none").waitFor();
  assert.equal(await inBox("sha256sum </work/empty/noise.bin"), sumOf(noise));

  await upload(page, { [ODD_NAME]: "second\n" });
  await press(page.getByRole("dialog"), "Cancel");
  assert.equal(await inBox(`cat '/work/empty/${ODD_NAME}'`), "first\n");
  await upload(page, { [ODD_NAME]: "third\n" });
  await press(page.getByRole("dialog"), "Replace");
  await sees(page, `Uploaded ${ODD_NAME}`);
  assert.equal(await inBox(`cat '/work/empty/${ODD_NAME}'`), "third\n");
});

scenario("a folder is made, unless its name is taken or is no name", async (page) => {
  await browse(page, "/work");
  await press(page, "New folder");
  await answer(page, "../out", "Create");
  await sees(page.getByRole("dialog"), "A name cannot be");
  await answer(page, "deep", "Create");
  await sees(page.getByRole("dialog"), /exists/i);
  await answer(page, "new one", "Create");
  await link(page, "new one").waitFor();
  await inBox("test -d '/work/new one'");
});

scenario("a rename replaces nothing", async (page) => {
  await inBox("echo moved >/work/old");
  await browse(page, "/work");
  await press(page, "Rename old");
  await answer(page, "nothing", "Rename");
  await sees(page.getByRole("dialog"), "nothing already exists");
  await answer(page, ODD_NAME, "Rename");
  await link(page, ODD_NAME).waitFor();
  assert.equal(await inBox(`cd /work; test ! -e old && cat nothing '${ODD_NAME}'`), "moved\n");
});

scenario("delete asks first, and takes a link without what it points at", async (page) => {
  const dialog = page.getByRole("dialog");
  await browse(page, "/work");
  await press(page, "Delete deep");
  await press(dialog, "Cancel");
  await press(page, "Delete link");
  await press(dialog, "Delete");
  await link(page, "link").waitFor({ state: "detached" });
  await inBox("test -d /work/deep/er");
  await press(page, "Delete deep");
  await sees(dialog, "everything in the folder");
  await press(dialog, "Delete");
  await link(page, "deep").waitFor({ state: "detached" });
  await inBox("test ! -e /work/deep");
});

scenario(
  "who may only read files is offered no change, and a suspended Machine none at all",
  async (page) => {
    const reader = { kind: "User", name: "reader" };
    const rules = [{ apiGroups: ["hearth.dev"], resources: ["machines/files"], verbs: ["get"] }];
    await cluster.apply(
      { apiVersion: "rbac.authorization.k8s.io/v1", kind: "ClusterRole", metadata: { name: "files" }, rules },
      binding(reader, "view"),
      { ...binding(reader, "files"), metadata: { name: "files" } },
    );
    await browse(page, "/work", await cluster.startDashboardAs("reader"));
    await isBarred(page, "Upload", "You may not update machines/files");
    await isBarred(page, "New folder", "You may not update machines/files");
    await isBarred(page, "Rename nothing", "You may not update machines/files");
    await isBarred(page, "Delete nothing", "You may not delete machines/files");
    await link(page, "nothing").click();
    await sees(page, "This file is empty");
    await cluster.hearth("suspend", "--kubeconfig", cluster.kubeconfig, "box");
    await sees(card(page, "Files"), "It is suspended");
  },
);
