import { patchSpec } from "../cluster/writes.js";
import { counted } from "../model/quantity.js";
import { ask, driftWarning, numberField } from "./question.js";

const MAX_REPLICAS = 10_000;

/** @param {App} app @returns {Action} */
export function scale(app) {
  const { name } = app.metadata;
  const run = () =>
    ask({
      title: `Scale ${name}`,
      verb: "Scale",
      content: () => [
        numberField("Replicas", { name: "replicas", value: app.spec.replicas, min: 0, max: MAX_REPLICAS }),
        driftWarning(app),
      ],
      async act(answers) {
        const replicas = Number(answers.get("replicas"));
        await patchSpec(app, { replicas }, "/scale");
        return `Scaling ${name} to ${counted(replicas, "replica")}`;
      },
    });
  return { label: "Scale", icon: "scale", right: ["patch", "apps/scale"], run };
}
