// The places that the sidebar, the search and the keyboard lead to.

import { kindIcon, icon } from "../parts/icon.js";
import { KINDS } from "../model/kinds.js";

/** @type {{ id: string, title: string, key: string, symbol: () => Children, kind?: import("../model/kinds.js").Kind }[]} */
export const SECTIONS = [
  { id: "", title: "Overview", key: "o", symbol: () => icon("overview") },
  ...KINDS.map((kind) => ({
    id: kind.plural,
    title: kind.title,
    key: kind.key,
    symbol: () => kindIcon(kind.name),
    kind,
  })),
  { id: "events", title: "Events", key: "e", symbol: () => icon("events") },
];
