// A cluster of one host and its dashboard, in a temporary folder. They use the default ports and change the
// network, so run them in a network namespace of their own. With HEARTH_TEST_FLEET, it is a fleet that runs already.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";

const HEARTH = process.env.HEARTH_BINARY;
const FLEET = JSON.parse(process.env.HEARTH_TEST_FLEET ?? "null");
const CAPACITY = ["--cpu", "16", "--memory", "16Gi", "--disk", "200Gi"];

export async function run(program, args, input = "") {
  const running = promisify(execFile)(program, args, { maxBuffer: 1 << 28 });
  // A program that ends without reading tells of that by its exit code.
  running.child.stdin.on("error", () => {}).end(input);
  return (await running).stdout;
}

/** Starts a command that stays, and waits until it says that it is ready. */
async function start(args) {
  const child = spawn(HEARTH, [...args, "--json"], { stdio: ["ignore", "pipe", "pipe"] });
  const closed = once(child, "exit");
  let said = "";
  child.stderr.on("data", (text) => (said += text));
  const ready = await new Promise((resolve, reject) => {
    createInterface({ input: child.stdout }).on("line", (line) => {
      said += line;
      if (JSON.parse(line).event === "ready") resolve(JSON.parse(line));
    });
    closed.then(() => reject(new Error(`hearth ${args[0]} has ended: ${said}`)), reject);
  });
  async function stop(signal = "SIGTERM") {
    child.kill(signal);
    await closed;
  }
  return { url: ready.url, stop, signal: (signal) => child.kill(signal) };
}

export class Cluster {
  #dashboards = [];

  async start() {
    if (!HEARTH) throw new Error("set HEARTH_BINARY to the path of hearth");
    this.folder = await mkdtemp(join(tmpdir(), "hearth-page-"));
    this.data = join(this.folder, "data");
    this.kubeconfig = FLEET?.kubeconfig ?? join(this.data, "kubeconfig");
    if (!FLEET) await this.startServer();
    this.dashboard = await this.startDashboard();
  }

  async startServer() {
    this.server = await start(["up", "--data-dir", this.data, "--name", "oak", "--vmm", "none", ...CAPACITY]);
  }

  async startDashboard({ kubeconfig = this.kubeconfig, listen = "127.0.0.1:0" } = {}) {
    const dashboard = await start(["dashboard", "--kubeconfig", kubeconfig, "--listen", listen, "--no-open"]);
    this.#dashboards.push(dashboard);
    return dashboard;
  }

  /** @param {string} user @param {string[]} flags Of `hearth kubeconfig`. */
  async startDashboardAs(user, ...flags) {
    const kubeconfig = join(this.folder, user);
    await writeFile(kubeconfig, await this.hearth("kubeconfig", user, "--data-dir", this.data, ...flags));
    return { ...(await this.startDashboard({ kubeconfig })), kubeconfig };
  }

  async stop() {
    if (!this.folder) return;
    await Promise.all(this.#dashboards.map((dashboard) => dashboard.stop()));
    if (!FLEET) await run(HEARTH, ["down", "--data-dir", this.data]);
    await this.server?.stop();
    await rm(this.folder, { recursive: true });
  }

  hearth(...args) {
    return run(HEARTH, args);
  }

  /** Runs a script in a Machine, and gives its output. */
  exec(name, script) {
    return this.hearth("exec", "--kubeconfig", this.kubeconfig, name, "--", "sh", "-c", script);
  }

  kubectl(args, input) {
    return run(
      "kubectl",
      ["--kubeconfig", this.kubeconfig, "--cache-dir", join(this.folder, "cache"), ...args],
      input,
    );
  }

  apply(...items) {
    return this.kubectl(
      ["apply", "--validate=false", "-f", "-"],
      JSON.stringify({ apiVersion: "v1", kind: "List", items }),
    );
  }

  /** Nothing if there is no such object. */
  async get(kind, name, namespace = "default") {
    const text = await this.kubectl(["get", kind, name, "-n", namespace, "--ignore-not-found", "-o", "json"]);
    return text ? JSON.parse(text) : undefined;
  }
}
