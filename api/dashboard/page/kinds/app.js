import { scale } from "../actions/scale.js";
import { machines } from "../cluster/cluster.js";
import { trafficOf } from "../cluster/traffic.js";
import { counted, perSecond } from "../model/quantity.js";
import { machinesOf } from "../model/relations.js";
import { isFinished, standingOf } from "../model/standing.js";
import { sum } from "../model/treemap.js";
import { absence } from "../parts/absence.js";
import { card, note, when } from "../parts/layout.js";
import { ServedUrl } from "../parts/links.js";
import { LogCard } from "../parts/log.js";
import { HOST, RESTARTS, machineCard, origin, specFacts } from "../parts/machines.js";
import { Plot, sparkline } from "../parts/plot.js";
import { badge, prose } from "../parts/status.js";
import { table } from "../parts/table.js";
import { h } from "../vendor/preact.js";

const EXAMPLE = `apiVersion: hearth.dev/v1
kind: App
metadata:
  name: hello
spec:
  replicas: 2
  expose: {}
  template:
    image: host
    command: [python3, -m, http.server, "3000"]
    port: 3000
`;

/** @param {Machine} machine */
const templateOf = ({ metadata }) => metadata.labels?.["hearth.dev/template"];

/** Its Machines that are to stay or still serve, counted by revision and readiness. @param {App} app */
function progressOf(app) {
  const hash = app.status?.history?.at(-1)?.hash;
  const counts = { ok: 0, busy: 0, warn: 0, bad: 0, old: 0 };
  for (const machine of machinesOf(app)) {
    if (machine.metadata.deletionTimestamp || isFinished(machine)) continue;
    const { tone } = standingOf(machine);
    counts[templateOf(machine) !== hash ? "old" : tone === "rest" ? "ok" : tone]++;
  }
  return { ...counts, missing: Math.max(0, app.spec.replicas - sum(Object.values(counts))) };
}

const STAGES = /** @type {const} */ ([
  ["ok", "up to date"],
  ["busy", "starting"],
  ["warn", "struggling"],
  ["bad", "stalled"],
  ["old", "on an old revision"],
  ["missing", "to come"],
]);

/** @param {App} app */
function rollout(app) {
  const counts = progressOf(app);
  const stages = STAGES.filter(([stage]) => counts[stage]).map(([stage, words]) => ({
    stage,
    text: `${counts[stage]} ${words}`,
  }));
  const label = stages.map(({ text }) => text).join(", ") || "No Machines";
  return {
    bar: h(
      "div",
      { class: "bar", role: "img", "aria-label": label, title: label },
      stages.map(({ stage }) => h("span", { key: stage, class: stage, style: { flexGrow: counts[stage] } })),
    ),
    legend: h(
      "div",
      { class: "legend" },
      stages.map(({ stage, text }) => h("span", { key: stage }, h("span", { class: `dot ${stage}` }), text)),
    ),
  };
}

/** @param {App} app */
function readiness({ spec, status }) {
  const asleep = status?.suspendedReplicas ? `, ${status.suspendedReplicas} asleep` : "";
  return `${status?.readyReplicas ?? 0} of ${spec.replicas}${asleep}`;
}

/** @param {App} app */
const url = (app) => app.status?.url && h(ServedUrl, { object: app, url: app.status.url });

/** @type {Column<App>} */
export const REPLICAS = {
  title: "Ready",
  cell: (app) => h("div", { class: "gauge" }, h("span", null, readiness(app)), rollout(app).bar),
  order: ({ status }) => status?.readyReplicas ?? 0,
};

/** @type {Column<App>} */
export const RATE = {
  title: "Requests",
  cell(app) {
    const { requests } = trafficOf(app);
    const rate = requests.at(-1);
    return (
      app.spec.expose &&
      rate &&
      h("div", { class: "rate" }, sparkline(requests.slice(-60)), perSecond(rate.value))
    );
  },
  order: (app) => trafficOf(app).requests.at(-1)?.value ?? 0,
  class: "end",
};

/** @param {App} app @param {Revision} revision */
function revisionBadge(app, revision) {
  const isCurrent = revision === app.status?.history?.at(-1);
  if (revision.completed) return badge(isCurrent ? "ok" : "rest", "Completed");
  if (!isCurrent) return badge("rest", "Abandoned");
  return standingOf(app).tone === "bad" ? badge("bad", "Stalled") : badge("busy", "Under way");
}

/** @param {{ object: App }} props */
function Summary({ object }) {
  const history = object.status?.history ?? [];
  const current = history.at(-1);
  const { bar, legend } = rollout(object);
  const { requests, failures } = trafficOf(object);
  const series = [
    { name: "requests", points: requests, class: "busy" },
    { name: "failures", points: failures, class: "bad" },
  ];
  /** @type {Column<Machine>} */
  const revision = {
    title: "Revision",
    cell: (machine) => history.findLast(({ hash }) => hash === templateOf(machine))?.number,
    class: "end",
  };
  /** @type {Column<Revision>[]} */
  const columns = [
    { title: "Revision", cell: ({ number }) => number },
    { title: "Rollout", cell: (one) => revisionBadge(object, one) },
    { title: "Image", cell: ({ template }) => origin(object, template) },
    { title: "Started", cell: ({ startedAt }) => when(startedAt), class: "quiet end" },
  ];
  return [
    card(
      {
        title: "Rollout",
        aside:
          current &&
          h("span", { class: "quiet" }, `Revision ${current.number}, started `, when(current.startedAt)),
      },
      h(
        "div",
        { class: "rollout" },
        h("div", null, h("strong", null, readiness(object)), h("span", { class: "quiet" }, " ready")),
        bar,
        legend,
      ),
    ),
    card(
      { title: "Traffic" },
      object.spec.expose
        ? h(Plot, { series, format: perSecond, least: 1 })
        : note(
            prose(
              "it has no URL. With `expose: {}` in its spec, the gateway serves it and counts its requests.",
            ),
          ),
    ),
    machineCard(
      "Machines",
      machinesOf(object),
      absence(
        [machines],
        object.metadata.namespace,
        object.spec.replicas ? "It has none yet." : "It has none. Scale it up to start some.",
      ),
      [revision, HOST, RESTARTS],
    ),
    history.length > 0 &&
      card(
        { title: "Revisions" },
        table(columns, history.toReversed(), ({ number }) => number),
      ),
  ];
}

/** @param {{ object: App }} props */
const Logs = ({ object }) =>
  h(LogCard, {
    title: "Logs",
    namespace: object.metadata.namespace,
    names: machinesOf(object).map(({ metadata }) => metadata.name),
    isMerged: true,
  });

/** @type {KindView<App>} */
export const app = {
  about: "Interchangeable Machines under one name, with rolling updates.",
  start: {
    hint: "Run this in a project's folder to get from there to a URL.",
    command: "hearth deploy --name hello --port 3000",
    example: EXAMPLE,
  },
  columns: [REPLICAS, { title: "URL", cell: url }, RATE],
  Summary,
  facts: (object) => [
    ["URL", url(object)],
    ["Other names", object.spec.expose?.hosts?.join(", ")],
    ...specFacts(object, object.spec.template),
    ["Sleeps after", object.spec.suspendAfterIdle],
  ],
  tabs: [{ id: "logs", title: "Logs", Content: Logs }],
  actions: (object) => [scale(object)],
  loss: (object) =>
    `This stops and erases its ${counted(Math.max(machinesOf(object).length, object.status?.replicas ?? 0), "Machine")}. Its Volumes stay.`,
};
