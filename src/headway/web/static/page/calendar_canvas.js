// The calendar's canvas: the chart that it shows, and what lies where on it.
// The chart is that of server/views/calendar_chart.py. Its `top` and `height` are pixels from the
// top of the first lane, and its times are seconds since the epoch.

import { colourOf } from "../colours.js";
import { TimeCanvas } from "../timeline.js";
import { AXIS_PIXELS, axisOf, paintAxis } from "./calendar_axis.js";
import { paintLanes } from "./calendar_paint.js";
import { DAY, MINUTE } from "./local_time.js";
import { me } from "./server.js";

export const PAST_SHARE = 1 / 12;
const WITHHELD_COLOUR = "#99a3ad";
const LEAST_TARGET_PIXELS = 8;

export class CalendarCanvas extends TimeCanvas {
  constructor(canvas, board) {
    const now = Date.now() / 1000;
    super(canvas, {
      first: now - 28 * DAY,
      last: now + 3650 * DAY,
      leastSpan: 5 * MINUTE,
      mostSpan: 84 * DAY,
    });
    this.board = board; // The element that scrolls through the lanes.
    this.now = now;
    this.chart = { lanes: [], bars: [] };
    this.chosen = null; // The bar that was tapped, or reached by keyboard.
    this.proposal = null; // What the drag under way would ask for.
    this.onDraw = () => {};
    board.addEventListener("scroll", () => this.draw());
  }

  showFromNow(span) {
    this.span = span;
    this.start = this.now - span * PAST_SHARE;
    this.draw();
  }

  // While the present is in view, the view keeps up with it.
  showChart(chart) {
    if (this.start < this.now && this.now < this.end) this.start += chart.now - this.now;
    this.now = chart.now;
    this.chart = linked(chart);
    this.chosen &&= this.chart.bars.find(bar => isSameBar(bar, this.chosen));
    this.canvas.style.height = `${AXIS_PIXELS + Math.max(chart.height, 40)}px`;
    this.draw();
  }

  measure() {
    super.measure();
    this.scrolled = this.board?.scrollTop ?? 0;
  }

  y(top) {
    return AXIS_PIXELS + top - this.scrolled;
  }

  showsPixels({ top, height }) {
    return this.y(top) < this.height && this.y(top + height) > AXIS_PIXELS;
  }

  showsTimes({ start, end }) {
    return start < this.end && end > this.start;
  }

  // A point of the canvas as a place in the chart. On the axis it has no lane.
  placeAt(x, y) {
    const top = y - AXIS_PIXELS + this.scrolled;
    const lane = y < AXIS_PIXELS ? undefined : this.chart.lanes.find(each => covers(each, top));
    const gpu = lane?.gpus.find(each => covers(each, top));
    return { x, y, time: this.timeAt(x), top, lane, gpu };
  }

  // The bars at a place, with the uppermost first. Where there is none, very small ones nearby.
  barsAt(place) {
    if (!place.lane) return [];
    const bars = this.chart.bars.filter(bar => bar.item.worker === place.lane.name).reverse();
    const within = bars.filter(bar => this.reaches(bar, place, 0));
    return within.length ? within : bars.filter(x => this.reaches(x, place, LEAST_TARGET_PIXELS));
  }

  // Whether a bar covers a place, if it is taken to be at least so many pixels wide and high.
  reaches(bar, place, leastPixels) {
    const left = this.x(bar.start);
    const right = this.x(bar.end);
    const slackX = Math.max(leastPixels - (right - left), 0) / 2;
    const slackY = Math.max(leastPixels - bar.height, 0) / 2;
    const isAtTime = left - slackX <= place.x && place.x < right + slackX;
    return isAtTime && bar.top - slackY <= place.top && place.top < bar.top + bar.height + slackY;
  }

  paint(pen) {
    const colours = {
      text: getComputedStyle(document.body).color,
      quiet: getComputedStyle(this.canvas).color,
      line: getComputedStyle(this.board).borderTopColor,
    };
    const axis = axisOf(this);
    paintLanes(pen, this, axis, colours);
    paintAxis(pen, this, axis, colours);
    this.onDraw();
  }
}

function covers({ top, height }, pixel) {
  return top <= pixel && pixel < top + height;
}

// The chart with its references followed, and its bars in the order in which they are painted.
function linked(chart) {
  const items = chart.items.map(item => ({
    ...item,
    colour: item.kind === "withheld" ? WITHHELD_COLOUR : colourOf(item.user),
    isOwnBooking: item.kind === "booked" && item.user === me.user,
  }));
  const bars = [...chart.past_bars, ...chart.bars].map(bar => ({
    ...bar,
    item: items[bar.item],
    end: bar.end ?? Infinity,
  }));
  const isBooking = bar => bar.item.kind === "booked" || bar.item.kind === "was_booked";
  const omitted = new Map(Object.entries(chart.omitted_before));
  const use = Map.groupBy(chart.use, each => each.worker);
  const lanes = chart.lanes.map(lane => ({
    ...lane,
    omittedBefore: omitted.get(lane.name),
    gpus: lane.gpus.map(gpu => ({
      ...gpu,
      use: use.get(lane.name)?.find(each => each.gpu === gpu.id),
    })),
  }));
  return { lanes, bars: [...bars.filter(isBooking), ...bars.filter(bar => !isBooking(bar))] };
}

// Whether two bars, from successive charts, stand for the same.
function isSameBar(one, other) {
  const isSameItem = one.item.id === other.item.id && one.item.kind === other.item.kind;
  return isSameItem && one.top === other.top && one.start < other.end && other.start < one.end;
}
