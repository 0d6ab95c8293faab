// Links to objects, and to what they serve.

import { rightTo } from "../actions/obstacles.js";
import { hrefOf } from "../address.js";
import { call } from "../cluster/api.js";
import { may } from "../cluster/rights.js";
import { pathTo } from "../cluster/writes.js";
import { referenceTo, resolve } from "../model/kinds.js";
import { isWebUrl } from "../model/text.js";
import { useEffect, useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";
import { icon, kindIcon } from "./icon.js";

/** @param {ApiObject} object */
export const objectLink = (object) =>
  h("a", { class: "name", href: hrefOf(referenceTo(object)) }, object.metadata.name);

/** With its kind's icon. It is a link only if there is such an object to show. @param {Reference} reference */
export function referenceLink(reference) {
  const { kind, name } = reference;
  const href = resolve(reference) && hrefOf(reference);
  return h(
    href ? "a" : "span",
    { class: "reference", href, title: `${kind} ${name}` },
    kindIcon(kind) || h("span", { class: "quiet" }, kind),
    h("span", null, name),
  );
}

/** To a neighbour of `object`, if it names one. @param {ApiObject} object @param {string} kind @param {string | undefined} name */
export const namedLink = (object, kind, name) =>
  name && referenceLink({ kind, namespace: object.metadata.namespace, name });

/** @param {string} url @param {string} [target] */
export function webLink(url, target = url) {
  if (!isWebUrl(target)) return url;
  return h(
    "a",
    { class: "outward", href: target, target: "_blank", rel: "noopener noreferrer" },
    h("span", null, url.replace(/^http:\/\//, "")),
    icon("outward"),
  );
}

/** A URL of an App or a Machine, with its token if it needs one and the user may have that. @param {{ object: App | Machine, url: string }} props */
export function ServedUrl({ object, url }) {
  const [token, setToken] = useState("");
  const needsToken = (object.spec.expose?.auth ?? (object.kind === "App" ? "None" : "Token")) === "Token";
  const getsToken = needsToken && may(rightTo("get", object, "preview"), object.metadata.namespace);
  useEffect(() => {
    if (getsToken)
      call("GET", `${pathTo(object)}/preview`).then(
        (preview) => setToken(preview.token),
        () => setToken(""),
      );
  }, [object.metadata.uid, getsToken]);
  return webLink(url, getsToken && token ? `${url}?${new URLSearchParams({ hearth_token: token })}` : url);
}
