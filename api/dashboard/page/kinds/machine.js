import { forkMachine } from "../actions/fork.js";
import { rightTo } from "../actions/obstacles.js";
import { snapshotMachine } from "../actions/snapshot.js";
import { suspendMachine } from "../actions/suspend.js";
import { may } from "../cluster/rights.js";
import { followUsage, usageOf } from "../cluster/usage.js";
import { resolvedSpec } from "../model/capacity.js";
import { amount, bytes, cores } from "../model/quantity.js";
import { copiesOf, ownerOf, snapshotsOf } from "../model/relations.js";
import { isFinished } from "../model/standing.js";
import { CREATED, NAME, OWNER, STATUS, uidOf } from "../parts/columns.js";
import { Files } from "../parts/files.js";
import { card, code, note } from "../parts/layout.js";
import { ServedUrl, namedLink } from "../parts/links.js";
import { LogCard } from "../parts/log.js";
import { HOST, RESTARTS, machineCard, origin, specFacts } from "../parts/machines.js";
import { Plot } from "../parts/plot.js";
import { table } from "../parts/table.js";
import { TerminalCard } from "../parts/terminal.js";
import { useEffect } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";

const EXAMPLE = `apiVersion: hearth.dev/v1
kind: Machine
metadata:
  name: box
spec:
  image: host
  isolation: Container
  sandbox: true
`;

/** @param {{ object: Machine }} props */
function Usage({ object }) {
  const phase = object.status?.phase ?? "Pending";
  const isMeasured = phase === "Running" || phase === "Starting";
  const isRefused = may(rightTo("get", object, "usage"), object.metadata.namespace) === false;
  useEffect(() => {
    const stop = new AbortController();
    if (isMeasured) followUsage(object, stop.signal);
    return () => stop.abort();
  }, [phase, isRefused]);

  const { cpu, memory, failure } = usageOf(object);
  if (!isMeasured || (failure && !memory.length)) {
    return card(
      { title: "CPU and memory" },
      note(isMeasured ? failure : `It is ${phase.toLowerCase()}. Its use is plotted here while it runs.`),
    );
  }
  const { resources = {} } = resolvedSpec(object);
  const aside = (/** @type {string} */ text) => h("span", { class: "quiet" }, text);
  return h(
    "div",
    { class: "pair" },
    card(
      { title: "CPU", aside: resources.cpu && aside(`${cores(amount(resources.cpu))} reserved`) },
      h(Plot, { series: [{ name: "in use", points: cpu, class: "accent" }], format: cores, least: 0.01 }),
    ),
    card(
      { title: "Memory", aside: resources.memory && aside(`${bytes(amount(resources.memory))} limit`) },
      h(Plot, {
        series: [{ name: "in use", points: memory, class: "busy" }],
        format: bytes,
        least: 2 ** 22,
        base: 2,
      }),
    ),
  );
}

/** @param {{ object: Machine }} props */
const Logs = ({ object: { metadata } }) =>
  h(LogCard, { title: "Logs", namespace: metadata.namespace, names: [metadata.name] });

/** @param {{ object: Machine }} props */
function Summary({ object }) {
  const taken = snapshotsOf(object);
  const forks = copiesOf(object);
  return [
    h(Usage, { object }),
    h(Logs, { object }),
    taken.length > 0 && card({ title: "Snapshots" }, table([NAME, STATUS, CREATED], taken, uidOf)),
    forks.length > 0 && machineCard("Forks", forks, ""),
  ];
}

/** @type {KindView<Machine>} */
export const machine = {
  about: "Containers and microVMs, whether an App, a Task or a user made them.",
  start: {
    hint: "Start a sandbox, and then run commands in it from here.",
    command: "hearth run --keep --name box",
    example: EXAMPLE,
  },
  columns: [OWNER, { title: "Image", cell: (object) => origin(object, object.spec) }, HOST, RESTARTS],
  Summary,
  facts: (object) => [
    ["Host", namedLink(object, "Host", object.status?.host)],
    ["Address", code(object.status?.address)],
    ["URLs", object.status?.urls?.map((url) => h("div", { key: url }, h(ServedUrl, { object, url })))],
    ...specFacts(object, { ...resolvedSpec(object), snapshotRef: object.spec.snapshotRef }),
    ["Not enforced", object.status?.unenforced?.join(", ")],
    ["Suspended by", object.status?.suspendedBy],
    ["Restarts", object.status?.restarts],
    ["Exit code", object.status?.exitCode],
    ["Signal", object.status?.signal],
  ],
  tabs: [
    { id: "logs", title: "Logs", Content: Logs },
    { id: "terminal", title: "Terminal", Content: TerminalCard },
    { id: "files", title: "Files", Content: Files },
  ],
  actions(object) {
    if (!object.status?.host) return [];
    const copying = [snapshotMachine(object), forkMachine(object)];
    return isFinished(object) ? copying : [suspendMachine(object), ...copying];
  },
  loss(object) {
    const owner = ownerOf(object)?.kind;
    if (owner === "App") return "This stops it and erases its disk. Its App starts another.";
    if (owner && !isFinished(object))
      return `This stops it and erases its disk, and cuts its ${owner}'s work short.`;
    return "This stops it and erases its disk.";
  },
};
