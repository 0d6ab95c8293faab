import { rightTo } from "../actions/obstacles.js";
import { suspendWork } from "../actions/suspend.js";
import { request } from "../cluster/writes.js";
import { resolve } from "../model/kinds.js";
import { counted } from "../model/quantity.js";
import { TONES, standingOf } from "../model/standing.js";
import { shortId } from "../model/text.js";
import { STATUS } from "../parts/columns.js";
import { kindIcon } from "../parts/icon.js";
import { card, code, note, when } from "../parts/layout.js";
import { namedLink, objectLink, webLink } from "../parts/links.js";
import { badge, prose } from "../parts/status.js";
import { longTable } from "../parts/table.js";
import { notify } from "../shell/notices.js";
import { h } from "../vendor/preact.js";

const SYNC_REQUEST = "hearth.dev/sync-request";

const EXAMPLE = `apiVersion: v1
kind: ServiceAccount
metadata:
  name: deployer
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: deployer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
subjects: [{kind: ServiceAccount, name: deployer}]
---
apiVersion: hearth.dev/v1
kind: GitSync
metadata:
  name: shop
spec:
  url: https://git.example/shop.git # yours goes here
  ref: main
  path: deploy
  prune: true
  serviceAccountName: deployer
`;

/** @type {Column<GitSync>} */
export const COMMIT = {
  title: "Commit",
  cell: ({ status }) =>
    status?.commit &&
    h(
      "span",
      { class: "clipped", title: status.commit.subject },
      code(shortId(status.commit.id)),
      " ",
      status.commit.subject,
    ),
};

/** @param {Reference} entry @param {(object: ApiObject) => Children} cell @param {Children} otherwise */
function ifShown(entry, cell, otherwise) {
  const object = resolve(entry);
  return object ? cell(object) : otherwise;
}

/** @type {Column<Reference & { file?: string }>[]} */
const INVENTORY = [
  { title: "Name", cell: (entry) => ifShown(entry, objectLink, entry.name), order: ({ name }) => name },
  {
    title: "Kind",
    cell: ({ kind }) => h("span", { class: "reference" }, kindIcon(kind), kind),
    order: ({ kind }) => kind,
    class: "quiet",
  },
  {
    title: "Namespace",
    cell: ({ namespace }) => namespace,
    order: ({ namespace }) => namespace ?? "",
    class: "quiet",
  },
  {
    title: "Status",
    cell: (entry) => ifShown(entry, STATUS.cell, badge("rest", "Applied")),
    order: (entry) =>
      Number(ifShown(entry, (object) => TONES.indexOf(standingOf(object).tone), TONES.length)),
  },
  { title: "File", cell: ({ file }) => code(file), order: ({ file }) => file ?? "" },
];

/** @param {{ object: GitSync }} props */
function Summary({ object: { status } }) {
  const { commit, revision, failures = [], inventory = [] } = status ?? {};
  return [
    failures.length > 0 &&
      card(
        { title: "Failures" },
        h(
          "ul",
          { class: "conditions" },
          failures.map(({ file, line, message }) =>
            h(
              "li",
              null,
              file && h("div", null, code(line ? `${file}:${line}` : file)),
              h("p", null, prose(message)),
            ),
          ),
        ),
      ),
    card(
      {
        title: "Commit",
        aside:
          commit &&
          h(
            "div",
            { class: "tools" },
            code(shortId(commit.id)),
            commit.id === revision ? badge("ok", "Applied") : badge("warn", "Not applied"),
          ),
      },
      commit
        ? h(
            "div",
            { class: "commit" },
            h("strong", null, commit.subject),
            h("p", { class: "quiet" }, commit.author, ", ", when(commit.time)),
          )
        : note("It has fetched none yet."),
    ),
    card(
      { title: "Applied objects" },
      inventory.length
        ? longTable(INVENTORY, inventory, ({ kind, namespace, name }) => `${kind}/${namespace}/${name}`)
        : note("It has applied nothing yet."),
    ),
  ];
}

/** @param {GitSync} object @returns {Action} */
function syncNow(object) {
  const asked = object.metadata.annotations?.[SYNC_REQUEST];
  return {
    label: "Sync now",
    icon: "again",
    rights: [rightTo("patch", object)],
    isBusy: asked !== undefined && asked !== object.status?.handledRequest,
    async run() {
      await request(object, SYNC_REQUEST, ({ metadata }) => metadata.generation);
      notify(`Syncing ${object.metadata.name}`);
    },
  };
}

/** Without a password that it may hold. @param {GitSync} object */
const repository = ({ spec }) => webLink(spec.url.replace(/^(https?:\/\/)[^/]*@/, "$1"));

/** @type {KindView<GitSync>} */
export const gitsync = {
  about: "Paths in Git repositories that Hearth keeps applied.",
  start: {
    hint: "Point a GitSync at a repository, and every push to it is applied.",
    command: "hearth apply -f gitsync.yaml",
    example: EXAMPLE,
  },
  columns: [
    { title: "Repository", cell: (object) => h("span", { class: "clipped" }, repository(object)) },
    COMMIT,
    {
      title: "Applied",
      cell: ({ status }) => when(status?.appliedAt),
      order: ({ status }) => status?.appliedAt ?? "",
    },
  ],
  Summary,
  facts: (object) => [
    ["Repository", repository(object)],
    ["Ref", code(object.spec.ref)],
    ["Path", code(object.spec.path)],
    ["Interval", object.spec.interval],
    ["Prunes", object.spec.prune ? "Yes" : "No"],
    ["Acts as", object.spec.serviceAccountName],
    [
      "Waits for",
      object.spec.dependsOn?.map(({ name }) => h("div", null, namedLink(object, "GitSync", name))),
    ],
    ["Revision", code(shortId(object.status?.revision))],
    ["Applied", when(object.status?.appliedAt)],
  ],
  actions: (object) => (object.spec.suspend ? [suspendWork(object)] : [syncNow(object), suspendWork(object)]),
  loss({ spec, status }) {
    const applied = counted(status?.inventory?.length ?? 0, "object");
    return spec.deletionPolicy === "Delete"
      ? `This also deletes the ${applied} that it has applied, except Volumes.`
      : `This ends the syncing, and leaves the ${applied} that it has applied.`;
  },
};
