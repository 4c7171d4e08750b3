// Drawing a `Plot` of views/job_page/plot.py, and picking its points by pointer or keyboard.
//
// The server gives each position as a share of its axis, from 0 to 1. All else here is in pixels.

import { byId, fill, h, svg } from "./dom.js";
import { plural } from "./format.js";
import { pickTask } from "./job_task.js";

const PLOT_HEIGHT = 230;
const NOT_FINITE_HEIGHT = 34;
const MOST_COUNTS = 12;
const PADDING = 14;
const CHARACTER_WIDTH = 7;
const LINE_HEIGHT = 16;
// Series stand a little apart at a text setting, so that none hides another.
const SERIES_GAP = 5;
const POINTER_REACH = 24;
const KEY_STEPS = { ArrowRight: 1, ArrowUp: 1, ArrowLeft: -1, ArrowDown: -1 };

const area = byId("plot-area");
const pickedRing = svg("circle", { class: "ring picked", r: 8 });
const pointedRing = svg("circle", { class: "ring", r: 8 });

// The job's id, the plot, and the frame in which it was last drawn.
let shown = null;
// The indexes of two tasks: the one in the address, and the one under the pointer or the keys.
let picked = null;
let pointed = null;

export function clearDrawing() {
  shown = null;
  pointed = null;
  area.replaceChildren();
  fill(byId("plot-legend"));
  fill(byId("plot-point"));
}

export function drawPlot(jobId, plot) {
  if (!plot.points.length) {
    clearDrawing();
    return;
  }
  const frame = frameOf(plot, area.clientWidth);
  shown = { jobId, plot, frame };
  const parts = [
    yAxis(plot, frame),
    xAxis(plot, frame),
    plot.series.map((series, number) => medianLine(series, number, frame, plot.x.scale)),
    plot.points.map(point => marker(point, frame, plot.points.length)),
    notFiniteCounts(plot, frame),
    pickedRing,
    pointedRing,
  ];
  const size = { width: frame.width, height: frame.height };
  area.replaceChildren(svg("svg", { ...size, "aria-hidden": true }, parts));
  fill(byId("plot-legend"), plot.series.length > 1 && plot.series.map(legendEntry));
  drawRings();
}

export function markPicked(index) {
  if (picked === index) return;
  picked = index;
  drawRings();
}

// Work out the margins, and the functions from shares of the axes to pixels.
function frameOf(plot, width) {
  const widest = ticks => Math.max(...ticks.map(tick => tick.label.length), 3) * CHARACTER_WIDTH;
  const left = Math.max(widest(plot.y.ticks), 6 * CHARACTER_WIDTH) + 8;
  const right = width - PADDING;
  const top = LINE_HEIGHT + 8 + (plot.not_finite ? NOT_FINITE_HEIGHT : 0);
  const bottom = top + PLOT_HEIGHT;
  const labelWidth = widest(plot.x.ticks);
  const isSteps = plot.x.scale === "steps";
  const isUpright = isSteps && plot.x.ticks.length * (labelWidth + 6) > right - left;
  const height = bottom + (isUpright ? labelWidth : LINE_HEIGHT) + LINE_HEIGHT + 12;
  const middleSeries = (plot.series.length - 1) / 2;
  const x = (share, series = middleSeries) => {
    const aside = isSteps ? (series - middleSeries) * SERIES_GAP : 0;
    return left + PADDING + share * (right - left - 2 * PADDING) + aside;
  };
  const y = share => {
    if (share === null) return top - PADDING;
    return bottom - PADDING - share * (PLOT_HEIGHT - 2 * PADDING);
  };
  return { width, height, left, right, top, bottom, isUpright, x, y };
}

function titleOf(axis) {
  return axis.scale === "log" ? `${axis.title} (log scale)` : axis.title;
}

function yAxis(plot, { left, right, top, bottom, y }) {
  const ticks = [...plot.y.ticks];
  if (plot.not_finite) ticks.push({ at: null, label: "NaN, ∞" });
  const marks = ticks.map(({ at, label }) => [
    svg("line", {
      class: at === null ? "strip" : "grid",
      x1: left,
      x2: right,
      y1: y(at),
      y2: y(at),
    }),
    svg("text", { x: left - 6, y: y(at) + 4, "text-anchor": "end" }, label),
  ]);
  return [
    svg("text", { class: "title", x: 0, y: LINE_HEIGHT - 2 }, titleOf(plot.y)),
    marks,
    svg("path", { class: "axis", d: `M${left} ${top}V${bottom}H${right}` }),
  ];
}

// A label that would run into the one before it is left out.
function xAxis(plot, { width, height, left, right, bottom, isUpright, x }) {
  const marks = [];
  let takenUpTo = -Infinity;
  for (const { at, label } of plot.x.ticks) {
    marks.push(svg("path", { class: "axis", d: `M${x(at)} ${bottom}v4` }));
    const half = (isUpright ? LINE_HEIGHT - 4 : label.length * CHARACTER_WIDTH + 4) / 2;
    const middle = Math.min(x(at), width - half);
    if (middle - half < takenUpTo) continue;
    takenUpTo = middle + half;
    const placing = isUpright
      ? { transform: `translate(${middle + 4} ${bottom + 8}) rotate(-90)`, "text-anchor": "end" }
      : { x: middle, y: bottom + LINE_HEIGHT + 2, "text-anchor": "middle" };
    marks.push(svg("text", placing, label));
  }
  const placing = { x: (left + right) / 2, y: height - 4, "text-anchor": "middle" };
  return [marks, svg("text", { class: "title", ...placing }, titleOf(plot.x))];
}

