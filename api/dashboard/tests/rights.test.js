// A user is offered what they may do and no more, and is told what they cannot see.

import assert from "node:assert/strict";
import { app, binding, namespace, own, sandbox } from "./stage/manifests.js";
import { card, cluster, isBarred, openTerminal, runCommand, scenario, sees, visit } from "./stage/stage.js";

const RBAC = "rbac.authorization.k8s.io";

const user = (name) => ({ kind: "User", name });

scenario("a viewer is offered nothing that writes, until the open page hears of new rights", async (page) => {
  await cluster.apply(binding(user("viewer"), "view"), sandbox("box"));
  const dashboard = await cluster.startDashboardAs("viewer");
  await visit(page, "/images", dashboard);
  await isBarred(page, "Start from an example", "You may not create images");
  assert.ok(await page.getByRole("link", { name: "Apply YAML" }).isDisabled());
  await visit(page, "/apply", dashboard);
  await page.getByRole("textbox", { name: "YAML" }).fill("kind: App");
  await isBarred(page, "Show diff", "You may not create or change anything in default");
  await page.getByRole("textbox", { name: "YAML" }).fill("");
  await visit(page, "/machines/default/box?tab=files", dashboard);
  await sees(card(page, "Files"), "You may not get machines/files");
  await visit(page, "/machines/default/box?tab=terminal", dashboard);
  await isBarred(page, "Open terminal", "You may not create machines/exec");

  await cluster.apply({ ...binding(user("viewer"), "edit"), metadata: { name: "more" } });
  await openTerminal(page);
  await sees(await runCommand(page, "echo $((6 * 7))."), "42.");
});

scenario(
  "what a user cannot see is not said to be absent, and comes and goes with their rights",
  async (page) => {
    await cluster.apply(
      ...namespace("shop"),
      binding(user("clerk"), "view", "shop"),
      app("web", { replicas: 0 }),
    );
    const dashboard = await cluster.startDashboardAs("clerk", "--namespace", "shop");
    await visit(page, "/", dashboard);
    await sees(page, "Nothing is wrong that you can see");
    await visit(page, "/events?ns=default", dashboard);
    await sees(page, "You cannot see Events here");
    await visit(page, "/apps/default/web", dashboard);
    await sees(page, "You cannot see Apps here");

    const rules = [
      { apiGroups: ["hearth.dev"], resources: ["apps"], verbs: ["get", "list", "watch"] },
      // This is of another API group, and so gives no right to Apps.
      { apiGroups: [""], resources: ["*"], verbs: ["delete"] },
    ];
    await cluster.apply(
      { apiVersion: `${RBAC}/v1`, kind: "ClusterRole", metadata: { name: "apps" }, rules },
      binding(user("clerk"), "apps"),
    );
    await sees(card(page, "Machines"), "You cannot see Machines here");
    await isBarred(page, "Delete", "You may not delete apps");

    await cluster.kubectl(["delete", "rolebinding", "clerk"]);
    await sees(page, "You cannot see Apps here");
  },
);

scenario("an action needs every right that its requests do, where they go", async (page) => {
  const everything = { apiGroups: ["hearth.dev"], resources: ["*"], verbs: ["*"] };
  await cluster.apply(
    { apiVersion: `${RBAC}/v1`, kind: "ClusterRole", metadata: { name: "hearth" }, rules: [everything] },
    binding(user("operator"), "hearth"),
    { ...binding(user("operator"), "view"), kind: "ClusterRoleBinding", metadata: { name: "operator" } },
    own("GitSync", "shop", { url: cluster.folder, suspend: true, serviceAccountName: "deployer" }),
  );
  const dashboard = await cluster.startDashboardAs("operator");
  await visit(page, "/gitsyncs/default/shop", dashboard);
  await isBarred(page, "Resume", "You may not impersonate serviceaccounts");
  await visit(page, "/hosts/oak", dashboard);
  await isBarred(page, "Delete", "You may not delete hosts");
});
