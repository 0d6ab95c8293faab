// Builds an Image again. After a failure that goes on from the cache. After a success the cache has every result,
// so it is passed over.

import { patchSpec } from "../cluster/writes.js";
import { standingOf } from "../model/standing.js";
import { driftWarning } from "../parts/drift.js";
import { notify } from "../shell/notices.js";
import { h } from "../vendor/preact.js";
import { rightTo } from "./obstacles.js";
import { ask } from "./question.js";

/** Whether any of its build takes a Machine. @param {HearthImage} image */
export const hasSteps = ({ spec }) =>
  Boolean(
    spec.dockerfile ||
    spec.packages?.length ||
    spec.run?.length ||
    spec.source?.git ||
    (spec.from && spec.from !== "host"),
  );

/** @param {HearthImage} image @param {"attempt" | "rebuild"} counter */
async function raise(image, counter) {
  await patchSpec(image, { [counter]: (image.spec[counter] ?? 0) + 1 });
  return `Building ${image.metadata.name}`;
}

/** @param {HearthImage} image @returns {Action} */
export function buildAgain(image) {
  const { tone } = standingOf(image);
  async function run() {
    if (tone === "bad") return notify(await raise(image, "attempt"));
    ask(image, {
      title: `Build ${image.metadata.name} again?`,
      verb: "Build",
      content: (shown) => [
        h(
          "p",
          null,
          "This runs every step again, without the cache. Apps and Tasks that follow the Image take the result.",
        ),
        driftWarning(shown),
      ],
      act: (shown) => raise(shown, "rebuild"),
    });
  }
  return {
    label: "Build again",
    icon: "again",
    rights: [rightTo("patch", image)],
    obstacle: tone === "busy" || tone === "warn" ? "Its build has not ended" : undefined,
    run,
  };
}
