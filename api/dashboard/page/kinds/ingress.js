import { backendsOf, podsBehind, routesOf } from "../model/pods.js";
import { card, code } from "../parts/layout.js";
import { namedLink } from "../parts/links.js";
import { podCard } from "../parts/pods.js";
import { table } from "../parts/table.js";
import { h } from "../vendor/preact.js";

/** @param {Ingress} ingress */
function hostsOf(ingress) {
  const hosts = [...new Set(routesOf(ingress).map(({ host }) => host ?? "*"))].join(", ");
  return h("span", { class: "clipped", title: hosts }, hosts);
}

/** @param {{ object: Ingress }} props */
function Summary({ object }) {
  const routes = routesOf(object);
  /** @type {Column<(typeof routes)[number]>[]} */
  const columns = [
    { title: "Host name", cell: ({ host }) => host ?? "*" },
    { title: "Path", cell: ({ path }) => code(path) },
    { title: "Service", cell: ({ backend }) => namedLink(object, "Service", backend.service?.name) },
    {
      title: "Port",
      cell: ({ backend: { service } }) => service?.port?.number ?? service?.port?.name,
      class: "end",
    },
  ];
  const behind = backendsOf(object).flatMap(({ service }) => (service ? podsBehind(service) : []));
  return [
    card(
      { title: "Routes" },
      table(columns, routes, (route) => routes.indexOf(route)),
    ),
    podCard(object, [...new Set(behind)]),
  ];
}

/** @type {KindView<Ingress>} */
export const ingress = {
  about: "Host names and paths that lead to Services.",
  start: {
    hint: "Have the gateway serve a Service.",
    command: "kubectl create ingress whoami --rule 'whoami.localhost/*=whoami:80'",
  },
  columns: [
    { title: "Host names", cell: hostsOf },
    { title: "Class", cell: ({ spec }) => spec.ingressClassName },
  ],
  Summary,
  facts: (object) => [
    ["Host names", hostsOf(object)],
    ["Class", object.spec.ingressClassName],
    ["TLS", object.spec.tls?.flatMap(({ hosts }) => hosts ?? []).join(", ")],
  ],
  loss: () => "Its routes are no longer served. Its Services stay.",
};
