// Values over the last minutes. Time ends at the newest sample, so the browser's clock need not agree with the cluster's.

import { clock, span } from "../model/time.js";
import { useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";

/**
 * @typedef {import("../cluster/samples.js").Point} Point
 * @typedef {{ name: string, points: Point[], class: string }} Series
 */

const LEAST_WINDOW_MS = 30_000;
/** Samples that are further apart have an outage between them, and no line. */
const GAP_MS = 5000;

/** @param {Point[]} points @param {number} least */
function windowOf(points, least) {
  const end = points.at(-1)?.time ?? 0;
  return { end, length: Math.max(least, end - (points[0]?.time ?? 0)) };
}

/** A round number no less than `value`. @param {number} value @param {number} base */
function ceiling(value, base) {
  const unit = base ** Math.floor(Math.log(value) / Math.log(base));
  return ([1, 2, 4, 6].find((step) => step * unit >= value) ?? base) * unit;
}

/** @param {Series[]} series @param {number} top @param {{ end: number, length: number }} window */
function drawing(series, top, { end, length }) {
  const shapes = series.map(({ points, class: colour }) => {
    /** @type {[string, string][][]} */
    const runs = [];
    points.forEach(({ time, value }, index) => {
      if (!index || time - points[index - 1].time > GAP_MS) runs.push([]);
      runs[runs.length - 1].push([
        (100 - ((end - time) / length) * 100).toFixed(2),
        (100 - (value / top) * 100).toFixed(2),
      ]);
    });
    const line = runs.map((run) => `M${run.join("L")}`).join("");
    const area = runs.map((run) => `M${run[0][0]},100L${run.join("L")}V100z`).join("");
    return h(
      "g",
      { class: colour },
      h("path", { class: "area", d: area }),
      h("path", { class: "line", d: line }),
    );
  });
  return h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true }, shapes);
}

/** @param {Series[]} series */
const peak = (series) => Math.max(0, ...series.flatMap(({ points }) => points.map(({ value }) => value)));

/** A plot without axes. @param {Point[]} points */
export function sparkline(points) {
  const series = [{ name: "", points, class: "busy" }];
  return h(
    "span",
    { class: "sparkline" },
    drawing(series, Math.max(peak(series) * 1.1, 1), windowOf(points, GAP_MS)),
  );
}

/**
 * @param {object} props
 * @param {Series[]} props.series The first is the main one, and the others have samples at its times.
 * @param {(value: number) => string} props.format
 * @param {number} props.least The scale goes at least this high.
 * @param {number} [props.base] Of the scale's round numbers.
 */
export function Plot({ series, format, least, base = 10 }) {
  /** Where the pointer is, from 0 to 1. */
  const [pointer, setPointer] = useState(/** @type {number | undefined} */ (undefined));
  const [{ points }] = series;
  const { end, length } = windowOf(points, LEAST_WINDOW_MS);
  const top = ceiling(Math.max(peak(series) * 1.05, least), base);
  const index =
    pointer === undefined
      ? points.length - 1
      : points.findIndex(({ time }) => time >= end - (1 - pointer) * length);
  const pointed = pointer === undefined ? undefined : points[index];

  /** @param {PointerEvent} event */
  function onPointerMove({ currentTarget, clientX }) {
    const { left, width } = /** @type {Element} */ (currentTarget).getBoundingClientRect();
    setPointer(Math.min(1, (clientX - left) / width));
  }
  /** @param {Series} one */
  const reading = (one) =>
    h(
      "span",
      { class: `reading ${one.class}` },
      h("strong", null, one.points[index] ? format(one.points[index].value) : "–"),
      one.name,
    );

  return h(
    "figure",
    { class: "plot" },
    h("figcaption", null, series.map(reading), pointed && h("time", null, clock(pointed.time))),
    h(
      "div",
      { class: "scale" },
      [top, top / 2].map((value) => h("span", null, format(value))),
      h("span", null, "0"),
    ),
    h(
      "div",
      { class: "canvas", onPointerMove, onPointerLeave: () => setPointer(undefined) },
      drawing(series, top, { end, length }),
      pointed &&
        h("span", { class: "cursor", style: { right: `${((end - pointed.time) / length) * 100}%` } }),
    ),
    h("div", { class: "times" }, h("span", null, `${span(length)} ago`), h("span", null, "now")),
  );
}
