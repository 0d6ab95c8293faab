// The columns that objects of every kind have.

import { sortKey } from "../cluster/collection.js";
import { ownerOf } from "../model/relations.js";
import { TONES, isTroubled, standingOf } from "../model/standing.js";
import { h } from "../vendor/preact.js";
import { kindIcon } from "./icon.js";
import { when } from "./layout.js";
import { objectLink, referenceLink } from "./links.js";
import { prose, status } from "./status.js";

/** @param {ApiObject} object */
export const uidOf = (object) => object.metadata.uid;

/** @type {Column<ApiObject>} */
export const NAME = { title: "Name", cell: objectLink, order: (object) => sortKey(object).split(" ")[1] };

/** @type {Column<ApiObject>} */
export const KIND = {
  title: "Kind",
  cell: ({ kind }) => h("span", { class: "reference" }, kindIcon(kind), kind),
  class: "quiet",
};

/** @type {Column<ApiObject>} */
export const NAMESPACE = {
  title: "Namespace",
  cell: ({ metadata }) => metadata.namespace,
  order: sortKey,
  class: "quiet",
};

/** @type {Column<ApiObject>} */
export const STATUS = {
  title: "Status",
  cell(object) {
    const { message } = standingOf(object);
    return [status(object), isTroubled(object) && h("div", { class: "why", title: message }, prose(message))];
  },
  order: (object) => `${TONES.indexOf(standingOf(object).tone)}${standingOf(object).reason}`,
};

/** @type {Column<ApiObject>} */
export const OWNER = {
  title: "Owner",
  cell(object) {
    const owner = ownerOf(object);
    return owner && referenceLink(owner);
  },
  order: (object) => ownerOf(object)?.name ?? "",
};

/** @type {Column<ApiObject>} */
export const CREATED = {
  title: "Created",
  cell: ({ metadata }) => when(metadata.creationTimestamp),
  order: ({ metadata }) => -Date.parse(metadata.creationTimestamp),
  class: "quiet end",
};
