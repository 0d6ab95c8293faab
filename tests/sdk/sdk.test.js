// E2B's JavaScript SDK and its CLI.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { test } from "node:test";
import { promisify } from "node:util";
import { AuthenticationError, CommandExitError, NotFoundError, Sandbox, Template } from "e2b";

async function cli(...args) {
  const running = promisify(execFile)(`${import.meta.dirname}/node_modules/.bin/e2b`, args);
  running.child.stdin.end();
  return (await running).stdout;
}

test("commands, files and watches work, and go on after a pause", async () => {
  const sandbox = await Sandbox.create();
  await assert.rejects(sandbox.commands.run("exit 3"), CommandExitError);
  await sandbox.files.makeDir("watched");
  const { promise: seen, resolve } = Promise.withResolvers();
  const watch = await sandbox.files.watchDir("watched", (event) => event.name === "é" && resolve());
  await sandbox.files.write([
    { path: "watched/é", data: "one" },
    { path: "other", data: "two" },
  ]);
  await seen;
  await watch.stop();
  await sandbox.pause();
  const resumed = await Sandbox.connect(sandbox.sandboxId);
  assert.equal((await resumed.commands.run("cat watched/é other")).stdout, "onetwo");
  assert.equal(await (await fetch(await resumed.downloadUrl("other"))).text(), "two");
  await resumed.kill();
  await assert.rejects(Sandbox.connect(sandbox.sandboxId), NotFoundError);
  await assert.rejects(Sandbox.create({ apiKey: `e2b_${"0".repeat(40)}` }), AuthenticationError);
});

test("the CLI creates, lists, runs in and kills a sandbox of a template", async () => {
  await Template.build(Template().fromTemplate("base").runCmd("echo built >~/mark"), "marked");
  assert.match(await cli("template", "list"), /marked/);
  const [id] = (await cli("sandbox", "create", "--detach", "marked")).match(/\bs[0-9a-f]{34}\b/);
  assert.match(await cli("sandbox", "list"), new RegExp(id));
  assert.equal(await cli("sandbox", "exec", id, "cat", "mark"), "built\n");
  await cli("sandbox", "kill", id);
  assert.deepEqual(await Sandbox.list().nextItems(), []);
});
