// The calendar: a lane for each worker, with a band for its CPUs and a row for each GPU.
// A row is a pixel. An item is [id, user, promised, kind, name, what it holds].

import { colourOf } from "../colours.js";
import { AXIS_PIXELS, Timeline } from "../timeline.js";
import { booking } from "./booking_form.js";
import { loadBookings } from "./booking_list.js";
import { byId, fill, h } from "./dom.js";
import { CLOCK, DAY, plural, when } from "./format.js";
import { ask } from "./server.js";
import { badge, person } from "./widgets.js";

export const [MINUTE, HOUR, DAY_SECONDS] = [60, 3600, 86400];
const CLOCK_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720].map(minutes => minutes * MINUTE);
const OPEN_PIXELS = 140;
export const seconds = date => date.getTime() / 1000;

class Calendar extends Timeline {
  constructor(canvas) {
    const now = Date.now() / 1000;
    super(canvas, 1, now - 28 * DAY_SECONDS, now + 3650 * DAY_SECONDS);
    Object.assign(this, {
      now,
      lanes: [],
      leastSpan: 5 * MINUTE,
      mostSpan: 84 * DAY_SECONDS,
      selection: null,
    });
    canvas.onpointerdown = event => this.press(event);
    canvas.onpointerup = event => this.release(event);
    canvas.onpointercancel = () => this.select(null);
  }

  get rowPixels() {
    return 1;
  }

  showFromNow(span) {
    Object.assign(this, { span, start: this.now - span / 12 });
    this.draw();
  }

  // Time that was in view stays so as it passes.
  advance(now) {
    if (this.start < this.now && this.now < this.start + this.span && !this.selection)
      this.start += now - this.now;
    this.now = now;
  }

  // What has no end is drawn as fading, however far the view is zoomed.
  draw() {
    const fade = this.now + (OPEN_PIXELS / this.canvas.clientWidth) * this.span;
    this.bars = (this.entries ?? []).map(([item, from, until, ...rows]) => [
      item,
      from,
      until ?? Math.max(fade, from),
      ...rows,
    ]);
    super.draw();
  }

  *ticks(least) {
    const step = CLOCK_STEPS.find(each => each >= least);
    const days = [1, 2, 7, 14, 28].find(each => each * DAY_SECONDS >= least) ?? 56;
    const day = new Date(this.start * 1000);
    day.setHours(0, 0, 0, 0);
    // Whole days are counted from a Monday, so that labels stay put as the view moves.
    const number = Math.round(
      Date.UTC(day.getFullYear(), day.getMonth(), day.getDate()) / 864e5 + 3,
    );
    if (!step) day.setDate(day.getDate() - (number % days));
    for (; ; day.setDate(day.getDate() + (step ? 1 : days))) {
      if (seconds(day) >= this.start) yield [seconds(day), DAY.format(day)];
      for (let since = step; since < DAY_SECONDS; since += step) {
        const time = new Date(day);
        time.setMinutes(since / MINUTE);
        if (seconds(time) >= this.start) yield [seconds(time), CLOCK.format(time)];
      }
    }
  }

  drawBehind(pen, ticks) {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    pen.fillStyle = this.ink;
    pen.globalAlpha = 0.12;
    pen.fillRect(0, 0, this.x(this.now), height);
    for (const [x] of ticks) pen.fillRect(x, 0, 1, height);
    for (const lane of this.lanes) {
      if (this.y(lane.top) > height || this.y(lane.top + lane.height) < 0) continue;
      for (const [, top] of lane.gpus) pen.fillRect(0, this.y(top) - 1, width, 1);
      pen.globalAlpha = 0.35;
      pen.fillRect(0, this.y(lane.top), width, 1);
      if (lane.until)
        pen.fillRect(this.x(lane.until), this.y(lane.top), width - this.x(lane.until), lane.height);
      pen.globalAlpha = 0.12;
    }
    pen.globalAlpha = 1;
    this.nowPixel = this.x(this.now);
  }

  drawBar(pen, [id, user, , kind, name, , open], x, y, width, height) {
    const colour = (pen.fillStyle = kind === "withheld" ? "#99a3ad" : pen.fillStyle);
    if (open) {
      pen.fillStyle = pen.createLinearGradient(this.nowPixel, 0, this.nowPixel + OPEN_PIXELS, 0);
      pen.fillStyle.addColorStop(0.3, colour);
      pen.fillStyle.addColorStop(1, `${colour}00`);
    }
    const solid = kind === "running" || kind === "withheld";
    pen.globalAlpha = solid ? 1 : kind === "paused" ? 0.15 : 0.35;
    pen.fillRect(x, y, Math.max(width, 1), height);
    pen.globalAlpha = 1;
    if (!solid && height > 3) {
      pen.strokeStyle = colour;
      pen.setLineDash(kind === "booked" ? [] : [4, 3]);
      pen.strokeRect(x + 0.5, y + 0.5, width - 1, height - 1);
    }
    const left = Math.max(x, 0) + 4;
    if (height < 13 || x + width - left < 30) return;
    pen.save();
    pen.clip(new Path2D(`M${x} ${y}h${width - 3}v${height}H${x}z`));
    pen.fillStyle = solid ? "#10151a" : this.textColour;
    pen.fillText(
      [id, user, name].filter(Boolean).join(" · "),
      left,
      y + Math.min(height, 20) / 2 + 4,
    );
    pen.restore();
  }

  drawInFront(pen) {
    pen.fillStyle = "#e0524a";
    pen.fillRect(this.nowPixel, 0, 1.5, this.canvas.clientHeight);
    if (!this.selection) return;
    const { from, until, top, bottom } = this.selection;
    pen.fillStyle = this.ink;
    pen.globalAlpha = 0.35;
    pen.fillRect(this.x(from), this.y(top), this.x(until) - this.x(from), bottom - top);
    pen.globalAlpha = 1;
  }

