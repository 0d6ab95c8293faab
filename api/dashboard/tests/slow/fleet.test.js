// The page on a fleet of three servers and three hosts, with microVMs and a registry. tests/e2e/dashboard.rs starts
// those, and describes them in HEARTH_TEST_FLEET.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:https";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { run } from "../stage/cluster.js";
import { app, own } from "../stage/manifests.js";
import { createRepository, gitSync } from "../stage/repository.js";
import {
  card,
  cluster,
  connection,
  isBarred,
  openTerminal,
  press,
  row,
  runCommand,
  scenario,
  sees,
  stands,
  visit,
} from "../stage/stage.js";

/** `address` is this computer's, and the processes are those of the first server and of the agent of the host b. */
const { image, address, serverProcess, agentProcess } = JSON.parse(process.env.HEARTH_TEST_FLEET);

const on = (host) => ({ image, hostSelector: { "kubernetes.io/hostname": host }, gracePeriod: "1s" });

/** Serves a folder with Git's own server, behind TLS. */
async function serveGit(folder) {
  const key = join(cluster.folder, "tls.key");
  const subject = ["-subj", "/CN=git", "-addext", `subjectAltName=IP:${address}`];
  const certificate = await run("openssl", [
    "req",
    "-x509",
    "-newkey",
    "rsa:2048",
    "-nodes",
    "-keyout",
    key,
    ...subject,
  ]);
  const server = createServer({ key: await readFile(key), cert: certificate }, async (request, response) => {
    const [path, query = ""] = request.url.split("?");
    const env = {
      PATH: process.env.PATH,
      GIT_PROJECT_ROOT: folder,
      GIT_HTTP_EXPORT_ALL: "1",
      PATH_INFO: path,
      QUERY_STRING: query,
      REQUEST_METHOD: request.method,
      CONTENT_TYPE: request.headers["content-type"],
    };
    const backend = spawn("git", ["http-backend"], { env });
    request.pipe(backend.stdin.on("error", () => {}));
    const answer = await buffer(backend.stdout);
    const end = answer.indexOf("\r\n\r\n");
    response.setHeader(
      "Content-Type",
      /Content-Type: (.*)/.exec(answer.toString("latin1", 0, end))?.[1] ?? "text/plain",
    );
    response.end(answer.subarray(end + 4));
  });
  await once(server.listen(0, address), "listening");
  server.unref();
  return { url: `https://${address}:${server.address().port}/.git`, certificate };
}

scenario(
  "a microVM from a registry runs commands, is suspended, and forks with its processes",
  async (page) => {
    const resources = { memory: "128Mi", disk: "256Mi" };
    await cluster.apply(own("Machine", "vm", { ...on("a"), isolation: "MicroVM", sandbox: true, resources }));
    await visit(page, "/machines/default/vm");
    await stands(page, "Running");
    await sees(card(page, "Details"), image);
    await sees(card(page, "Memory").locator(".reading"), /^[1-9][\d.]* [KM]iB$/);
    await openTerminal(page);
    await runCommand(page, "(until test -e /go; do sleep 0.2; done; echo went on in $(hostname). >/went) &");
    await sees(await runCommand(page, "echo $((6 * 7))."), "42.");
    const letGo = () => runCommand(page, "touch /go; until test -s /went; do sleep 0.2; done; cat /went");

    await press(page, "Suspend");
    await stands(page, "Suspended");
    await isBarred(page, "Close terminal", "It is suspended");
    await press(page, "Resume");
    await stands(page, "Running");

    await press(page, "Fork");
    await sees(page.getByRole("dialog"), "goes on with the same processes");
    await press(page.getByRole("dialog"), "Fork");
    await sees(page, "Forked vm into");
    await sees(await letGo(), "went on in vm.");

    await page.getByRole("link", { name: "Summary" }).click();
    await card(page, "Forks").getByRole("link", { name: /^vm-/ }).click();
    await card(page, "Details").getByRole("link", { name: "vm", exact: true }).waitFor();
    await openTerminal(page);
    await sees(await letGo(), "went on in vm-");
    await cluster.kubectl(["delete", "machines", "--all"]);
  },
);

scenario("a GitSync over HTTPS says why it cannot fetch, and then follows pushes", async (page) => {
  const repository = await createRepository(join(cluster.folder, "repository"));
  const web = (replicas) =>
    JSON.stringify(app("web", { replicas, template: { image, command: ["sleep", "1000"] } }));
  await repository.commit("Start one", "web.json", web(1));
  const { url, certificate } = await serveGit(repository.folder);
  await cluster.apply(...gitSync("shop", { url }));
  await visit(page, "/");
  await sees(card(page, "Health").getByRole("listitem").filter({ hasText: "shop" }), "certificate");

  await cluster.kubectl(["create", "secret", "generic", "git", `--from-literal=ca.crt=${certificate}`]);
  await visit(page, "/gitsyncs/default/shop");
  await press(page, "Edit");
  const editor = page.getByRole("textbox", { name: "YAML" });
  await editor.fill(`${await editor.inputValue()}  secretRef: {name: git}\n`);
  await press(page, "Show diff");
  await press(page, "Apply 1 change");
  await sees(card(page, "Result"), "Changed");
  await page.getByRole("link", { name: "Back to shop" }).click();
  await sees(row(card(page, "Applied objects"), "web"), "Running");

  await repository.commit("Start three", "web.json", web(3));
  await press(page, "Sync now");
  await sees(card(page, "Commit"), "Start three");
  await visit(page, "/");
  await sees(row(page, "web"), "3 of 3");
  await sees(page, "Nothing is wrong");
  for (const host of ["a", "b", "c"]) {
    await visit(page, `/hosts/${host}`);
    await card(page, "Machines").getByRole("link", { name: /^web-/ }).waitFor();
  }
});

scenario(
  "a host that falls silent is a problem, and its Machine is offered nothing that needs it",
  async (page) => {
    await cluster.apply(own("Machine", "box", { ...on("b"), isolation: "Container", sandbox: true }));
    await visit(page, "/machines/default/box?tab=terminal");
    await stands(page, "Running");
    process.kill(agentProcess, "SIGSTOP");
    try {
      await stands(page, "HostLost");
      await isBarred(page, "Fork", "HostLost");
      await isBarred(page, "Open terminal", "unreachable");
      await visit(page, "/");
      await sees(card(page, "Health").getByRole("listitem").first(), "Unreachable");
    } finally {
      process.kill(agentProcess, "SIGCONT");
    }
    await sees(page, "Nothing is wrong");
  },
);

scenario("the page goes on with another server when its own is frozen", async (page) => {
  await visit(page, "/machines");
  await row(page, "box").waitFor();
  process.kill(serverProcess, "SIGSTOP");
  try {
    const manifest = JSON.stringify(own("Machine", "later", { ...on("nowhere"), command: ["true"] }));
    await run(process.env.HEARTH_BINARY, ["apply", "--kubeconfig", cluster.kubeconfig, "-f", "-"], manifest);
    await row(page, "later").waitFor();
    await connection(page, "Live");
    assert.equal(await row(page, "box").count(), 1);
  } finally {
    process.kill(serverProcess, "SIGCONT");
  }
});
