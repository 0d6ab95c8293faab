import { h } from "../vendor/preact.js";

const RING = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18z";

/** Strokes on a grid of 24. A kind's icon has the kind's name. */
const PATHS = {
  App: "M12 3l9 5-9 5-9-5zM3 12.5l9 5 9-5M3 16.5l9 5 9-5",
  Machine: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
  Task: "M5 4h14a1 1 0 0 1 1 1v14a1 1 0 0 1-1 1H5a1 1 0 0 1-1-1V5a1 1 0 0 1 1-1zM8.5 12l2.5 2.5 4.5-5",
  GitSync: "M7 3v12M7 15a3 3 0 1 0 0 6 3 3 0 0 0 0-6zM18 4a3 3 0 1 0 0 6 3 3 0 0 0 0-6zM18 10a8 8 0 0 1-8 8",
  Image: `${RING}M12 9.5a2.5 2.5 0 1 0 0 5 2.5 2.5 0 0 0 0-5z`,
  Volume: "M4 6c0-4 16-4 16 0s-16 4-16 0v12c0 4 16 4 16 0V6M4 12c0 4 16 4 16 0",
  Snapshot: "M3 8h4l2-3h6l2 3h4v11H3zM12 10a3 3 0 1 0 0 6 3 3 0 0 0 0-6z",
  Host: "M3 4h18v7H3zM3 13h18v7H3zM7 7.5h.1M7 16.5h.1",
  Deployment: "M8 8h12v12H8zM4 16V4h12M11 14h6M14.5 11.5L17 14l-2.5 2.5",
  ReplicaSet: "M8 8h12v12H8zM4 16V4h12",
  StatefulSet: "M8 8h12v12H8zM4 16V4h12M8 12h12M8 16h12",
  DaemonSet: "M4 5h6v9H4zM14 5h6v9h-6zM3 19h18",
  Job: `${RING}M8.5 12l2.5 2.5 4.5-5`,
  CronJob: `${RING}M12 7v5l3 2`,
  Pod: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM9.5 9.5h5v5h-5z",
  Service: "M9 4h6v5H9zM12 9v11M5 20v-6h14v6",
  Ingress: "M14 4h6v16h-6M3 12h12M11 8l4 4-4 4",
  PersistentVolumeClaim: "M4 6c0-4 16-4 16 0s-16 4-16 0v12c0 4 16 4 16 0V6M9 15l2 2 4-4",
  overview: "M4 4h7v9H4zM14 4h6v5h-6zM14 12h6v8h-6zM4 16h7v4H4z",
  events: "M3 12h4l3-8 4 16 3-8h4",
  search: "M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM16 16l5 5",
  plus: "M12 5v14M5 12h14",
  scale: "M8 9l4-5 4 5M8 15l4 5 4-5",
  pause: "M8 5v14M16 5v14",
  play: "M7 4.5l12 7.5-12 7.5z",
  fork: "M12 21v-7L5 7M12 14l7-7M5 11V6h5M19 11V6h-5",
  again: "M20 12a8 8 0 1 1-2.5-5.8L20 8.5M20 3.5v5h-5",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  edit: "M4 20l1-5L16 4l4 4L9 19zM13.5 6.5l4 4",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  folder: "M3 5h6l2 3h10v11H3z",
  file: "M6 3h8l5 5v13H6zM14 3v5h5",
  download: "M12 4v11M7.5 11l4.5 4.5 4.5-4.5M5 20h14",
  upload: "M12 16V5M7.5 9L12 4.5 16.5 9M5 20h14",
  outward: "M8 16L17 7M9 7h8v8",
  check: "M5 12.5l4.5 4.5L19 7.5",
  alert: "M12 4l9.5 16h-19zM12 10v4M12 17h.1",
  lock: "M5 11h14v9H5zM8 11V8a4 4 0 0 1 8 0v3",
  theme: `${RING}M12 3v18M12 8l5-3.3M12 13l8-5.2M12 18l9-5.8`,
  keyboard: "M3 6h18v12H3zM7 10h.1M12 10h.1M17 10h.1M8 14h8",
  close: "M6 6l12 12M18 6L6 18",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export const icon = (name) =>
  h("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": true }, h("path", { d: PATHS[name] }));

/** @param {string} kind */
export const kindIcon = (kind) => Object.hasOwn(PATHS, kind) && icon(/** @type {IconName} */ (kind));
