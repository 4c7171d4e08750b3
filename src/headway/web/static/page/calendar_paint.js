// Painting the calendar's lanes: their grid, their bars, the use of their GPUs, and a drag.

import { inset } from "../timeline.js";

const NOW_COLOUR = "#e0524a";
const FAILED_COLOUR = "#d93025";
const TEXT_ON_SOLID = "#10151a";
const FONT = "12px system-ui, sans-serif";
const SMALL_FONT = "10px system-ui, sans-serif";
const STYLES = {
  running: { opacity: 1 },
  withheld: { opacity: 1 },
  ended: { opacity: 0.5 },
  planned: { opacity: 0.3, dashes: [4, 3] },
  paused: { opacity: 0.15, dashes: [4, 3] },
  booked: { opacity: 0.3, dashes: [] },
  was_booked: { opacity: 0.1, dashes: [] },
};

export function paintLanes(pen, view, axis, colours) {
  const lanes = view.chart.lanes.filter(lane => view.showsPixels(lane));
  paintGrid(pen, view, axis, lanes, colours);
  const stripes = pen.createPattern(stripeTile(), "repeat");
  for (const bar of view.chart.bars) {
    if (view.showsPixels(bar) && view.showsTimes(bar)) paintBar(pen, view, bar, colours, stripes);
  }
  pen.font = FONT;
  for (const lane of lanes) {
    for (const gpu of lane.gpus) {
      if (gpu.use) paintUse(pen, view, gpu, colours);
    }
    if (lane.omittedBefore > view.start) paintOmission(pen, view, lane, colours);
  }
  pen.fillStyle = NOW_COLOUR;
  pen.fillRect(view.x(view.now), 0, 1.5, view.height);
  if (view.chosen) paintOutline(pen, boxOf(view, view.chosen), colours);
  if (view.proposal) paintProposal(pen, view, colours);
}

function paintGrid(pen, view, axis, lanes, colours) {
  pen.fillStyle = colours.quiet;
  pen.globalAlpha = 0.08;
  pen.fillRect(0, 0, view.x(view.now), view.height);
  pen.globalAlpha = 0.12;
  for (const time of axis.ticks) pen.fillRect(Math.round(view.x(time)), 0, 1, view.height);
  for (const gpu of lanes.flatMap(lane => lane.gpus)) {
    pen.fillRect(0, view.y(gpu.top) - 1, view.width, 1);
  }
  pen.globalAlpha = 0.35;
  for (const day of axis.days) pen.fillRect(Math.round(view.x(day.start)), 0, 1, view.height);
  for (const lane of lanes) {
    pen.fillRect(0, view.y(lane.top), view.width, 1);
    if (lane.until && lane.until < view.end) {
      const left = Math.max(view.x(lane.until), 0);
      pen.fillRect(left, view.y(lane.top), view.width - left, lane.height);
    }
  }
  pen.globalAlpha = 1;
}

// Where a bar lies on the canvas. One that goes on out of view ends just beyond the edge.
function boxOf(view, bar) {
  const x = Math.max(view.x(bar.start), -9);
  const right = Math.min(view.x(bar.end), view.width + 9);
  return { x, y: view.y(bar.top), width: Math.max(inset(right - x), 1), height: inset(bar.height) };
}

function paintBar(pen, view, bar, colours, stripes) {
  const { x, y, width, height } = boxOf(view, bar);
  const style = STYLES[bar.item.kind];
  pen.fillStyle = bar.item.colour;
  pen.globalAlpha = style.opacity;
  pen.fillRect(x, y, width, height);
  pen.globalAlpha = 1;
  if (bar.end === Infinity) {
    const left = Math.max(x, view.x(view.now));
    pen.fillStyle = stripes;
    pen.fillRect(left, y, Math.max(x + width - left, 0), height);
  }
  if (style.dashes && height > 3) {
    pen.strokeStyle = bar.item.colour;
    pen.setLineDash(style.dashes);
    pen.strokeRect(x + 0.5, y + 0.5, width - 1, height - 1);
  }
  if (bar.item.failed) {
    pen.fillStyle = FAILED_COLOUR;
    const mark = Math.min(width / 4, 3);
    pen.fillRect(x + width - mark, y, mark, height);
  }
  pen.fillStyle = style.opacity === 1 ? TEXT_ON_SOLID : colours.text;
  paintLabel(pen, bar, { x, y, width, height });
  if (bar.item.isOwnBooking && height > 9 && width > 12) {
    if (bar.start > view.now) paintGrip(pen, x + 2, y, height);
    paintGrip(pen, x + width - 4, y, height);
  }
}