  get textColour() {
    return (this.text ??= getComputedStyle(document.body).color);
  }

  press(event) {
    this.canvas.setPointerCapture(event.pointerId);
    const row = this.rowAt(event.offsetY);
    const lane =
      event.offsetY > AXIS_PIXELS &&
      this.lanes.find(({ top, height }) => top <= row && row < top + height);
    this.pressed =
      event.button === 0 && lane
        ? { lane, row, x: event.offsetX, time: this.timeAt(event.offsetX) }
        : null;
  }

  // Dragging the axis moves the view, and dragging in a lane marks out a booking.
  drag(event) {
    if (!this.pressed) return super.drag(event);
    const { lane, row, x, time } = this.pressed;
    if (Math.abs(event.offsetX - x) < 5) return this.select(null);
    const grain =
      CLOCK_STEPS.filter(step => [1, 5, 15, 60].includes(step / MINUTE)).findLast(
        step => step <= this.span / 60,
      ) ?? MINUTE;
    const [from, until] = [time, this.timeAt(event.offsetX)]
      .sort((a, b) => a - b)
      .map(each => Math.round(each / grain) * grain);
    const [upper, lower] = [row, this.rowAt(event.offsetY)].sort((a, b) => a - b);
    const gpus = lane.gpus
      .filter(([, top]) => top <= lower && upper < top + lane.gpu_height)
      .map(([, top]) => top);
    const withCpus = !gpus.length || upper < lane.gpus[0][1];
    const [top, bottom] = [
      withCpus ? lane.top : gpus[0],
      gpus.length ? gpus.at(-1) + lane.gpu_height : (lane.gpus[0]?.[1] ?? lane.top + lane.height),
    ];
    const needs = { on: lane.name, cpus: withCpus ? lane.cpus : "", gpus: gpus.length };
    this.select(
      until > this.now
        ? {
            from: Math.max(from, this.now),
            until: Math.max(until, from + grain),
            top,
            bottom,
            needs,
          }
        : null,
    );
  }

  release(event) {
    const bar = this.pressed && Math.abs(event.offsetX - this.pressed.x) < 5 && this.barAt(event);
    const [id, , , kind] = bar ? this.items[bar[0]] : [];
    if (this.selection)
      booking.open(this.selection.from, this.selection.until, this.selection.needs);
    else if (bar && kind !== "booked" && kind !== "withheld") location.hash = `#/jobs/${id}`;
    else this.point(event);
    this.pressed = null;
    this.select(null);
  }

  select(selection) {
    this.selection = selection;
    if (selection)
      byId("pointed").textContent =
        `From ${when(selection.from * 1000)} to ${when(selection.until * 1000)}`;
    this.draw();
  }
}

export const calendar = new Calendar(byId("timeline"));
calendar.showFromNow(DAY_SECONDS);
calendar.onPoint = ([id, user, , kind, name, holds, open], start, end) => {
  const time = open
    ? `since ${when(start * 1000)}, with no limit`
    : `from ${when(start * 1000)} to ${when(end * 1000)}`;
  byId("pointed").textContent =
    kind === "withheld"
      ? `In use by hand: ${name}`
      : `${kind === "booked" ? "Booking" : "Job"} ${id}${name ? ` (${name})` : ""} of ${user}: ${holds}, ${kind} ${time}`;
};
byId("board").onscroll = () => {
  calendar.scrolled = byId("board").scrollTop;
  calendar.draw();
};
for (const each of document.querySelectorAll("[data-span]"))
  each.onclick = () => calendar.showFromNow(+each.dataset.span);
for (const each of document.querySelectorAll("[data-zoom]"))
  each.onclick = () => calendar.zoom(+each.dataset.zoom, 1 / 12);
for (const each of document.querySelectorAll("[data-move]"))
  each.onclick = () => calendar.move(+each.dataset.move);
byId("book").onclick = () => booking.open();

function laneLabel(lane) {
  const line = (pixels, ...parts) =>
    h("span", { style: { height: `${pixels}px`, lineHeight: `${pixels}px` } }, parts);
  const band = (lane.gpus[0]?.[1] ?? lane.top + lane.height) - lane.top - 1;
  const onclick = () => booking.open(undefined, undefined, { on: lane.name });
  return h(
    "button",
    {
      type: "button",
      "data-key": lane.name,
      "aria-label": `Book ${lane.name}`,
      onclick,
      style: { height: `${lane.height}px` },
    },
    line(band / 2, h("b", {}, lane.name)),
    line(
      band / 2,
      lane.state === "ready"
        ? h("small", { class: "quiet" }, plural(lane.cpus, "CPU"))
        : badge(lane.state),
    ),
    lane.gpus.map(([id]) => line(lane.gpu_height, h("small", { class: "quiet" }, `GPU ${id}`))),
  );
}

async function loadCalendar(signal) {
  const [board] = await Promise.all([ask("/page/calendar", { signal }), loadBookings(signal)]);
  Object.assign(calendar, { lanes: board.lanes, entries: board.bars, text: null });
  calendar.canvas.style.height = `${AXIS_PIXELS + Math.max(board.rows, 40)}px`;
  calendar.advance(board.now);
  calendar.show(
    board.items,
    [],
    board.items.map(([, user]) => colourOf(user)),
  );
  fill(byId("lanes"), board.lanes.map(laneLabel));
  byId("no-workers").hidden = board.lanes.length > 0;
  fill(
    byId("legend"),
    [...new Set(board.items.map(([, user]) => user))].filter(Boolean).sort().map(person),
  );
}

export const calendarView = { load: loadCalendar };
