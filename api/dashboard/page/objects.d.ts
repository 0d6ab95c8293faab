// The fields of the API's objects that the page reads. api/types has all of them.

interface Metadata {
  name: string;
  namespace?: string;
  uid: string;
  resourceVersion: string;
  generation?: number;
  creationTimestamp: string;
  deletionTimestamp?: string;
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
  ownerReferences?: { kind: string; name: string; uid: string }[];
  managedFields?: unknown;
}

interface Condition {
  type: string;
  status: string;
  reason: string;
  message: string;
  lastTransitionTime: string;
}

interface ApiObject<Spec = unknown, Status = unknown> {
  apiVersion: string;
  kind: string;
  metadata: Metadata;
  spec: Spec;
  status?: Partial<Status> & { observedGeneration?: number; conditions?: Condition[] };
}

interface Reference {
  kind: string;
  namespace?: string;
  name: string;
  uid?: string;
}

type Resource = "cpu" | "memory" | "disk";
type Quantities = Partial<Record<Resource | "cpuLimit", string>>;

interface MachineSpec {
  image?: string;
  imageRef?: string;
  snapshotRef?: string;
  sandbox?: boolean;
  isolation?: string;
  command?: string[];
  args?: string[];
  resources?: Quantities;
  volumes?: { name: string; path: string }[];
  port?: number;
  expose?: { auth?: string };
  state?: string;
}

type Machine = ApiObject<
  MachineSpec,
  {
    phase: string;
    host: string;
    address: string;
    urls: string[];
    restarts: number;
    exitCode: number;
    signal: string;
    suspendedBy: string;
    unenforced: string[];
  }
>;

interface Revision {
  number: number;
  hash: string;
  startedAt: string;
  completed: boolean;
  template: MachineSpec;
}

type App = ApiObject<
  {
    replicas: number;
    template: MachineSpec;
    expose?: { auth?: string; hosts?: string[] };
    suspendAfterIdle?: string;
  },
  {
    replicas: number;
    updatedReplicas: number;
    readyReplicas: number;
    suspendedReplicas: number;
    url: string;
    history: Revision[];
  }
>;

interface Run {
  number: number;
  phase: string;
  startedAt?: string;
  finishedAt?: string;
  machines?: string[];
  exitCode?: number;
  message?: string;
}

type Task = ApiObject<
  {
    template: MachineSpec;
    schedule?: string;
    timeZone?: string;
    suspend?: boolean;
    retries?: number;
    concurrency?: string;
    deadline?: string;
  },
  { lastRun: string; nextRun: string; lastRequest: string; runs: Run[] }
>;

type HearthImage = ApiObject<
  {
    from?: string;
    fromRef?: string;
    archive?: string;
    dockerfile?: { path?: string };
    packages?: string[];
    run?: string[];
    start?: string;
    attempt?: number;
    rebuild?: number;
    source?: { blob?: string; git?: { url: string; ref?: string; path?: string } };
  },
  {
    digest: string;
    commit: string;
    startedAt: string;
    machines: string[];
    failure: { step: string; exitCode?: number; lastLines?: string[] };
  }
>;

type Volume = ApiObject<{ size: string }, { host: string; isolation: string; machine: string; used: string }>;

type Snapshot = ApiObject<
  { machine: string; keepFor?: string },
  {
    host: string;
    machineUid: string;
    holds: string[];
    omittedVolumes: string[];
    bytes: number;
    takenAt: string;
    source: MachineSpec;
  }
>;

type GitSync = ApiObject<
  {
    url: string;
    ref?: string;
    path?: string;
    interval?: string;
    prune?: boolean;
    suspend?: boolean;
    serviceAccountName: string;
    dependsOn?: { name: string }[];
    deletionPolicy?: string;
  },
  {
    revision: string;
    commit: { id: string; author: string; subject: string; time: string };
    appliedAt: string;
    handledRequest: string;
    inventory: (Reference & { file?: string })[];
    failures: { file?: string; line?: number; message: string }[];
  }
>;

type Host = ApiObject<
  { subnet?: string; unschedulable?: boolean },
  {
    capacity: Quantities;
    isolations: string[];
    vmm: { name: string; version?: string; message?: string };
    address: string;
    arch: string;
    osImage: string;
    kernel: string;
    version: string;
  }
>;

type Placement = ApiObject<{ host: string; machineUid: string; claim: Quantities; machine: MachineSpec }>;

interface ClusterEvent extends ApiObject {
  involvedObject: Reference;
  type?: string;
  reason?: string;
  message?: string;
  count?: number;
  lastTimestamp?: string;
}

interface Container {
  name: string;
  image: string;
  restartPolicy?: string;
}

interface ContainerState {
  waiting?: { reason: string; message?: string };
  running?: { startedAt: string };
  terminated?: { exitCode: number; reason?: string; finishedAt?: string };
}

interface ContainerStatus {
  name: string;
  ready: boolean;
  restartCount: number;
  state?: ContainerState;
  lastState?: ContainerState;
}

interface PodSpec {
  containers: Container[];
  initContainers?: Container[];
  nodeName?: string;
  serviceAccountName?: string;
  volumes?: { persistentVolumeClaim?: { claimName: string } }[];
}

type Pod = ApiObject<
  PodSpec,
  {
    phase: string;
    reason: string;
    message: string;
    podIP: string;
    containerStatuses: ContainerStatus[];
    initContainerStatuses: ContainerStatus[];
  }
>;

/** A Deployment, a ReplicaSet, a StatefulSet, or a DaemonSet, which has no `replicas` and counts in fields of its own. */
type Workload = ApiObject<
  {
    replicas: number;
    paused?: boolean;
    persistentVolumeClaimRetentionPolicy?: { whenDeleted?: string };
    template: { spec: PodSpec };
    strategy?: { type: string };
    updateStrategy?: { type: string; rollingUpdate?: { partition?: number } };
  },
  {
    replicas: number;
    readyReplicas: number;
    updatedReplicas: number;
    desiredNumberScheduled: number;
    numberReady: number;
    updatedNumberScheduled: number;
  }
>;

type Job = ApiObject<
  { template: { spec: PodSpec }; completions?: number; backoffLimit?: number; suspend?: boolean },
  { succeeded: number; failed: number; startTime: string; completionTime: string }
>;

type CronJob = ApiObject<
  {
    schedule: string;
    timeZone?: string;
    suspend?: boolean;
    concurrencyPolicy?: string;
    jobTemplate: { spec: Job["spec"] };
  },
  { active: Reference[]; lastScheduleTime: string; lastSuccessfulTime: string }
>;

interface Balanced {
  loadBalancer: { ingress?: { ip?: string; hostname?: string }[] };
}

type Service = ApiObject<
  {
    type: string;
    clusterIP?: string;
    externalName?: string;
    selector?: Record<string, string>;
    ports?: { port: number; nodePort?: number; protocol: string }[];
  },
  Balanced
>;

interface Backend {
  service?: { name: string; port?: { number?: number; name?: string } };
}

type Ingress = ApiObject<
  {
    ingressClassName?: string;
    defaultBackend?: Backend;
    tls?: { hosts?: string[] }[];
    rules?: { host?: string; http?: { paths: { path?: string; backend: Backend }[] } }[];
  },
  Balanced
>;

type VolumeClaim = ApiObject<
  {
    accessModes?: string[];
    storageClassName?: string;
    volumeName?: string;
    resources: { requests: { storage: string } };
  },
  { phase: string }
>;
