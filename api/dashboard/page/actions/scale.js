import { patchSpec } from "../cluster/writes.js";
import { counted } from "../model/quantity.js";
import { driftWarning } from "../parts/drift.js";
import { h } from "../vendor/preact.js";
import { rightTo } from "./obstacles.js";
import { ask, numberField } from "./question.js";

const MAX_REPLICAS = 10_000;

/** @param {ApiObject<{ replicas: number }>} app An App, a Deployment or a StatefulSet. @returns {Action} */
export function scale(app) {
  const { name } = app.metadata;
  const run = () =>
    ask(app, {
      title: `Scale ${name}`,
      verb: "Scale",
      content: (shown) => [
        h("p", null, `It is set to ${counted(shown.spec.replicas, "replica")}.`),
        numberField("Replicas", { name: "replicas", value: shown.spec.replicas, min: 0, max: MAX_REPLICAS }),
        driftWarning(shown),
      ],
      async act(shown, answers) {
        const replicas = Number(answers.get("replicas"));
        await patchSpec(shown, { replicas }, "/scale");
        return `Scaling ${name} to ${counted(replicas, "replica")}`;
      },
    });
  return { label: "Scale", icon: "scale", rights: [rightTo("patch", app, "scale")], run };
}
