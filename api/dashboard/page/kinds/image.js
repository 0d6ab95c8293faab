import { buildAgain, hasSteps } from "../actions/build.js";
import { imageName } from "../model/relations.js";
import { plain, shortId } from "../model/text.js";
import { card, code, note, when } from "../parts/layout.js";
import { namedLink, webLink } from "../parts/links.js";
import { LogCard } from "../parts/log.js";
import { prose } from "../parts/status.js";
import { usersCard } from "../parts/users.js";
import { h } from "../vendor/preact.js";

const EXAMPLE = `apiVersion: hearth.dev/v1
kind: Image
metadata:
  name: clock
spec:
  from: host
  run:
    - mkdir /srv/www && date | tee /srv/www/index.html
  start: python3 -m http.server --directory /srv/www 3000
`;

/** @param {HearthImage} object */
const base = (object) =>
  (object.spec.dockerfile && "A Dockerfile") ||
  namedLink(object, "Image", imageName(object.spec.fromRef)) ||
  object.spec.from ||
  "An imported archive";

/** @param {HearthImage} object */
const source = ({ spec }) =>
  spec.source?.git ? webLink(spec.source.git.url) : spec.source?.blob && "An uploaded folder";

/** @param {{ object: HearthImage }} props */
function Summary({ object }) {
  const { namespace, name } = object.metadata;
  const { failure, machines = [], startedAt } = object.status ?? {};
  return [
    failure &&
      card(
        {
          title: "Failed step",
          aside: failure.exitCode !== undefined && h("span", { class: "quiet" }, `exit ${failure.exitCode}`),
        },
        h(
          "div",
          { class: "output transcript" },
          h("div", { class: "script" }, failure.step),
          h("pre", null, plain(failure.lastLines?.join("\n") ?? "")),
        ),
      ),
    machines.length
      ? h(LogCard, { key: startedAt, title: "Build log", namespace, names: machines })
      : card(
          { title: "Build log" },
          note(
            "No Machine has run for its latest build. An import needs none, and nor does a result from the cache.",
          ),
        ),
    usersCard(
      object,
      ({ imageRef }) => imageName(imageRef) === name,
      prose(`Nothing runs it. Put \`imageRef: ${name}\` in an App's template.`),
    ),
  ];
}

/** @type {KindView<HearthImage>} */
export const image = {
  about: "Root filesystems, built from source or imported.",
  start: {
    hint: "Deploying a folder builds one. `hearth image import` takes an archive.",
    command: "hearth deploy --name hello --port 3000",
    example: EXAMPLE,
  },
  columns: [
    { title: "Base", cell: base },
    { title: "Source", cell: source },
    { title: "Digest", cell: ({ status }) => code(shortId(status?.digest)) },
  ],
  Summary,
  facts: (object) => [
    ["Digest", code(object.status?.digest)],
    ["Base", base(object)],
    ["Source", source(object)],
    ["Ref", code(object.spec.source?.git?.ref)],
    ["Commit", code(shortId(object.status?.commit))],
    ["Packages", object.spec.packages?.join(", ")],
    ["Steps", object.spec.run?.map((step) => h("div", null, code(step)))],
    ["Starts", code(object.spec.start)],
    ["Latest build", when(object.status?.startedAt)],
    ["Built by", object.status?.machines?.map((name) => h("div", null, namedLink(object, "Machine", name)))],
  ],
  actions: (object) => (hasSteps(object) ? [buildAgain(object)] : []),
  loss: () => "Machines that run it go on, but it has to be built again before it can be rolled out.",
};
