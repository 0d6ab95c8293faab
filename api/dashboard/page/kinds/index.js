import { app } from "./app.js";
import { gitsync } from "./gitsync.js";
import { host } from "./host.js";
import { image } from "./image.js";
import { machine } from "./machine.js";
import { snapshot } from "./snapshot.js";
import { task } from "./task.js";
import { volume } from "./volume.js";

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
};
