import { kindOf } from "../model/kinds.js";
import { yamlOf } from "../parts/yaml.js";
import { startDraft } from "../views/apply.js";

const LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration";

/** Opens what a user may write of an object as a manifest. @param {ApiObject} object @returns {Action} */
export function edit(object) {
  const {
    apiVersion,
    kind,
    spec,
    metadata: { name, namespace, labels },
  } = object;
  const kept = Object.entries(object.metadata.annotations ?? {}).filter(([key]) => key !== LAST_APPLIED);
  const metadata = {
    name,
    namespace,
    labels,
    annotations: kept.length ? Object.fromEntries(kept) : undefined,
  };
  return {
    label: "Edit",
    icon: "edit",
    right: ["patch", kindOf(object).plural],
    run: async () => startDraft(await yamlOf({ apiVersion, kind, metadata, spec })),
  };
}
