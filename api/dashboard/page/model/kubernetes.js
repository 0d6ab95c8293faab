// How objects of Kubernetes' own kinds stand. They have no `Reconciling` or `Stalled`, so that is worked out from
// their counts and containers. A workload is in trouble whenever one of its unfinished Pods is.

import { services } from "../cluster/cluster.js";
import { backendsOf, jobsOf, ownPodsOf, replicasOf, statusesOf } from "./pods.js";

/**
 * @typedef {import("./standing.js").Standing} Standing
 * @typedef {Omit<Standing, "since"> & { since?: string }} Finding
 * @typedef {{ standingOf: (object: ApiObject) => Standing, isRecent: (since: string) => boolean }} Context
 */

/** A container that waits for any other reason is in trouble. */
const STARTING = ["ContainerCreating", "PodInitializing"];

/** @param {Standing["tone"]} tone @param {string} reason @param {string} [message] @param {string} [since] @returns {Finding} */
const finding = (tone, reason, message = "", since) => ({ tone, reason, message, since });

/** @param {Standing["tone"]} tone @param {Condition} condition */
const told = (tone, { type, reason, message, lastTransitionTime }) =>
  finding(tone, reason || type, message, lastTransitionTime);

/** @param {ApiObject} object @param {string} type @param {string} [status] */
const conditionOf = (object, type, status = "True") =>
  object.status?.conditions?.find((one) => one.type === type && one.status === status);

/** @type {Record<string, (object: any, context: Context) => Finding>} */
const JUDGES = {
  Deployment: ofWorkload,
  ReplicaSet: ofWorkload,
  StatefulSet: ofWorkload,
  DaemonSet: ofWorkload,
  Job: ofJob,
  CronJob: ofCronJob,
  Pod: ofPod,
  Service: ofService,
  Ingress: ofIngress,
  PersistentVolumeClaim: ofClaim,
};

/** @param {ApiObject} object @param {Context} context @returns {Standing} */
export function judgeKubernetes(object, context) {
  const { creationTimestamp, deletionTimestamp } = object.metadata;
  const found = deletionTimestamp
    ? finding("busy", "Terminating", "it is being deleted", deletionTimestamp)
    : JUDGES[object.kind](object, context);
  return { ...found, since: found.since ?? creationTimestamp };
}

/** @param {ContainerStatus | undefined} status @returns {Finding} */
export function ofContainer(status) {
  const { waiting, running, terminated } = status?.state ?? {};
  if (running) return status?.ready ? finding("ok", "Running") : finding("busy", "NotReady");
  if (terminated?.exitCode) {
    return finding(
      "warn",
      terminated.reason ?? "Error",
      `exited with ${terminated.exitCode}`,
      terminated.finishedAt,
    );
  }
  if (terminated) return finding("rest", "Completed");
  if (!waiting) return finding("busy", "Pending");
  return finding(STARTING.includes(waiting.reason) ? "busy" : "warn", waiting.reason, waiting.message);
}

/** @param {Pod} pod @param {Context} context */
function ofPod(pod, { isRecent }) {
  const { phase, reason, message } = pod.status ?? {};
  if (phase === "Succeeded") return finding("rest", "Completed");
  const unready = conditionOf(pod, "Ready", "False");
  const since = unready?.lastTransitionTime ?? pod.metadata.creationTimestamp;
  const statuses = statusesOf(pod);
  const [failure] = statuses.flatMap((status) => {
    const found = ofContainer(status);
    return found.tone === "warn"
      ? { ...found, message: `container ${status.name}: ${found.message}`, since }
      : [];
  });
  if (phase === "Failed")
    return finding("bad", reason || failure?.reason || "Failed", message || failure?.message, since);
  if (failure) return failure;
  const unplaced = conditionOf(pod, "PodScheduled", "False");
  if (unplaced) return told(unplaced.reason === "SchedulingGated" ? "busy" : "warn", unplaced);

  // One that keeps crashing may be ready for a moment each time.
  for (const { name, state, lastState } of statuses) {
    const code = lastState?.terminated?.exitCode;
    if (code && state?.running && isRecent(state.running.startedAt)) {
      return finding("warn", "Restarted", `container ${name}: exited with ${code}`, state.running.startedAt);
    }
  }
  if (conditionOf(pod, "Ready")) return finding("ok", "Running");
  if (phase === "Running" || phase === "Unknown") {
    const starts = statuses.flatMap(({ state }) => state?.running?.startedAt ?? []);
    const start = starts.sort().at(-1) ?? since;
    // Times are in whole seconds, and a start is reported a little late.
    const hasServed = Date.parse(since) - Date.parse(start) > 5000;
    return finding(
      !hasServed && isRecent(start) ? "busy" : "warn",
      "NotReady",
      unready?.message || message,
      since,
    );
  }
  // A pull or an init container may take long. A message tells of something in the way, such as a missing Secret.
  const waiting = statuses.find(({ state }) => state?.waiting)?.state?.waiting;
  const isStuck = waiting?.message && !isRecent(since);
  return finding(isStuck ? "warn" : "busy", waiting?.reason ?? "Pending", waiting?.message, since);
}

