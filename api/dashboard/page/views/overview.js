// The first page: what is wrong, what runs, and where.

import { address, href, isInFilter } from "../address.js";
import {
  apps,
  cronjobs,
  daemonsets,
  deployments,
  gitsyncs,
  hosts,
  isLoaded,
  jobs,
  machines,
  placements,
  statefulsets,
} from "../cluster/cluster.js";
import { trafficIn } from "../cluster/traffic.js";
import { RATE, REPLICAS } from "../kinds/app.js";
import { COMMIT } from "../kinds/gitsync.js";
import { RESOURCE_NAMES, loadOf } from "../model/capacity.js";
import { KINDS } from "../model/kinds.js";
import { figure, measure, perSecond } from "../model/quantity.js";
import { ownerOf } from "../model/relations.js";
import { TONES, countTones, standingOf } from "../model/standing.js";
import { timeline } from "../model/timeline.js";
import { absence } from "../parts/absence.js";
import { KIND, NAME, uidOf } from "../parts/columns.js";
import { card, loading, note, refused } from "../parts/layout.js";
import { meter } from "../parts/meter.js";
import { Packing, resourceChoice } from "../parts/packing.js";
import { sparkline } from "../parts/plot.js";
import { prose, status, toneBar } from "../parts/status.js";
import { table } from "../parts/table.js";
import { eventList } from "../parts/timeline.js";
import { h } from "../vendor/preact.js";
import { firstSteps } from "./list.js";
import { Verdict } from "./verdict.js";

const SHOWN_ROWS = 8;
const SHOWN_HOSTS = 4;
const SHOWN_EVENTS = 5;

/** Without the reason why, which the verdict gives. @type {Column<ApiObject>} */
const STATUS = { title: "Status", cell: status };

/** In one column, since the card has half a page. @type {Column<ApiObject>} */
const NAME_AND_NAMESPACE = {
  title: "Name",
  cell: (object) => [NAME.cell(object), h("div", { class: "why" }, object.metadata.namespace)],
};

/** Every cluster has the Service `kubernetes`. @param {ApiObject} object */
const isDeployed = (object) =>
  isInFilter(object) && !(object.kind === "Service" && object.metadata.name === "kubernetes");

export function Overview() {
  const { filter } = address();
  if (!isLoaded()) return loading();
  const visible = KINDS.filter(({ isGlobal, collection }) => !isGlobal && !collection.refusal(filter));
  if (!visible.length) return refused("anything", machines.refusal(filter) ?? "");
  const isAllVisible = visible.length === KINDS.filter(({ isGlobal }) => !isGlobal).length;
  const isEmpty = isAllVisible && !visible.some(({ collection }) => collection.items.some(isDeployed));

  const events = timeline().filter(isInFilter).slice(0, SHOWN_EVENTS);
  return [
    h(Verdict, null),
    h(
      "div",
      { class: "stats" },
      machineStat(),
      trafficStat(),
      hosts.items.length > 0 && [loadStat("cpu"), loadStat("memory")],
    ),
    h(
      "div",
      { class: "columns even" },
      h(
        "div",
        { class: "stack" },
        isEmpty
          ? firstSteps("App", `Nothing runs ${filter ? `in ${filter}` : "here yet"}`)
          : [appsCard(), workloadsCard(), syncsCard()],
      ),
      h(
        "div",
        { class: "stack" },
        hostsCard(),
        card({ title: "Latest Events", aside: allLink("events") }, eventList(events, filter)),
      ),
    ),
  ];
}

/** @param {string} section @param {number} [count] */
const allLink = (section, count) =>
  h("a", { class: "quiet", href: href(`/${section}`) }, count ? `All ${figure(count)}` : "All");

/** @param {string} section @param {string} title @param {string} value @param {string} detail @param {Children} picture */
const stat = (section, title, value, detail, picture) =>
  h(
    "a",
    { key: title, class: "card stat", href: href(`/${section}`) },
    h("span", { class: "quiet" }, title),
    h("div", null, h("strong", null, value), " ", h("span", { class: "quiet" }, detail)),
    picture,
  );

function machineStat() {
  if (machines.refusal(address().filter)) return undefined;
  const shown = machines.items.filter(isInFilter);
  return stat(
    "machines",
    "Machines",
    figure(shown.length),
    `in all, ${figure(countTones(shown).ok)} ready`,
    toneBar(shown),
  );
}

function trafficStat() {
  const { requests, failures } = trafficIn(address().filter);
  const [rate, failing] = [requests.at(-1), failures.at(-1)?.value];
  return stat(
    "apps",
    "Requests",
    rate ? perSecond(rate.value) : "–",
    failing ? `${perSecond(failing)} fail` : "",
    sparkline(requests),
  );
}

/** @param {Resource} resource */
function loadStat(resource) {
  const { reserved, capacity } = loadOf(hosts.items, resource);
  const title = `${RESOURCE_NAMES[resource]} reserved`;
  const share = placements.isLoaded && capacity ? `${Math.round((reserved / capacity) * 100)}%` : "–";
  return stat("hosts", title, share, `of ${measure(resource, capacity)}`, meter(reserved, capacity, title));
}

function appsCard() {
  const shown = apps.items.filter(isInFilter);
  const columns = [address().filter ? NAME : NAME_AND_NAMESPACE, STATUS, REPLICAS, RATE];
  return card(
    { title: "Apps", class: "snug", aside: allLink("apps", shown.length) },
    shown.length
      ? table(columns, shown.slice(0, SHOWN_ROWS), uidOf)
      : note(
          absence(
            [apps],
            address().filter,
            prose("There are none. `hearth deploy` makes one from a folder."),
          ),
        ),
  );
}

/** Those in the worst state come first, since no one page has them all. */
function workloadsCard() {
  const shown = [deployments, statefulsets, daemonsets, cronjobs, jobs]
    .flatMap(({ items }) => /** @type {ApiObject[]} */ (items))
    .filter((object) => isInFilter(object) && ownerOf(object)?.kind !== "CronJob")
    .sort((a, b) => TONES.indexOf(standingOf(a).tone) - TONES.indexOf(standingOf(b).tone));
  const aside =
    shown.length > SHOWN_ROWS && h("span", { class: "quiet" }, `${SHOWN_ROWS} of ${figure(shown.length)}`);
  const columns = [address().filter ? NAME : NAME_AND_NAMESPACE, KIND, STATUS];
  return (
    shown.length > 0 &&
    card({ title: "Workloads", class: "snug", aside }, table(columns, shown.slice(0, SHOWN_ROWS), uidOf))
  );
}

function syncsCard() {
  const shown = gitsyncs.items.filter(isInFilter);
  return (
    shown.length > 0 &&
    card(
      { title: "GitSyncs", class: "snug", aside: allLink("gitsyncs", shown.length) },
      table([NAME, STATUS, COMMIT], shown.slice(0, SHOWN_ROWS), uidOf),
    )
  );
}

function hostsCard() {
  const { items } = hosts;
  const aside = h(
    "div",
    { class: "tools" },
    items.length > SHOWN_HOSTS && allLink("hosts", items.length),
    resourceChoice(),
  );
  return (
    !hosts.isNarrowed &&
    card(
      { title: "Hosts", aside },
      items.length
        ? h(
            "div",
            { class: "packings" },
            items.slice(0, SHOWN_HOSTS).map((host) => h(Packing, { key: uidOf(host), host })),
          )
        : note(
            prose(
              "There is none, so nothing can run. `hearth token create` prints the command with which one joins.",
            ),
          ),
    )
  );
}
