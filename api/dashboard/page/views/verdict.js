// Answers "is anything wrong, and why?". It is green only if nothing is in trouble, nothing is under way, and the
// page is current.

import { address, href, hrefOf, isInFilter } from "../address.js";
import { outage } from "../cluster/cluster.js";
import { KINDS, isAllSeen, kindOf, referenceTo } from "../model/kinds.js";
import { ownPodsOf, suspectIn } from "../model/pods.js";
import { problems, underway } from "../model/problems.js";
import { counted, figure } from "../model/quantity.js";
import { ownerOf } from "../model/relations.js";
import { isTroubled } from "../model/standing.js";
import { icon, kindIcon } from "../parts/icon.js";
import { when } from "../parts/layout.js";
import { referenceLink } from "../parts/links.js";
import { badge, prose } from "../parts/status.js";
import { useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";

const FIRST_PROBLEMS = 6;
const MAX_PROBLEMS = 200;
const NAMED = 3;

export function Verdict() {
  const [limit, setLimit] = useState(FIRST_PROBLEMS);
  const found = problems().filter(({ subjects }) => isInFilter(subjects[0]));
  const busy = underway().filter(isInFilter);
  const { tone, symbol, title } = headline(found, busy.length > 0);
  const unseen = KINDS.filter(({ collection }) => collection.refusal(address().filter)).map(
    (kind) => kind.title,
  );
  const rest = found.length ? "Everything else is as it should be." : "Everything is as it should be.";
  const more = Math.min(found.length, MAX_PROBLEMS) - limit;

  return h(
    "section",
    { class: `card verdict ${tone}`, "aria-label": "Health" },
    h(
      "header",
      null,
      h("span", { class: "symbol" }, icon(symbol)),
      h(
        "div",
        null,
        h("h1", null, title),
        h(
          "p",
          { class: "quiet" },
          busy.length ? ["In progress: ", some(busy)] : !outage() && isAllSeen() && rest,
          unseen.length > 0 && ` You cannot see ${unseen.join(", ")}.`,
        ),
      ),
    ),
    found.length > 0 && h("ul", { class: "problems" }, found.slice(0, limit).map(problemLine)),
    more > 0 &&
      h(
        "div",
        { class: "pager" },
        h("button", { type: "button", onClick: () => setLimit(MAX_PROBLEMS) }, `Show ${more} more`),
      ),
  );
}

/**
 * @param {import("../model/problems.js").Problem[]} found
 * @param {boolean} isBusy
 * @returns {{ tone: import("../model/standing.js").Tone, symbol: import("../parts/icon.js").IconName, title: string }}
 */
function headline(found, isBusy) {
  if (found.length) {
    const tone = found.some((problem) => problem.tone === "bad") ? "bad" : "warn";
    const title = `${counted(found.length, "problem")} ${found.length === 1 ? "needs" : "need"} attention`;
    return { tone, symbol: "alert", title };
  }
  if (outage())
    return { tone: "rest", symbol: "alert", title: "Nothing had failed when the connection broke" };
  if (isBusy) return { tone: "busy", symbol: "again", title: "Work is under way" };
  return { tone: "ok", symbol: "check", title: `Nothing is wrong${isAllSeen() ? "" : " that you can see"}` };
}

/** @param {ApiObject[]} objects */
const some = (objects) =>
  h(
    "span",
    { class: "some" },
    objects.slice(0, NAMED).map((object) => referenceLink(referenceTo(object))),
    objects.length > NAMED && `and ${figure(objects.length - NAMED)} more`,
  );

/** @param {import("../model/problems.js").Problem} problem */
function problemLine({ subjects, culprits, tone, reason, message, since }) {
  const [subject] = subjects;
  const { namespace, name, uid } = subject.metadata;
  const { plural, title } = kindOf(subject);
  const isMany = subjects.length > 1;
  const target = isMany ? href(`/${plural}`, { ns: namespace, q: reason }) : hrefOf(referenceTo(subject));
  const witness = /** @type {Machine | undefined} */ (
    subject.kind === "Machine" && !ownerOf(subject) ? subject : culprits[0]
  );
  const hasLog = witness?.status?.host && witness.status.phase !== "Pending";
  const pod = subject.kind === "Pod" ? /** @type {Pod} */ (subject) : ownPodsOf(subject).findLast(isTroubled);
  const container = pod && suspectIn(pod);
  const logs = hasLog
    ? hrefOf(referenceTo(witness), { tab: "logs" })
    : container && hrefOf(referenceTo(pod), { tab: "logs", container });
  return h(
    "li",
    { key: uid },
    h(
      "div",
      { class: "subject" },
      kindIcon(subject.kind),
      h(
        "div",
        null,
        h("a", { class: "name", href: target }, isMany ? `${figure(subjects.length)} ${title}` : name),
        h(
          "div",
          { class: "quiet" },
          [!isMany && subject.kind, namespace && `in ${namespace}`].filter(Boolean).join(" "),
        ),
      ),
    ),
    h("div", null, badge(tone, reason), h("p", null, prose(message)), isMany && some(subjects)),
    h("div", { class: "tools" }, when(since), logs && h("a", { class: "button", href: logs }, "Logs")),
  );
}
