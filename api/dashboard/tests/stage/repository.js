// A Git repository, and a GitSync that follows it.

import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { run } from "./cluster.js";
import { binding, own } from "./manifests.js";

/** @param {string} folder */
export async function createRepository(folder) {
  const git = (...args) =>
    run("git", ["-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com", ...args]);
  await mkdir(folder);
  await git("init", "-b", "main");
  return {
    folder,
    /** @param {string} subject @param {string} file @param {string} text */
    async commit(subject, file, text) {
      await writeFile(join(folder, file), text);
      await git("add", ".");
      await git("commit", "-m", subject);
    },
  };
}

/** With the account that it acts as. @param {string} name @param {object} spec */
export const gitSync = (name, spec) => [
  { apiVersion: "v1", kind: "ServiceAccount", metadata: { name: "deployer" } },
  binding({ kind: "ServiceAccount", name: "deployer", namespace: "default" }, "edit"),
  own("GitSync", name, { ref: "main", interval: "1h", serviceAccountName: "deployer", ...spec }),
];
