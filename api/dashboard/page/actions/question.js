// The dialog that an action asks in. It stays open until the action has succeeded, and shows why if it has not.

import { messageOf } from "../cluster/api.js";
import { syncOf } from "../model/relations.js";
import { onSubmitOf } from "../parts/controls.js";
import { prose } from "../parts/status.js";
import { openDialog } from "../shell/dialog.js";
import { notify } from "../shell/notices.js";
import { useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {string} verb
 * @property {() => Children} content Its fields' names are the keys of the answers.
 * @property {(answers: FormData) => Promise<string>} act It gives the message of its success.
 * @property {boolean} [isDangerous]
 */

/** @param {Question} question */
export const ask = (question) => openDialog(question.title, (close) => h(Form, { question, close }));

/** @param {{ question: Question, close: () => void }} props */
function Form({ question: { title, verb, content, act, isDangerous }, close }) {
  const [{ isBusy, failure }, setState] = useState({ isBusy: false, failure: "" });

  /** @param {HTMLFormElement} form */
  async function submit(form) {
    setState({ isBusy: true, failure: "" });
    try {
      notify(await act(new FormData(form)));
      close();
    } catch (error) {
      setState({ isBusy: false, failure: messageOf(error) });
      // The user may have closed it meanwhile.
      if (!form.isConnected) notify(messageOf(error), { isFailure: true });
    }
  }

  return h(
    "form",
    { class: "sheet", onSubmit: onSubmitOf(submit) },
    h("h2", null, title),
    content(),
    failure && h("p", { class: "callout bad", role: "alert" }, prose(failure)),
    h(
      "footer",
      null,
      h("button", { type: "button", onClick: close }, isBusy ? "Close" : "Cancel"),
      h(
        "button",
        { class: isDangerous ? "danger" : "primary", disabled: isBusy },
        isBusy ? "Working…" : verb,
      ),
    ),
  );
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

/** Warns that a change by hand may not last. @param {ApiObject} object */
export function driftWarning(object) {
  const sync = syncOf(object);
  return (
    sync &&
    !sync.spec.suspend &&
    h(
      "p",
      { class: "callout warn" },
      `The GitSync ${sync.metadata.name} puts back whatever its repository says about this ${object.kind}. For a change that lasts, push one.`,
    )
  );
}