function paintGrip(pen, x, top, height) {
  pen.fillRect(x, top + height / 2 - 4, 1.5, 8);
}

// A label has only the parts that fit whole, since half of a job's number would be another's.
function paintLabel(pen, bar, { x, y, width, height }) {
  const margin = bar.item.isOwnBooking ? 6 : 3;
  const left = Math.max(x, 0) + margin;
  const room = x + width - margin - left;
  if (height < 9 || room < 16) return;
  pen.font = height < 13 ? SMALL_FONT : FONT;
  const parts = labelParts(bar);
  while (parts.length > 0 && pen.measureText(parts.join(" · ")).width > room) parts.pop();
  pen.fillText(parts.join(" · "), left, y + Math.min(height, 21) / 2 + 4);
}

// The most telling parts come first.
function labelParts({ item, part, end }) {
  if (item.kind === "withheld") return ["In use by hand", item.name];
  if (item.kind === "booked") return [item.user, item.holds[0], item.id, item.name].filter(Boolean);
  const limit = end === Infinity ? "no time limit" : "";
  return [item.user, part && `${part} GPU`, item.id, limit, item.name].filter(Boolean);
}

// The strip below a GPU's bars is tinted where the GPU was measured, and filled as it was busy.
function paintUse(pen, view, gpu, colours) {
  const { start, step, percents } = gpu.use;
  const height = gpu.height - gpu.band.height - 1;
  const bottom = view.y(gpu.top + gpu.height) - 1;
  pen.fillStyle = colours.quiet;
  for (const [place, percent] of percents.entries()) {
    if (percent === null) continue;
    const left = Math.floor(view.x(start + place * step));
    const right = Math.floor(view.x(Math.min(start + (place + 1) * step, view.now)));
    if (right < 0 || left > view.width) continue;
    pen.globalAlpha = 0.15;
    pen.fillRect(left, bottom, right - left, -height);
    pen.globalAlpha = 1;
    pen.fillRect(left, bottom, right - left, (-height * percent) / 100);
  }
}

function paintOmission(pen, view, lane, colours) {
  const width = Math.min(view.x(lane.omittedBefore), view.width);
  const top = view.y(lane.top);
  pen.fillStyle = colours.quiet;
  pen.globalAlpha = 0.25;
  pen.fillRect(0, top, width, lane.height);
  pen.globalAlpha = 1;
  pen.fillStyle = colours.text;
  pen.fillText("Zoom in to see all the work here", 4, top + 24, Math.max(width - 8, 120));
}

function paintOutline(pen, { x, y, width, height }, colours) {
  pen.strokeStyle = colours.text;
  pen.setLineDash([]);
  pen.strokeRect(x + 0.5, y + 0.5, width - 1, height - 1);
}

function paintProposal(pen, view, colours) {
  const { from, until, rows } = view.proposal;
  for (const { top, height } of rows) {
    const box = boxOf(view, { start: from, end: until, top, height });
    pen.fillStyle = colours.quiet;
    pen.globalAlpha = 0.4;
    pen.fillRect(box.x, box.y, box.width, box.height);
    pen.globalAlpha = 1;
    paintOutline(pen, box, colours);
  }
}

// Diagonal stripes mark the future of what has no time limit.
function stripeTile() {
  const tile = new OffscreenCanvas(10, 10);
  const pen = tile.getContext("2d");
  pen.strokeStyle = "#ffffff70";
  pen.lineWidth = 3;
  pen.stroke(new Path2D("M-5 5L5 -5M-5 15L15 -5M5 15L15 5"));
  return tile;
}
