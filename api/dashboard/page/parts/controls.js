import { address, amend } from "../address.js";
import { attempt } from "../shell/notices.js";
import { h } from "../vendor/preact.js";
import { icon } from "./icon.js";

/** @param {Event} event */
export const valueOf = (event) => /** @type {HTMLInputElement} */ (event.currentTarget).value;

/** A form's handler that stays on the page. @param {(form: HTMLFormElement) => unknown} submit */
export const onSubmitOf = (submit) => (/** @type {Event} */ event) => {
  event.preventDefault();
  submit(/** @type {HTMLFormElement} */ (event.currentTarget));
};

/**
 * A click's handler that drops the second click of a double click. That would repeat an action, undo it, or confirm
 * what the first has only just brought up.
 * @param {() => unknown} act
 */
export const once = (act) => (/** @type {MouseEvent} */ event) => {
  if (event.detail > 1) event.preventDefault();
  else act();
};

/** @param {import("./icon.js").IconName} name @param {string} label @param {() => unknown} onClick */
export const iconButton = (name, label, onClick) =>
  h("button", { type: "button", class: "bare", title: label, "aria-label": label, onClick }, icon(name));

/** @param {string} text */
export const copyButton = (text) =>
  iconButton("copy", "Copy", () => attempt(() => navigator.clipboard.writeText(text), "Copied"));

/** A line for the user's terminal. @param {string} command */
export const commandLine = (command) =>
  h("div", { class: "command-line" }, h("code", null, command), copyButton(command));

/** Keeps its words in the address, as `q`. @param {string} label */
export const filterBox = (label) =>
  h("input", {
    id: "filter",
    type: "search",
    placeholder: label,
    "aria-label": label,
    autocomplete: "off",
    spellcheck: false,
    value: address().params.q ?? "",
    onInput: (/** @type {Event} */ event) => amend({ q: valueOf(event), page: undefined }),
  });

/**
 * Keeps its choice in the address. The first is the default.
 * @param {string} label
 * @param {string} param
 * @param {[value: string, content: Children][]} options
 */
export function choice(label, param, options) {
  const chosen = address().params[param] ?? options[0][0];
  return h(
    "div",
    { class: "choice", role: "group", "aria-label": label },
    options.map(([value, content]) =>
      h(
        "button",
        {
          key: value,
          type: "button",
          "aria-pressed": value === chosen,
          onClick: () => amend({ [param]: value, page: undefined }),
        },
        content,
      ),
    ),
  );
}

/**
 * @param {import("./icon.js").IconName} name
 * @param {string} label
 * @param {string | undefined} obstacle Why it is disabled.
 * @param {() => unknown} act
 */
export const actionButton = (name, label, obstacle, act) =>
  h(
    "button",
    { type: "button", disabled: Boolean(obstacle), title: obstacle, onClick: once(act) },
    icon(name),
    label,
  );
