import { go, hrefOf } from "../address.js";
import { referenceTo } from "../model/kinds.js";
import { rightTo } from "./obstacles.js";

/** @param {ApiObject} object */
export const rightsToEdit = (object) => [rightTo("get", object), rightTo("patch", object)];

/** @param {ApiObject} object @returns {Action} */
export const edit = (object) => ({
  label: "Edit",
  icon: "edit",
  rights: rightsToEdit(object),
  run: () => go(hrefOf(referenceTo(object), { view: "edit" })),
});