// Each median is a short bar. A line joins them, unless the settings are not on a number line.
function medianLine({ medians }, number, { x, y }, scale) {
  if (!medians.length) return null;
  const corners = medians.map(median => `${x(median.x, number)} ${y(median.y)}`);
  const strokes = corners.map(corner => `M${corner}m-9 0h18`);
  if (scale !== "steps") strokes.push(`M${corners.join("L")}`);
  return svg("path", { class: `median series-${number}`, d: strokes.join("") });
}

// The crosses at one setting lie on each other, so their number is written above them.
function notFiniteCounts(plot, { x, y }) {
  const counts = new Map();
  for (const point of plot.points) {
    if (point.y === null) counts.set(point.x, (counts.get(point.x) ?? 0) + point.tasks);
  }
  if (counts.size > MOST_COUNTS) return null;
  return [...counts]
    .filter(([, count]) => count > 1)
    .map(([at, count]) => {
      const placing = { x: x(at), y: y(null) - 11, "text-anchor": "middle" };
      return svg("text", placing, count.toLocaleString());
    });
}

function marker(point, { x, y }, count) {
  const cx = x(point.x, point.series);
  const cy = y(point.y);
  const common = { "data-task": point.index };
  const kinds = `point series-${point.series}`;
  if (point.y === null) {
    const d = `M${cx - 4} ${cy - 4}l8 8m0 -8l-8 8`;
    return svg("path", { ...common, class: `${kinds} hollow`, d });
  }
  const look = point.state === "succeeded" ? kinds : `${kinds} hollow`;
  return svg("circle", { ...common, class: look, cx, cy, r: count > 500 ? 2.5 : 4 });
}

function legendEntry({ label }, number) {
  return h("span", { class: "tight" }, h("span", { class: `swatch series-${number}` }), label);
}

function pointOf(index) {
  return shown?.plot.points.find(point => point.index === index);
}

function drawRings() {
  if (!shown) return;
  placeRing(pickedRing, pointOf(picked));
  placeRing(pointedRing, pointOf(pointed));
  const point = pointOf(pointed) ?? pointOf(picked);
  const hint = h("span", { class: "quiet" }, "Pick a point to open its task.");
  fill(byId("plot-point"), point ? describe(point) : hint);
}

function placeRing(ring, point) {
  ring.setAttribute("visibility", point ? "visible" : "hidden");
  if (!point) return;
  ring.setAttribute("cx", shown.frame.x(point.x, point.series));
  ring.setAttribute("cy", shown.frame.y(point.y));
}

function describe(point) {
  const { jobId, plot } = shown;
  const parts = [`${plot.x.title} ${point.x_text}`, `${plot.y.title} ${point.y_text}`];
  if (plot.series.length > 1) parts.push(plot.series[point.series].label);
  if (point.state !== "succeeded") parts.push(point.state);
  const others = point.tasks > 1 ? ` It hides ${plural(point.tasks - 1, "other")}.` : "";
  return `Task ${jobId}.${point.index}: ${parts.join(", ")}.${others}`;
}

// The index of the task whose point is nearest the pointer, or null if none is within reach.
function nearestTo(event) {
  if (!shown) return null;
  const { plot, frame } = shown;
  const box = area.getBoundingClientRect();
  let nearest = null;
  let least = POINTER_REACH;
  for (const point of plot.points) {
    const across = box.left + frame.x(point.x, point.series) - event.clientX;
    const down = box.top + frame.y(point.y) - event.clientY;
    const distance = Math.hypot(across, down);
    if (distance < least) {
      nearest = point.index;
      least = distance;
    }
  }
  return nearest;
}

function pointAt(index) {
  if (index === pointed) return;
  pointed = index;
  area.classList.toggle("pointing", index !== null);
  drawRings();
}

// Points come from left to right, and upwards at each setting.
function placeAfterKey(key, points) {
  if (key === "Home") return 0;
  if (key === "End") return points.length - 1;
  if (!(key in KEY_STEPS)) return null;
  const place = points.findIndex(point => point.index === (pointed ?? picked));
  return place < 0 ? 0 : Math.min(Math.max(place + KEY_STEPS[key], 0), points.length - 1);
}

area.onpointermove = event => pointAt(nearestTo(event));
area.onpointerleave = () => pointAt(null);
area.onclick = event => {
  const index = nearestTo(event);
  if (index !== null) pickTask(index);
};
area.onkeydown = event => {
  if (!shown || event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.key === "Enter" && pointed !== null) pickTask(pointed);
  const place = placeAfterKey(event.key, shown.plot.points);
  if (place === null) return;
  event.preventDefault();
  pointAt(shown.plot.points[place].index);
};
addEventListener("resize", () => {
  if (shown && area.clientWidth) drawPlot(shown.jobId, shown.plot);
});
