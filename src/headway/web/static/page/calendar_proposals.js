// What a drag on the calendar would ask for: a new booking, or a change to one's own.
//
// A drag goes from one place of `CalendarCanvas.placeAt` to another. Its proposal has the times
// `from` and `until`, the `lane` and its `gpus`, the `rows` to mark, and the `terms` for the form.

import { MINUTE, snap, snapAfter } from "./local_time.js";

export const LEAST_DRAG_PIXELS = 5;
const SNAP_STEPS = [1, 5, 15, 30, 60, 180, 360].map(minutes => minutes * MINUTE);
const LEAST_SNAP_PIXELS = 6;

function snapStep(view) {
  const least = (LEAST_SNAP_PIXELS * view.span) / view.width;
  return SNAP_STEPS.find(step => step >= least) ?? SNAP_STEPS.at(-1);
}

// It stays in the lane where it began. There is none if it lies wholly in the past.
export function newBooking(view, origin, place) {
  const latest = Math.max(origin.time, place.time);
  if (latest <= view.now) return null;
  const step = snapStep(view);
  const earliest = Math.min(origin.time, place.time);
  const from = earliest <= view.now ? view.now : Math.max(snap(earliest, step), view.now);
  const until = Math.max(snap(latest, step), snapAfter(from + step / 2, step));

  const { lane } = origin;
  const upper = Math.min(origin.top, place.top);
  const lower = Math.max(origin.top, place.top);
  const gpus = lane.gpus.filter(gpu => gpu.top <= lower && upper < gpu.top + gpu.height);
  const hasCpus = gpus.length === 0 || upper < lane.gpus[0].top;
  const terms = { until, worker: lane.name, gpuIds: gpus.map(gpu => gpu.id) };
  if (from > view.now) terms.from = from;
  if (hasCpus) terms.cpus = lane.cpus;
  return { from, until, lane, gpus, rows: hasCpus ? [lane.cpu_band, ...gpus] : gpus, terms };
}

// The part of one's own booking that is at a place: its "start", its "end" or its "body".
// Once it has begun, only its end can move.
export function gripAt(view, bar, place, edgePixels) {
  const left = view.x(bar.start);
  const right = view.x(bar.end);
  const edge = Math.min(edgePixels, (right - left) / 3);
  if (bar.start <= view.now || place.x > right - edge) return "end";
  return place.x < left + edge ? "start" : "body";
}

// Its terms have only what differs from the booking.
export function changedBooking(view, bar, grip, origin, place) {
  const { from, until } = changedTimes(view, bar, grip, origin, place);
  const ownGpus = origin.lane.gpus.filter(gpu => bar.item.gpus.includes(gpu.id));
  const mayChangeRows = grip === "body" && !hasSeveralWorkers(view, bar.item);
  const moved = mayChangeRows ? movedRows(ownGpus, origin, place) : null;
  const { lane, gpus } = moved ?? { lane: origin.lane, gpus: ownGpus };

  const terms = {};
  if (from !== bar.start) terms.from = from;
  if (until !== bar.end) terms.until = until;
  if (lane !== origin.lane || gpus[0] !== ownGpus[0]) {
    terms.worker = lane.name;
    terms.gpuIds = gpus.map(gpu => gpu.id);
  }
  return { from, until, lane, gpus, rows: gpus.length ? gpus : [lane.cpu_band], terms };
}

// A move keeps the true length, also across a change of the clocks.
function changedTimes(view, bar, grip, origin, place) {
  if (Math.abs(place.x - origin.x) < LEAST_DRAG_PIXELS) return { from: bar.start, until: bar.end };
  const step = snapStep(view);
  const shift = place.time - origin.time;
  if (grip === "end") {
    const earliest = snapAfter(Math.max(bar.start, view.now), step);
    return { from: bar.start, until: Math.max(snap(bar.end + shift, step), earliest) };
  }
  const from = Math.max(snap(bar.start + shift, step), view.now);
  if (grip === "body") return { from, until: from + (bar.end - bar.start) };
  const latest = Math.max(snap(bar.end - step, step), bar.start);
  return { from: Math.min(from, latest), until: bar.end };
}

function hasSeveralWorkers(view, item) {
  return view.chart.bars.some(bar => bar.item.id === item.id && bar.item.worker !== item.worker);
}

// The GPUs go up or down together, as far as the lane allows. Null if they do not fit in it.
function movedRows(gpus, origin, place) {
  const { lane } = place;
  if (!lane) return null;
  if (gpus.length === 0) return { lane, gpus };
  const numbers = gpus.map(gpu => origin.lane.gpus.indexOf(gpu));
  const leastShift = -numbers[0];
  const mostShift = lane.gpus.length - 1 - numbers.at(-1);
  if (mostShift < leastShift) return null;
  const wanted = origin.gpu
    ? lane.gpus.indexOf(place.gpu) - origin.lane.gpus.indexOf(origin.gpu)
    : 0;
  const shift = Math.min(Math.max(wanted, leastShift), mostShift);
  return { lane, gpus: numbers.map(number => lane.gpus[number + shift]) };
}
