import { KIND, NAME, STATUS, uidOf } from "./columns.js";
import { card, note } from "./layout.js";
import { longTable } from "./table.js";

/** The objects that name an Image or a Volume. @param {ApiObject[]} users @param {Children} ifNone */
export const usersCard = (users, ifNone) =>
  card({ title: "Used by" }, users.length ? longTable([NAME, KIND, STATUS], users, uidOf) : note(ifNone));
