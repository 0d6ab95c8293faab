// Kubernetes' own kinds have pages as Hearth's do, and count on the overview.

import assert from "node:assert/strict";
import { binding, sandbox } from "./stage/manifests.js";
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

const object = (apiVersion, kind, name, spec) => ({ apiVersion, kind, metadata: { name }, spec });

const container = (name, script) => ({ name, image: "host", command: ["sh", "-c", script] });

const template = (app, containers, more) => ({
  metadata: { labels: { app } },
  spec: { containers, terminationGracePeriodSeconds: 1, ...more },
});

const workload = (kind, name, containers, more) =>
  object("apps/v1", kind, name, {
    selector: { matchLabels: { app: name } },
    template: template(name, containers, more),
  });

const once = (name, script) => ({
  backoffLimit: 0,
  template: template(name, [container("main", script)], { restartPolicy: "Never" }),
});

const talker = (name) => container(name, `echo '<b>${name}</b>'; echo ${name} > /tmp/who; exec sleep 1000`);

const problem = (page, name) => card(page, "Health").getByRole("listitem").filter({ hasText: name });

scenario("each kind has a list, and a page with its Pods", async (page) => {
  const volumes = [{ name: "data", persistentVolumeClaim: { claimName: "data" } }];
  const backend = { service: { name: "web", port: { number: 80 } } };
  await cluster.apply(
    sandbox("box"),
    object("v1", "PersistentVolumeClaim", "data", {
      accessModes: ["ReadWriteOnce"],
      resources: { requests: { storage: "64Mi" } },
    }),
    workload("Deployment", "web", [talker("front"), talker("back")]),
    workload(
      "StatefulSet",
      "db",
      [
        {
          ...talker("main"),
          resources: { requests: { memory: "64Mi" } },
          volumeMounts: [{ name: "data", mountPath: "/mnt" }],
        },
      ],
      { volumes },
    ),
    workload("DaemonSet", "agent", [talker("main")]),
    object("batch/v1", "Job", "migrate", once("migrate", "true")),
    object("batch/v1", "CronJob", "yearly", {
      schedule: "0 0 1 6 *",
      jobTemplate: { spec: once("yearly", "true") },
    }),
    object("v1", "Service", "web", { selector: { app: "web" }, ports: [{ port: 80 }] }),
    object("networking.k8s.io/v1", "Ingress", "web", {
      rules: [{ host: "web.localhost", http: { paths: [{ path: "/", pathType: "Prefix", backend }] } }],
    }),
  );
  for (const [plural, name, reason, pod] of [
    ["deployments", "web", "Running", "web-"],
    ["statefulsets", "db", "Running", "db-0"],
    ["daemonsets", "agent", "Running", "agent-"],
    ["jobs", "migrate", "Completed", "migrate-"],
    ["cronjobs", "yearly", "Scheduled"],
    ["services", "web", "Active", "web-"],
    ["ingresses", "web", "Active", "web-"],
    ["persistentvolumeclaims", "data", "Bound", "db-0"],
  ]) {
    await visit(page, `/${plural}`);
    await row(page, name).getByRole("link", { name, exact: true }).click();
    await stands(page, reason);
    if (pod) await sees(card(page, "Pods"), pod);
    await page.getByRole("link", { name: "YAML", exact: true }).click();
    await sees(page, "apiVersion");
  }
  await visit(page, "/persistentvolumeclaims/default/data");
  await card(page, "Details").getByRole("link", { name: "pvc-data" }).waitFor();
  await visit(page, "/pods");
  await row(page, "db-0").waitFor();
  assert.equal(await row(page, "box").count(), 0);
  await visit(page, "/");
  await sees(page, "Nothing is wrong");
  await page.getByTitle("Pod default/db-0: Running").waitFor();
});

scenario("each container has its log and its terminal", async (page) => {
  await visit(page, "/deployments/default/web?tab=events");
  await sees(page, "Started container back");
  await visit(page, "/deployments/default/web");
  await card(page, "Pods").locator("a.name").click();
  await sees(page.locator(".log-line"), "<b>front</b>");
  await press(page, "back");
  await sees(page.locator(".log-line"), "<b>back</b>");
  assert.equal(await page.getByText("<b>front</b>").count(), 0);
  await openTerminal(page);
  await sees(await runCommand(page, "echo in $(cat /tmp/who)"), "in front");
  await press(page, "back");
  await press(page, "Open terminal");
  await sees(await runCommand(page, "echo in $(cat /tmp/who)"), "in back");
  await press(page, "front");
  await sees(card(page, "Terminal"), "in front");
});

scenario("a failing workload is one problem, until it is deleted", async (page) => {
  await cluster.apply(
    workload("Deployment", "crash", [container("main", "echo no database; exit 3")]),
    object("batch/v1", "Job", "doomed", once("doomed", "exit 4")),
  );
  await visit(page, "/");
  await sees(problem(page, "doomed"), "BackoffLimitExceeded");
  await sees(problem(page, "crash"), "CrashLoopBackOff");
  await sees(page, "2 problems need attention");
  await problem(page, "crash").getByRole("link", { name: "Logs" }).click();
  await sees(page.locator(".log-line"), "no database");
  for (const path of ["/deployments/default/crash", "/jobs/default/doomed"]) {
    await visit(page, path);
    await press(page, "Delete");
    await press(page.getByRole("dialog"), "Delete");
    await page.getByRole("dialog").waitFor({ state: "hidden" });
  }
  await visit(page, "/");
  await sees(page, "Nothing is wrong");
});

scenario("a Deployment is scaled", async (page) => {
  await visit(page, "/deployments/default/web");
  await press(page, "Scale");
  await page.getByRole("spinbutton", { name: "Replicas" }).fill("2");
  await press(page.getByRole("dialog"), "Scale");
  await sees(page, "2 of 2 ready");
});

scenario("a user who may see only Hearth's kinds gets a working page", async (page) => {
  const rules = [{ apiGroups: ["hearth.dev"], resources: ["*"], verbs: ["get", "list", "watch"] }];
  await cluster.apply(
    { apiVersion: "rbac.authorization.k8s.io/v1", kind: "ClusterRole", metadata: { name: "own" }, rules },
    binding({ kind: "User", name: "ada" }, "own"),
  );
  const dashboard = await cluster.startDashboardAs("ada");
  await visit(page, "/", dashboard);
  await sees(page, "Nothing is wrong that you can see");
  await visit(page, "/pods", dashboard);
  await sees(page, "You cannot see Pods here");
  await visit(page, "/machines", dashboard);
  await row(page, "box").waitFor();
});
