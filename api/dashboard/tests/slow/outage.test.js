// Outages that take seconds to come about.

import assert from "node:assert/strict";
import { binding } from "../stage/manifests.js";
import { cluster, connection, scenario, sees, visit } from "../stage/stage.js";

scenario("a frozen server is noticed before its watches fall silent", async (page) => {
  await visit(page, "/");
  await connection(page, "Live");
  cluster.server.signal("SIGSTOP");
  await sees(page.getByRole("alert"), "it has been silent for").finally(() =>
    cluster.server.signal("SIGCONT"),
  );
  await connection(page, "Live");
});

scenario("a certificate that has expired is named, with what to do", async (page) => {
  await cluster.apply(binding({ kind: "User", name: "brief" }, "view"));
  const dashboard = await cluster.startDashboardAs("brief", "--for", "2s");
  await visit(page, "/", dashboard);
  const alert = page.getByRole("alert");
  await sees(alert, /kubeconfig does not work: .*the certificate has expired/);
  await connection(page, "Disconnected");
  assert.doesNotMatch(await alert.textContent(), /by itself/);

  // A new connection is refused by TLS, before any request.
  await visit(page, "/", await cluster.startDashboard({ kubeconfig: dashboard.kubeconfig }));
  await sees(alert, /kubeconfig does not work: .*the certificate has expired/);
});
