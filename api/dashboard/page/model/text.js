// Text that comes from objects and workloads, made fit to show.

const TERMINAL_CODES =
  // eslint-disable-next-line no-control-regex
  /\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(\x07|\x1b\\)|[\x00-\x08\x0b\x0c\x0e-\x1f]/g;

/** Without terminal codes, and with only the last state of a line that redraws itself. @param {string} output */
export function plain(output) {
  const lastState = (/** @type {string} */ line) => line.split("\r").findLast(Boolean) ?? "";
  return output.replace(TERMINAL_CODES, "").split("\n").map(lastState).join("\n");
}

/** Anything but HTTP and HTTPS must not become a link. @param {string} text */
export const isWebUrl = (text) => /^https?:\/\/[^\s/]/i.test(text);

/** The start of a digest or a commit ID. @param {string | undefined} id */
export const shortId = (id) => id?.replace(/^sha256:/, "").slice(0, 8);

/** A condition's message as a sentence. It may start with a name, which keeps its case. @param {string} message */
export const sentence = (message) =>
  message.replace(
    /^(it|its|the|no|an?|all|every|waiting|only|none)\b(?= )/,
    (word) => word[0].toUpperCase() + word.slice(1),
  );

/** One of the palette's colours, always the same for a name. @param {string} name */
export function hueOf(name) {
  const hash = [...name].reduce((sum, char) => (sum * 33 + char.charCodeAt(0)) % 65_521, 7);
  return `hue-${hash % 7}`;
}