/** Of its first Pod that is being retried. One that has failed for good is replaced. @param {ApiObject} owner @param {Context} context */
function troubleIn(owner, { standingOf }) {
  const pod = ownPodsOf(owner).find((one) => standingOf(one).tone === "warn");
  return pod && { ...standingOf(pod), message: `Pod ${pod.metadata.name}: ${standingOf(pod).message}` };
}

/** @param {Workload} workload @param {Context} context */
function ofWorkload(workload, context) {
  const { kind, metadata, spec, status } = workload;
  const trouble = troubleIn(workload, context);
  const overdue = conditionOf(workload, "Progressing", "False");
  if (overdue) return told("bad", { ...overdue, message: trouble?.message ?? overdue.message });
  const refusal = conditionOf(workload, "ReplicaFailure");
  if (refusal) return told("warn", refusal);
  if (trouble) return trouble;
  if ((status?.observedGeneration ?? 0) < (metadata.generation ?? 0)) {
    return finding("busy", "Pending", "its latest change has not been looked at yet");
  }
  const { wanted, ready, updated } = replicasOf(workload);
  const count = `${ready} of ${wanted} ready`;
  if (spec.paused && ready >= wanted) return finding("rest", "Paused", count);
  // Pods that only the user replaces are not being rolled out.
  const isManual = kind === "ReplicaSet" || spec.updateStrategy?.type === "OnDelete";
  const due = isManual ? 0 : wanted - (spec.updateStrategy?.rollingUpdate?.partition ?? 0);
  if (ready < wanted || updated < due || (status?.replicas ?? 0) > wanted)
    return finding("busy", "Progressing", count);
  return wanted ? finding("ok", "Running", count) : finding("rest", "NoReplicas", "it is to have no Pods");
}

/** @param {Job} job @param {Context} context */
function ofJob(job, context) {
  const failure = conditionOf(job, "Failed") ?? conditionOf(job, "FailureTarget");
  if (failure) return told("bad", failure);
  if (conditionOf(job, "Complete")) return finding("rest", "Completed", "", job.status?.completionTime);
  if (job.spec.suspend) return finding("rest", "Suspended");
  const failed = job.status?.failed;
  return (
    troubleIn(job, context) ??
    (failed ? finding("warn", "Retrying", `${failed} of its Pods failed`) : finding("busy", "Running"))
  );
}

/** A failed run counts until a later one has succeeded. @param {CronJob} cronJob @param {Context} context */
function ofCronJob(cronJob, { standingOf }) {
  const { active = [], lastScheduleTime = "", lastSuccessfulTime = "" } = cronJob.status ?? {};
  const all = jobsOf(cronJob);
  const success = all.find((job) => conditionOf(job, "Complete"))?.metadata.creationTimestamp ?? "";
  const failing = all.find((job) => {
    const { tone } = standingOf(job);
    const created = job.metadata.creationTimestamp;
    return (
      tone === "warn" ||
      (tone === "bad" && !cronJob.spec.suspend && created > success && created > lastSuccessfulTime)
    );
  });
  if (failing) {
    const { reason, message, since } = standingOf(failing);
    return finding("warn", reason, `Job ${failing.metadata.name}: ${message}`, since);
  }
  if (active.length || all.some((job) => standingOf(job).tone === "busy")) return finding("busy", "Running");
  if (cronJob.spec.suspend) return finding("rest", "Suspended");
  // The Job may be gone, or hidden from the user.
  if (lastScheduleTime > lastSuccessfulTime && lastScheduleTime > success) {
    return finding("warn", "LastRunFailed", "its last run did not succeed", lastScheduleTime);
  }
  return finding("ok", "Scheduled");
}

/** @param {Service} service */
function ofService({ spec, status }) {
  const isWaiting = spec.type === "LoadBalancer" && !status?.loadBalancer?.ingress?.length;
  return isWaiting ? finding("busy", "Pending", "it has no outside address yet") : finding("ok", "Active");
}

/** @param {Ingress} ingress */
function ofIngress(ingress) {
  const { metadata, spec } = ingress;
  const className =
    spec.ingressClassName ?? metadata.annotations?.["kubernetes.io/ingress.class"] ?? "hearth";
  if (className !== "hearth")
    return finding("rest", "OtherClass", `it is for the controller of the class ${className}`);
  const missing =
    services.sees(metadata.namespace ?? "") && backendsOf(ingress).find(({ service }) => !service);
  return missing
    ? finding("warn", "NoService", `there is no Service ${missing.name}`)
    : finding("ok", "Active");
}

/** @param {VolumeClaim} claim */
function ofClaim({ status }) {
  if (status?.phase === "Bound") return finding("ok", "Bound");
  return finding("busy", "Pending", "it has no Volume yet");
}
