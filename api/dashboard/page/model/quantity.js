// Reads Kubernetes quantities, and writes amounts for people.

/** @type {Record<string, number>} */
const FACTORS = { n: 1e-9, u: 1e-6, m: 1e-3, k: 1e3, M: 1e6, G: 1e9, T: 1e12, P: 1e15, E: 1e18 };
const BINARY = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
BINARY.forEach((suffix, index) => (FACTORS[suffix] = 1024 ** (index + 1)));

/** In cores or bytes. @param {string | number | undefined} quantity */
export function amount(quantity = 0) {
  const [, number, suffix] = /^(.*?)([a-zA-Z]*)$/.exec(String(quantity)) ?? [];
  return Number(number) * (FACTORS[suffix] ?? 1) || 0;
}

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

/** With about three digits. @param {number} value */
export function figure(value) {
  return value >= 100 ? WHOLE.format(value) : String(Number(value.toFixed(value >= 10 ? 1 : 2)));
}

/** @param {number} value */
export function bytes(value) {
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), BINARY.length);
  return `${figure(value / 1024 ** power)} ${BINARY[power - 1] ?? ""}B`;
}

/** @param {number} value */
export function cores(value) {
  if (value > 0 && value < 1) return `${Math.round(value * 1000)}m`;
  return `${figure(value)} ${value === 1 ? "core" : "cores"}`;
}

/** @param {number} value */
export const perSecond = (value) => `${figure(Math.round(value * 10) / 10)}/s`;

/** @param {Resource} resource @param {number} value */
export const measure = (resource, value) => (resource === "cpu" ? cores(value) : bytes(value));

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${figure(count)} ${noun}${count === 1 ? "" : "s"}`;
