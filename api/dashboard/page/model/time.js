/** @type {[string, number][]} */
const UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["m", 60_000],
];
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

/** In its largest unit. @param {number} milliseconds */
export function span(milliseconds) {
  const [unit, length] = UNITS.find(([, least]) => milliseconds >= least) ?? ["s", 1000];
  return `${Math.floor(Math.max(milliseconds, 0) / length)}${unit}`;
}

/** Such as "5m ago" or "in 2h". @param {string} time */
export function relative(time) {
  const elapsed = Date.now() - Date.parse(time);
  if (Math.abs(elapsed) < 1000) return "now";
  return elapsed > 0 ? `${span(elapsed)} ago` : `in ${span(-elapsed)}`;
}

/** The local time of day. @param {string | number} time */
export function clock(time) {
  const date = new Date(time);
  return Number.isNaN(date.getTime()) ? "" : CLOCK.format(date);
}
