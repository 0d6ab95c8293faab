// The dialog that an action asks in. It stays open until the action has succeeded, and shows why if it has not.
//
// It shows its object as that was when it opened, and acts on just that. If the object has changed meanwhile,
// it shows the new state and asks again.

import { messageOf } from "../cluster/api.js";
import { outage } from "../cluster/cluster.js";
import { Outdated } from "../cluster/writes.js";
import { referenceTo, resolve } from "../model/kinds.js";
import { once, onSubmitOf } from "../parts/controls.js";
import { prose } from "../parts/status.js";
import { openDialog } from "../shell/dialog.js";
import { notify } from "../shell/notices.js";
import { useEffect, useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";

/**
 * @template {ApiObject} T
 * @typedef {object} Question
 * @property {string} title
 * @property {string} verb
 * @property {(shown: T) => Children} content Its fields' names are the keys of the answers.
 * @property {(shown: T, answers: FormData) => Promise<string>} act It gives the message of its success.
 * @property {(shown: T) => Promise<unknown>} [check] If this fails, the dialog says why and asks nothing.
 * @property {boolean} [isDangerous]
 */

/** @template {ApiObject} T @param {T} subject @param {Question<T>} question */
export const ask = (subject, question) =>
  openDialog(question.title, (close) => h(Form, { subject, question, close }));

/** @param {{ subject: ApiObject, question: Question<any>, close: () => void }} props */
function Form({ subject, question: { title, verb, content, act, check, isDangerous }, close }) {
  const [shown, setShown] = useState(subject);
  const [step, setStep] = useState(
    /** @type {"checking" | "asking" | "acting"} */ (check ? "checking" : "asking"),
  );
  const [failure, setFailure] = useState("");

  useEffect(() => {
    check?.(shown).then(
      () => setStep("asking"),
      (error) => (error instanceof Outdated ? setShown(error.current) : setFailure(messageOf(error))),
    );
  }, [shown]);

  /** @param {HTMLFormElement} form */
  async function submit(form) {
    setStep("acting");
    setFailure("");
    try {
      notify(await act(shown, new FormData(form)));
      close();
    } catch (error) {
      if (error instanceof Outdated) setShown(error.current);
      setStep("asking");
      setFailure(messageOf(error));
      // The user may have closed it meanwhile.
      if (!form.isConnected) notify(messageOf(error), { isFailure: true });
    }
  }

  const obstacle = step === "asking" ? obstacleOf(shown) : undefined;
  const alert = obstacle ?? failure;
  return h(
    "form",
    { class: "sheet", onSubmit: onSubmitOf(submit) },
    h("h2", null, title),
    step !== "checking" && content(shown),
    alert && h("p", { class: "callout bad", role: "alert" }, prose(alert)),
    h(
      "footer",
      null,
      h("button", { type: "button", onClick: once(close) }, step === "acting" ? "Close" : "Cancel"),
      h(
        "button",
        {
          class: isDangerous ? "danger" : "primary",
          disabled: step !== "asking" || Boolean(obstacle),
          onClick: once(() => {}),
        },
        step === "acting" ? "Working…" : verb,
      ),
    ),
  );
}

/** @param {ApiObject} shown */
function obstacleOf(shown) {
  if (outage()) return "The page is disconnected.";
  if (!resolve(referenceTo(shown))) return `This ${shown.kind} has been deleted meanwhile.`;
  return undefined;
}

/** @param {string} label @param {{ name: string, value: number, min: number, max: number }} field */
export const numberField = (label, { value, ...field }) =>
  h(
    "label",
    { class: "field" },
    label,
    h("input", {
      type: "number",
      required: true,
      defaultValue: String(value),
      ...field,
      onFocus: (/** @type {Event} */ event) => /** @type {HTMLInputElement} */ (event.currentTarget).select(),
    }),
  );
