import { podsBehind } from "../model/pods.js";
import { code } from "../parts/layout.js";
import { podCard } from "../parts/pods.js";

/** @param {Service} service */
const addressOf = ({ spec }) => code(spec.externalName ?? spec.clusterIP);

/** As kubectl writes them. @param {Service} service */
const portsOf = ({ spec }) =>
  spec.ports
    ?.map(({ port, nodePort, protocol }) => `${port}${nodePort ? `:${nodePort}` : ""}/${protocol}`)
    .join(", ");

/** @type {KindView<Service>} */
export const service = {
  about: "One name and address for a set of Pods.",
  start: {
    hint: "Give a Deployment's Pods one address.",
    command: "kubectl expose deployment whoami --port 80",
  },
  columns: [
    { title: "Type", cell: ({ spec }) => spec.type, order: ({ spec }) => spec.type },
    { title: "Address", cell: addressOf },
    { title: "Ports", cell: portsOf },
  ],
  Summary: ({ object }) => podCard(object, podsBehind(object)),
  facts: (object) => [
    ["Type", object.spec.type],
    ["Address", addressOf(object)],
    [
      "Outside",
      code(object.status?.loadBalancer?.ingress?.map(({ ip, hostname }) => ip ?? hostname).join(", ")),
    ],
    ["Ports", portsOf(object)],
    [
      "Selector",
      code(
        Object.entries(object.spec.selector ?? {})
          .map((pair) => pair.join("="))
          .join(", "),
      ),
    ],
  ],
  loss: () => "Its name and address stop working. Its Pods stay.",
};
