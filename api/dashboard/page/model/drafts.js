// The texts in the editors: one for Apply YAML, and one for each object that is being edited. A text that has not
// been applied outlasts its view and a reload, and the browser asks before it closes the tab.

/**
 * @typedef {object} Draft
 * @property {string} text
 * @property {string} clean The text as it was opened or last applied, which needs no keeping.
 * @property {Editable} [original] For an edit: its object as it was opened.
 *
 * @typedef {{ apiVersion: string, kind: string, metadata: Partial<Metadata> & { name: string }, spec: unknown }} Editable
 */

const KEY = "drafts";

/** @type {Map<string, Draft>} */
const drafts = new Map(JSON.parse(sessionStorage.getItem(KEY) ?? "[]"));

/** @param {string} key */
export const draftOf = (key) => drafts.get(key);

/** @param {Draft | undefined} draft */
export const isUnapplied = (draft) => Boolean(draft?.text.trim()) && draft?.text !== draft?.clean;

export const unappliedDrafts = () => [...drafts].filter(([, draft]) => isUnapplied(draft));

/** @param {string} key @param {Draft | undefined} draft */
export function setDraft(key, draft) {
  if (draft) drafts.set(key, draft);
  else drafts.delete(key);
  try {
    sessionStorage.setItem(KEY, JSON.stringify(unappliedDrafts()));
  } catch {
    // The texts are too large for the browser's storage, and older ones must not come back in their place.
    sessionStorage.removeItem(KEY);
  }
}

/** @param {BeforeUnloadEvent} event */
export function guardDrafts(event) {
  if (unappliedDrafts().length) event.preventDefault();
}
