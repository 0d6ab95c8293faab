// The objects that tests apply. None needs a download.

const SMALL = { image: "host", resources: { cpu: "10m", memory: "64Mi" }, gracePeriod: "1s" };

export const own = (kind, name, spec, metadata) => ({
  apiVersion: "hearth.dev/v1",
  kind,
  metadata: { name, ...metadata },
  spec,
});

export const shell = (script) => ({ ...SMALL, command: ["sh", "-c", script] });

export const machine = (name, script, metadata) => own("Machine", name, shell(script), metadata);

export const sandbox = (name) => own("Machine", name, { ...SMALL, sandbox: true, isolation: "Container" });

/** A Machine that no host suits. */
export const pending = (name, metadata) =>
  own("Machine", name, { ...shell("true"), hostSelector: { rack: "none" } }, metadata);

export const app = (name, spec, metadata) =>
  own("App", name, { template: shell("exec sleep 1000"), ...spec }, metadata);

/** One that may use the image `host`. */
export const namespace = (name) => [
  { apiVersion: "v1", kind: "Namespace", metadata: { name } },
  own("NamespacePolicy", name, { hostImage: true }),
];

export const binding = (subject, role, place = "default") => ({
  apiVersion: "rbac.authorization.k8s.io/v1",
  kind: "RoleBinding",
  metadata: { name: subject.name, namespace: place },
  roleRef: { apiGroup: "rbac.authorization.k8s.io", kind: "ClusterRole", name: role },
  subjects: [subject],
});
