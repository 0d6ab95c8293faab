import { app } from "./app.js";
import { claim } from "./claim.js";
import { gitsync } from "./gitsync.js";
import { host } from "./host.js";
import { image } from "./image.js";
import { ingress } from "./ingress.js";
import { cronJob, job } from "./job.js";
import { machine } from "./machine.js";
import { pod } from "./pod.js";
import { service } from "./service.js";
import { snapshot } from "./snapshot.js";
import { task } from "./task.js";
import { volume } from "./volume.js";
import { daemonSet, deployment, replicaSet, statefulSet } from "./workload.js";

/** @type {Record<string, KindView<any>>} */
export const VIEWS = {
  App: app,
  GitSync: gitsync,
  Host: host,
  Image: image,
  Machine: machine,
  Snapshot: snapshot,
  Task: task,
  Volume: volume,
  Deployment: deployment,
  ReplicaSet: replicaSet,
  StatefulSet: statefulSet,
  DaemonSet: daemonSet,
  Job: job,
  CronJob: cronJob,
  Pod: pod,
  Service: service,
  Ingress: ingress,
  PersistentVolumeClaim: claim,
};
