// A Host as a rectangle that stands for its capacity, with a tile for each claim on it.

import { address, hrefOf } from "../address.js";
import { placements } from "../cluster/cluster.js";
import { RESOURCES, RESOURCE_NAMES, claimsOn, loadOf } from "../model/capacity.js";
import { referenceTo } from "../model/kinds.js";
import { measure } from "../model/quantity.js";
import { ownerOf } from "../model/relations.js";
import { isTroubled, standingOf } from "../model/standing.js";
import { treemap } from "../model/treemap.js";
import { useMemo } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";
import { choice } from "./controls.js";
import { objectLink } from "./links.js";
import { badge, status } from "./status.js";

/** Of the picture's width to its height, roughly. Only the tiles' shapes depend on it, not their areas. */
const ASPECT = 3;
/** Beyond this many, the smallest claims share one tile. */
const MAX_TILES = 300;
const HUES = 7;

/** @type {Resource[]} */
const CHOICES = ["memory", "cpu", "disk"];
const chosenResource = () => RESOURCES.find((resource) => resource === address().params.by) ?? CHOICES[0];

export const resourceChoice = () =>
  choice(
    "Resource",
    "by",
    CHOICES.map((resource) => [resource, RESOURCE_NAMES[resource]]),
  );

/** @param {{ host: Host }} props */
export function Packing({ host }) {
  const resource = chosenResource();
  const claims = claimsOn(host);
  const { reserved, capacity } = loadOf([host], resource);
  const picture = useMemo(
    () => tiles(claims, resource, Math.min(reserved / capacity, 1)),
    [claims, resource, capacity, address().filter],
  );
  const load = `${measure(resource, reserved)} of ${measure(resource, capacity)}`;
  return h(
    "figure",
    { class: "packing" },
    h(
      "figcaption",
      null,
      objectLink(host),
      status(host),
      host.spec.unschedulable && badge("warn", "Drained"),
      placements.isLoaded && h("span", { class: "quiet" }, load),
    ),
    h(
      "div",
      { class: "room" },
      placements.isLoaded &&
        reserved < capacity &&
        h("span", { class: "free" }, `${measure(resource, capacity - reserved)} free`),
      picture,
    ),
  );
}

/** @param {import("../model/capacity.js").Claim[]} claims @param {Resource} resource @param {number} share */
function tiles(claims, resource, share) {
  const sized = claims.filter((claim) => claim[resource] > 0).sort((a, b) => b[resource] - a[resource]);
  const families = [...new Set(sized.map(({ object }) => familyOf(object)))].sort();
  if (!sized.length) return [];
  const rest = sized.splice(MAX_TILES);
  /** @type {{ weight: number, object?: ApiObject }[]} */
  const parts = sized.map((claim) => ({ weight: claim[resource], object: claim.object }));
  if (rest.length) parts.push({ weight: rest.reduce((sum, claim) => sum + claim[resource], 0) });
  parts.sort((a, b) => b.weight - a.weight);

  // What is reserved grows as a square from one corner, so that a host that is nearly empty has no slivers.
  const height = Math.min(1, Math.sqrt(share * ASPECT));
  const places = treemap(
    parts.map(({ weight }) => weight),
    { x: 0, y: 0, width: (share * ASPECT) / height, height },
  );
  return parts.map(({ weight, object }, index) => {
    const place = places[index];
    const style = {
      left: percent(place.x / ASPECT),
      top: percent(place.y),
      width: percent(place.width / ASPECT),
      height: percent(place.height),
    };
    const size = measure(resource, weight);
    return object
      ? tile(object, families.indexOf(familyOf(object)) % HUES, size, style)
      : h(
          "span",
          { key: "rest", class: "tile rest", style },
          h("b", null, `${rest.length} more`),
          h("small", null, size),
        );
  });
}

/** @param {number} share */
const percent = (share) => `${(share * 100).toFixed(3)}%`;

/** Machines of one owner have one colour, and its name. @param {ApiObject} object */
const familyOf = (object) => (ownerOf(object) ?? object.metadata).name;

/** @param {ApiObject} object @param {number} hue @param {string} size @param {Record<string, string>} style */
function tile(object, hue, size, style) {
  const { namespace, name, uid } = object.metadata;
  const { tone, reason } = standingOf(object);
  const { filter } = address();
  const colour = isTroubled(object) || tone === "rest" ? tone : `hue-${hue}`;
  const title = `${object.kind} ${namespace}/${name}: ${reason}, ${size}`;
  const faded = filter && filter !== namespace ? "faded" : "";
  // The Host's page lists the same Machines, for the keyboard.
  return h(
    "a",
    {
      key: uid,
      class: `tile ${colour} ${faded}`,
      style,
      title,
      "aria-label": title,
      tabIndex: -1,
      href: hrefOf(referenceTo(object)),
    },
    h("b", null, familyOf(object)),
    h("small", null, size),
  );
}
